package http2

import (
	"fmt"
	"slices"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// ClientStream is a request to an upstream, and the message.Upstream of its exchange.
type ClientStream struct{ *Stream }

var errInterimResponse = message.NewMalformedError(fmt.Sprintf("an interim response has END_STREAM, or more than %d are queued", maxInterimResponses))

var teTrailers = message.Field{Name: []byte("te"), Value: []byte("trailers"), Kind: message.TE}

// WriteHead implements message.Upstream.
func (s ClientStream) WriteHead(req *message.Request) {
	b := appendPseudoHeader(beginBlock(s.head), staticMethod, req.Method)
	b = appendPseudoHeader(b, staticScheme, s.conn.scheme)
	b = appendPseudoHeader(b, staticAuthority, req.Fields.Get(message.Host))
	b = appendPseudoHeader(b, staticPath, req.Target)
	if b = appendFields(b, req.Fields); req.AcceptsTrailers {
		b = appendField(b, &teTrailers)
	}
	// No lock is needed: the connection reads isHeadRequest only after it has sent the head.
	s.head, s.isHeadRequest = b, string(req.Method) == "HEAD"
}

// receiveResponse handles a response head. It takes ownership of headers.
func (s *Stream) receiveResponse(headers *headerSection, endStream bool) error {
	if err := headers.checkResponse(s.isHeadRequest); err != nil {
		return err
	}
	switch s.isFinalHeadReceived = headers.status >= 200; {
	case !s.isFinalHeadReceived && (endStream || len(s.responseHeads) == maxInterimResponses):
		return errInterimResponse
	case s.isFinalHeadReceived:
		s.recv.remainingBytes = headers.length
		if headers.length == 0 && !endStream && headers.allowsBody(s.isHeadRequest) {
			s.withholdEnd()
		}
	}
	if endStream {
		if err := s.receiveEndStream(); err != nil {
			s.isFinalHeadReceived = false
			return err
		}
	}
	s.responseHeads, s.hasResponseHead = append(s.responseHeads, headers), true
	s.hasNonContinueHead = s.hasNonContinueHead || headers.status != 100
	s.owner.Wake()
	return nil
}

func (s *headerSection) checkResponse(isHeadRequest bool) error {
	if s.err != nil {
		return s.err
	}
	status, ok := message.ParseDecimal(s.pseudoHeaders[pseudoStatus])
	if s.pseudoPresenceMask != 1<<pseudoStatus || !ok || status < 100 || status > 999 || status == 101 {
		return errInvalidPseudoHeader
	}
	s.status = int(status)
	if err := s.parseLength(); err != nil {
		return err
	}
	if status < 200 || status == 204 {
		s.fields.Remove(1 << message.ContentLength) // RFC 9110 §8.6
	}
	if !s.allowsBody(isHeadRequest) {
		s.length = 0
	}
	return nil
}

func (s *headerSection) allowsBody(isHeadRequest bool) bool {
	return !isHeadRequest && s.status >= 200 && s.status != 204 && s.status != 304
}

// ReadHead implements message.Upstream.
func (s ClientStream) ReadHead(resp *message.Response) error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if len(s.responseHeads) == 0 || s.responseHeads[0].status >= 200 && s.isEndWithheld() {
		if s.err != nil {
			return s.err
		}
		return transport.ErrWouldBlock
	}
	s.receivedHead.release()
	headers := s.responseHeads[0]
	s.receivedHead, s.responseHeads = headers, slices.Delete(s.responseHeads, 0, 1)
	resp.Reset()
	resp.Status, resp.Reason = headers.status, message.GetReasonPhrase(headers.status)
	resp.Fields, headers.fields, resp.Length = headers.fields, resp.Fields, headers.length // a swap saves a copy
	resp.MayHaveTrailers = headers.allowsBody(s.isHeadRequest) && (!s.isEndReceived || s.receivedTrailers != nil)
	return nil
}
