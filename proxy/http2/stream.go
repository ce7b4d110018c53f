package http2

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// Stream is one exchange on a Conn. It has one owner, which must call Close. ServerStream and
// ClientStream add the methods that differ between the roles.
type Stream struct {
	conn      *Conn
	peerState atomic.Uint32 // a transport.PeerState

	// Only the owner uses these fields, sometimes while it holds conn.mu.
	out             transport.Writer
	head            []byte // an encoded head that is not yet sent
	isHeadInterim   bool
	isFinalHeadSent bool
	trailers        []byte
	trailerSize     int64 // as defined by RFC 9113 §6.5.2
	isEndPending    bool  // End was called, and END_STREAM is not yet sent
	sentBytes       int64
	receivedHead    *headerSection    // the last head that was read
	currentChunk    *transport.Buffer // the buffer that Next last returned
	isBodyConsumed  bool              // Next has returned the whole body

	// conn.mu guards these.
	owner               Waker
	id                  uint32 // zero until a client's head is sent
	activeIndex         int    // the index in conn.activeStreams
	isQueued            bool   // the stream is in sendFlow.queue
	sendWindow          int64
	isHeadRequest       bool // the method is HEAD, so the response has no body
	responseHeads       []*headerSection
	recv                recvBuffer
	receivedTrailers    *headerSection
	hasResponseHead     bool // a response head, interim or final, has arrived
	hasNonContinueHead  bool // a head other than 100 Continue has arrived
	isFinalHeadReceived bool
	isEndReceived       bool
	isEndSent           bool
	err                 error       // set if the stream was closed before both directions ended
	relayedReset        *ResetError // see RelayReset and Refuse

	withheldUntil time.Time // see withholdEnd

	// conn.mu also guards these fields, which only a client uses.
	profile         RequestProfile
	reservedWindow  int64 // the connection window that is reserved for the unsent part of the body
	isThrottled     bool  // see limitUpload
	isLargeDownload bool
}

var streamPool = sync.Pool{New: func() any { return new(Stream) }}

func (c *Conn) newStream() *Stream {
	s := streamPool.Get().(*Stream)
	s.conn, s.activeIndex, s.sendWindow = c, len(c.activeStreams), c.sendFlow.initialStreamWindow
	s.recv.window, s.recv.windowSize = initialWindow, initialWindow
	s.out = transport.NewWriter((*dataWriter)(s))
	c.activeStreams = append(c.activeStreams, s)
	return s
}

func (s *Stream) assignID(id uint32) {
	s.id = id
	s.conn.openStreams.add(id, s)
}

