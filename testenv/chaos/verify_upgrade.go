package main

import (
	"crypto/tls"
	"strconv"

	"github.com/ebbgate/ebbgate/drain/admin"
)

// verifyUpgrade checks the result of an upgrade, and which processes serve after it.
func (r *report) verifyUpgrade(f fault, err error, before, after admin.Status) {
	mustFail, isReplaced := f == badConfig || f == badBinary, getServingPID(before) != getServingPID(after)
	if mustFail != (err != nil) || mustFail == isReplaced || before.PID != after.PID {
		r.addViolation(guaranteeLosslessUpgrade, "%q changed supervisor %d and generation %d to %d and %d, with error %v",
			f, before.PID, getServingPID(before), after.PID, getServingPID(after), err)
	}
	if len(after.Generations) > 1 {
		r.addViolation(guaranteeLosslessUpgrade, "%v after %q, the generations are %+v", schedulingTolerance, f, after.Generations)
	}
	r.countTrial(trialFailedUpgrade, mustFail)
}

// verifyConnClose reports a violation if a connection ended during an upgrade. A crash or a shutdown
// in the same interval is an accepted cause.
func (r *report) verifyConnClose(c connClose, h history) {
	if h.has(gatewayUpgrading, c.interval) && !h.has(generationCrashed, c.interval) && !h.has(gatewayStopping, c.interval) {
		r.addViolation(guaranteeLosslessUpgrade, "an upgrade ended a connection between %s and %s: %s", c.start.Format(timeLayout), c.end.Format(timeLayout), c.cause)
	}
}

// verifyConfigRevision checks that the same config revision applied to a request and to its response.
// That revision must be at least the one that was in effect when the request began.
func (r *report) verifyConfigRevision(record *requestRecord) {
	if !record.hasRevision() {
		return
	}
	if revision, err := strconv.Atoi(record.revision); err != nil || revision < record.minRevision.number || record.echoedRevision != record.revision {
		r.addViolation(guaranteeLosslessUpgrade, "the request used config revision %q and its response %q, expected one revision of at least %d: %v",
			record.echoedRevision, record.revision, record.minRevision.number, record)
	}
}

// hasRevision reports whether the response must have both revision headers. No header rule applies to
// plain TCP, and a script may come from a retained copy.
func (r *requestRecord) hasRevision() bool {
	return r.Pool != "" && !r.usesTCPListener && r.Framing != framingWebSocket && r.Kind != kindScript
}

// countUpgradeTrials counts the trials of guaranteeLosslessUpgrade that a successful request exercised.
func (r *report) countUpgradeTrials(record *requestRecord, h history) {
	if h.has(gatewayUpgrading, record.interval) {
		r.countTrial(trialRequestDuringUpgrade, true)
		r.countTrial(trialHTTP2DuringUpgrade, record.usesHTTP2 && record.hasHTTP2Upstream())
		r.countTrial(trialTLS12DuringUpgrade, record.tlsVersion == tls.VersionTLS12)
		r.countTrial(trialTLSUpstreamDuringUpgrade, record.hasTLSUpstream() && !record.usesTCPListener)
		r.countTrial(trialUploadDuringUpgrade, record.Kind == kindSlowUpload)
		r.countTrial(trialCompressionDuringUpgrade, record.Encoding != "")
	}
	r.countTrial(trialNewConfigOnMovedConn, record.usesHTTP2 && record.hasRevision() && record.dialInterval.end.Before(record.minRevision.upgradeTime))
}
