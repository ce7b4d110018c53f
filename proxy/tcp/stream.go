// Package tcp presents a plain TCP connection as one HTTP-like exchange, so that TCP uses the same
// load balancing, queueing and drains as HTTP. The request has no head and no body. When the upstream
// accepts the connection, the exchange becomes a tunnel.
package tcp

import (
	"bytes"
	"io"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

var upgradeProtocol = []byte("tcp")

// Stream holds the state and methods that Client and Upstream share.
type Stream struct {
	transport            transport.Transport
	in                   transport.Reader
	out                  transport.Writer
	isTunnelOpen         bool
	needsCloseWrite      bool // Flush must end with CloseWrite
	closedDirectionCount int  // the number of directions that have ended with a FIN
}

func newStream(t transport.Transport) Stream {
	// A reset is the only way in which TCP can signal an aborted stream.
	t.ResetOnClose(true)
	return Stream{transport: t, in: transport.NewReader(t), out: transport.NewWriter(t)}
}

// Next implements message.Source.
func (s *Stream) Next() ([]byte, error) {
	if !s.isTunnelOpen {
		return nil, io.EOF
	}
	if err := s.in.Fill(transport.LargeBufferSize); err != nil {
		if err == io.EOF {
			s.recordDirectionClosed()
		}
		return nil, err
	}
	chunk := s.in.Unread()
	s.in.Consume(len(chunk))
	return chunk, nil
}

// Trailers implements message.Source.
func (*Stream) Trailers() message.Fields { return nil }

// Write implements message.Sink.
func (s *Stream) Write(p []byte) error { return s.out.Write(p) }

// End implements message.Sink.
func (s *Stream) End(message.Fields) { s.needsCloseWrite = s.isTunnelOpen }

// Flush implements message.Sink.
func (s *Stream) Flush() error {
	if err := s.out.Flush(); err != nil || !s.needsCloseWrite {
		return err
	}
	err := s.transport.CloseWrite()
	if s.needsCloseWrite = err == transport.ErrWouldBlock; err == nil {
		s.recordDirectionClosed()
	}
	return err
}

func (s *Stream) recordDirectionClosed() {
	if s.closedDirectionCount++; s.closedDirectionCount == 2 {
		s.transport.ResetOnClose(false)
	}
}

// SentBytes implements message.Sink.
func (s *Stream) SentBytes() int64 { return s.out.SentBytes() }

// Export returns a copy of the state of s.
func (s *Stream) Export() State {
	return State{Unsent: bytes.Clone(s.out.Unsent()), Closing: s.needsCloseWrite, Ends: s.closedDirectionCount, IsUnopened: !s.isTunnelOpen, SentBytes: s.SentBytes()}
}

// Import restores an exported state into a new stream.
func (s *Stream) Import(state *State) {
	s.isTunnelOpen, s.needsCloseWrite, s.closedDirectionCount = !state.IsUnopened, state.Closing, state.Ends
	s.out.Restore(state.Unsent, state.SentBytes)
	s.transport.ResetOnClose(s.closedDirectionCount < 2)
}

// Release frees the buffers.
func (s *Stream) Release() {
	s.in.Release()
	s.out.Release()
}

// Client is the message.Client of a TCP connection.
type Client struct{ Stream }

// NewClient returns the Client at the other end of t.
func NewClient(t transport.Transport) *Client { return &Client{newStream(t)} }

// ReadRequest sets req to the synthetic request that represents the connection.
func (*Client) ReadRequest(req *message.Request) {
	*req = message.Request{Version: message.TCP, Upgrade: upgradeProtocol, Fields: req.Fields[:0]}
}

// WriteHead implements message.Client.
func (c *Client) WriteHead(*message.Response) { c.isTunnelOpen = true }

// DiscardResponse implements message.Client.
func (*Client) DiscardResponse() bool { return false }

// PeerState implements message.Client.
func (c *Client) PeerState() transport.PeerState { return c.transport.PeerState() }

// ProbePeer implements message.Client. It does nothing, because the gateway may not add bytes to the
// stream.
func (*Client) ProbePeer() {}

// Upstream is the message.Upstream of a TCP connection.
type Upstream struct{ Stream }

// NewUpstream returns the Upstream at the other end of t.
func NewUpstream(t transport.Transport) Upstream { return Upstream{newStream(t)} }

// WriteHead implements message.Upstream.
func (*Upstream) WriteHead(*message.Request) {}

// ReadHead implements message.Upstream.
func (u *Upstream) ReadHead(resp *message.Response) error {
	u.isTunnelOpen = true
	*resp = message.Response{Status: 200, Upgrade: upgradeProtocol, Length: message.UnknownLength, Fields: resp.Fields[:0]}
	return nil
}
