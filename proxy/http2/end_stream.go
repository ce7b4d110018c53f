package http2

import (
	"errors"
	"time"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// endStreamTimeout is the longest wait for END_STREAM after all the bytes of a body with
// Content-Length have arrived. During the wait, the last bytes of the body are withheld (not
// forwarded).
//
// Until END_STREAM, the peer can send more DATA, which makes the message malformed (RFC 9113 §8.1.1).
// The gateway cannot signal that error to an HTTP/1 recipient that already has all the declared bytes.
// The wait needs a timeout because a handler may flush a complete response and return much later.
const endStreamTimeout = 2 * time.Second

// A shorter timeout suffices for Go's server, which is identified by its default
// SETTINGS_MAX_FRAME_SIZE. Once that server has flushed a head with a nonzero Content-Length, it
// rejects any write beyond that length. Excess DATA therefore arrives immediately or never.
const (
	goEndStreamTimeout   = 100 * time.Millisecond
	goServerMaxFrameSize = 1 << 20
)

// withholdEnd delays the forwarding of the end of the message until END_STREAM or a timeout. It is
// called when all declared bytes have arrived without END_STREAM.
func (s *Stream) withholdEnd() {
	c, timeout := s.conn, endStreamTimeout
	if !c.isServer() && c.peerMaxFrameSize == goServerMaxFrameSize && !s.recv.isEmpty() {
		timeout = goEndStreamTimeout
	}
	s.setWithheldUntil(c.now.Add(timeout))
	if s.recv.window == 0 { // nghttp2 needs window even for an empty DATA frame
		s.recv.window++
		_ = c.framer.WriteWindowUpdate(s.id, 1)
	}
}

func (s *Stream) setWithheldUntil(deadline time.Time) {
	if s.withheldUntil = deadline; s.conn.withheldUntil.IsZero() || deadline.Before(s.conn.withheldUntil) {
		s.conn.withheldUntil = deadline
	}
}

// isEndWithheld reports whether the last chunk of the body must not be forwarded yet. If the stream's
// owner has not read the head yet, the head is withheld too.
func (s *Stream) isEndWithheld() bool {
	switch {
	case s.isEndReceived || s.withheldUntil.IsZero():
		return false
	case s.err == nil || s.conn.isServer():
		return true
	default: // a response that has all its declared bytes is still forwarded after its stream fails
		return errors.Is(s.err, errContentLengthMismatch)
	}
}

// releaseWithheldEnds resumes forwarding on the streams whose withheldUntil has passed. It returns the
// earliest of next and the remaining withheldUntil deadlines.
func (c *Conn) releaseWithheldEnds(next time.Time) time.Time {
	if !c.withheldUntil.IsZero() && !c.now.Before(c.withheldUntil) {
		c.withheldUntil = time.Time{}
		for _, s := range c.activeStreams {
			switch {
			case s.err != nil || !s.isEndWithheld():
			case !c.now.Before(s.withheldUntil):
				s.withheldUntil = time.Time{}
				s.owner.Wake()
			case c.withheldUntil.IsZero() || s.withheldUntil.Before(c.withheldUntil):
				c.withheldUntil = s.withheldUntil
			}
		}
	}
	if c.withheldUntil.IsZero() {
		return next
	}
	return transport.Earliest(next, c.withheldUntil)
}

// IsHeadWithheld reports whether the request declares an empty body and END_STREAM has not arrived.
// The stream's owner is woken when the head is no longer withheld.
func (s ServerStream) IsHeadWithheld() bool {
	if s.isBodyConsumed || s.receivedHead.length != 0 {
		return false
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.err == nil && s.isEndWithheld()
}
