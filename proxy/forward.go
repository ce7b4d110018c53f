package proxy

import (
	"errors"

	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/buffering"
	"github.com/ebbgate/ebbgate/proxy/retry"
	"github.com/ebbgate/ebbgate/upstream"
)

// forward is the retry loop for all protocols. It acquires an upstream and runs an attempt,
// until an attempt succeeds or must not be retried. Call beginForwarding first.
func (x *exchange) forward() (result *failure) {
	defer func() {
		if result != failSuspended {
			x.body.Close()
		}
	}()
	if x.phase == phaseBuffering {
		if f := bufferRequest(x); f != nil {
			return f
		}
	}
	for {
		if !x.phase.hasLease() {
			if f := x.acquireLease(); f != nil {
				return f
			}
		}
		f := x.runAttempt()
		if f == failSuspended || f == failAssetMiss {
			return f
		}
		if f != nil && f.kind.source != sourceClient {
			x.responder.discardUnsent()
		}
		if shouldRetry := x.finishAttempt(f); !shouldRetry {
			return f
		}
	}
}

func (x *exchange) beginForwarding(pool *upstream.Pool) {
	req := &x.request
	x.markPoolSelected(pool.Config())
	x.record.Pool, x.monitor.forwardedAt = x.pool.Name, x.waiter.Now()
	x.isRepeatable = isRepeatable(req, &x.pool.Retry)
	if x.route.Compress != nil {
		x.compressor.RestoreValidators(req)
	}
	x.body.Begin(x.limits.limitBody(x.client, req.Length, x.route.maxBody), req.Length, x.server.replayQuota, x.waiter)
	x.lease.Begin(pool, x.waiter)
	x.rewriter.SetAffinity(x.pool, &x.lease)
	x.auth.begin(x.peer, x.route, &x.messages, x.requestKinds, &x.lease)
	if req.Length != 0 && buffering.IsEligible(req, x.requestKinds, x.pool) {
		x.enterPhase(phaseBuffering)
	}
}

// acquireLease acquires a lease on an upstream. If none is available, the request waits in the pool's queue.
func (x *exchange) acquireLease() *failure {
	for {
		now := x.waiter.Now()
		err := x.lease.Acquire(now)
		if err == nil {
			x.enterPhase(phaseConnecting)
			return nil
		}
		if !errors.Is(err, upstream.ErrQueued) {
			return &failure{kindUnavailable, err}
		}
		x.monitor.wasQueued = true
		f := x.waitInQueue()
		x.record.QueueTime += x.waiter.Now().Sub(now)
		if f == nil {
			continue
		}
		if f != failSuspended { // a suspended request keeps its position in the queue
			x.lease.CancelWait()
		}
		return f
	}
}

// waitInQueue waits until the queued request is woken. If the pool's pause ends after the deadline of
// the gateway's shutdown, the request is aborted at once, so that its client can still try another
// gateway.
func (x *exchange) waitInQueue() *failure {
	deadline := x.lease.WaitDeadline() // at most hold.timeout after the end of any pause
	if s := x.conn.getShutdown(); s != nil && s.abortFailure == failShutdownAbort && deadline.Sub(s.deadline) > x.pool.Hold.Timeout {
		return failShutdownAbort
	}
	return x.wait(deadline, nil)
}

// finishAttempt classifies and records the attempt, and releases its lease. f is the attempt's
// failure, or nil. finishAttempt reports whether to make another attempt.
func (x *exchange) finishAttempt(f *failure) (shouldRetry bool) {
	var (
		facts retry.Facts
		cause error
	)
	if f == nil {
		facts.IsReconnected, facts.IsRangeResume = x.attempt.relay.IsReconnected(), x.rangeResume.wasRequested
		if x.responder.isGRPC {
			code := parseGRPCCode(&x.response, x.attempt.stream.Trailers())
			facts.HasApplicationError = isGRPCServerError(code, &x.messages)
			if isGRPCClientError(code) {
				x.lease.RecordClientError()
			}
		}
	} else {
		facts, cause = x.collectFailureFacts(f), f.cause
		x.hasFailedOver = x.hasFailedOver || f == failChecksUnanswered
	}
	decision := retry.Classify(&facts)

	shouldRetry = x.claimRetry(decision.Action)
	if f == failDrainAbort && !shouldRetry {
		cause = explainDrainAbort(x)
	}
	if decision.CountsAsSend {
		x.sendCount++
	}
	x.requireNewConn = x.requireNewConn || decision.RequireNewConn
	x.record.Attempts = append(x.record.Attempts, accesslog.Attempt{Upstream: x.lease.Upstream().Name(), Verdict: decision.Verdict, Cause: cause})
	if decision.IsDrainFailover {
		x.failovers.add(&x.lease, &x.record, x.responder.hasStarted)
	}
	if shouldRetry && x.responder.hasStarted {
		x.prepareRangeRequest()
	}
	x.releaseLease(decision.Outcome, cause, decision.Verdict == accesslog.VerdictTimedOut)
	return shouldRetry
}

// releaseLease ends the attempt. The upstream connection is closed or made idle first, because a drain
// may complete as soon as the lease is released.
func (x *exchange) releaseLease(outcome upstream.Outcome, cause error, hasTimedOut bool) {
	result := upstream.Result{Outcome: outcome, Cause: cause}
	if stream, r := x.attempt.stream, &x.attempt.relay; stream != nil {
		x.record.BytesIn = max(x.record.BytesIn, r.Upload.ReadBytes())
		x.record.BytesOut = max(r.Download.WrittenBytes(), x.rangeResume.relayedBytes)
		if x.compressor.IsActive() {
			x.record.BytesOut = x.compressor.WrittenBytes()
		}
		x.attempt.closeRelay(x.server)
		if x.auth.isPrivate {
			x.auth.finishPrivateConn(stream, &x.lease, x.waiter.Now())
		} else {
			result.Conn, result.IdleTimeout = stream.Finish(hasTimedOut)
		}
	}
	x.markAttemptEnded()
	x.lease.Release(x.waiter.Now(), result)
}
