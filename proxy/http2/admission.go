package http2

import (
	"sync/atomic"

	"github.com/ebbgate/ebbgate/proxy/message"
)

const (
	// resetLimit bounds the number of streams that are reset on one upstream connection. Servers close
	// a connection with too many resets: Jetty at 128 per second, Netty at 200 per 30 seconds, and
	// nghttp2 at a burst of 1,000.
	resetLimit = 120
	// MaxUpstreamStreams is the maximum number of concurrent streams that a client opens. It equals
	// resetLimit because every open stream may be cancelled with a reset.
	MaxUpstreamStreams = resetLimit
)

// A server that responds before it has read the request body resets the stream with NO_ERROR, and
// discards the body data that is still in flight. Servers do not limit these resets, but they limit
// the discarded data. nginx allows 8 MB, and nghttp2 allows a burst of 1,000 frames.
//
// For each such reset, the client adds an estimate of the discarded data to discardedBytes. The
// estimate is largestBodySize, but at least minDiscardEstimate and at most maxDiscardEstimate. The
// connection shuts down when discardedBytes reaches discardLimit.
const (
	minDiscardEstimate = 8 << 10
	maxDiscardEstimate = 64 << 10 // nginx's stream window
	discardLimit       = resetLimit / 2 * maxDiscardEstimate
)

// admissionState determines whether a client connection accepts another stream. The checks prevent one
// request from delaying another request or causing it to fail.
type admissionState struct {
	// isClosed is true if the connection accepts no new streams, because one stream has exclusive use
	// of it or because shutdown has begun. A writer must hold Conn.mu; a reader needs no lock.
	isClosed atomic.Bool

	isPaused bool // see PauseAdmission

	resetCount         int
	discardedBytes     int64
	largestBodySize    int64 // the maximum over all streams so far, because a reset may arrive after its stream has closed
	largeDownloadCount int   // the streams that have isLargeDownload set
}

// recordBodySize records the length of a new stream's body, which may be message.UnknownLength.
func (a *admissionState) recordBodySize(bodySize int64) {
	if bodySize == message.UnknownLength {
		bodySize = maxDiscardEstimate
	}
	a.largestBodySize = max(a.largestBodySize, bodySize)
}

// recordDiscardedBody counts a server's RST_STREAM with NO_ERROR, and reports whether
// discardLimit is reached.
func (a *admissionState) recordDiscardedBody() (isLimitReached bool) {
	a.discardedBytes += min(max(a.largestBodySize, minDiscardEstimate), maxDiscardEstimate)
	return a.discardedBytes >= discardLimit
}

// IsAdmissionClosed reports whether the connection is shutting down or has an exclusive stream.
func (c *Conn) IsAdmissionClosed() bool { return c.admission.isClosed.Load() }

// PauseAdmission makes OpenStream refuse every request until ResumeAdmission. Nothing is sent to the
// server. Export does not include the pause in the State.
func PauseAdmission(c *Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.admission.isPaused = true
}

// ResumeAdmission undoes PauseAdmission.
func ResumeAdmission(c *Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.admission.isPaused = false
}

// OpenStream returns a stream for the request that p describes. ok is false if the connection cannot
// accept the request now.
func (c *Conn) OpenStream(owner Waker, p *RequestProfile) (stream ClientStream, ok bool) {
	if c.IsAdmissionClosed() {
		return stream, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lastStreamID > maxStreamID-2*uint32(len(c.activeStreams)+2) {
		c.beginShutdown()
	}
	if c.err != nil || c.admission.isClosed.Load() || c.admission.isPaused || !c.canAdmit(p) {
		return stream, false
	}
	s := c.newStream()
	s.owner, s.profile = owner, *p
	if s.profile.IsExclusive = p.IsExclusive && len(c.activeStreams) == 1; s.profile.IsExclusive {
		c.admission.isClosed.Store(true)
	}
	c.admission.recordBodySize(p.bodySize)
	c.sendFlow.reserveWindow(s, p.BodySize())
	return ClientStream{s}, true
}

func (c *Conn) canAdmit(p *RequestProfile) bool {
	switch {
	case c.liveness.isSuspect() || len(c.activeStreams) >= min(c.peerMaxStreams, resetLimit-c.admission.resetCount):
		return false
	case p.headSize > c.peerMaxHeadSize:
		return true // sendHead rejects the request without sending anything
	case p.IsExclusive && len(c.activeStreams) > 0:
		return false
	case c.admission.largeDownloadCount > 0 && !p.isIdempotent && !p.isGRPC:
		// Node.js resets new streams while a connection has 10 MB of responses queued. This request
		// is not idempotent, so the gateway cannot retry it after such a reset.
		return false
	default:
		return p.bodySize == 0 || c.sendFlow.hasWindowFor(p.bodySize)
	}
}

// recordReset counts a RST_STREAM in either direction. The server's resets count too, because a server
// also closes a connection after it has reset too many invalid requests.
func (c *Conn) recordReset() {
	if c.isServer() {
		return
	}
	if c.admission.resetCount++; c.admission.resetCount >= resetLimit/2 {
		c.beginShutdown()
	}
}

// markLargeDownload records that the server has more to send than the stream's window allows.
func (s *Stream) markLargeDownload() {
	if !s.isLargeDownload && !s.conn.isServer() {
		s.isLargeDownload = true
		s.conn.admission.largeDownloadCount++
	}
}

// releaseAdmission releases the connection resources that a client's stream had reserved.
func (s *Stream) releaseAdmission() {
	c := s.conn
	c.sendFlow.releaseWindow(s, s.reservedWindow)
	if s.isLargeDownload {
		c.admission.largeDownloadCount--
	}
	if s.profile.rejection != nil && s.id != 0 && !s.isEndReceived {
		c.beginShutdown() // the server may be about to close the connection
	}
	if s.profile.IsExclusive {
		c.admission.isClosed.Store(c.goAway.stage != stageOpen)
	}
}

// Capacity is the number of concurrent streams, and the total size of their request bodies, that a new
// connection accepts.
type Capacity struct {
	StreamCount int
	BodyBytes   int64
}

// DefaultCapacity is the estimate for a server whose settings are unknown.
var DefaultCapacity = Capacity{StreamCount: MaxUpstreamStreams, BodyBytes: maxSharedBodySize}

// Capacity returns the limits that follow from the server's settings.
func (c *Conn) Capacity() Capacity {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Capacity{StreamCount: c.peerMaxStreams, BodyBytes: c.sendFlow.peakWindow}
}
