package migration

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/proxy"
	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/http1"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

type importedGroup struct {
	listener           string
	fdCount, byteCount int
}

// fakeImporter is an Importer that sends each group to its channel. An import fails if the listener is
// named "refused" or "rejected".
type fakeImporter chan importedGroup

func (f fakeImporter) ImportGroup(group *handover.Group, fds *fdtable.Table) error {
	defer fds.Close()
	client := group.Clients[0]
	switch client.Listener {
	case "refused":
		return errors.New("invalid state")
	case "rejected":
		return fmt.Errorf("%w: no listener", proxy.ErrRejectedByConfig)
	}
	f <- importedGroup{client.Listener, len(fds.List()), len(client.HTTP1.Unsent)}
	return nil
}

// A sessionFixture is a follower's connection to a Session. Every descriptor that it sends is the
// writing end of one pipe, so a descriptor that the Session leaks keeps the pipe open.
type sessionFixture struct {
	t        *testing.T
	leader   *ipc.LeaderClient
	receiver *Receiver
	encoder  *handover.Encoder
	types    []byte
	imported fakeImporter
	fd       int
}

func startSession(t *testing.T) *sessionFixture {
	pipeReader, pipeWriter, err := os.Pipe()
	expect.NoError(t, err)
	leader, conn := connectToFakeLeader(t)
	f := &sessionFixture{t: t, leader: leader, imported: make(fakeImporter, 16), fd: ipc.GetFD(pipeWriter)}
	f.encoder, f.types, err = handover.NewEncoder()
	expect.NoError(t, err)
	f.receiver = NewReceiver(f.imported, hclog.NewNullLogger())
	go func() {
		defer conn.Close()
		for session := f.receiver.NewSession(conn, Format()); ; {
			if message, fds, err := conn.ReceiveWithFDs(); err != nil || session.HandleMessage(message, fds) != nil {
				return
			}
		}
	}()
	t.Cleanup(func() {
		defer pipeReader.Close()
		pipeWriter.Close()
		expect.NoError(t, pipeReader.SetReadDeadline(time.Now().Add(10*time.Second)))
		_, err := pipeReader.Read(make([]byte, 1))
		expect.ErrorIs(t, err, io.EOF)
	})
	return f
}

func (f *sessionFixture) sendTypes() {
	expect.NoError(f.t, f.leader.Send(ipc.LeaderMessage{GroupTypes: f.types}))
}

func (f *sessionFixture) newBatch(groups ...importedGroup) *batch {
	b := new(batch)
	for _, g := range groups {
		client := handover.Client{Listener: g.listener, HTTP1: &http1.State{Unsent: make([]byte, g.byteCount)}}
		group := &handover.Group{Clients: []handover.Client{client}}
		encodedGroup, err := f.encoder.Encode(group)
		expect.NoError(f.t, err)
		b.add(encodedGroup, slices.Repeat([]int{f.fd}, g.fdCount), len(group.Clients))
	}
	return b
}

func (f *sessionFixture) expectResults(b *batch, expected ...ipc.TransferResult) {
	f.t.Helper()
	results, err := b.send(f.leader)
	expect.NoError(f.t, err)
	expect.EqualSlices(f.t, "the results", results, expected)
}

func TestSession_ReportsResultOfEachGroup(t *testing.T) {
	f := startSession(t)
	f.sendTypes()
	small, large := importedGroup{"small", 1, 1}, importedGroup{"large", 2000, 32 << 20}
	f.expectResults(f.newBatch(importedGroup{"refused", 2, 0}, small, importedGroup{"rejected", 3, 0}, large),
		ipc.TransferRefused, ipc.TransferAdopted, ipc.TransferRejectedByConfig, ipc.TransferAdopted)
	expect.Equal(t, "the first imported group", <-f.imported, small)
	expect.Equal(t, "the second imported group", <-f.imported, large)
}

func TestSession_RefusesInvalidBatchAndContinues(t *testing.T) {
	const refused, adopted = ipc.TransferRefused, ipc.TransferAdopted
	for name, test := range map[string]struct {
		corrupt      func(b *batch)
		secondResult ipc.TransferResult
	}{
		"missing descriptor":        {func(b *batch) { b.fds = b.fds[1:] }, refused},
		"extra descriptor":          {func(b *batch) { b.fds = append(b.fds, b.fds[0]) }, refused},
		"negative descriptor count": {func(b *batch) { b.message.Groups[0].FDCount, b.message.Groups[1].FDCount = -1, 4 }, refused},
		"corrupt first group":       {func(b *batch) { clear(b.payload[:b.message.Groups[0].ByteCount]) }, adopted},
	} {
		t.Run(name, func(t *testing.T) {
			f := startSession(t)
			f.sendTypes()
			second := importedGroup{"second", 2, 5}
			b := f.newBatch(importedGroup{"first", 1, 0}, second)
			test.corrupt(b)
			f.expectResults(b, refused, test.secondResult)
			f.expectResults(f.newBatch(second), adopted)
			expect.Equal(t, "the imported group", <-f.imported, second)
		})
	}
}

func TestSession_RefusesEveryGroup(t *testing.T) {
	for name, prepare := range map[string]func(f *sessionFixture){
		"without types":      func(*sessionFixture) {},
		"with invalid types": func(f *sessionFixture) { f.types = f.types[:len(f.types)/2]; f.sendTypes() },
		"after Close":        func(f *sessionFixture) { f.sendTypes(); f.receiver.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			f := startSession(t)
			prepare(f)
			f.expectResults(f.newBatch(importedGroup{"first", 2, 0}), ipc.TransferRefused)
		})
	}
}

func TestSession_EndsOnNegativeGroupSize(t *testing.T) {
	f := startSession(t)
	f.sendTypes()
	b := f.newBatch(importedGroup{"first", 1, 0}, importedGroup{"second", 1, 0})
	b.message.Groups[0].ByteCount, b.message.Groups[1].ByteCount = -1, len(b.payload)+1
	f.expectResults(b, ipc.TransferUnknown, ipc.TransferUnknown)
	expect.Equal(t, "the number of imported groups", len(f.imported), 0)
}

func TestSession_RequestsFormatThatItCanImport(t *testing.T) {
	for followerFormat, expected := range map[int]int{0: handover.Format1, Format(): Format(), Format() + 1: Format()} {
		leader, conn := connectToFakeLeader(t)
		expect.NoError(t, NewReceiver(nil, nil).NewSession(conn, followerFormat).SendRequest())
		expect.Equal(t, fmt.Sprint("the format for HandoverFormat=", followerFormat), (<-leader.HandoverRequests).Format, expected)
	}
}
