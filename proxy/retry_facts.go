package proxy

import (
	"errors"
	"net/http"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/retry"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
)

// This file translates an exchange and its errors into the input of package
// retry, which decides whether a request is sent again.

// isRepeatable reports whether req may be sent again after an upstream may have processed it.
func isRepeatable(req *message.Request, cfg *config.Retry) bool {
	return cfg.Sends > 1 && req.Length <= cfg.ReplayLimit &&
		(req.IsIdempotent() || cfg.IdempotencyKey && len(req.Fields.Get(message.IdempotencyKey)) > 0)
}

// claimRetry reports whether another attempt will follow. The result is always false for retry.Stop.
// For any other action, claimRetry first completes the replay copy of the request body. For
// retry.RetryWithinBudget, it also charges the pool's retry budget. It returns false if either step
// fails.
func (x *exchange) claimRetry(action retry.Action) bool {
	// After the response has started, the retry is a range request, which has no body.
	if action == retry.Stop || !x.responder.hasStarted && !x.body.PrepareReplay() {
		return false
	}
	return action == retry.Retry || x.lease.ClaimRetry()
}

// collectRequestFacts describes the request and its earlier attempts.
func (x *exchange) collectRequestFacts() retry.Request {
	req := retry.Request{
		SendCount: x.sendCount, MaxSends: x.pool.Retry.Sends, IsRepeatable: x.isRepeatable,
		CanReplayBody: x.body.IsReplayEnabled(), HasResponseStarted: x.responder.hasStarted,
	}
	// The gateway resumes a response with a range request, so the request head must not have been
	// released. It does not resume a WebSocket or an event stream, because the client reconnects.
	if a := &x.attempt; req.HasResponseStarted && !a.areHeadsReleased && !a.relay.IsStream() {
		_, req.CanResumeResponse = x.rangeResume.findRemainingRange(a.relay.Download.ReadBytes())
	}
	return req
}

// collectFailureFacts describes the current attempt, which failed with f.
func (x *exchange) collectFailureFacts(f *failure) retry.Facts {
	facts := retry.Facts{Failure: toRetryFailure(f)}
	if facts.Failure == retry.ClientFailure {
		return facts
	}
	stream, err := x.attempt.stream, f.cause
	if f == failDrainAbort && !x.responder.hasStarted {
		x.body.PrepareReplay() // if the replay copy cannot be completed, the verdict must be "cut"
	}
	facts.Request = x.collectRequestFacts()
	facts.MayBeProcessed = x.responder.hasStarted && !x.rangeResume.isPending ||
		stream != nil && stream.SentBytes() > 0 && !errors.Is(err, http2.ErrUnprocessed)
	facts.IsResourceExhausted = socket.IsResourceExhausted(err)
	facts.IsBenign = f == failDialInterrupted || isBenignError(err, &x.request, x.attempt.relay.IsTunnel())
	facts.MayBeStaleConn = stream != nil && stream.IsReused() && !errors.Is(err, http2.ErrStreamRefused)
	return facts
}

func toRetryFailure(f *failure) retry.Failure {
	switch {
	case f.kind.source == sourceClient, f.kind == kindInternal:
		return retry.ClientFailure
	case f == failDrainAbort:
		return retry.DrainAbort
	case isShutdownAbort(f):
		return retry.ShutdownAbort
	case f == failIdleCallAbort:
		return retry.IdleCallAbort
	case f == failChecksUnanswered:
		return retry.Unresponsive
	case f == failDiscarded503:
		return retry.Discarded503
	case errors.Is(f.cause, errRangeMismatch):
		return retry.RangeMismatch
	case f.kind.status == http.StatusGatewayTimeout:
		return retry.Timeout
	case f.kind == kindHeadTooLarge:
		return retry.HeadTooLarge
	case f.kind == kindMalformedResponse:
		return retry.MalformedResponse
	case f.kind == kindConnTerminated:
		return retry.ClosedBeforeHead
	default:
		return retry.ConnFailure
	}
}

// isBenignError reports whether a healthy upstream can cause err.
func isBenignError(err error, req *message.Request, isTunnel bool) bool {
	return isTunnel && errors.Is(err, tlsconn.ErrNoCloseNotify) || // some servers never send close_notify
		req.IsGRPC() && errors.Is(err, http2.ErrStreamCancelled) || // the client's own deadline has expired
		errors.Is(err, http2.ErrHTTP1Required) // the next attempt uses HTTP/1.1
}

// checkRetryableStatus returns a failure if the final response in x.response is
// to be discarded. That happens only if another attempt is certain to follow.
func (x *exchange) checkRetryableStatus() *failure {
	status := x.response.Status
	if !retry.IsRetryableStatus(status) {
		return nil
	}
	resp := retry.Response{Status: status, IsConnReused: x.attempt.stream.IsReused(), HasRequestBody: x.request.Length != 0}
	switch {
	case !x.claimRetry(retry.ClassifyResponse(x.collectRequestFacts(), resp)):
		return nil
	case status == http.StatusServiceUnavailable:
		x.lease.RecordResponse(status)
		return failDiscarded503
	default:
		return failDiscarded408
	}
}
