package upstreamconn

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// h2IdleTimeout is how long a connection without streams stays open. A stream uses the
// first connection that accepts it, so the extra connections from a burst time out.
const h2IdleTimeout = 30 * time.Second

// SharedConn is an HTTP/2 connection, and the task that reads and writes its frames. It is shared
// because its streams may belong to different client connections.
type SharedConn struct {
	*http2.Conn

	// Set before the task starts.
	base           *baseConn
	waiter         *socket.Waiter
	pool           *h2ConnPool // nil if the connection is private or imported
	exportErr      error       // the result of CheckExport for each stream
	isForImmovable bool        // see DialOptions.IsImmovable
	schedulerIndex int         // the scheduler of the request that dialled

	unpooledHandleCount atomic.Int32 // without a pool, the connection closes with its last handle
	closeOnce           sync.Once

	suspension atomic.Pointer[suspension] // nil except during a handover
	hasEnded   bool                       // Step has returned an error; only the task uses this field

	taskMu    sync.Mutex
	taskState taskState
}

var errNoStreamCapacity = errors.New("the upstream allows no streams on a new connection")

// startHTTP2 takes ownership of base, and starts HTTP/2 on it. It waits for the upstream's SETTINGS
// frame and then returns a stream, so no request is sent before that frame.
func (d *Dialer) startHTTP2(base *baseConn, options *DialOptions) (Stream, error) {
	c := newSharedConn(base, d.Limits)
	err := c.waitForSettings(options.Waiter, d.Wait)
	handle := &h2Handle{conn: c}
	if c.RequiresHTTP1() {
		setProtocolHint(base.upstream, requiresHTTP1)
		if !options.Request.IsGRPC() {
			err = http2.ErrHTTP1Required
		}
	}
	if err == nil {
		var ok bool
		if handle.ClientStream, ok = c.OpenStream(options.Waiter, new(http2.NewRequestProfile(options.Request, options.IsIdempotent))); !ok {
			err = errNoStreamCapacity
		}
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("HTTP/2 handshake: %w", err)
	}
	c.isForImmovable, c.schedulerIndex = options.IsImmovable, options.Waiter.SchedulerIndex()
	if options.IsPrivate {
		c.unpooledHandleCount.Store(1)
	} else {
		// The lock is held until the task has started, so that no other request uses c earlier.
		handle.pool = acquireH2Pool(base.upstream)
		handle.pool.mu.Lock()
		defer handle.pool.mu.Unlock()
		handle.pool.addConn(c)
	}
	base.sock.Attach(c.waiter)
	c.waiter.StartPinned(options.Waiter, c)
	return handle, nil
}

func newSharedConn(base *baseConn, limits *config.Limits) *SharedConn {
	scheme := "http"
	if base.tlsConn != nil {
		scheme = "https"
	}
	h2Limits := newH2Limits(limits, base)
	h2Limits.ResponseTimeout = base.upstream.PoolConfig().ResponseTimeout
	c := &SharedConn{base: base, waiter: new(socket.Waiter), exportErr: base.checkExport()}
	c.Conn = http2.NewClient(base.transport, h2Limits, c.waiter, scheme)
	return c
}

// newH2Limits returns the limits that do not depend on the upstream's pool.
func newH2Limits(limits *config.Limits, base *baseConn) http2.Limits {
	return http2.Limits{
		HeadSize: limits.Head, MaxStreams: http2.MaxUpstreamStreams, SendQueue: base.sock,
		HeadTimeout: limits.HeadTimeout, StallTimeout: limits.StallTimeout, IdleTimeout: h2IdleTimeout,
	}
}

// close is idempotent. It returns after the socket's Close has been called.
func (c *SharedConn) close() {
	c.closeOnce.Do(func() {
		c.Close()
		c.base.closeGracefully()
	})
}

func (c *SharedConn) waitForSettings(w *socket.Waiter, wait func() error) error {
	for {
		if _, err := c.Step(w.Now()); err != nil || c.HasReceivedSettings() {
			return err
		}
		if err := wait(); err != nil {
			return err
		}
	}
}

// Run implements socket.Task.
func (c *SharedConn) Run() time.Time {
	for !c.hasOnlySuspendedStreams(c.suspension.Load()) {
		next, err := c.Step(c.waiter.Now())
		if err != nil {
			c.hasEnded = true
			break
		}
		if next.After(c.waiter.Now()) {
			return next
		}
		c.waiter.Yield()
	}
	return time.Time{}
}

// OnFinish implements socket.Task.
func (c *SharedConn) OnFinish() {
	if !c.hasEnded {
		c.recordTaskEnd(taskSuspended)
		return
	}
	c.waiter.Stop()
	c.close()
	if c.pool != nil {
		c.pool.removeConn(c)
	}
	c.recordTaskEnd(taskFinished)
}
