package upstreamconn

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/upstream"
)

// h2ConnPool holds the HTTP/2 connections to one upstream. It is reference-counted: each h2Handle is
// one reference, and closing the last handle closes the connections.
//
// A stream prefers a connection of its own scheduler, because every frame would otherwise pass between
// two threads. See shouldDialOwnConn.
type h2ConnPool struct {
	upstream *upstream.Upstream
	// firstConns has the first of each scheduler's conns for movable requests, or nil. A request tries
	// that connection without locking mu.
	firstConns []atomic.Pointer[SharedConn]

	handshakeCount atomic.Int32 // connections that TCP has established and whose handshake is incomplete

	mu           sync.Mutex
	handleCount  int // zero only after the pool is closed, which is permanent
	conns        []*SharedConn
	dials        []*pendingDial
	capacity     http2.Capacity // the capacity of the newest connection; zero before the first connection
	dialFailedAt time.Time      // when a pendingDial last failed
}

// newH2Pool returns a pool with one reference.
func newH2Pool(u *upstream.Upstream, schedulerCount int) *h2ConnPool {
	return &h2ConnPool{upstream: u, handleCount: 1, firstConns: make([]atomic.Pointer[SharedConn], schedulerCount)}
}

// findH2Pool returns the pool of u, or nil if u has no h2Handle.
func findH2Pool(u *upstream.Upstream) *h2ConnPool { return loadUpstreamState(u).h2Pool.Load() }

// acquireH2Pool adds a reference to the pool of u, and creates the pool if necessary.
func acquireH2Pool(u *upstream.Upstream) *h2ConnPool {
	current := &loadUpstreamState(u).h2Pool
	for {
		pool := current.Load()
		if pool == nil {
			if pool = newH2Pool(u, socket.SchedulerCount); current.CompareAndSwap(nil, pool) {
				return pool
			}
		} else if pool.retain() {
			return pool
		}
	}
}

// retain adds a reference. It reports false if the pool is already closed.
func (pool *h2ConnPool) retain() bool {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if pool.handleCount > 0 {
		pool.handleCount++
	}
	return pool.handleCount > 0
}

// release removes a reference, and closes the connections if it was the last.
func (pool *h2ConnPool) release() {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if pool.handleCount--; pool.handleCount == 0 {
		loadUpstreamState(pool.upstream).h2Pool.Store(nil)
		for _, c := range pool.conns {
			c.close()
		}
	}
}

// addConn makes c available to other requests. The caller holds pool.mu.
func (pool *h2ConnPool) addConn(c *SharedConn) {
	pool.conns, pool.capacity, c.pool = append(pool.conns, c), c.Capacity(), pool
}

func (pool *h2ConnPool) removeConn(c *SharedConn) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.conns = slices.DeleteFunc(pool.conns, func(other *SharedConn) bool { return other == c })
	pool.updateFirstConn(c.schedulerIndex)
}

// updateFirstConn updates firstConns[schedulerIndex]. The caller holds pool.mu.
func (pool *h2ConnPool) updateFirstConn(schedulerIndex int) {
	var first *SharedConn
	if index := slices.IndexFunc(pool.conns, func(c *SharedConn) bool { return c.schedulerIndex == schedulerIndex && !c.isForImmovable }); index >= 0 {
		first = pool.conns[index]
	}
	if slot := &pool.firstConns[schedulerIndex]; slot.Load() != first { // other schedulers read this cache line
		slot.Store(first)
	}
}

// optionalDialBackoff is how long after a failed dial the schedulers share the existing connections.
const optionalDialBackoff = 10 * time.Second

// shouldDialOwnConn reports whether a request must dial instead of using another scheduler's connection
// or pending dial. The caller holds pool.mu.
//
// handleCount is the recent peak number of requests. It limits the connections, so that an upstream with
// few requests does not get a connection from every scheduler. While a scheduler's dial is pending, its
// other requests use any connection, so that they do not wait for the handshake.
func (pool *h2ConnPool) shouldDialOwnConn(schedulerIndex int) bool {
	return len(pool.conns)+len(pool.dials) < pool.handleCount && time.Since(pool.dialFailedAt) >= optionalDialBackoff &&
		!slices.ContainsFunc(pool.dials, func(dial *pendingDial) bool { return dial.schedulerIndex == schedulerIndex })
}

// promoteConn moves conns[index] ahead of its scheduler's preceding connections that accept no streams,
// such as those with a long upload. Later requests then do not have to scan those connections. The caller
// holds pool.mu.
func (pool *h2ConnPool) promoteConn(index int) {
	for c := pool.conns[index]; index > 0; index-- {
		previous := pool.conns[index-1]
		if previous.schedulerIndex == c.schedulerIndex && !previous.IsAdmissionClosed() {
			return
		}
		pool.conns[index-1], pool.conns[index] = c, previous
	}
}

// IsBusy reports whether u appears to be slow rather than unreachable. That is the case if u has a
// usable HTTP/2 connection, and has accepted another TCP connection without completing the handshake.
// This is typical of a server whose event loop is blocked.
func IsBusy(u *upstream.Upstream) bool {
	pool := findH2Pool(u)
	if pool == nil || pool.handshakeCount.Load() == 0 {
		return false
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	return slices.ContainsFunc(pool.conns, func(c *SharedConn) bool { return !c.IsShuttingDown() })
}
