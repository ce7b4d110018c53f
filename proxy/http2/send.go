package http2

import (
	"encoding/binary"
	"errors"
	"time"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// batchSize is the maximum number of bytes that a stream sends before the next queued stream may send.
// It is also the amount of buffered output that triggers an immediate flush.
const batchSize = 64 << 10

// dataWriter is the transport.Destination to which a Stream writes its body.
type dataWriter Stream

// Write queues DATA frames for as many bytes as flow control allows.
func (w *dataWriter) Write(first, second []byte) (int, error) {
	s, c := (*Stream)(w), w.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := s.sendHead(false); err != nil {
		return 0, err
	}
	size := len(first) + len(second)
	allowedBytes := min(int64(size), c.sendFlow.acquireQuota(s))
	if allowedBytes > 0 && !c.isServer() {
		allowedBytes = s.limitUpload(allowedBytes)
	}
	n := int(allowedBytes)
	if n <= 0 {
		return 0, transport.ErrWouldBlock
	}
	endStream := n == size && s.isEndPending && len(s.trailers) == 0
	c.reserveOutput(n + frameHeaderSize*(n/maxFrameSize+1))
	for remaining := n; remaining > 0; {
		size := min(remaining, maxFrameSize)
		remaining -= size
		c.writeFrameHeader(size, xhttp2.FrameData, getEndStreamFlag(endStream && remaining == 0), s.id)
		firstSize := min(size, len(first))
		c.out.Queue(first[:firstSize])
		c.out.Queue(second[:size-firstSize])
		first, second = first[firstSize:], second[size-firstSize:]
	}
	c.sendFlow.consumeWindow(s, int64(n))
	s.recordWrite(n, endStream)
	c.sendFlow.wakeNextWriter()
	return n, nil
}

// Flush sends a pending head, and the end of the stream if End has been called.
func (w *dataWriter) Flush() error {
	s, c := (*Stream)(w), w.conn
	if len(s.head) == 0 && !s.isEndPending && s.PeerState() == transport.PeerOpen {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.isEndSent {
		return nil
	}
	if err := s.sendHead(s.isEndPending && len(s.trailers) == 0); err != nil || !s.isEndPending {
		return err
	}
	if len(s.trailers) > 0 && !c.isServer() {
		if err := s.checkTrailers(); err != nil {
			return err
		}
	}
	if len(s.trailers) > 0 {
		s.writeBlock(s.trailers, true)
	} else {
		c.writeFrameHeader(0, xhttp2.FrameData, getEndStreamFlag(true), s.id)
		s.recordWrite(0, true)
	}
	return nil
}

var errWriteAfterEnd = errors.New("write after the end of the stream")

// sendHead sends the pending head, if there is one. It returns an error if the stream cannot send now.
func (s *Stream) sendHead(endStream bool) error {
	c := s.conn
	switch {
	case s.err != nil:
		return s.err
	case s.isEndSent:
		return errWriteAfterEnd
	case len(s.head) == 0:
		return nil
	case s.isHeadInterim && c.sendFlow.isWriteBlocked:
		// An upstream can send any number of interim responses, and flow control does not limit them.
		// They wait here, so that the output buffer stays bounded.
		c.sendFlow.enqueue(s)
		return transport.ErrWouldBlock
	case s.profile.headSize > c.peerMaxHeadSize:
		s.abort(ErrHeadTooLarge)
		return s.err
	case s.id == 0 && c.hasWriteFailed:
		s.abort(errGoingAway)
		return s.err
	case s.id == 0: // IDs are assigned in the order in which heads are sent
		c.lastStreamID = (c.lastStreamID + 1) | 1
		s.assignID(c.lastStreamID)
	}
	if s.isHeadInterim {
		c.sendFlow.dequeue(s)
	}
	s.writeBlock(s.head, endStream)
	s.head, s.isFinalHeadSent = s.head[:0], !s.isHeadInterim
	return nil
}

// writeBlock queues a header block that was started with beginBlock, as HEADERS and CONTINUATION
// frames.
func (s *Stream) writeBlock(block []byte, endStream bool) {
	c := s.conn
	if c.isTableSizeSent {
		block = block[1:]
	}
	c.isTableSizeSent = true
	c.reserveOutput(frameHeaderSize + len(block))
	kind, flags, blockSize := xhttp2.FrameHeaders, getEndStreamFlag(endStream), len(block)
	for len(block) > maxFrameSize {
		c.writeFrameHeader(maxFrameSize, kind, flags, s.id)
		c.out.Queue(block[:maxFrameSize])
		kind, flags, block = xhttp2.FrameContinuation, 0, block[maxFrameSize:]
	}
	c.writeFrameHeader(len(block), kind, flags|xhttp2.FlagHeadersEndHeaders, s.id)
	c.out.Queue(block)
	s.recordWrite(blockSize, endStream)
}

// reserveOutput ensures capacity to queue size more bytes. An empty buffer gets capacity for a small
// message from each stream, because each later growth of the buffer copies its contents.
func (c *Conn) reserveOutput(size int) {
	const bytesPerStream = 2 << 10
	if len(c.out.Unsent()) == 0 {
		size = max(size, min(len(c.activeStreams)*bytesPerStream, batchSize))
	}
	c.out.Grow(size)
}

// writeFrameHeader queues the header of a DATA, HEADERS or CONTINUATION frame. These frames bypass the
// framer, which would copy their payload twice.
func (c *Conn) writeFrameHeader(size int, kind xhttp2.FrameType, flags xhttp2.Flags, id uint32) {
	var header [frameHeaderSize]byte
	putFrameHeader(&header, size, kind, flags, id)
	c.out.Queue(header[:])
	c.frameBudget.refill(size)
}

func putFrameHeader(header *[frameHeaderSize]byte, size int, kind xhttp2.FrameType, flags xhttp2.Flags, id uint32) {
	binary.BigEndian.PutUint32(header[:], uint32(size)<<8|uint32(kind))
	header[4] = byte(flags)
	binary.BigEndian.PutUint32(header[5:], id)
}

// getEndStreamFlag returns END_STREAM if endStream is set. The bit is the same in DATA and HEADERS.
func getEndStreamFlag(endStream bool) xhttp2.Flags {
	if endStream {
		return xhttp2.FlagDataEndStream
	}
	return 0
}

// recordWrite records that frames with n bytes of payload were queued.
func (s *Stream) recordWrite(n int, endStream bool) {
	s.sentBytes += int64(n)
	s.conn.liveness.hasWritten, s.conn.delivery.isComplete = true, false
	if endStream {
		s.isEndSent, s.isEndPending = true, false
		s.closeIfDone()
		s.conn.sendFlow.wakeThrottledStreams(s.conn.activeStreams)
	}
	if c := s.conn; len(c.out.Unsent()) >= batchSize && !c.sendFlow.isWriteBlocked {
		c.flush()
	}
	s.conn.owner.Wake()
}

// flush writes as much of the output as the transport accepts.
func (c *Conn) flush() {
	if c.hasWriteFailed {
		c.out.Release()
	}
	if c.hasWriteFailed || c.err != nil || !c.sendFlow.isWriteBlocked && len(c.out.Unsent()) == 0 {
		return
	}
	sentBefore := c.out.SentBytes()
	c.lastFlushedStreamID = c.lastStreamID
	err := c.out.Flush()
	if err == transport.ErrWouldBlock && (!c.sendFlow.isWriteBlocked || c.out.SentBytes() != sentBefore) {
		c.writeProgressTime = time.Now()
	}
	switch c.sendFlow.isWriteBlocked = err == transport.ErrWouldBlock; {
	case err == nil:
		c.sendFlow.wakeNextWriter()
	case !c.sendFlow.isWriteBlocked:
		// The unread input may contain responses, or a GOAWAY that identifies unprocessed streams. The
		// connection therefore fails only when a read fails.
		c.hasWriteFailed, c.sendFlow.isWriteBlocked, c.writeProgressTime = true, true, time.Now()
		c.out.Release()
		c.beginShutdown()
	}
}
