package proxy

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream"
)

// wait blocks until the task is woken, and then returns nil. The caller must check its condition
// again. If deadline has passed, wait returns onTimeout, which may be nil. It returns failSuspended if
// the exchange parks or must stop for a handover, and another failure if the exchange must end.
func (x *exchange) wait(deadline time.Time, onTimeout *failure) *failure {
	wakeAt, f := x.checkInterrupts(deadline, onTimeout)
	if f != nil {
		return f
	}
	if x.trySuspend() {
		return failSuspended
	}
	if x.phase.hasLease() && x.lease.Contention().HasSlowDownloads() {
		wakeAt = x.lease.Contention().RecordWait(x.waiter.Now(), wakeAt)
	}
	if x.rangeResume.isPending { // send buffered bytes to the client while the range request waits
		x.responder.flushBody()
	}
	// Hundreds of requests may wait for a response at once, and their stacks would not fit in the
	// processor's cache.
	if x.phase == phaseAwaitingResponse {
		x.attempt.resumeAt = wakeAt
		return failSuspended
	}
	x.waiter.Wait(wakeAt)
	return nil
}

// waitIgnoringClient is a simpler wait for the clientMonitor. It does not check whether the client has
// closed, because the clientMonitor makes that check itself.
func (x *exchange) waitIgnoringClient(wakeAt time.Time) *failure {
	if f := x.checkAbort(); f != nil {
		return f
	}
	if x.trySuspend() {
		return failSuspended
	}
	x.waiter.Wait(wakeAt)
	return nil
}

// clientProgress detects a stalled client while no relay is running.
type clientProgress struct {
	byteCount int64     // bytes sent to the client, plus body bytes received from it
	changedAt time.Time // when byteCount last changed; zero before the first wait
}

// waitForClient is like wait. It times out when the client has neither sent nor accepted a byte for
// limits.stall_timeout.
func (x *exchange) waitForClient(onStall *failure) *failure {
	if byteCount := x.client.SentBytes() + x.record.BytesIn; byteCount != x.progress.byteCount || x.progress.changedAt.IsZero() {
		x.progress = clientProgress{byteCount, x.waiter.Now()}
	}
	return x.wait(x.progress.changedAt.Add(x.server.cfg.Limits.StallTimeout), onStall)
}

// checkInterrupts is called before an exchange waits. It returns a failure in these cases:
//
//   - deadline has passed, and onTimeout is not nil.
//   - A drain or a shutdown aborts the attempt.
//   - The request fails over from an unresponsive upstream.
//   - The client has disconnected.
//
// Otherwise it returns the latest time at which to wake.
func (x *exchange) checkInterrupts(deadline time.Time, onTimeout *failure) (wakeAt time.Time, f *failure) {
	now := x.waiter.Now()
	if onTimeout != nil && !now.Before(deadline) {
		return now, onTimeout
	}
	if drainDeadline, abortFailure := x.getDrainDeadline(); abortFailure != nil {
		if !now.Before(drainDeadline.AbortAt) {
			return now, abortFailure
		}
		deadline = transport.Earliest(deadline, drainDeadline.AbortAt)
	}
	if x.phase.hasLease() && x.lease.IsUpstreamUnresponsive() {
		if deadline, f = x.checkUnresponsiveUpstream(now, deadline); f != nil {
			return now, f
		}
	}
	switch state := x.client.PeerState(); {
	case state == transport.PeerOpen:
		return deadline, nil
	case state == transport.PeerCancelled:
		return now, failClientClosed
	case x.attempt.isSendingRequest(): // the rest of the request is delivered even if the client has closed
		return deadline, nil
	case x.isWaitingForUpstream():
		wakeAt, f = x.monitor.handleCloseBeforeSend(state, x.request.IsSafe())
	default:
		wakeAt, f = x.monitor.handleCloseAfterSend(state, x.responder.hasStarted || x.request.IsSafe())
	}
	return transport.Earliest(deadline, wakeAt), f
}

// checkAbort returns a failure if the deadline of a drain or a shutdown has passed.
func (x *exchange) checkAbort() *failure {
	if deadline, abortFailure := x.getDrainDeadline(); abortFailure != nil && !x.waiter.Now().Before(deadline.AbortAt) {
		return abortFailure
	}
	return nil
}

// getDrainDeadline merges the deadlines of the upstream's drain and the exchange's shutdown.
// abortFailure is the failure to return once deadline.AbortAt has passed. It is nil if there is no
// drain and no shutdown.
func (x *exchange) getDrainDeadline() (deadline upstream.DrainDeadline, abortFailure *failure) {
	if x.phase.hasLease() {
		if drainDeadline := x.lease.DrainDeadline(); drainDeadline != nil {
			deadline, abortFailure = *drainDeadline, failDrainAbort
		}
	}
	s := x.conn.getShutdown()
	if s == nil {
		return deadline, abortFailure
	}
	reconnectAt := s.startedAt
	if x.pool != nil {
		reconnectAt = reconnectAt.Add(x.pool.StreamGrace)
	}
	if abortFailure != nil {
		reconnectAt = transport.Earliest(reconnectAt, deadline.ReconnectAt)
	}
	if abortFailure == nil || s.deadline.Before(deadline.AbortAt) {
		deadline.AbortAt, abortFailure = s.deadline, s.abortFailure
	}
	deadline.ReconnectAt = reconnectAt
	return deadline, abortFailure
}
