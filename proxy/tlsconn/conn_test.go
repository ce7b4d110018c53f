package tlsconn

import (
	"crypto/tls"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestConn_BatchesRecordsInOneCall(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		p := connectPair(t, version)
		head, body := "head", strings.Repeat("x", 60_000)
		p.serverPipe.writeCount, p.serverPipe.readCount = 0, 0
		must(p.server.Write([]byte(head), []byte(body)))
		expectRead(t, p.client, head+body)
		expectWrite(t, p.client, body)
		expectRead(t, p.server, body)
		if err := getReadError(p.server); err != transport.ErrWouldBlock || p.server.IsReadable() {
			t.Errorf("Read without input: error %v, IsReadable %t; expected ErrWouldBlock, false", err, p.server.IsReadable())
		}
		if p.serverPipe.writeCount != 1 || p.serverPipe.readCount != 1 {
			t.Errorf("%d writes and %d reads, expected 1 of each", p.serverPipe.writeCount, p.serverPipe.readCount)
		}
	})
}

func TestWrite_CombinesBuffersInOneRecord(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		p := connectPair(t, version)
		must(p.server.Write([]byte("head"), []byte("body")))
		if sent := p.clientPipe.incoming.Bytes(); len(sent) != headerSize+parseBodySize(sent) {
			t.Errorf("sent %x, expected one record", sent)
		}
		expectRead(t, p.client, "headbody")
	})
}

func TestRead_PartialRecordIsNotReadable(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		p := connectPair(t, version)
		expectWrite(t, p.client, "hello")
		for _, b := range must(io.ReadAll(&p.serverPipe.incoming)) {
			if err := getReadError(p.server); err != transport.ErrWouldBlock || p.server.IsReadable() {
				t.Fatalf("Read: error %v, IsReadable %t; expected ErrWouldBlock, false", err, p.server.IsReadable())
			}
			p.serverPipe.incoming.WriteByte(b)
		}
		if actual, err := readAll(p.server, 2); actual != "hello" || err != nil {
			t.Errorf("read %q, %v; expected hello, nil", actual, err)
		}
	})
}

func TestConn_UnsentRecordsBlockWriteAndClose(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		p := connectPair(t, version)
		p.serverPipe.getMaxTransferSize = newSizeLimit(0)
		if n, err := p.server.Write(nil, make([]byte, 1<<20)); n != transport.LargeBufferSize || err != nil {
			t.Fatalf("Write = %d, %v; expected LargeBufferSize, nil", n, err)
		}
		n, err := p.server.Write([]byte("more"), nil)
		for _, err := range []error{err, p.server.Flush(), p.server.CloseWrite(), p.server.CloseWrite()} {
			if n != 0 || err != transport.ErrWouldBlock || p.clientPipe.isPeerClosed {
				t.Fatalf("wrote %d bytes, error %v, closed %t; expected 0, ErrWouldBlock, false", n, err, p.clientPipe.isPeerClosed)
			}
		}
		p.serverPipe.getMaxTransferSize = newSizeLimit(1000)
		expect.NoError(t, p.server.CloseWrite())
		if actual, err := readAll(p.client, 999); len(actual) != transport.LargeBufferSize || err != io.EOF || !p.clientPipe.isPeerClosed {
			t.Errorf("read %d bytes, error %v, closed %t; expected LargeBufferSize, EOF, true", len(actual), err, p.clientPipe.isPeerClosed)
		}
		if _, err := p.server.Write([]byte("late"), nil); err == nil {
			t.Error("Write succeeded after close_notify")
		}
	})
}

func TestCloseWrite_ClosesOneDirection(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		p := connectPair(t, version)
		expectWrite(t, p.client, "request")
		expect.NoError(t, p.client.CloseWrite())
		p.serverPipe.isPeerClosed = false // the FIN has not arrived yet
		expectRead(t, p.server, "request")
		if p.server.PeerState() != transport.PeerHalfClosed || !p.server.IsReadable() || getReadError(p.server) != io.EOF {
			t.Errorf("PeerState %d, read error %v; expected PeerHalfClosed, EOF", p.server.PeerState(), getReadError(p.server))
		}
		expectWrite(t, p.server, "response")
		expectRead(t, p.client, "response")
	})
}

func TestRead_EOFInsideRecordIsUnexpected(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		for receivedSize, expected := range map[int]error{0: io.EOF, 3: io.ErrUnexpectedEOF, 10: io.ErrUnexpectedEOF} {
			p := connectPair(t, version)
			expectWrite(t, p.client, "whole")
			firstRecordSize := p.serverPipe.incoming.Len()
			expectWrite(t, p.client, "cut")
			p.serverPipe.incoming.Truncate(firstRecordSize + receivedSize)
			p.serverPipe.isPeerClosed = true
			if actual, err := readAll(p.server, 100); actual != "whole" || !errors.Is(err, expected) {
				t.Errorf("with %d bytes of a record: read %q, %v; expected whole, %v", receivedSize, actual, err, expected)
			}
		}
	})
}

func TestRead_TicketAndKeyUpdateAreNotData(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS13)
	p := newPairWithRole(false).connect(t, server, client)
	if !p.client.IsReadable() || getReadError(p.client) != transport.ErrWouldBlock || p.client.IsReadable() {
		t.Error("the client did not consume the ticket with ErrWouldBlock")
	}
	getRecordLayer(p.server).sendKeyUpdate(updateRequested)
	expect.NoError(t, p.server.Flush())
	if getReadError(p.client) != transport.ErrWouldBlock || !p.server.IsReadable() || getReadError(p.server) != transport.ErrWouldBlock {
		t.Error("the KeyUpdate and its response were not consumed with ErrWouldBlock")
	}
	p.expectRoundTrip(t)
}

type brokenPipe struct{ *pipe }

func (brokenPipe) Write(_, _ []byte) (int, error) { return 0, syscall.EPIPE }
func (brokenPipe) PeerState() transport.PeerState { return transport.PeerClosed }

func TestConn_ReturnsTransportError(t *testing.T) {
	localPipe, _ := newPipes()
	c := must(Import(brokenPipe{localPipe}, newRFC8448State()))
	n, err := c.Write([]byte("a"), nil)
	for _, err := range []error{err, c.Flush(), c.CloseWrite()} {
		if n != 0 || !errors.Is(err, syscall.EPIPE) || c.PeerState() != transport.PeerClosed {
			t.Errorf("wrote %d bytes, error %v, PeerState %d; expected 0, EPIPE, PeerClosed", n, err, c.PeerState())
		}
	}
}