// Next implements message.Source.
func (s *Stream) Next() ([]byte, error) {
	if s.isBodyConsumed {
		return nil, io.EOF
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	var next *transport.Buffer
	if len(s.recv.chunks) > 1 || !s.isEndWithheld() {
		next = s.recv.pop()
	}
	if next != nil || s.recv.remainingBytes != 0 {
		s.currentChunk.Release()
		s.currentChunk = next
	}
	if s.isBodyConsumed = s.isEndReceived && s.recv.isEmpty(); s.isBodyConsumed {
		s.releaseWindowGrowth() // the stream may stay open for long, for example in a pool's queue
	}
	switch {
	case next != nil:
		s.returnRecvWindow(len(next.Bytes()))
		return next.Bytes(), nil
	case s.isBodyConsumed:
		return nil, io.EOF
	case s.err != nil:
		return nil, s.err
	default:
		return nil, transport.ErrWouldBlock
	}
}

// Trailers implements message.Source.
func (s *Stream) Trailers() message.Fields {
	if s.receivedTrailers == nil { // no lock is needed, because receivedTrailers is not written after END_STREAM
		return nil
	}
	return s.receivedTrailers.fields
}

// Write implements message.Sink.
func (s *Stream) Write(p []byte) error { return s.out.Write(p) }

// End implements message.Sink.
func (s *Stream) End(trailers message.Fields) {
	if s.isEndPending = true; len(trailers) > 0 {
		s.trailers = appendFields(beginBlock(s.trailers), trailers)
		s.trailerSize = 0
		for _, f := range trailers {
			s.trailerSize += int64(len(f.Name) + len(f.Value) + fieldOverhead)
		}
	}
}

// Flush implements message.Sink.
func (s *Stream) Flush() error { return s.out.Flush() }

// SentBytes implements message.Sink. It counts the bytes that were queued on the connection.
func (s *Stream) SentBytes() int64 { return s.sentBytes }

// PeerState implements message.Client.
func (s *Stream) PeerState() transport.PeerState { return transport.PeerState(s.peerState.Load()) }

// receiveData buffers the data of a DATA frame. frameSize includes the padding.
func (s *Stream) receiveData(data []byte, frameSize int, endStream bool) error {
	if !s.isFinalHeadReceived {
		return message.NewMalformedError("received DATA before the final HEADERS")
	}
	if err := s.recv.push(data, frameSize); err != nil {
		return err
	}
	s.owner.Wake()
	if endStream {
		return s.receiveEndStream()
	}
	if s.recv.remainingBytes == 0 && len(data) > 0 {
		s.withholdEnd()
	} else if s.recv.window == 0 {
		s.markLargeDownload()
	}
	s.returnRecvWindow(frameSize - len(data))
	return nil
}

// hasResponseStarted reports whether any response head has arrived, which proves that the server is
// processing the request.
func (s *Stream) hasResponseStarted() bool { return s.isFinalHeadReceived || s.hasResponseHead }

func (s *Stream) receiveEndStream() error {
	if s.recv.remainingBytes > 0 {
		return errContentLengthMismatch
	}
	if s.isEndSent && s.conn.isServer() {
		// After an early error response, curl 7.88 ends its request and then waits until any frame
		// arrives. The PING ends that wait.
		_ = s.conn.framer.WritePing(false, [8]byte{})
	}
	s.isEndReceived = true
	s.closeIfDone()
	return nil
}

// isOpen reports whether the stream is open or half-closed (RFC 9113 §5.1).
func (s *Stream) isOpen() bool {
	return s.id != 0 && s.err == nil && (!s.isEndSent || !s.isEndReceived)
}

func (s *Stream) closeIfDone() {
	if s.isEndSent && s.isEndReceived {
		s.conn.openStreams.remove(s.id)
	}
}

// abort closes the stream with err. Data that has already arrived can still be read.
func (s *Stream) abort(err error) { s.closeWithError(err, transport.PeerCancelled) }

// abortOnConnLoss is like abort, but for a lost connection. A peer that had already sent END_STREAM
// has not cancelled its request, so its state becomes PeerClosed instead of PeerCancelled.
func (s *Stream) abortOnConnLoss(err error) {
	if s.isEndReceived {
		s.closeWithError(err, transport.PeerClosed)
	} else {
		s.abort(err)
	}
}

func (s *Stream) closeWithError(err error, peerState transport.PeerState) {
	if s.err == nil {
		s.err = err
		s.peerState.Store(uint32(peerState))
		s.conn.openStreams.remove(s.id)
		s.conn.sendFlow.dequeue(s)
		s.owner.Wake()
	}
}

// Close releases the stream, and invalidates everything that its methods have returned. It resets the
// stream if the request or the response is incomplete.
func (s *Stream) Close() {
	s.conn.mu.Lock()
	s.conn.removeStream(s)
	s.conn.mu.Unlock()

	s.out.Release()
	s.currentChunk.Release()
	s.recv.release()
	s.receivedHead.release()
	s.receivedTrailers.release()
	for _, head := range s.responseHeads {
		head.release()
	}
	head, trailers, responseHeads, chunks := s.head[:0], s.trailers[:0], s.responseHeads[:0], s.recv.chunks[:0]
	*s = Stream{} // zeroing in place is cheaper than copying a literal
	s.head, s.trailers, s.responseHeads, s.recv.chunks = head, trailers, responseHeads, chunks
	streamPool.Put(s)
}

func (c *Conn) removeStream(s *Stream) {
	if s.isOpen() {
		c.openStreams.remove(s.id)
		c.writeReset(s.id, s.getResetCode())
		c.owner.Wake()
	}
	c.sendFlow.dequeue(s)
	s.releaseAdmission()
	s.releaseWindowGrowth()
	last := len(c.activeStreams) - 1
	c.activeStreams[s.activeIndex], c.activeStreams[last].activeIndex = c.activeStreams[last], s.activeIndex
	c.activeStreams[last] = nil
	if c.activeStreams = c.activeStreams[:last]; last == 0 {
		c.hasBecomeIdle = true
		c.owner.Wake()
	}
	c.sendFlow.wakeThrottledStreams(c.activeStreams)
}
