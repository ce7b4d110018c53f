package main

import (
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
)

// An exception is a documented case in which a request may fail.
type exception struct {
	name    string
	applies func(*requestRecord, history) bool
}

// maxSends is the default of retry.sends.
const maxSends = 3

// These are verdicts in the access log.
const (
	verdictUnsent    = "unsent"
	verdictCut       = "cut"
	verdictRetried   = "retried"
	verdictAssetMiss = "asset_miss"
)

// closeDetectionDelay is how long a busy gateway may take to detect that an HTTP/2 connection has
// closed. HTTP/1 needs no such delay, because the gateway checks an HTTP/1 connection before it writes
// a POST.
const closeDetectionDelay = 250 * time.Millisecond

var exceptions = []exception{
	{"the upstream of a POST was killed", func(record *requestRecord, h history) bool {
		return record.outcome == outcomeBadGateway && !record.isIdempotent() && record.countKilledAttempts(h) == 1
	}},
	{"the upstream of every attempt was killed", func(record *requestRecord, h history) bool {
		return (record.outcome == outcomeBadGateway || record.outcome == outcomeAborted) && record.isIdempotent() && record.countKilledAttempts(h) == maxSends
	}},
	{"the upstream was killed during the response", func(record *requestRecord, h history) bool {
		return record.outcome == outcomeAborted && record.Framing != framingResumable && record.isAffectedBy(upstreamKilled, h)
	}},
	{"the upstream of a TCP connection was killed", func(record *requestRecord, h history) bool {
		return record.usesTCPListener && (record.outcome == outcomeNoResponse || record.outcome == outcomeTruncated && record.Framing == framingClose) && record.isAffectedBy(upstreamKilled, h)
	}},
	{"a drain reported that it aborted a request that cannot be repeated", func(record *requestRecord, h history) bool {
		return record.mayFailAtDeadline() && record.isAffectedBy(drainReportedCut, h)
	}},
	{"no client had fetched the script of an old release", func(record *requestRecord, _ history) bool {
		return record.outcome == outcomeMissingScript && !record.mustHaveCopy
	}},
	{"a stream was asked to reconnect", func(record *requestRecord, h history) bool {
		return record.outcome == outcomeReconnect && (record.isAffectedBy(upstreamDraining, h) || h.has(gatewayStopping, record.interval))
	}},
	{"a generation crashed with the connection", func(record *requestRecord, h history) bool {
		isLost := record.outcome == outcomeNoResponse || record.outcome == outcomeAborted || record.outcome == outcomeTruncated && record.Framing == framingClose
		return isLost && h.has(generationCrashed, record.getConnInterval())
	}},
	{"the request began after SIGTERM", func(record *requestRecord, h history) bool {
		return record.outcome == outcomeNoResponse && len(record.executedOn) == 0 && record.accessRecord == nil &&
			slices.ContainsFunc(h.find(gatewayStopping, record.getConnInterval()), func(stop incident) bool { return !record.wasRunningAt(stop.start) })
	}},
	{"no gateway was running", func(record *requestRecord, h history) bool {
		return record.outcome == outcomeRefused && h.has(gatewayDown, record.dialInterval)
	}},
}

// mayFailAtDeadline reports whether the request's outcome is one that a drain's deadline may cause.
func (r *requestRecord) mayFailAtDeadline() bool {
	switch r.outcome {
	case outcomeBadGateway: // a slow POST has no upstream until the client has sent all of it
		return !r.isIdempotent() && (r.Kind != kindSlowUpload || r.duration() >= r.RequestBody.getMinDuration())
	case outcomeAborted:
		return r.Framing != framingResumable
	default:
		return r.outcome == outcomeNoResponse && r.usesTCPListener
	}
}

// countKilledAttempts returns the number of attempts whose upstream was killed. It ignores attempts
// that do not count towards retry.sends. If any other attempt reached an upstream that was not killed,
// it returns zero, because no exception allows that attempt to fail.
func (r *requestRecord) countKilledAttempts(h history) (n int) {
	during := r.interval
	if r.hasHTTP2Upstream() {
		during.start = during.start.Add(-closeDetectionDelay)
	}
	killed := h.find(upstreamKilled, during)
	for _, attempt := range r.getSentAttempts() {
		wasAtDeadline := (attempt.Verdict == verdictRetried || attempt.Verdict == verdictCut) && h.find(drainOverdue, r.interval).affects(attempt.Upstream)
		switch {
		case wasAtDeadline, attempt.Verdict == verdictAssetMiss:
		case attempt.Verdict == verdictRetried, killed.affects(attempt.Upstream):
			n++
		default:
			return 0
		}
	}
	return n
}

// getSentAttempts returns the attempts that may have reached an upstream.
func (r *requestRecord) getSentAttempts() []testenv.Attempt {
	return slices.DeleteFunc(slices.Clone(r.getAttempts()), func(a testenv.Attempt) bool { return a.Verdict == verdictUnsent })
}

// isAffectedBy reports whether effect applied to the request's last upstream while the request ran.
func (r *requestRecord) isAffectedBy(effect effect, h history) bool {
	switch found, sentAttempts := h.find(effect, r.interval), r.getSentAttempts(); {
	case len(sentAttempts) > 0:
		return found.affects(sentAttempts[len(sentAttempts)-1].Upstream)
	case len(r.executedOn) > 0:
		return found.affects(r.executedOn[len(r.executedOn)-1])
	default: // the upstream of a TCP connection is unknown until it reads the request
		return r.usesTCPListener && len(found) > 0
	}
}

// wasRunningAt reports whether the request had begun and was connected at t.
func (r *requestRecord) wasRunningAt(t time.Time) bool {
	return r.contains(t) && r.dialInterval.end.Before(t)
}
