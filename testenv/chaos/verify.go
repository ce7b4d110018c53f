package main

import (
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
)

// verifyRequest checks one request against the guarantees.
func (r *report) verifyRequest(record *requestRecord, h history) {
	r.requestCount++
	r.verifyRunCount(record, h)
	r.verifyFailovers(record, h)
	if record.outcome == outcomeComplete {
		r.verifyConfigRevision(record)
		r.countTrials(record, h)
		r.countUpgradeTrials(record, h)
		return
	}
	i := slices.IndexFunc(exceptions, func(candidate exception) bool { return candidate.applies(record, h) })
	if i < 0 {
		r.addViolation(guessViolatedGuarantee(record, h), "%v", record)
		return
	}
	r.countException(exceptions[i])
	r.countTrial(trialPostNotRetried, record.outcome == outcomeBadGateway && !record.isIdempotent() && len(record.executedOn) == 1)
	r.countTrial(trialAbortedResponse, record.outcome == outcomeAborted && record.Framing != framingWebSocket && !h.has(generationCrashed, record.interval))
}

// verifyRunCount checks where and how often a request ran, whatever its outcome.
func (r *report) verifyRunCount(record *requestRecord, h history) {
	maxRunCount := 1
	if record.isIdempotent() && !record.usesTCPListener {
		maxRunCount = maxSends + record.countDeadlines(h)
	}
	if record.Kind == kindScript {
		maxRunCount += upstreamCount - 1 // each of the other upstreams may have another release
	}
	if len(record.executedOn) > maxRunCount || len(record.getSentAttempts()) > maxRunCount {
		r.addViolation(guaranteeNoDuplicate, "sent too often: %v", record)
	}
	if record.outcome == outcomeComplete && len(record.executedOn) == 0 {
		r.addViolation(guaranteeNoDuplicate, "got a response, but no upstream logged it: %v", record)
	}
	for _, i := range h.find(upstreamDrained, record.interval) {
		if i.contains(record.start) && i.contains(record.end) && slices.Contains(record.executedOn, i.upstream) {
			r.addViolation(guaranteeDrainedIsUnused, "ran on a drained upstream: %v", record)
		}
	}
}

// countDeadlines returns the number of drain deadlines that passed on the request's upstreams.
func (r *requestRecord) countDeadlines(h history) (n int) {
	for _, overdue := range h.find(drainOverdue, r.interval) {
		if slices.Contains(r.executedOn, overdue.upstream) || slices.ContainsFunc(r.getAttempts(), func(a testenv.Attempt) bool { return a.Upstream == overdue.upstream }) {
			n++
		}
	}
	return n
}

// verifyFailovers checks that the gateway left an upstream only because of a deadline or a fault.
func (r *report) verifyFailovers(record *requestRecord, h history) {
	for _, attempt := range record.getAttempts() {
		isCause := func(cause effect) bool { return h.find(cause, record.interval).affects(attempt.Upstream) }
		if attempt.Verdict == verdictRetried && !slices.ContainsFunc([]effect{drainOverdue, upstreamFrozen, upstreamKilled}, isCause) {
			r.addViolation(guaranteeNoDuplicate, "failed over from %s without a cause: %v", attempt.Upstream, record)
		}
	}
}

// countTrials counts the trials that a successful request exercised.
func (r *report) countTrials(record *requestRecord, h history) {
	r.countTrial(trialFailover, len(record.getSentAttempts()) < len(record.getAttempts()))
	r.countTrial(trialRetry, len(record.executedOn) > 1)
	r.countTrial(trialQueuedAndServed, record.accessRecord != nil && record.accessRecord.HeldMS > 0 && h.has(allUpstreamsDown, record.interval))
	r.countTrial(trialFinishedDuringStop, slices.ContainsFunc(h.find(gatewayStopping, record.interval), func(stop incident) bool { return record.wasRunningAt(stop.start) }))

	isRepeatedAtDeadline := len(record.executedOn) > 1 && h.find(drainOverdue, record.interval).affects(record.executedOn[0])
	r.countTrial(trialRetriedAtDeadline, record.Kind == kindLongPoll && isRepeatedAtDeadline)
	r.countTrial(trialResumedAtDeadline, record.Framing == framingResumable && isRepeatedAtDeadline)
	r.countTrial(trialRetainedScript, record.accessRecord != nil && record.accessRecord.AssetSource == "copy")

	// At lateTime, a quarter of a slow body is still to be transferred. That is more than an HTTP/2
	// window holds.
	lateTime := record.start.Add(record.getMinDuration() * 3 / 4)
	r.countTrial(trialSpooledUpload, record.Kind == kindSlowUpload && !record.isIdempotent() && record.lastRunTime.After(lateTime))
	r.countTrial(trialReadAhead, record.Kind == kindSlowDownload && len(record.executedOn) == 1 &&
		h.find(upstreamDrained, interval{record.lastRunTime, lateTime}).affects(record.executedOn[0]))
}

