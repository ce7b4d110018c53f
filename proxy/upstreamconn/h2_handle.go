package upstreamconn

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/upstream"
)

// h2Handle is a reference to an h2ConnPool. During an exchange it is also that exchange's Stream.
//
// upstream.Pool assumes that a connection serves one request at a time. For HTTP/2 it therefore holds
// handles instead of connections. Each exchange has one handle, and upstream.Pool keeps the idle
// handles. A drain closes every handle, and closing the last handle closes the HTTP/2 connections.
// They are therefore closed before the drain completes.
type h2Handle struct {
	http2.ClientStream
	pool     *h2ConnPool // nil if conn is private or imported
	conn     *SharedConn // the connection of ClientStream
	isReused bool
}

// newH2Handle returns a handle to the pool of u, which may have no connections yet.
func newH2Handle(u *upstream.Upstream) *h2Handle { return &h2Handle{pool: acquireH2Pool(u)} }

func reuseHTTP2(lease *upstream.Lease, options *DialOptions) Stream {
	// The idle time is not limited. If the upstream closes while a request is in flight, its GOAWAY
	// shows that the request was not processed and can be retried.
	idle := lease.TakeIdle(options.Waiter.Now(), 0)
	handle, ok := idle.(*h2Handle)
	if !ok {
		if idle != nil {
			idle.Close()
		}
		handle = newH2Handle(lease.Upstream())
	}
	profile := http2.NewRequestProfile(options.Request, options.IsIdempotent)
	if handle.openStream(options, &profile, options.Waiter.SchedulerIndex()) {
		return handle
	}
	handle.Close()
	return nil
}

// openStream reports whether it has opened a stream on an existing connection.
func (handle *h2Handle) openStream(options *DialOptions, profile *http2.RequestProfile, schedulerIndex int) bool {
	pool := handle.pool
	if conn := pool.firstConns[schedulerIndex].Load(); conn != nil && handle.openStreamOn(conn, options, profile) {
		return true
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	return handle.scanConns(options, profile, schedulerIndex)
}

// scanConns opens a stream on the scheduler's first connection that accepts it, or else on another
// scheduler's. The caller holds handle.pool.mu.
func (handle *h2Handle) scanConns(options *DialOptions, profile *http2.RequestProfile, schedulerIndex int) bool {
	pool := handle.pool
	scan := func(isOwn bool) bool {
		for index, conn := range pool.conns {
			if (conn.schedulerIndex == schedulerIndex) == isOwn && handle.openStreamOn(conn, options, profile) {
				if isOwn && !profile.IsExclusive {
					pool.promoteConn(index)
				}
				pool.updateFirstConn(schedulerIndex)
				return true
			}
		}
		return false
	}
	return scan(true) || (profile.IsExclusive || !pool.shouldDialOwnConn(schedulerIndex)) && scan(false)
}

func (handle *h2Handle) openStreamOn(conn *SharedConn, options *DialOptions, profile *http2.RequestProfile) (ok bool) {
	if conn.isForImmovable != options.IsImmovable {
		return false
	}
	if handle.ClientStream, ok = conn.OpenStream(options.Waiter, profile); ok {
		handle.conn, handle.isReused = conn, true
	}
	return ok
}

func (handle *h2Handle) IsReused() bool             { return handle.isReused }
func (handle *h2Handle) CanReportUnprocessed() bool { return true }

func (handle *h2Handle) Finish(isUnresponsive bool) (upstream.Conn, time.Duration) {
	handle.ClientStream.Close()
	handle.conn.notifySuspension()
	if handle.conn.RequiresHTTP1() {
		setProtocolHint(handle.conn.base.upstream, requiresHTTP1)
	}
	if handle.pool == nil {
		if handle.conn.unpooledHandleCount.Add(-1) == 0 {
			handle.conn.close()
		}
		return nil, 0
	}
	if isUnresponsive { // TCP may take minutes to detect an unreachable host
		handle.conn.Shutdown()
	}
	handle.ClientStream, handle.conn = http2.ClientStream{}, nil
	return handle, 0
}

// Close implements upstream.Conn.
func (handle *h2Handle) Close() error {
	handle.pool.release()
	return nil
}
