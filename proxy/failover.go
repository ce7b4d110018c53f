package proxy

import (
	"fmt"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/retry"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream"
)

// A failover ends an attempt whose connection has not failed, and repeats the request on another
// upstream. It happens at a drain's deadline, and when an upstream becomes unresponsive.

// drainFailovers lists the attempts of a request that were ended at a drain's deadline. Their outcome
// is unknown until the request either continues on another upstream or fails. Each drain waits for
// that outcome; see upstream.DeferredOutcome.
type drainFailovers []drainFailover

type drainFailover struct {
	outcome      *upstream.DeferredOutcome
	attemptIndex int // in accesslog.Record.Attempts
}

// add defers the outcome of the last attempt in record. Call it before lease is released.
// isRangeRequest means that the next attempt is a range request. Such a failover succeeds only when
// its response is accepted, because the other upstream may have different content.
func (d *drainFailovers) add(lease *upstream.Lease, record *accesslog.Record, isRangeRequest bool) {
	*d = append(*d, drainFailover{lease.DeferOutcome(isRangeRequest), len(record.Attempts) - 1})
}

// confirm reports that the request continues on another upstream.
func (d *drainFailovers) confirm(record *accesslog.Record) { d.resolve(upstream.Retried, record) }

// fail reports that the request has ended with f before it could continue.
func (d *drainFailovers) fail(f *failure, record *accesslog.Record) {
	if f != nil && f.kind.source == sourceClient {
		d.resolve(upstream.NotUpstreamError, record)
	} else {
		d.resolve(upstream.Aborted, record)
	}
}

// resolve reports outcome to the drains for each listed attempt. It updates the verdicts in record to
// match what the drains have counted.
func (d *drainFailovers) resolve(outcome upstream.Outcome, record *accesslog.Record) {
	for _, failover := range *d {
		switch attempt := &record.Attempts[failover.attemptIndex]; failover.outcome.Resolve(outcome) {
		case upstream.Aborted:
			attempt.Verdict = accesslog.VerdictCut
		case upstream.NotUpstreamError:
			attempt.Verdict = accesslog.VerdictAbandoned
		}
	}
	*d = nil
}

// export stops the timeouts of the failovers, and returns their state. Call discard after the transfer.
func (d *drainFailovers) export() (states []handover.DrainFailover) {
	for _, failover := range *d {
		states = append(states, handover.DrainFailover{Outcome: failover.outcome.Export(), AttemptIndex: failover.attemptIndex})
	}
	return states
}

// discard ends the failovers without an outcome, because another exchange has them.
func (d *drainFailovers) discard() {
	for _, failover := range *d {
		failover.outcome.Resolve(upstream.HandedOver)
	}
	*d = nil
}

// importFailovers makes the drains in pools wait for the failovers in states.
func importFailovers(states []handover.DrainFailover, pools *upstream.Set) (failovers drainFailovers) {
	for _, state := range states {
		failovers = append(failovers, drainFailover{upstream.AdoptDeferredOutcome(pools, state.Outcome), state.AttemptIndex})
	}
	return failovers
}

// explainDrainAbort returns the cause to log for an attempt that ends at a drain's deadline without a
// failover. If a slow client delayed the attempt, the cause explains why buffering did not help.
func explainDrainAbort(x *exchange) error {
	cause, ahead := failDrainAbort.cause, x.responder.readAhead
	isWaitingForBody := !x.responder.hasStarted && x.request.Length != 0 && !x.request.IsGRPC() &&
		x.attempt.isSendingRequest() && !x.attempt.relay.Upload.IsWriteBlocked()
	switch {
	case isWaitingForBody && (x.pool.BufferRequests == config.BufferAlways || x.request.Length > x.pool.Retry.ReplayLimit):
		return fmt.Errorf("%w while the request body was being streamed; to buffer it, raise retry.replay_limit or limits.replay_space, and use buffer_requests: always", cause)
	case isWaitingForBody:
		return fmt.Errorf("%w while the request body was being streamed; set buffer_requests: always", cause)
	case ahead != nil && ahead.sink != nil && ahead.sink.SpoolErr() == nil:
		return fmt.Errorf("%w while the response was being read ahead; the upstream had not sent all of it", cause)
	case ahead != nil && ahead.hasWarned:
		return fmt.Errorf("%w, and limits.replay_space or the disk had no space to read the response ahead", cause)
	default:
		return cause
	}
}

const (
	// failoverRecheckInterval is how often a request on an unresponsive upstream checks again for a
	// ready upstream and for retry budget.
	failoverRecheckInterval = 500 * time.Millisecond
	// A download from an unresponsive upstream fails over after it has received nothing for
	// maxDownloadStall. The period is long because the download is lost if no other upstream has the
	// same content.
	maxDownloadStall = 10 * time.Second
)

// checkUnresponsiveUpstream returns failChecksUnanswered if the request fails over from its unresponsive
// upstream now. Otherwise it returns deadline, or the time of the next check if that is earlier.
func (x *exchange) checkUnresponsiveUpstream(now, deadline time.Time) (time.Time, *failure) {
	action := retry.ClassifyUnresponsive(x.collectRequestFacts(), x.request.IsSafe(), x.hasFailedOver)
	if action == retry.Stop {
		return deadline, nil
	}
	download := &x.attempt.relay.Download // before the response head, its LastProgress is zero
	stalledAt := download.LastProgress().Add(min(maxDownloadStall, x.server.cfg.Limits.StallTimeout/2))
	if !download.IsWriteBlocked() && !now.Before(stalledAt) && x.claimRetry(action) {
		return now, failChecksUnanswered
	}
	return transport.Earliest(deadline, now.Add(failoverRecheckInterval)), nil
}
