package http2

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// stateCodec passes states through gob. It is reused, because gob compiles its types for each decoder.
type stateCodec struct {
	encoder *gob.Encoder
	decoder *gob.Decoder
}

func newStateCodec() *stateCodec {
	buffer := new(bytes.Buffer)
	return &stateCodec{gob.NewEncoder(buffer), gob.NewDecoder(buffer)}
}

func (c *stateCodec) copyState(t *testing.T, state *State) *State {
	decoded := new(State)
	expect.NoError(t, errors.Join(c.encoder.Encode(state), c.decoder.Decode(decoded)))
	return decoded
}

// testEndpoint is a Conn in either role, with an application that runs a testCall on each stream. It
// records everything that the application observes, so that two runs can be compared.
type testEndpoint struct {
	t      *testing.T
	conn   *Conn
	wire   *failingTransport
	limits Limits
	calls  []*testCall
	events []string

	codec            *stateCodec // nil in a run without handovers
	responseBodySize int
}

func newTestEndpoint(t *testing.T, isServer bool, codec *stateCodec) *testEndpoint {
	e := &testEndpoint{t: t, limits: testLimits, codec: codec, responseBodySize: 60}
	e.limits.HeadTimeout, e.limits.StallTimeout, e.limits.IdleTimeout = 10*time.Second, 20*time.Second, 30*time.Second
	e.wire = &failingTransport{memoryTransport{new(bytes.Buffer), new(bytes.Buffer), unlimitedOutput}, new(bool)}
	if isServer {
		e.conn = NewServer(e.wire, transport.NewReader(e.wire), e.limits, noopWaker{}, e.acceptCall)
	} else {
		e.conn = NewClient(e.wire, e.limits, noopWaker{}, "https")
	}
	return e
}

func (e *testEndpoint) recordEvent(format string, args ...any) {
	e.events = append(e.events, fmt.Sprintf(format, args...))
}

func (e *testEndpoint) acceptCall(s *Stream) Waker {
	call := &testCall{endpoint: e, stream: s, name: fmt.Sprint("stream ", s.id), isWoken: true, unsentSize: e.responseBodySize, hasTrailers: s.id%4 == 1}
	e.calls = append(e.calls, call)
	return call
}

// openCall starts a request with a body of bodySize bytes, if the connection accepts it.
func (e *testEndpoint) openCall(name string, req *message.Request, bodySize int, hasTrailers bool) {
	call := &testCall{endpoint: e, name: name, isWoken: true, unsentSize: bodySize, hasTrailers: hasTrailers}
	stream, ok := e.conn.OpenStream(call, new(NewRequestProfile(req, bodySize%2 == 0)))
	if e.recordEvent("%s: admitted %t", name, ok); ok {
		stream.WriteHead(req)
		call.stream, e.calls = stream.Stream, append(e.calls, call)
	}
}

func (e *testEndpoint) stepConn() {
	if _, err := e.conn.Step(time.Now()); err != nil {
		e.recordEvent("connection: %v", err)
	}
}

// stepCalls runs each call that has been woken, and reports whether there was one.
func (e *testEndpoint) stepCalls() (hasRun bool) {
	for _, call := range slices.Clone(e.calls) {
		if call.isWoken {
			call.step()
			hasRun = true
		}
	}
	return hasRun
}

func (e *testEndpoint) runUntilBlocked() {
	for e.stepConn(); e.stepCalls(); {
		e.stepConn()
	}
}

// handOver replaces the connection with an imported copy, if the run has handovers. It wakes the calls
// in every run, so that the runs have the same schedule.
func (e *testEndpoint) handOver() {
	for _, call := range e.calls {
		call.Wake()
	}
	if e.codec == nil {
		return
	}
	sentSize, unreadSize := e.wire.out.Len(), e.wire.in.Len()
	indexes := make([]StreamIndex, len(e.calls))
	for i, call := range e.calls {
		indexes[i] = call.stream.Index()
	}
	state := Export(e.conn)
	for _, call := range e.calls {
		call.stream.Close()
	}
	e.conn.Close()
	imported, err := importState(e.codec.copyState(e.t, state), e.wire, e.limits, e.acceptCall)
	expect.NoError(e.t, err)
	for i, call := range e.calls {
		call.stream, err = imported.BindStream(indexes[i], call)
		expect.NoError(e.t, err)
	}
	expect.NoError(e.t, imported.CheckStreamOwners())
	expect.True(e.t, "the handover did no I/O", e.wire.out.Len() == sentSize && e.wire.in.Len() == unreadSize)
	e.conn = imported.Conn
}

func importState(state *State, t transport.Transport, limits Limits, accept func(*Stream) Waker) (*Imported, error) {
	if state.IsServer {
		return ImportServer(state, t, limits, noopWaker{}, accept)
	}
	return ImportClient(state, t, limits, noopWaker{})
}

// expectSameEvents reports the first event that differs from the run without handovers.
func expectSameEvents(t *testing.T, label string, actual, expected []string) {
	t.Helper()
	for i := range min(len(actual), len(expected)) {
		if actual[i] != expected[i] {
			t.Fatalf("%s: event %d is %s\nwithout a handover it is %s", label, i, actual[i], expected[i])
		}
	}
	if len(actual) != len(expected) {
		t.Fatalf("%s: there are %d events, and %d without a handover", label, len(actual), len(expected))
	}
}

