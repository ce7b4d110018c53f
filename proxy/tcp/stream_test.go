package tcp

import (
	"bytes"
	"io"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// fakeTransport is an in-memory transport. Read returns io.EOF after input.
type fakeTransport struct {
	input, output   bytes.Buffer
	isWriteBlocked  bool
	isCloseBlocked  bool
	closeWriteCount int
	resetsOnClose   bool
}

func (*fakeTransport) IsReadable() bool               { return true }
func (*fakeTransport) Flush() error                   { return nil }
func (*fakeTransport) PeerState() transport.PeerState { return transport.PeerOpen }
func (f *fakeTransport) ResetOnClose(reset bool)      { f.resetsOnClose = reset }
func (f *fakeTransport) Read(p []byte) (int, error)   { return f.input.Read(p) }

func (f *fakeTransport) Write(first, second []byte) (int, error) {
	if f.isWriteBlocked {
		return 0, transport.ErrWouldBlock
	}
	f.output.Write(first)
	f.output.Write(second)
	return len(first) + len(second), nil
}

func (f *fakeTransport) CloseWrite() error {
	if f.isCloseBlocked {
		return transport.ErrWouldBlock
	}
	f.closeWriteCount++
	return nil
}

func openTunnel() (*Client, *fakeTransport) {
	conn := new(fakeTransport)
	client := NewClient(conn)
	client.WriteHead(nil)
	return client, conn
}

func readEOF(t *testing.T, client *Client) {
	t.Helper()
	_, err := client.Next()
	expect.ErrorIs(t, err, io.EOF)
}

func closeWrite(t *testing.T, client *Client) {
	t.Helper()
	client.End(nil)
	expect.NoError(t, client.Flush())
}

func TestClient_ReadsNothingBeforeTunnelOpens(t *testing.T) {
	conn := new(fakeTransport)
	conn.input.WriteString("early")
	client := NewClient(conn)
	var req message.Request
	client.ReadRequest(&req)
	expect.DeepEqual(t, "the request", req, message.Request{Version: message.TCP, Upgrade: []byte("tcp")})
	readEOF(t, client)

	client.WriteHead(nil)
	chunk, err := client.Next()
	expect.NoError(t, err)
	expect.Equal(t, "the first chunk", string(chunk), "early")
}

func TestUpstream_EndOfRequestDoesNotHalfClose(t *testing.T) {
	conn := new(fakeTransport)
	upstream := NewUpstream(conn)
	upstream.WriteHead(nil)
	upstream.End(nil)
	expect.NoError(t, upstream.Flush())
	expect.Equal(t, "the output", conn.output.String(), "")
	expect.Equal(t, "the number of CloseWrite calls", conn.closeWriteCount, 0)

	var resp message.Response
	expect.NoError(t, upstream.ReadHead(&resp))
	expect.DeepEqual(t, "the response", resp, message.Response{Status: 200, Upgrade: []byte("tcp"), Length: message.UnknownLength})
}

func TestStream_ResetsOnCloseUntilBothDirectionsEnd(t *testing.T) {
	for name, steps := range map[string][]func(*testing.T, *Client){
		"read side first":  {readEOF, closeWrite},
		"write side first": {closeWrite, readEOF},
	} {
		t.Run(name, func(t *testing.T) {
			client, conn := openTunnel()
			for _, endDirection := range steps {
				expect.True(t, "resetsOnClose with an open direction", conn.resetsOnClose)
				endDirection(t, client)
			}
			expect.False(t, "resetsOnClose after both directions ended", conn.resetsOnClose)
		})
	}
}

func TestFlush_HalfClosesOnceAfterLastByte(t *testing.T) {
	client, conn := openTunnel()
	expect.NoError(t, client.Write([]byte("last")))
	client.End(nil)
	conn.isWriteBlocked = true
	expect.ErrorIs(t, client.Flush(), transport.ErrWouldBlock)
	expect.Equal(t, "the number of CloseWrite calls with unsent bytes", conn.closeWriteCount, 0)

	conn.isWriteBlocked, conn.isCloseBlocked = false, true
	expect.ErrorIs(t, client.Flush(), transport.ErrWouldBlock)
	conn.isCloseBlocked = false
	expect.NoError(t, client.Flush())
	expect.NoError(t, client.Flush())
	expect.Equal(t, "the output", conn.output.String(), "last")
	expect.Equal(t, "SentBytes", client.SentBytes(), 4)
	expect.Equal(t, "the number of CloseWrite calls", conn.closeWriteCount, 1)
}

func TestImport_ContinuesExportedTunnel(t *testing.T) {
	exporter, _ := openTunnel()
	readEOF(t, exporter)
	expect.NoError(t, exporter.Write([]byte("unsent")))
	exporter.End(nil)
	state := exporter.Export()
	exporter.Release()
	expect.DeepEqual(t, "the state", state, State{Unsent: []byte("unsent"), Closing: true, Ends: 1})

	conn := new(fakeTransport)
	importer := NewClient(conn)
	importer.Import(&state)
	expect.True(t, "resetsOnClose before the flush", conn.resetsOnClose)
	expect.NoError(t, importer.Flush())
	expect.Equal(t, "the output", conn.output.String(), "unsent")
	expect.Equal(t, "the number of CloseWrite calls", conn.closeWriteCount, 1)
	expect.False(t, "resetsOnClose after the flush", conn.resetsOnClose)
}

func TestImport_KeepsUnopenedTunnelUnread(t *testing.T) {
	conn := new(fakeTransport)
	conn.input.WriteString("early")
	importer := NewClient(conn)
	importer.Import(new(NewClient(conn).Export()))
	readEOF(t, importer) // the end of the synthetic request's body

	importer.WriteHead(nil)
	chunk, err := importer.Next()
	expect.NoError(t, err)
	expect.Equal(t, "the first chunk", string(chunk), "early")
}

func TestImport_KeepsSentBytes(t *testing.T) {
	exporter, conn := openTunnel()
	expect.NoError(t, exporter.Write([]byte("sent")))
	expect.NoError(t, exporter.Flush())
	importer := NewClient(conn)
	importer.Import(new(exporter.Export()))
	expect.Equal(t, "SentBytes", importer.SentBytes(), 4)
}
