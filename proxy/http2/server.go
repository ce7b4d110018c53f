package http2

import (
	"errors"
	"strconv"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// ServerStream is a request from a client, and the message.Client of its exchange.
type ServerStream struct{ *Stream }

// onRequest opens a stream. It takes ownership of headers.
func (c *Conn) onRequest(id uint32, headers *headerSection, endStream bool) error {
	c.lastStreamID = id
	maxStreams := c.settings.getStreamLimit(c.now, &c.limits)
	// A stream that was reset no longer counts toward the client's limit, but its owner may still be
	// running.
	if c.goAway.stage == stageFinal || c.openStreams.count >= maxStreams || len(c.activeStreams) >= 2*maxStreams {
		headers.release()
		return c.resetStream(id, xhttp2.ErrCodeRefusedStream, ErrStreamRefused)
	}
	// A malformed request is a stream error (RFC 9113 §8.1.1). For any other error, the stream's owner
	// sends a response with the error's status.
	if err := headers.checkRequest(endStream); err != nil {
		if headers.err, _ = errors.AsType[*message.Error](err); headers.err.Status == 400 {
			headers.release()
			return c.resetStream(id, xhttp2.ErrCodeProtocol, err)
		}
		headers.length = message.UnknownLength
	}
	s := c.newStream()
	s.assignID(id)
	s.receivedHead, s.recv.remainingBytes = headers, headers.length
	s.isFinalHeadReceived, s.isEndReceived, s.isBodyConsumed = true, endStream, endStream
	if headers.length == 0 && !endStream {
		s.withholdEnd()
	}
	s.owner = c.accept(s)
	return nil
}

func (s *headerSection) checkRequest(endStream bool) error {
	const required = 1<<pseudoMethod | 1<<pseudoScheme | 1<<pseudoPath
	method := s.pseudoHeaders[pseudoMethod]
	switch {
	case s.err != nil:
		return s.err
	case string(method) == "CONNECT":
		return message.ErrConnectUnsupported
	case s.pseudoPresenceMask&^(1<<pseudoAuthority) != required || len(method) == 0 || message.ScanToken(method) != len(method):
		return errInvalidPseudoHeader
	case !message.IsValidTarget(method, s.pseudoHeaders[pseudoPath]):
		return message.ErrMalformedTarget
	}
	if err := s.parseLength(); err != nil {
		return err
	}
	if endStream && s.length > 0 {
		return errContentLengthMismatch
	}
	return s.checkHost()
}

// checkHost validates the host, moves it to :authority and removes the Host fields (RFC 9113 §8.3.1).
func (s *headerSection) checkHost() error {
	authority := &s.pseudoHeaders[pseudoAuthority]
	if s.kinds.Has(message.Host) {
		for _, f := range s.fields {
			if f.Kind == message.Host && *authority == nil {
				*authority = f.Value
			} else if f.Kind == message.Host && !message.EqualFold(f.Value, *authority) {
				return message.ErrInvalidHost
			}
		}
		s.fields.Remove(1 << message.Host)
	}
	if !message.IsValidHost(*authority) {
		return message.ErrInvalidHost
	}
	return nil
}

var zeroLength = []byte("0")

// ReadRequest sets req, which stays valid until Close. After a *message.Error, the caller can still
// send a response with WriteHead.
func (s ServerStream) ReadRequest(req *message.Request) error {
	headers := s.receivedHead
	req.Reset()
	req.Method, req.Target, req.Host = headers.pseudoHeaders[pseudoMethod], headers.pseudoHeaders[pseudoPath], headers.pseudoHeaders[pseudoAuthority]
	req.Version, req.Length, req.AcceptsTrailers = message.HTTP2, headers.length, headers.kinds.Has(message.TE)
	if headers.err != nil {
		return headers.err
	}
	if headers.cookieCount > 1 {
		headers.joinCookies()
	}
	req.Fields.Add(message.Host, req.Host)
	req.Fields = append(req.Fields, headers.fields...)
	if req.Length == message.UnknownLength && s.hasEndedWithoutBody() {
		// HTTP/1 servers expect Content-Length for methods that usually have a body, and no framing
		// fields for other methods (RFC 9110 §8.6).
		switch req.Length = 0; string(req.Method) {
		case "POST", "PUT", "PATCH":
			req.Fields.Add(message.ContentLength, zeroLength)
		}
	}
	return nil
}

// ReleaseRequestHead invalidates the result of ReadRequest, and frees its memory.
func (s ServerStream) ReleaseRequestHead() {
	s.receivedHead.release()
	s.receivedHead = nil
}

func (s *Stream) hasEndedWithoutBody() bool {
	if s.isBodyConsumed {
		return true
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.isEndReceived && s.recv.isEmpty() && s.receivedTrailers == nil
}

// WriteHead implements message.Client. It replaces an interim head that has not been sent.
func (s ServerStream) WriteHead(resp *message.Response) {
	b := beginBlock(s.head)
	if resp.Status == 200 {
		b = append(b, indexedField|staticStatus)
	} else {
		b = strconv.AppendInt(append(b, staticStatus, 3), int64(resp.Status), 10)
	}
	s.head, s.isHeadInterim = appendFields(b, resp.Fields), resp.IsInterim()
}

// DiscardResponse implements message.Client.
func (s ServerStream) DiscardResponse() bool {
	if s.isFinalHeadSent {
		return false
	}
	s.out.Release()
	s.head, s.trailers, s.isEndPending = s.head[:0], s.trailers[:0], false
	return true
}

// ProbePeer implements message.Client. It does nothing, because HTTP/2 signals cancellation
// explicitly.
func (ServerStream) ProbePeer() {}

// IsResponseEarly reports whether the whole response has been sent and the request has not ended.
func (s ServerStream) IsResponseEarly() bool {
	if s.isBodyConsumed {
		return false
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.isEndSent && !s.isEndReceived && s.err == nil
}
