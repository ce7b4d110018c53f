package proxy

import (
	"cmp"
	"time"

	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
)

// This file decides when the tasks of a client connection stop for a handover. See handover.go for the
// steps of a handover.

// An exchange on a shared upstream connection is not suspended until it has run for minAgeForSuspension.
// Most exchanges finish sooner. Suspending those short exchanges would put every busy client and every
// upstream connection in one large group, and all requests would wait for its transfer.
const minAgeForSuspension = 25 * time.Millisecond

// shouldSuspend implements exchangeConn.
func (c *clientConn) shouldSuspend(x *exchange) bool {
	e := c.server.exporter.Load()
	if e == nil || c.peer.isImmovable() {
		return false
	}
	shared := upstreamconn.GetSharedConn(x.attempt.stream)
	exportErr := cmp.Or(upstreamconn.CheckExport(x.attempt.stream), c.peer.pinnedConns.Load().checkExport())
	// After an import from format 1, the age is negative if the wall clock has been set back.
	if age := x.waiter.Now().Sub(x.record.Start); (shared != nil || exportErr != nil) && age >= 0 && age < minAgeForSuspension {
		x.waiter.WakeAt(x.record.Start.Add(minAgeForSuspension))
		return false
	}
	// The new process has most of the pool's max_requests slots, so a queued request may get no slot
	// until it is handed over.
	if x.phase == phaseNoLease && x.pool.MaxRequests != 0 && !c.hasQueuedRequest.Swap(true) {
		c.waiter.Wake()
	}
	switch {
	case exportErr != nil:
		c.delayExport(exportErr, x.waiter.Now())
		return false
	case shared != nil && shared.IsSuspending():
		return true
	case c.http2 != nil: // only the connection's own task starts a group
		return c.member.Load() != nil
	default:
		return c.tryJoinGroup(e)
	}
}

// delayExport postpones the handover of c, and of its group if it has one. It is called when an
// upstream connection of c cannot be exported.
func (c *clientConn) delayExport(exportErr error, now time.Time) {
	delay := newTLSDelay(exportErr)
	if m := c.member.Load(); m != nil {
		delay.retryAt, delay.requiresClose = now.Add(blockedRetryDelay), true
		m.set.resumeGroup(m, delay)
	} else if c.http2 == nil { // the connection moves when the exchange ends, before its next request
		c.exportDelay.CompareAndSwap(nil, delay)
	}
}

// trySuspend reports whether the connection stops for a handover. The connection's own task calls it
// before each wait outside an exchange. If it returns true, the phase function must return taskDone,
// and must be able to continue when it is called again.
func (c *clientConn) trySuspend() bool {
	if e := c.server.exporter.Load(); e == nil || !c.tryJoinGroup(e) {
		return false
	}
	if m := c.member.Load(); m == nil || m.set.hasRunningStreams(m) {
		return false
	}
	// This check comes last, because a running stream could still pin a connection.
	if err := c.peer.pinnedConns.Load().checkExport(); err != nil {
		c.delayExport(err, c.waiter.Now())
		return false
	}
	c.isSuspended = true
	return true
}

// tryJoinGroup reports whether c is in a group, and starts one if possible. Only the connection's own
// task may call it.
func (c *clientConn) tryJoinGroup(e *connExporter) bool {
	switch delay := c.exportDelay.Load(); {
	case c.member.Load() != nil:
		return true
	case c.peer.isImmovable() || c.ownShutdown != nil || delay != nil && delay.refusedExporter == e:
		return false
	case delay != nil && c.waiter.Now().Before(delay.retryAt):
		c.waiter.WakeAt(delay.retryAt)
		return false
	default:
		return e.groups.tryJoin(c)
	}
}
