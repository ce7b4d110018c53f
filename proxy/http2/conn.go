// Package http2 implements HTTP/2 (RFC 9113) for client and upstream connections, using
// the Framer of x/net. Conn serves both roles. In this package,
// "client" and "server" name the HTTP/2 role: the gateway is the client of an upstream.
//
// It guarantees the following:
//
//   - A stream buffers at most its receive window, which reopens only as its data is
//     forwarded. The connection's receive window never closes, so a slow stream does
//     not delay other streams.
//   - Streams share the connection round-robin. Frames that are written at about the
//     same time are sent in one system call.
//   - One request does not cause another to fail. A request that may make the server
//     close the connection, or exhaust its window, gets a connection of its own.
//   - The resources that a peer can use are bounded: streams, header sizes and control frames.
//   - A graceful shutdown in the server role loses no stream that is in flight. In the
//     client role, Conn detects which streams the server did not process before it shut down.
//   - A connection can be exported between any two calls, and imported in another process. The
//     peer observes no difference. See [Export].
//
// No function blocks. The owner of a Conn or Stream is the task that uses it. The owner
// of a Conn calls Step whenever it is woken. The owner of a Stream is woken when the
// stream can make progress.
package http2

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

const (
	frameHeaderSize = 9
	// The defaults of RFC 9113 §6.5.2. The gateway's SETTINGS do not change them.
	maxFrameSize   = 16 << 10
	initialWindow  = 1<<16 - 1
	hpackTableSize = 4096

	maxWindow   = 1<<31 - 1
	maxStreamID = 1<<31 - 1
)

// Waker wakes a task. Wake must not block or call into this package.
type Waker interface{ Wake() }

// noopWaker is the owner of a Conn or Stream that no task uses.
type noopWaker struct{}

func (noopWaker) Wake() {}

// Limits bounds the resources that the peer can make a connection use.
type Limits struct {
	HeadSize   int // bytes in a header section
	MaxStreams int // concurrent streams

	HeadTimeout  time.Duration // for a client's preface, and for each header section
	StallTimeout time.Duration // for the peer to accept any pending output
	IdleTimeout  time.Duration // for a connection without streams
	// ResponseTimeout is how long a client waits for a busy server that sends nothing.
	ResponseTimeout time.Duration

	// SendQueue reports whether the peer's host acknowledges the output.
	SendQueue SendQueue
}

// Conn is an HTTP/2 connection.
type Conn struct {
	// Set once.
	limits Limits
	owner  Waker
	accept func(*Stream) Waker // nil in a client
	scheme string              // the :scheme of a client's requests

	requiresHTTP1 atomic.Bool

	// mu guards the remaining fields, the transport, and the shared fields of each Stream.
	mu  sync.Mutex
	now time.Time // the time of the last Step
	err error     // once set, the transport is never used again

	in                    transport.Reader
	frameReader           bytes.Reader // holds one complete frame, so that the framer never blocks
	framer                *xhttp2.Framer
	decoder               headerDecoder
	block                 incomingBlock
	preface               prefaceState
	unreturnedWindow      int // received bytes for which no connection WINDOW_UPDATE has been sent
	remainingWindowBudget int // the part of windowBudget that no stream uses
	frameBudget           controlFrameBudget

	out                 transport.Writer
	sendFlow            sendFlow
	writeProgressTime   time.Time // when a blocked transport last accepted output
	lastFlushedStreamID uint32    // the highest stream whose frames were passed to the transport
	isTableSizeSent     bool      // see beginBlock
	hasWriteFailed      bool

	settings localSettings

	// The peer's settings.
	peerMaxStreams   int    // SETTINGS_MAX_CONCURRENT_STREAMS, capped at limits.MaxStreams
	peerMaxHeadSize  int64  // SETTINGS_MAX_HEADER_LIST_SIZE
	peerMaxFrameSize uint32 // SETTINGS_MAX_FRAME_SIZE, or zero; used to identify some servers

	openStreams    streamTable // open or half-closed (RFC 9113 §5.1)
	activeStreams  []*Stream   // not yet closed by their owners
	lastStreamID   uint32
	resetIDs       recentStreamIDs // streams that this end has reset, whose frames may still arrive
	lastActiveTime time.Time       // when the connection last had a stream; initially when it was opened
	hasBecomeIdle  bool            // the last stream has closed since the last Step

	withheldUntil time.Time // no later than any Stream.withheldUntil; zero if no stream has that deadline

	goAway    goAwayState
	delivery  deliveryState  // used by a server
	admission admissionState // used by a client
	liveness  livenessState  // used by a client
}

