package http1

import (
	"bytes"
	"net/http"

	"github.com/ebbgate/ebbgate/proxy/message"
)

func exportBodyState(r *bodyReader, w *bodyWriter) State {
	s := State{
		Unread: bytes.Clone(r.in.Unread()), Reading: r.framing, Left: r.remainingBytes, Chunk: r.decoder.state, ChunkLeft: r.decoder.remainingBytes,
		HeadLimit: r.decoder.scanner.limit,
		Unsent:    bytes.Clone(w.out.Unsent()), Writing: w.framing, Ahead: w.isZeroPrefixSent, Closing: w.needsCloseWrite, SentBytes: w.SentBytes(),
	}
	if r.framing == framingDone { // an incomplete trailer section is still in Unread
		s.Trailers = r.decoder.trailers.Export()
	}
	return s
}

func (s *State) restore(r *bodyReader, w *bodyWriter) {
	if len(s.Unread) > 0 {
		r.in.Preload(s.Unread)
	}
	r.framing, r.remainingBytes, r.decoder.state, r.decoder.remainingBytes = s.Reading, s.Left, s.Chunk, s.ChunkLeft
	r.decoder.trailers, r.decoder.scanner.limit = message.ImportFields(s.Trailers), max(r.decoder.scanner.limit, s.HeadLimit)
	w.out.Restore(s.Unsent, s.SentBytes)
	w.framing, w.isZeroPrefixSent, w.needsCloseWrite = s.Writing, s.Ahead, s.Closing
}

// Export returns a copy of the state of c, at any point of an exchange or between two exchanges. The
// copy omits the request head that ReadRequest has returned, and the chunk that Next has returned.
func (c *ServerConn) Export() State {
	s := exportBodyState(&c.bodyReader, &c.bodyWriter)
	s.Persistent, s.KeepAlive, s.IsKeepAliveRequired = c.isPersistent, c.isKeepAlive, c.isKeepAliveRequired
	s.BlankBytes, s.IsHTTP10, s.IsResponsePending = c.blankBytes, c.isHTTP10, !c.hasResponded
	s.SentPrefixBytes, s.IsBodyProbed = c.sentPrefixBytes, c.isBodyProbed
	s.CanDiscardResponse, s.CheckpointPrefixBytes = c.canDiscardResponse(), c.checkpoint.sentPrefixBytes
	return s
}

// Import restores s into a new ServerConn. It does not read or write.
func (c *ServerConn) Import(s *State) {
	s.restore(&c.bodyReader, &c.bodyWriter)
	c.isPersistent, c.isKeepAlive, c.isKeepAliveRequired = s.Persistent, s.KeepAlive, s.IsKeepAliveRequired
	c.blankBytes, c.isHTTP10, c.hasResponded = s.BlankBytes, s.IsHTTP10, !s.IsResponsePending
	c.sentPrefixBytes, c.isBodyProbed = s.SentPrefixBytes, s.IsBodyProbed || s.Ahead
	c.checkpoint = writeCheckpoint{isValid: s.CanDiscardResponse, sentBytes: s.SentBytes, sentPrefixBytes: s.CheckpointPrefixBytes}
	if s.Writing == framingChunked {
		// The socket keeps its ResetOnClose setting across a handover, so this call normally changes
		// nothing. The call is for handover format 1, which has no IsBodyProbed. See ProbePeer.
		c.transport.ResetOnClose(c.isBodyProbed)
	}
}

// Export returns a copy of the state of c, at any point of an exchange or between two exchanges. The
// copy omits the response head that ReadHead has returned, and the chunk that Next has returned.
func (c *ClientConn) Export() State {
	s := exportBodyState(&c.bodyReader, &c.bodyWriter)
	s.Persistent, s.IdleHint = c.isPersistent, c.keepAliveTimeout
	if req := c.request; req != nil {
		s.IsHeadMethod, s.OfferedUpgrade = string(req.Method) == http.MethodHead, bytes.Clone(req.Upgrade)
	}
	return s
}

// Import restores s into a new ClientConn. It does not read or write.
func (c *ClientConn) Import(s *State) {
	s.restore(&c.bodyReader, &c.bodyWriter)
	c.isPersistent, c.keepAliveTimeout, c.scanner.limit = s.Persistent, s.IdleHint, c.decoder.scanner.limit
	c.request = &message.Request{Upgrade: s.OfferedUpgrade} // parseResponse needs only these two fields
	if s.IsHeadMethod {
		c.request.Method = []byte(http.MethodHead)
	}
}
