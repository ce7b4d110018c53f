package upstream

import "time"

// defaultIdleTimeout applies if the upstream sent no Keep-Alive timeout.
const defaultIdleTimeout = 30 * time.Second

// Conn is an idle connection. Close must not block or call this package. Values are compared with ==.
type Conn interface{ Close() error }

// idleConn is an element of idleStacks. Unused connections at the bottom of a stack expire.
type idleConn struct {
	conn      Conn
	idleSince time.Time
	timeout   time.Duration
}

// canKeepIdle reports whether u can have idle connections. An upstream that refuses dials will
// probably close its connections soon. An upstream that is shutting down may be waiting for the
// gateway to close its connections.
func (u *Upstream) canKeepIdle() bool {
	return !u.inputs.isDisabled() && !u.inputs.breaker.isOpen() && !u.inputs.isShuttingDown() && !u.pool.isClosed && !u.pool.generation.forbidsIdle
}

// putIdle adds idle to the stack of l's scheduler, or closes it. The caller holds Pool.mu.
func (l *Lease) putIdle(idle idleConn) {
	u := l.upstream
	if !u.canKeepIdle() {
		idle.conn.Close()
		return
	}
	u.idle.push(l.waker.SchedulerIndex(), idle)
	u.pool.requestSweeps()
}

// prefetchIdle pops an idle connection while Acquire holds Pool.mu, so that TakeIdle need not lock the
// mutex again.
func (l *Lease) prefetchIdle() { l.prefetchedConn = l.upstream.idle.pop(l.waker) }

// returnPrefetched puts back a prefetched connection that the request did not take. The caller holds
// Pool.mu.
func (l *Lease) returnPrefetched() {
	if l.prefetchedConn.conn != nil {
		l.putIdle(l.prefetchedConn)
		l.prefetchedConn.conn = nil
	}
}

// TakeIdle removes and returns a connection that has been idle for at most maxIdle. It prefers the one
// that the request's scheduler used most recently. A zero maxIdle means no limit. If the result is nil,
// the caller must dial.
func (l *Lease) TakeIdle(now time.Time, maxIdle time.Duration) Conn {
	for idle := l.popIdle(); idle.conn != nil; {
		switch age := now.Sub(idle.idleSince); {
		case age >= idle.timeout:
			idle.conn.Close()
			idle = l.popIdle()
		case maxIdle > 0 && age > maxIdle:
			idle.conn.Close() // the caller may dial its replacement
			idle = l.popRecentIdle(now.Add(-maxIdle))
		default:
			l.recordReuse()
			return idle.conn
		}
	}
	return nil
}

func (l *Lease) popIdle() (idle idleConn) {
	if idle, l.prefetchedConn.conn = l.prefetchedConn, nil; idle.conn != nil {
		return idle
	}
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	return l.upstream.idle.pop(l.waker)
}

func (l *Lease) popRecentIdle(minIdleSince time.Time) idleConn {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	return l.upstream.idle.popRecent(minIdleSince)
}

// recordReuse updates the queue's windows when a dispatched request reuses a connection instead of
// dialing.
func (l *Lease) recordReuse() {
	if l.isInDispatchWindow {
		l.pool.mu.Lock()
		defer l.pool.mu.Unlock()
		l.pool.queue.window.recordConnection()
		l.backlogSlot.free()
		l.pool.queue.dispatch()
	}
}

// RemoveIdle removes an idle connection that the upstream has closed. If it returns true, the caller
// owns c. Otherwise c is already in use or closed.
func (u *Upstream) RemoveIdle(c Conn) bool {
	u.pool.mu.Lock()
	defer u.pool.mu.Unlock()
	return u.idle.remove(c)
}

func (u *Upstream) closeExpiredIdle(now time.Time) {
	u.idle.closeIf(func(idle idleConn) bool { return now.Sub(idle.idleSince) >= idle.timeout })
}