// prefaceState is the part of the connection preface that the peer must send next (RFC 9113 §3.4).
type prefaceState uint8

const (
	prefaceComplete prefaceState = iota
	awaitingSettings
	awaitingClientPreface
)

// NewServer returns the server end of a connection. in holds the input that was already read from t.
//
// Step calls accept for each request. accept must start an owner for the stream and return its Waker.
// It must not block or call methods of the stream.
func NewServer(t transport.Transport, in transport.Reader, limits Limits, owner Waker, accept func(*Stream) Waker) *Conn {
	c := newConn(t, in, limits, owner)
	c.accept, c.preface = accept, awaitingClientPreface
	c.sendPreface()
	return c
}

// NewClient returns the client end of a connection. scheme is "http" or "https".
func NewClient(t transport.Transport, limits Limits, owner Waker, scheme string) *Conn {
	c := newConn(t, transport.NewReader(t), limits, owner)
	c.scheme, c.preface = scheme, awaitingSettings
	c.sendPreface()
	return c
}

func newConn(t transport.Transport, in transport.Reader, limits Limits, owner Waker) *Conn {
	now := time.Now()
	c := &Conn{
		limits: limits, owner: owner, now: now, lastActiveTime: now,
		in: in, out: transport.NewWriter(t), decoder: newHeaderDecoder(),
		remainingWindowBudget: windowBudget, frameBudget: controlFrameBudget{tokenCount: maxFrameTokens, refillTime: now},
		sendFlow:       sendFlow{window: initialWindow, peakWindow: initialWindow, initialStreamWindow: initialWindow},
		peerMaxStreams: limits.MaxStreams, peerMaxHeadSize: math.MaxInt64,
	}
	c.framer = xhttp2.NewFramer(queueWriter{&c.out}, &c.frameReader)
	c.framer.SetMaxReadFrameSize(maxFrameSize)
	c.framer.SetReuseFrames()
	return c
}

// queueWriter queues the framer's control frames. It never fails, so the errors of the framer's Write
// methods are ignored.
type queueWriter struct{ out *transport.Writer }

func (w queueWriter) Write(p []byte) (int, error) {
	w.out.Queue(p)
	return len(p), nil
}

// sendPreface queues the connection preface (RFC 9113 §3.4), and opens the connection's window.
func (c *Conn) sendPreface() {
	if !c.isServer() {
		c.out.Queue([]byte(xhttp2.ClientPreface))
	}
	c.settings.send(c.framer, &c.limits, c.isServer())
	_ = c.framer.WriteWindowUpdate(0, connWindow-initialWindow)
}

func (c *Conn) isServer() bool { return c.accept != nil }

// Step does the reads and writes that are possible without blocking. It returns the time at which the
// owner must call Step again, which may be now. The owner also calls Step after a Wake. An error means
// that the connection has ended, and the owner must close the transport.
func (c *Conn) Step(now time.Time) (next time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = now
	// A client reads before it writes, so that no request is written to a server that has closed.
	if c.isServer() {
		c.flush()
	}
	if c.err != nil {
		return now, c.err
	}
	hasMore, err := c.receiveFrames()
	if err == nil {
		next, err = c.checkTimeouts()
	}
	if err != nil {
		c.fail(err)
	}
	if c.flush(); hasMore && !c.isReadPaused() {
		next = now
	}
	if c.err == nil && c.goAway.stage == stageFinal && len(c.activeStreams) == 0 && !c.sendFlow.isWriteBlocked {
		c.fail(net.ErrClosed)
	}
	if c.sendFlow.isWriteBlocked {
		next = transport.Earliest(next, c.writeProgressTime.Add(c.limits.StallTimeout))
	}
	return next, c.err
}