// testCall sends one message on a stream, and receives one. It runs only after a Wake, and does little
// in each step, so that data stays queued in the stream between steps.
type testCall struct {
	endpoint *testEndpoint
	stream   *Stream
	name     string
	isWoken  bool

	unsentSize     int
	hasTrailers    bool
	isInterimSent  bool // the server has sent status 103, and has not written its final head
	isEndWritten   bool
	isSendComplete bool

	hasHead      bool
	receivedSize int
	checksum     uint32
	hasEnd       bool
}

func (c *testCall) Wake() { c.isWoken = true }

func (c *testCall) step() {
	c.isWoken = false
	receiveErr := c.receive()
	if isFailure(receiveErr) {
		c.close(receiveErr)
		return
	}
	sendErr := c.send()
	switch {
	case receiveErr == nil && !c.hasEnd || sendErr == nil && !c.isSendComplete:
		c.Wake()
	case isFailure(sendErr) || c.hasEnd && c.isSendComplete:
		c.close(sendErr)
	}
}

func isFailure(err error) bool { return err != nil && !errors.Is(err, transport.ErrWouldBlock) }

func (c *testCall) close(err error) {
	e := c.endpoint
	e.recordEvent("%s: closed with %s, sent %d, received %d, peer state %d", c.name, describeError(err), c.stream.SentBytes(), c.receivedSize, c.stream.PeerState())
	c.stream.Close()
	e.calls = slices.DeleteFunc(e.calls, func(other *testCall) bool { return other == c })
}

func (c *testCall) receive() error {
	switch {
	case c.hasEnd:
		return nil
	case !c.hasHead && c.stream.conn.isServer():
		return c.receiveRequest()
	case !c.hasHead:
		return c.receiveResponse()
	}
	chunk, err := c.stream.Next()
	if c.hasEnd = errors.Is(err, io.EOF); c.hasEnd {
		c.endpoint.recordEvent("%s: %s, trailers %s", c.name, describeBody(c.receivedSize, c.checksum), describeFields(c.stream.Trailers()))
		return nil
	}
	c.receivedSize, c.checksum = c.receivedSize+len(chunk), crc32.Update(c.checksum, crc32.IEEETable, chunk)
	return err
}

func (c *testCall) receiveRequest() error {
	stream, req := ServerStream{c.stream}, new(message.Request)
	if stream.IsHeadWithheld() {
		return transport.ErrWouldBlock
	}
	if err := stream.ReadRequest(req); err != nil {
		return err
	}
	c.endpoint.recordEvent("%s: %s %s, length %d, TE %t, %s", c.name, req.Method, req.Target, req.Length, req.AcceptsTrailers, describeFields(req.Fields))
	stream.WriteHead(&message.Response{Status: 103})
	c.hasHead, c.isInterimSent = true, true
	return nil
}

func (c *testCall) receiveResponse() error {
	var resp message.Response
	if err := (ClientStream{c.stream}).ReadHead(&resp); err != nil {
		return err
	}
	c.endpoint.recordEvent("%s: status %d, length %d, %s", c.name, resp.Status, resp.Length, describeFields(resp.Fields))
	c.hasHead = !resp.IsInterim()
	return nil
}

// bodyPattern is the source of the bodies that calls send.
var bodyPattern = bytes.Repeat([]byte("abcdefghijklmnopqrstuvwxyz01234"), 1000)

// send flushes the last write, and then writes the next part of the message without flushing it.
func (c *testCall) send() error {
	if c.stream.conn.isServer() && !c.hasHead {
		return transport.ErrWouldBlock
	}
	if err := c.stream.Flush(); err != nil {
		return err
	}
	switch {
	case c.isInterimSent:
		ServerStream{c.stream}.WriteHead(&message.Response{Status: 200})
		c.isInterimSent = false
	case c.isEndWritten:
		c.isSendComplete = true
	default:
		c.writeBodyPart()
	}
	return nil
}

func (c *testCall) writeBodyPart() {
	size := min(c.unsentSize, c.unsentSize/2+10, 30_000)
	if size > 0 {
		_ = c.stream.Write(bodyPattern[c.unsentSize%31:][:size]) // the next Flush returns the same error
	}
	c.unsentSize -= size
	if c.isEndWritten = c.unsentSize == 0; c.isEndWritten && c.hasTrailers {
		c.stream.End(message.Fields{{Name: []byte("Checksum"), Value: []byte(c.name)}})
	} else if c.isEndWritten {
		c.stream.End(nil)
	}
}

func describeBody(size int, checksum uint32) string {
	return fmt.Sprintf("body of %d bytes with checksum %08x", size, checksum)
}

func describeFields(fields message.Fields) string {
	var text strings.Builder
	for _, f := range fields {
		fmt.Fprintf(&text, "[%s: %s (kind %d, sensitive %t)]", f.Name, f.Value, f.Kind, f.IsSensitive)
	}
	return text.String()
}

// describeError returns the text of err, and the properties that decide a retry or a response status.
func describeError(err error) string {
	reset, isReset := errors.AsType[ResetError](err)
	_, isRejected := errors.AsType[*RejectedError](err)
	messageErr, _ := errors.AsType[*message.Error](err)
	return fmt.Sprintf("%q (unprocessed %t, refused %t, reset %t %d, rejected %t, %#v)",
		fmt.Sprint(err), errors.Is(err, ErrUnprocessed), errors.Is(err, ErrStreamRefused), isReset, reset, isRejected, messageErr)
}
