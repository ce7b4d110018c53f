package proxy

import (
	"cmp"
	"crypto/tls"
	"time"

	"github.com/ebbgate/ebbgate/proxy/assets"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
)

// attempt is the state of sending a request to one upstream. It is zeroed as one
// value when the attempt ends.
type attempt struct {
	stream upstreamconn.Stream // nil until connected
	relay  relay.Relay

	areHeadsReleased  bool       // see exchange.releaseHeads
	isJustImported    bool       // the relay was imported, and has not had its first wait in this process
	resumeAt          time.Time  // when a parked exchange must run again
	firstDialDeadline *time.Time // nil unless a suspension has interrupted a dial; see exchange.dial
}

// isSendingRequest reports whether the attempt is connected and has not sent the whole request.
func (a *attempt) isSendingRequest() bool { return a.stream != nil && !a.relay.Upload.IsDone() }

// runAttempt sends the request to the leased upstream and relays the response. A resumed attempt skips
// the steps that precede x.phase.
func (x *exchange) runAttempt() *failure {
	if x.phase == phaseConnecting {
		stream, f := x.connect()
		if f != nil {
			return f
		}
		x.markConnected(stream)
	}
	if x.phase == phaseConnected {
		if !x.responder.hasStarted {
			if f := x.monitor.checkBeforeSend(&x.request, x.waitIgnoringClient); f != nil {
				return f
			}
		}
		x.startRequest()
	}
	if x.phase == phaseAwaitingResponse {
		if f := x.waitForResponse(); f != nil {
			if x.route.ReconnectStreams && isIdleCallAbort(f, &x.request, x.attempt.stream) {
				return failIdleCallAbort
			}
			return f
		}
		if f := x.handleResponseHead(); f != nil {
			return f
		}
	}
	if x.phase == phaseSavingMiss {
		return x.asset.saveMiss()
	}
	return x.runRelay()
}

// handleResponseHead handles the final head in x.response. On success, it enters phaseRelaying or
// phaseSavingMiss.
func (x *exchange) handleResponseHead() *failure {
	stream := x.attempt.stream
	responseKinds := consumeDrainHeaders(&x.response, &x.lease)
	if x.auth.isPrivate || responseKinds.Has(message.WWWAuthenticate) {
		x.auth.recordResponse(stream, &x.response, x.client)
	}
	if f := x.checkRetryableStatus(); f != nil {
		return f
	}
	if stream.CanReportUnprocessed() {
		// An upstream that refuses an HTTP/2 stream is marked unreachable until the next successful
		// dial. Streams share a connection, so there may be no next dial. A response therefore also
		// clears the mark.
		x.lease.RecordConnection()
	}
	x.lease.RecordResponse(x.response.Status)
	if x.responder.hasStarted {
		return x.startRangeRelay()
	}
	// After a handover, x.asset can be set although the new config has disabled assets.
	if x.asset != nil || x.pool.Assets != nil && assets.IsAssetRequest(&x.request) {
		if f := checkAssetResponse(x); f != nil || x.phase == phaseSavingMiss {
			return f
		}
	}
	x.startRelay(responseKinds)
	return nil
}

// connect returns a stream on a pinned, idle or new connection to the leased upstream.
func (x *exchange) connect() (upstreamconn.Stream, *failure) {
	if stream := x.auth.beginAttempt(&x.lease, x.waiter); stream != nil {
		return stream, nil
	}
	options := upstreamconn.DialOptions{Request: &x.request, Waiter: x.waiter, IsIdempotent: x.isRepeatable, RequiresNewConn: x.requireNewConn}
	options.IsImmovable = x.peer.isImmovable()
	if x.auth.isPrivate {
		options.IsPrivate, options.IsHTTP1Only = true, !x.request.IsGRPC()
	}
	if stream := upstreamconn.ReuseConn(&x.lease, &options); stream != nil {
		return stream, nil
	}
	return x.dial(options)
}

