package proxy

import (
	"errors"

	"github.com/ebbgate/ebbgate/proxy/buffering"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// This file receives a request's body before the first attempt. It runs a buffering.Receiver on the
// exchange's task.

// newReceiver returns a receiver for the request body of x. The caller must start the receiver.
func newReceiver(x *exchange) buffering.Receiver {
	return buffering.Receiver{Request: &x.request, Body: &x.body, Pool: x.pool, IsRepeatable: x.isRepeatable}
}

// bufferRequest returns nil when the request can be forwarded.
func bufferRequest(x *exchange) *failure {
	if x.requestKinds.Has(message.Expect) {
		x.responder.respondToExpect()
	}
	receiver := newReceiver(x)
	receiver.Start(x.client, x.waiter.Now())
	return finishBuffering(x, &receiver)
}

// finishBuffering is bufferRequest for a receiver that has been started.
func finishBuffering(x *exchange, receiver *buffering.Receiver) *failure {
	f := receiveBody(x, receiver)
	if f == failSuspended {
		x.suspension.receiver = new(*receiver) // only a suspension moves the receiver to the heap
		return f
	}
	receiver.Stop()
	receiver.DeclareLength()
	x.record.BytesIn = receiver.ReceivedBytes()
	x.monitor.forwardedAt = x.waiter.Now() // the client starts to wait for the response only now
	if x.enterPhase(phaseNoLease); f != nil {
		x.body.Close()
	}
	return f
}

// respondToExpect responds to "Expect: 100-continue" with 100 Continue, and removes the Expect header
// because the upstream no longer needs to respond to it (RFC 9110 §10.1.1). A header rule may already
// have removed the header.
func (r *responder) respondToExpect() {
	if expectation := r.request.Fields.Get(message.Expect); expectation == nil || message.EqualFold(expectation, "100-continue") {
		r.request.Fields.Remove(1 << message.Expect)
		r.sendContinue()
	}
}

func receiveBody(x *exchange, receiver *buffering.Receiver) *failure {
	for {
		if x.responder.hasSentContinue {
			_ = x.client.Flush() // if the connection has failed, Receive reports that
		}
		switch err := receiver.Receive(x.waiter.Now()); {
		case err == nil:
			return nil
		case errors.Is(err, buffering.ErrYield):
			if x.waiter.Yield(); x.trySuspend() { // a fast upload may never reach the wait below
				return failSuspended
			}
		case err == transport.ErrWouldBlock:
			deadline, isStall := receiver.GetDeadline(x.server.cfg.Limits.StallTimeout)
			var onTimeout *failure
			if isStall {
				onTimeout = failClientReadStall
			}
			if f := x.wait(deadline, onTimeout); f != nil {
				return f
			}
		default:
			return newRequestFailure(err)
		}
	}
}
