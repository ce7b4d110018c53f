// Package retry decides whether the gateway sends a request again.
//
// The rules are:
//
//   - A request that the upstream certainly did not process is retried, whatever
//     its method, if its body can be replayed.
//   - A request that the upstream may have processed is retried only if it is
//     repeatable, and is sent at most retry.sends times in total.
//   - A repeatable request fails over at the deadline of its upstream's drain. This
//     failover counts toward neither retry.sends nor the retry budget.
//   - A safe request fails over from an unresponsive upstream, at most once. This
//     failover counts toward both retry.sends and the retry budget.
//   - Once a request has been sent, it is not retried after a timeout, a malformed
//     response, or an abort by the gateway's shutdown.
//
// The functions are pure and protocol-independent. The caller translates errors into
// [Facts] and applies the [Decision].
package retry

import (
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/upstream"
)

// Failure is the reason why an attempt failed.
type Failure uint8

// The values of [Failure].
const (
	NoFailure         Failure = iota
	ClientFailure             // the client disconnected or timed out, or its request is invalid or unreadable
	DrainAbort                // the deadline of the upstream's drain expired
	ShutdownAbort             // shutdown.timeout expired after a stop, or after a reload that rejects the request
	IdleCallAbort             // a drain or a shutdown ended an idle gRPC call, which its client will reopen
	Unresponsive              // the upstream is unresponsive; see ClassifyUnresponsive
	Discarded503              // the gateway discarded a 503 response; see ClassifyResponse
	RangeMismatch             // a range response does not continue the truncated body
	Timeout                   // a connect, write, response or read timeout expired
	HeadTooLarge              // the response head exceeds limits.head
	MalformedResponse         // the response violates its protocol
	ClosedBeforeHead          // the connection closed before any of the response arrived
	ConnFailure               // the dial failed, or the connection closed during the response
)

// Request describes a request and its earlier attempts.
type Request struct {
	SendCount int // earlier attempts that an upstream may have processed
	MaxSends  int // the pool's retry.sends

	IsRepeatable       bool // processing the request twice is harmless, as for an idempotent method
	CanReplayBody      bool // the request body read so far can be sent again
	HasResponseStarted bool // a final response head has been written to the client
	CanResumeResponse  bool // a range request can fetch the rest of that response
}

// Facts describes an attempt that has ended.
type Facts struct {
	Request Request
	Failure Failure

	// These fields apply if Failure is NoFailure.
	IsReconnected       bool // the gateway ended a stream so that its client reconnects
	HasApplicationError bool // the response reports a server error outside its HTTP status
	IsRangeResume       bool // the attempt fetched the rest of a truncated response

	// These fields apply to a failed attempt.
	MayBeProcessed      bool // the upstream may have processed the request
	IsResourceExhausted bool // the gateway ran out of file descriptors or ports
	IsBenign            bool // a healthy upstream can cause this error
	MayBeStaleConn      bool // the connection was reused, and the upstream did not refuse the request explicitly
}

// Action indicates whether another attempt follows. Even if the action allows a retry, the caller must
// stop if it cannot store the request body for the replay.
type Action uint8

// The values of [Action].
const (
	Stop              Action = iota
	Retry                    // make another attempt
	RetryWithinBudget        // make another attempt if [upstream.Lease.ClaimRetry] succeeds
)

// Decision is the consequence of an attempt.
type Decision struct {
	Verdict         accesslog.Verdict // for the access log
	Outcome         upstream.Outcome  // for the pool's passive health checks
	Action          Action
	CountsAsSend    bool // the caller increments Request.SendCount
	RequireNewConn  bool // later attempts must not reuse an idle connection
	IsDrainFailover bool // the caller calls [upstream.Lease.DeferOutcome]
}