// guessViolatedGuarantee returns the guarantee that a failed request most likely violates. It is for a
// failure that no exception allows.
func guessViolatedGuarantee(record *requestRecord, h history) guarantee {
	switch {
	case record.outcome == outcomeTruncated, record.outcome == outcomeWrongResponse, record.outcome == outcomeReconnect:
		return guaranteeVisibleTruncation
	case record.outcome == outcomeMissingScript:
		return guaranteeRetainedAssets
	case h.has(gatewayStopping, record.interval):
		return guaranteeGracefulStop
	case record.outcome == outcomeUnavailable:
		return guaranteeQueueing
	case record.isAffectedBy(drainOverdue, h) && record.Kind == kindSlowUpload:
		return guaranteeSpooledUpload
	case record.isAffectedBy(drainOverdue, h):
		return guaranteeFailoverAtDeadline
	case record.isAffectedBy(upstreamDrained, h), record.isAffectedBy(upstreamDraining, h):
		return guaranteeDrainedIsUnused
	case h.has(gatewayUpgrading, record.getConnInterval()) && !h.has(upstreamKilled, record.interval):
		return guaranteeLosslessUpgrade
	case len(record.executedOn) == 0:
		return guaranteeFailover
	default:
		return guaranteeNoDuplicate
	}
}

// These are the queue limits of emptyPool.
const (
	holdMax     = 3
	holdTimeout = 500 * time.Millisecond
)

// schedulingTolerance is how long a busy machine may delay an immediate event.
const schedulingTolerance = 3 * time.Second

// verifyOverflow checks the results of more than holdMax concurrent requests to emptyPool.
func (r *report) verifyOverflow(startTime time.Time, results []result) (overflowed bool) {
	var waitedCount, concurrentCount int
	for _, result := range results {
		if result.outcome != outcomeUnavailable || result.duration() > holdTimeout+schedulingTolerance {
			r.addViolation(guaranteeQueueing, "with no upstream, a request ended after %v: %s", result.duration(), result.outcome)
		}
		if result.duration() >= holdTimeout {
			waitedCount++
			if result.end.Sub(startTime) < 2*holdTimeout { // a request that was queued only after another had timed out would end later
				concurrentCount++
			}
		}
	}
	// A busy machine may delay the rejection of some requests, but not of all.
	if waitedCount < holdMax || concurrentCount == len(results) {
		r.addViolation(guaranteeQueueing, "%d of %d requests waited for hold.timeout, where hold.max is %d", waitedCount, len(results), holdMax)
	}
	r.countTrial(trialQueueOverflow, waitedCount < len(results))
	return waitedCount < len(results)
}

// drainObservation is what the run observed after the gateway reported a drain complete.
type drainObservation struct {
	drained        incident
	hadRequests    bool
	socketCount    int       // sockets that were open to the upstream right after the drain
	lastAcceptTime time.Time // when the restarted upstream last accepted a connection
	restartTime    time.Time
}

func (r *report) verifyDrain(observed drainObservation) {
	if observed.socketCount > 0 {
		r.addViolation(guaranteeDrainedIsUnused, "%s was reported drained at %s with %d connections open", observed.drained.upstream, observed.drained.start.Format(timeLayout), observed.socketCount)
	}
	if (interval{observed.restartTime, observed.drained.end}).contains(observed.lastAcceptTime) {
		r.addViolation(guaranteeDrainedIsUnused, "%s got a connection at %s, while drained", observed.drained.upstream, observed.lastAcceptTime.Format(timeLayout))
	}
	r.countTrial(trialDrainUnderLoad, observed.hadRequests)
}

// verifyOperations checks that every acknowledged drain and undrain survived the fault f.
func (r *report) verifyOperations(f fault, acknowledged []drain.Order, after admin.Status) {
	isSame := func(o drain.Order, p drain.Progress) bool { return o.Number == p.Number && o.Target == p.Target }
	if !slices.EqualFunc(acknowledged, after.Orders, isSame) {
		r.addViolation(guaranteeDurableOperations, "after %q the operations are %v, expected %v", f, after.Orders, acknowledged)
	}
	r.countTrial(trialOperationDuringUpgrade, len(acknowledged) > 0 && (f == reload || f == newBinary))
	r.countTrial(trialOperationDuringRestart, len(acknowledged) > 0 && f == terminate)
	r.countTrial(trialOperationDuringKill, len(acknowledged) > 0 && (f == killGeneration || f == killGateway))
}

// getServingPID returns the PID of the serving generation.
func getServingPID(s admin.Status) int { return s.Generations[len(s.Generations)-1].PID }

// verifyExit checks the gateway's exit code and delay after SIGTERM.
func (r *report) verifyExit(code int, exitDelay time.Duration) {
	if code != 0 || exitDelay > schedulingTolerance {
		r.addViolation(guaranteeGracefulStop, "the gateway exited with %d, %v after its last response", code, exitDelay.Round(time.Millisecond))
	}
}