// checkTimeouts handles the deadlines that have passed, and returns the next deadline.
func (c *Conn) checkTimeouts() (next time.Time, err error) {
	if c.sendFlow.isWriteBlocked && !c.now.Before(c.writeProgressTime.Add(c.limits.StallTimeout)) {
		return next, errStallTimeout
	}
	next = c.now.Add(c.limits.IdleTimeout)
	if c.preface != prefaceComplete && !c.isServer() {
		c.hasBecomeIdle = true // the idle timeout starts after the server's preface; until then the dialer's timeout applies
		return next, nil
	}
	if len(c.activeStreams) > 0 || c.hasBecomeIdle {
		c.lastActiveTime, c.hasBecomeIdle = c.now, false
	} else if idleDeadline := c.lastActiveTime.Add(c.limits.IdleTimeout); c.now.Before(idleDeadline) {
		next = idleDeadline
	} else {
		c.beginShutdown()
	}
	if c.preface != prefaceComplete || c.block.headers != nil {
		startTime := c.block.startTime
		if c.preface != prefaceComplete {
			startTime = c.lastActiveTime
		}
		if next = transport.Earliest(next, startTime.Add(c.limits.HeadTimeout)); !c.now.Before(next) {
			return next, errHeadTimeout
		}
	}
	next = c.advanceGoAway(c.releaseWithheldEnds(next))
	if c.isServer() {
		return next, nil
	}
	return c.liveness.check(c.now, next, &c.limits, c.framer)
}

var (
	errStallTimeout = errors.New("writing to the HTTP/2 peer stalled for limits.stall_timeout")
	errHeadTimeout  = connectionError{xhttp2.ErrCodeEnhanceYourCalm, "the preface or a header block was not received within limits.head_timeout"}
)

// connectionError is a connection error (RFC 9113 §5.4.1).
type connectionError struct {
	code xhttp2.ErrCode
	text string
}

func (e connectionError) Error() string { return fmt.Sprintf("HTTP/2 %v: %s", e.code, e.text) }

func newProtocolError(text string) error { return connectionError{xhttp2.ErrCodeProtocol, text} }

// fail ends the connection and every stream on it.
func (c *Conn) fail(err error) {
	if c.err != nil {
		return
	}
	if connErr, ok := errors.AsType[connectionError](err); ok {
		c.writeGoAway(connErr.code, connErr.text)
		c.lastFlushedStreamID = c.lastStreamID
		_ = c.out.Flush() // the GOAWAY is sent on a best-effort basis
	}
	c.err = err
	for _, s := range c.activeStreams {
		if !c.isServer() && s.id > c.lastFlushedStreamID {
			s.abort(errGoingAway)
		} else {
			s.abortOnConnLoss(err)
		}
	}
	c.in.Release()
	c.out.Release()
	c.owner.Wake()
}

// Close ends the connection immediately. The caller must then close the transport.
func (c *Conn) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(connectionError{xhttp2.ErrCodeNo, "closing"})
}

// HasReceivedSettings reports whether the peer's first SETTINGS frame has arrived.
func (c *Conn) HasReceivedSettings() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.preface == prefaceComplete
}

// IsIdle reports whether all streams have been closed by their owners. The Conn's owner is woken when
// the last stream closes.
func (c *Conn) IsIdle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.activeStreams) == 0
}

// WakeStreams wakes the owner of every stream.
func (c *Conn) WakeStreams() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.activeStreams {
		s.owner.Wake()
	}
}