// Classify returns the decision for an attempt that has ended.
func Classify(f *Facts) Decision {
	switch {
	case f.Failure == NoFailure:
		return classifySuccess(f)
	case f.Failure == ClientFailure:
		return Decision{Verdict: accesslog.VerdictAbandoned, Outcome: upstream.NotUpstreamError}
	case !f.MayBeProcessed && f.Failure != ShutdownAbort:
		d := classifyConnFailure(f, upstream.Unreachable)
		d.Verdict, d.Action = accesslog.VerdictUnsent, selectAction(f.Request.CanReplayBody, Retry)
		return d
	}

	switch f.Failure {
	case DrainAbort, ShutdownAbort:
		if f.Failure == DrainAbort && f.Request.canRepeat() {
			return Decision{Verdict: accesslog.VerdictRetried, Outcome: upstream.NotUpstreamError, Action: Retry, IsDrainFailover: true}
		}
		return Decision{Verdict: accesslog.VerdictCut, Outcome: upstream.Aborted}
	case IdleCallAbort:
		return Decision{Verdict: accesslog.VerdictReconnected, Outcome: upstream.Reconnected}
	case Unresponsive: // ClassifyUnresponsive has allowed the retry, and the budget is charged
		return Decision{Verdict: accesslog.VerdictRetried, Outcome: upstream.Broken, Action: selectAction(f.Request.canResend(), Retry), CountsAsSend: true}
	case Discarded503: // ClassifyResponse has already allowed the retry
		return Decision{Verdict: accesslog.VerdictAnswered503, Outcome: upstream.Finished, Action: Retry, CountsAsSend: true}
	case RangeMismatch: // during a deploy, another upstream may still have the old content
		action := selectAction(f.Request.canResend(), RetryWithinBudget)
		return Decision{Verdict: accesslog.VerdictNotResumed, Outcome: upstream.Finished, Action: action, CountsAsSend: true}
	case Timeout:
		return Decision{Verdict: accesslog.VerdictTimedOut, Outcome: upstream.Broken}
	case HeadTooLarge:
		return Decision{Verdict: accesslog.VerdictMalformed, Outcome: upstream.NotUpstreamError}
	case MalformedResponse:
		return Decision{Verdict: accesslog.VerdictMalformed, Outcome: upstream.Broken}
	default:
		d := classifyConnFailure(f, upstream.Broken)
		d.Verdict, d.Action, d.CountsAsSend = accesslog.VerdictMayHaveRun, selectAction(f.Request.canResend(), Retry), true
		return d
	}
}

func classifySuccess(f *Facts) Decision {
	switch {
	case f.IsReconnected:
		return Decision{Verdict: accesslog.VerdictReconnected, Outcome: upstream.Reconnected}
	case f.HasApplicationError:
		return Decision{Verdict: accesslog.VerdictAnswered, Outcome: upstream.ApplicationError}
	case f.IsRangeResume:
		return Decision{Verdict: accesslog.VerdictResumed, Outcome: upstream.Finished}
	default:
		return Decision{Verdict: accesslog.VerdictAnswered, Outcome: upstream.Finished}
	}
}

// classifyConnFailure sets Outcome and RequireNewConn. Outcome is
// unhealthyOutcome only if the failure is evidence of an unhealthy upstream.
func classifyConnFailure(f *Facts, unhealthyOutcome upstream.Outcome) Decision {
	switch {
	case f.IsResourceExhausted:
		return Decision{Outcome: upstream.ResourceExhausted}
	case f.Failure == DrainAbort, f.IsBenign:
		return Decision{Outcome: upstream.NotUpstreamError}
	case f.Failure == ClosedBeforeHead && f.MayBeStaleConn:
		// The upstream may have closed this connection, and its other idle
		// connections, at its idle timeout (RFC 9112 §9.3.1).
		return Decision{Outcome: upstream.StaleConn, RequireNewConn: true}
	default:
		return Decision{Outcome: unhealthyOutcome}
	}
}

// ClassifyUnresponsive returns whether to end an attempt on an upstream that has stopped responding to its
// health checks. With [Stop], the attempt continues.
//
// The upstream may still process the request later, so only a safe request is repeated. The request
// itself may have blocked the upstream, so it fails over only once.
func ClassifyUnresponsive(req Request, isSafe, hasFailedOver bool) Action {
	return selectAction(isSafe && !hasFailedOver && req.canResend(), RetryWithinBudget)
}

// canResend reports whether canRepeat is true and retry.sends allows another attempt.
func (r *Request) canResend() bool { return r.SendCount+1 < r.MaxSends && r.canRepeat() }

// canRepeat reports whether another attempt can follow one that the upstream may
// have processed. After the response has started, that attempt is a range request.
func (r *Request) canRepeat() bool {
	switch {
	case !r.IsRepeatable:
		return false
	case r.HasResponseStarted:
		return r.CanResumeResponse
	default:
		return r.CanReplayBody
	}
}

func selectAction(isAllowed bool, action Action) Action {
	if isAllowed {
		return action
	}
	return Stop
}
