package proxy

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

const (
	// After the client has acknowledged all output, a lingering connection continues to discard input.
	// It closes when no input has arrived for lingerIdleTimeout, and at the latest after
	// lingerTimeout.
	lingerIdleTimeout = 500 * time.Millisecond
	lingerTimeout     = 30 * time.Second

	// initialWindowBytes is what TCP sends without waiting for an acknowledgement (RFC 6928).
	initialWindowBytes = 14 << 10
)

// closeGracefully prepares to close a connection on which no more requests are expected.
func (c *clientConn) closeGracefully() {
	switch {
	case c.transport.IsReadable() && c.transport.PeerState() != transport.PeerClosed, c.sock.HasUnackedBytesOver(initialWindowBytes):
		c.linger()
	case c.peer.tls != nil:
		_ = c.transport.CloseWrite() // every response has its own framing, so the client does not need close_notify
	}
}

// linger closes the write side and discards input until a timeout (RFC 9112 §9.6).
// Input that reaches a closed socket causes a TCP reset, which discards the part
// of the response that the client has not read.
//
// linger returns early if the task is suspended. The phase is then resumeLinger.
func (c *clientConn) linger() {
	if err := c.transport.CloseWrite(); err != nil && c.sock.CloseWrite() != nil {
		return
	}
	now := monotime.FromTime(c.waiter.Now())
	c.discardInput(handover.Linger{LastActivityAt: now, LastAckAt: now})
}

// resumeLinger is the phase that continues a suspended call of linger.
func (c *clientConn) resumeLinger() time.Time {
	state := *c.suspendedLinger
	c.suspendedLinger = nil
	if c.discardInput(state); c.isSuspended || c.http2 == nil {
		return taskDone
	}
	return c.enterPhase((*clientConn).waitForStreams)
}

func (c *clientConn) discardInput(state handover.Linger) {
	stallTimeout := c.server.cfg.Limits.StallTimeout
	input := transport.NewReader(c.sock)
	for {
		now, err := c.waiter.Now(), input.Fill(transport.LargeBufferSize)
		input.Release()
		switch {
		case err == nil:
			state.LastActivityAt = monotime.FromTime(now)
			c.waiter.Yield()
		case err != transport.ErrWouldBlock && !c.sock.HasBlockedOutput(): // a half-closed client still reads
			return
		}
		if unackedBytes := c.sock.UnackedBytes(); unackedBytes != state.UnackedBytes {
			state = handover.Linger{LastActivityAt: monotime.FromTime(now), LastAckAt: monotime.FromTime(now), UnackedBytes: unackedBytes}
		}
		deadline := transport.Earliest(state.LastActivityAt.ToTime().Add(lingerIdleTimeout), state.LastAckAt.ToTime().Add(lingerTimeout))
		if state.UnackedBytes > 0 { // no event reports an acknowledgement, so poll
			deadline = transport.Earliest(now.Add(lingerIdleTimeout/4), state.LastAckAt.ToTime().Add(stallTimeout))
		}
		if c.trySuspend() {
			c.phase, c.suspendedLinger = (*clientConn).resumeLinger, new(state)
			return
		}
		if !c.wait(deadline) {
			// After a normal close, the kernel would keep megabytes buffered for a client that does not read.
			if state.UnackedBytes > 0 && c.waiter.Now().Sub(state.LastAckAt.ToTime()) >= stallTimeout {
				c.sock.ResetOnClose(true)
			}
			return
		}
	}
}
