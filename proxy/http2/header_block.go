package http2

import (
	"fmt"
	"time"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// maxInterimResponses bounds the interim responses that are queued for a slow client.
const maxInterimResponses = 32

// maxUpstreamBlockSize is the size up to which an oversized response head is decoded and discarded.
// Decoding keeps the HPACK state valid, so the other streams on the connection do not fail.
const maxUpstreamBlockSize = 4 << 20

// incomingBlock is the header block that is being received.
type incomingBlock struct {
	headers    *headerSection // nil between blocks
	streamID   uint32
	endsStream bool
	fragments  []byte // the fragments received so far, not yet decoded
	startTime  time.Time
}

func (c *Conn) beginBlock(id uint32, endsStream bool) {
	b := &c.block
	b.headers, b.streamID, b.endsStream = newHeaderSection(c.settings.getHeadSizeLimit(id, &c.limits), c.isServer()), id, endsStream
	b.startTime = c.now
	c.liveness.pingsSinceData = 0
}

func (c *Conn) onHeaders(f *xhttp2.HeadersFrame) error {
	c.beginBlock(f.StreamID, f.StreamEnded())
	if f.HasPriority() && f.Priority.StreamDep == f.StreamID {
		c.block.headers.err = errSelfDependency
	}
	return c.onFragment(f.HeaderBlockFragment(), f.HeadersEnded())
}

// onFragment collects the fragments of a header block, and decodes the block when its last fragment
// arrives. A handover could not export a decoder that held part of a block.
//
// A block is decoded even if it is already rejected, because later blocks depend on the HPACK state.
// Only a block that far exceeds the size limit is a connection error.
func (c *Conn) onFragment(fragment []byte, endHeaders bool) error {
	b := &c.block
	if size := len(b.fragments) + len(fragment); size > 4*b.headers.sizeLimit && (c.isServer() || size > maxUpstreamBlockSize) {
		return connectionError{xhttp2.ErrCodeEnhanceYourCalm, message.NewTooLargeError(b.headers.sizeLimit).Text}
	}
	block := fragment
	if !endHeaders || b.fragments != nil {
		if b.fragments = append(b.fragments, fragment...); !endHeaders {
			return nil
		}
		block, b.fragments = b.fragments, nil
	}
	if err := c.decoder.decodeBlock(block, b.headers); err != nil {
		return connectionError{xhttp2.ErrCodeCompression, err.Error()}
	}
	headers := b.headers
	b.headers = nil
	return c.onHeaderSection(b.streamID, headers, b.endsStream)
}

// onHeaderSection handles a complete header block. It takes ownership of headers.
func (c *Conn) onHeaderSection(id uint32, headers *headerSection, endStream bool) error {
	var err error
	switch s := c.openStreams.find(id); {
	case c.isServer() && id > c.lastStreamID && id%2 == 1:
		return c.onRequest(id, headers, endStream)
	case c.isIdleStreamID(id):
		return errIdleStream
	case s == nil && c.isRecentlyReset(id):
		headers.release()
		if !c.isServer() {
			return nil // no controlFrameBudget token is used, because the client's own cancellations limit the number of these blocks
		}
		return c.frameBudget.consume(c.now)
	case s == nil && id == c.lastStreamID:
		return connectionError{xhttp2.ErrCodeStreamClosed, "HEADERS on a closed stream"}
	case s == nil:
		return newProtocolError(fmt.Sprintf("new stream ID %d is not greater than the previous ID %d", id, c.lastStreamID))
	case s.isEndReceived:
		return c.resetStream(id, xhttp2.ErrCodeStreamClosed, errFrameAfterEnd)
	case s.isFinalHeadReceived:
		err = s.receiveTrailers(headers, endStream)
	default:
		err = s.receiveResponse(headers, endStream)
	}
	if err != nil {
		return c.resetStream(id, xhttp2.ErrCodeProtocol, err)
	}
	return nil
}

func (s *Stream) receiveTrailers(headers *headerSection, endStream bool) error {
	switch {
	case headers.err != nil:
		return headers.err
	case !endStream || headers.pseudoPresenceMask != 0:
		return message.NewMalformedError("trailers have a pseudo-header or do not end the stream")
	}
	headers.fields.Remove(message.ForbiddenTrailers)
	s.receivedTrailers = headers
	s.owner.Wake()
	return s.receiveEndStream()
}
