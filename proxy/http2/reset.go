package http2

import (
	"fmt"

	xhttp2 "golang.org/x/net/http2"
)

// ResetError is the code with which the peer reset a stream.
type ResetError xhttp2.ErrCode

// ErrStreamCancelled means that the peer reset the stream with CANCEL.
const ErrStreamCancelled = ResetError(xhttp2.ErrCodeCancel)

func (e ResetError) Error() string {
	return fmt.Sprint("the stream was reset with ", xhttp2.ErrCode(e))
}

// RelayReset makes Close reset the client's stream with the error code that the upstream used. It does
// not relay REFUSED_STREAM, and returns false for it. That code would tell the client that the request
// was not processed.
func (s ServerStream) RelayReset(reset ResetError) bool {
	if xhttp2.ErrCode(reset) == xhttp2.ErrCodeRefusedStream {
		return false
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.relayedReset = new(reset)
	return true
}

// Refuse makes Close reset the stream with REFUSED_STREAM, so that the client can retry the request on
// another connection (RFC 9113 §8.7). Call it only if no part of the request has been forwarded.
func (s ServerStream) Refuse() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.relayedReset = new(ResetError(xhttp2.ErrCodeRefusedStream))
}

func (s *Stream) getResetCode() xhttp2.ErrCode {
	switch {
	case !s.conn.isServer():
		return xhttp2.ErrCodeCancel
	case s.isEndSent: // the response is complete, and the rest of the request is not needed (RFC 9113 §8.1)
		return xhttp2.ErrCodeNo
	case s.relayedReset != nil:
		return xhttp2.ErrCode(*s.relayedReset)
	default:
		return xhttp2.ErrCodeInternal
	}
}