// dial opens a new connection within connect_timeout. While the upstream is busy (see
// upstreamconn.IsBusy), the timeout is extended up to response_timeout.
//
// If the exchange is suspended for a handover, the unfinished connection is closed. The next call
// dials again with the full timeout, because a shorter one could expire for a healthy upstream. No
// dial starts after the first dial's deadline, so repeated suspensions cannot extend the attempt
// without limit.
func (x *exchange) dial(options upstreamconn.DialOptions) (upstreamconn.Stream, *failure) {
	deadline, busyDeadline := x.waiter.Now().Add(x.pool.ConnectTimeout), x.waiter.Now().Add(x.pool.ResponseTimeout)
	if firstDeadline := x.attempt.firstDialDeadline; firstDeadline != nil && !x.waiter.Now().Before(*firstDeadline) {
		return nil, failDialInterrupted
	}
	var waitFailure *failure
	dialer := upstreamconn.Dialer{
		Limits: &x.server.cfg.Limits,
		TLS: func() *tls.Config {
			return x.server.options.TLS.GetUpstreamConfigInTask(x.lease.Upstream().PoolConfig().Name, x.waiter)
		},
		Wait: func() error {
			if now := x.waiter.Now(); !now.Before(deadline) && upstreamconn.IsBusy(x.lease.Upstream()) {
				deadline = transport.Earliest(now.Add(x.pool.ConnectTimeout), busyDeadline)
			}
			if waitFailure = x.wait(deadline, failConnectTimeout); waitFailure != nil {
				return waitFailure.cause
			}
			return nil
		},
	}
	stream, err := dialer.Dial(x.lease.Upstream(), &options)
	switch {
	case waitFailure == failSuspended:
		x.attempt.firstDialDeadline = cmp.Or(x.attempt.firstDialDeadline, new(deadline))
		return nil, waitFailure
	case waitFailure != nil:
		return nil, waitFailure
	case err != nil:
		return nil, &failure{kindConnRefused, err}
	}
	x.lease.RecordConnection()
	return stream, nil
}

// startRequest buffers the request head and starts the upload of the body.
func (x *exchange) startRequest() {
	stream, r := x.attempt.stream, &x.attempt.relay
	stream.WriteHead(&x.request)

	// After the first byte has been sent, a copy of the body is useful in only two cases: the request
	// is repeatable, or the upstream can still report that it did not process the request.
	replayLimit := x.pool.Retry.ReplayLimit
	if x.request.Length > replayLimit || !x.isRepeatable && !stream.CanReportUnprocessed() {
		replayLimit = 0
	}
	x.body.Rewind(stream, replayLimit)
	r.Upload.Start(&x.body, stream, x.request.Length, x.waiter)
	x.route.filterTrailers(r)
	x.enterPhase(phaseAwaitingResponse)
	if x.failovers != nil && !x.responder.hasStarted {
		x.failovers.confirm(&x.record)
	}
}

// waitForResponse sends the request body until the final response head is in
// x.response. It also reads during the upload and after a write error, because an
// upstream may respond early and close its connection (RFC 9112 §9.5).
func (x *exchange) waitForResponse() *failure {
	upload := &x.attempt.relay.Upload
	for {
		if upload.Copy(); upload.ReadErr() != nil {
			return newRequestFailure(upload.ReadErr())
		}
		// Interim responses are read only as fast as the client accepts them. If the client already
		// has a final head, they are dropped, so there is no need to wait for the client.
		if x.client.Flush() != transport.ErrWouldBlock || x.responder.hasStarted {
			switch err := x.attempt.stream.ReadHead(&x.response); {
			case err == nil && x.response.IsInterim():
				consumeDrainHeaders(&x.response, &x.lease)
				x.responder.forwardInterim()
				x.waiter.Yield() // ends the wait below at once, because the next head may already be buffered
			case err == nil:
				return nil
			case err != transport.ErrWouldBlock:
				return newResponseHeadFailure(err)
			}
		}
		deadline, onTimeout := x.attempt.getResponseDeadline(&x.request, x.pool.ResponseTimeout, x.server.cfg.Limits.StallTimeout, x.waiter)
		if f := x.wait(deadline, onTimeout); f != nil {
			return f
		}
	}
}

// getResponseDeadline returns the deadline for the response head, and the failure to report once that
// deadline has passed.
func (a *attempt) getResponseDeadline(req *message.Request, responseTimeout, stallTimeout time.Duration, waiter *socket.Waiter) (time.Time, *failure) {
	upload := &a.relay.Upload
	switch {
	case upload.IsDone():
		return upload.LastProgress().Add(responseTimeout), failResponseTimeout
	case upload.IsWriteBlocked():
		return upload.LastProgress().Add(stallTimeout), failUpstreamWriteStall
	case req.IsGRPC(): // a streaming call may be idle until its own deadline
		return waiter.Now().Add(maxWait), nil
	default:
		return upload.LastProgress().Add(stallTimeout), failClientReadStall
	}
}

// consumeDrainHeaders notifies the pool if resp has a header which signals that the upstream is
// shutting down. resp may be an interim response. Such headers are removed, because a downstream
// gateway would conclude that this gateway is shutting down. The result is the kinds of fields that
// resp had before the removal.
func consumeDrainHeaders(resp *message.Response, lease *upstream.Lease) message.Kinds {
	responseKinds := resp.Fields.Kinds()
	if responseKinds&message.DrainHeaders != 0 {
		kind := message.EnvoyHealthCheckFail
		if responseKinds.Has(message.EbbgateDrain) {
			kind = message.EbbgateDrain
		}
		lease.RecordShutdownSignal("response has the header " + kind.String())
		resp.Fields.Remove(message.DrainHeaders)
	}
	return responseKinds
}
