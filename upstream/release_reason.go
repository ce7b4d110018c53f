package upstream

import (
	"sync/atomic"
	"time"
)

// backlogDelay is used to infer that an upstream's listen backlog is not empty, which the gateway
// cannot observe. A request is assumed to be in the backlog after it has waited this long for its
// connection or its response head.
const backlogDelay = 10 * time.Millisecond

// ReleaseReason is the reason to release a download's upstream early, before the client has received
// the whole response.
type ReleaseReason uint8

// The values of [ReleaseReason].
const (
	NoReleaseReason    ReleaseReason = iota
	ReleaseForRequests               // other requests are waiting for the upstream, or its pool is paused
	ReleaseForStop                   // the upstream is drained, removed or shutting down
)

// upstreamContention holds the inputs of ReleaseReason for one upstream. They are written with Pool.mu
// held, and read without it.
//
// Requests measure their wait only while slowDownloadCount is positive, so that they need no timer
// and no lock at other times.
type upstreamContention struct {
	slowDownloadCount atomic.Int32
	backlogCount      atomic.Int32 // attempts that have waited for backlogDelay and have no response
	isStopping        atomic.Bool
}

// poolContention holds the inputs of ReleaseReason that apply to all upstreams of a pool.
type poolContention struct {
	isQueueing atomic.Bool         // requests are queued, or the pool is paused
	watchers   map[*Lease]struct{} // see WatchReleaseReason; Pool.mu guards it
}

// contentionRole identifies which counter of upstreamContention includes a lease. Only the lease's
// request writes it, with Pool.mu held.
type contentionRole uint8

const (
	roleUncounted contentionRole = iota
	roleSlowDownload
	roleInBacklog
)

// ContentionMonitor tells a download when other work needs its upstream. Requests also use it to
// report that they are waiting for that upstream.
type ContentionMonitor struct{ lease *Lease }

// Contention returns the monitor for l's current attempt.
func (l *Lease) Contention() ContentionMonitor { return ContentionMonitor{l} }

// ReleaseReason returns why the attempt should end as soon as possible. Wake is called when the result
// becomes ReleaseForStop. For ReleaseForRequests, see WatchReleaseReason.
func (m ContentionMonitor) ReleaseReason() ReleaseReason {
	switch c := &m.lease.upstream.contention; {
	case c.isStopping.Load():
		return ReleaseForStop
	case c.backlogCount.Load() > 0 || m.lease.pool.contention.isQueueing.Load():
		return ReleaseForRequests
	default:
		return NoReleaseReason
	}
}

// WatchReleaseReason reports that the attempt is a download that is waiting for a slow client. Wake is
// called once, as soon as the attempt has a ReleaseReason.
func (m ContentionMonitor) WatchReleaseReason() {
	m.lease.pool.mu.Lock()
	defer m.lease.pool.mu.Unlock()
	m.watchLocked()
}

// watchLocked is WatchReleaseReason for a caller that holds Pool.mu.
func (m ContentionMonitor) watchLocked() {
	l := m.lease
	p := l.pool
	if l.contentionRole != roleSlowDownload {
		m.clearContentionRole(l.upstream)
		l.contentionRole = roleSlowDownload
		if l.upstream.contention.slowDownloadCount.Add(1) == 1 {
			l.upstream.wakeUncountedLeases()
		}
	}
	if m.ReleaseReason() != NoReleaseReason {
		l.waker.Wake()
		return
	}
	if p.contention.watchers == nil {
		p.contention.watchers = make(map[*Lease]struct{})
	}
	p.contention.watchers[l] = struct{}{}
}

// wakeUncountedLeases wakes the requests that are already waiting for u, so that they call RecordWait.
func (u *Upstream) wakeUncountedLeases() {
	for _, l := range u.leases {
		if l.contentionRole == roleUncounted && !l.isStreaming {
			l.waker.Wake()
		}
	}
}

// HasSlowDownloads reports whether the attempt must call RecordWait before it waits for the upstream.
// Wake is called when the result becomes true.
func (m ContentionMonitor) HasSlowDownloads() bool {
	return m.lease.upstream.contention.slowDownloadCount.Load() > 0
}

// RecordWait reports that the attempt is about to wait until wakeAt. If the attempt has had no
// response for backlogDelay, the upstream's downloads get ReleaseForRequests. RecordWait returns the
// time at which to stop waiting. That time is earlier than wakeAt if RecordWait must be called again
// first.
func (m ContentionMonitor) RecordWait(now, wakeAt time.Time) time.Time {
	l := m.lease
	if l.status != 0 || l.contentionRole != roleUncounted {
		return wakeAt
	}
	if backlogAt := l.acquiredAt.Add(backlogDelay); now.Before(backlogAt) {
		return earliestNonZero(wakeAt, backlogAt)
	}
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	l.contentionRole = roleInBacklog
	if l.upstream.contention.backlogCount.Add(1) == 1 {
		p.contention.wakeWatchers()
	}
	return wakeAt
}

// leaveBacklog reverses RecordWait.
func (m ContentionMonitor) leaveBacklog() {
	l := m.lease
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	m.clearContentionRole(l.upstream)
}

// The callers of the remaining functions hold Pool.mu.

func (m ContentionMonitor) clearContentionRole(u *Upstream) {
	l := m.lease
	switch l.contentionRole {
	case roleUncounted:
	case roleSlowDownload:
		u.contention.slowDownloadCount.Add(-1)
		delete(l.pool.contention.watchers, l)
	case roleInBacklog:
		u.contention.backlogCount.Add(-1)
	}
	l.contentionRole = roleUncounted
}

// wakeWatchers wakes and removes the watchers that have a ReleaseReason.
func (c *poolContention) wakeWatchers() {
	for l := range c.watchers {
		if l.Contention().ReleaseReason() != NoReleaseReason {
			delete(c.watchers, l)
			l.waker.Wake()
		}
	}
}

// updateQueueing must be called whenever q's length or pause state changes.
func (c *poolContention) updateQueueing(q *waitQueue) {
	if isQueueing := q.countRequests() > 0 || q.pause.isActive; isQueueing != c.isQueueing.Load() {
		c.isQueueing.Store(isQueueing)
		c.wakeWatchers()
	}
}

// updateStopping must be called whenever u.inputs changes.
func (u *Upstream) updateStopping() {
	in := &u.inputs
	isStopping := in.isDisabled() || in.isShuttingDown() || !in.unlistedAt.IsZero()
	if wasStopping := u.contention.isStopping.Swap(isStopping); isStopping && !wasStopping {
		u.wakeLeases()
	}
}
