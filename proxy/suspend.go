package proxy

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/buffering"
	"github.com/ebbgate/ebbgate/proxy/message"
)

// failSuspended is not a real failure. It unwinds the stack of an exchange that stops for a handover,
// or that parks (waits without a stack). A function that receives failSuspended must return it without
// releasing anything. The function must also be able to continue when it is called again in the same
// phase.
var failSuspended = newFailure(kindInternal, "the exchange is suspended")

// suspension holds the local variables of a suspended exchange, whose stack has been unwound.
type suspension struct {
	startedAt time.Time
	failure   *failure            // the exchange's failure so far, in phaseSendingSpool and phaseFlushing
	receiver  *buffering.Receiver // in phaseBuffering
}

// trySuspend reports whether the exchange stops for a handover. If so, the caller must return
// failSuspended.
func (x *exchange) trySuspend() bool {
	if !x.server.hasStartedHandover.Load() || !x.conn.shouldSuspend(x) {
		return false
	}
	x.suspension = &suspension{startedAt: x.waiter.Now()}
	return true
}

// tryPark reports whether the relay parks, which means that it waits until wakeAt without a stack. If
// so, the caller must return failSuspended.
//
// Tunnels, streams and gRPC calls always park, because they may be long-lived. Any other relay parks only
// for its first wait after a handover. Allocating stacks for thousands of idle relays would slow the
// handover.
func (x *exchange) tryPark(wakeAt time.Time) bool {
	a := &x.attempt
	switch {
	case x.responder.isGRPC: // the call still needs its request head
	case (a.relay.IsTunnel() || a.relay.IsStream()) && a.relay.CanSuspend():
		if !a.areHeadsReleased {
			x.releaseHeads()
		}
	case !a.isJustImported:
		return false
	}
	a.resumeAt, a.isJustImported = wakeAt, false
	return true
}

// releaseHeads frees the heads and the request body, and keeps only what the access log needs.
func (x *exchange) releaseHeads() {
	x.attempt.areHeadsReleased = true
	x.body.Close()
	x.rewriter.DetachRecord()
	x.request = message.Request{Method: x.record.Method, Version: x.request.Version}
	x.response = message.Response{Status: x.response.Status}
	releaseRequestHead(x.client)
}

// resume continues a suspended, imported or parked exchange. Pass it to run, which performs the steps
// that follow the current phase.
func (x *exchange) resume() *failure {
	s := x.suspension // nil for a parked exchange, which is in phaseAwaitingResponse or phaseRelaying
	x.suspension = nil
	switch x.phase {
	case phaseDiscardingBody:
		return sendStaticResponse(x)
	case phaseBuffering:
		return finishBuffering(x, s.receiver)
	case phaseSendingAsset, phaseSendingSpool, phaseFlushing:
		return s.failure
	case phaseNoLease:
		x.record.QueueTime += max(x.waiter.Now().Sub(s.startedAt), 0)
		return x.forward()
	default:
		return x.forward()
	}
}
