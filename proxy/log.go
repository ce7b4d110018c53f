package proxy

import (
	"cmp"
	"net/http"
	"time"

	"github.com/ebbgate/ebbgate/proxy/accesslog"
)

// logRequest logs and counts the finished request. f is the request's failure, or nil.
func (x *exchange) logRequest(f *failure) {
	options, record := &x.server.options, &x.record
	shouldLog, shouldCount := f != nil || options.AccessLog != nil, options.Counters != nil
	if !shouldLog && !shouldCount {
		return
	}
	record.Duration = time.Since(record.Start)
	if shouldLog {
		x.rewriter.CaptureRequest()
		// BeginRelease normally removes the preview token from the target. A request that is rejected
		// or redirected to HTTPS can end before that call.
		if record.Pool == "" && x.server.pools.GetCanaryIndex() != nil {
			x.rewriter.RedactPreviewToken()
		}
		if f != nil {
			x.server.recordFailure(record, f, x.responder.hasStarted)
		}
		options.AccessLog.Log(x.waiter.SchedulerIndex(), record)
	}
	if shouldCount {
		counters := x.route.counters
		if x.pool != nil && x.route.pool == nil { // a TCP connection or an imported exchange has a pool but no route
			counters = cmp.Or(options.Counters[x.pool.Name], counters)
		}
		counters.CountRequest(x.waiter.SchedulerIndex(), record, record.Status == http.StatusSwitchingProtocols || x.peer.listener.isTCP())
	}
}

// recordFailure adds f to record, and reports it to Options.OnFailure and the process log.
func (s *Server) recordFailure(record *accesslog.Record, f *failure, hasResponseStarted bool) {
	record.Error, record.Cause = f.kind.errorType, f.cause
	if !hasResponseStarted {
		record.Status = f.kind.status
	}
	if n := len(record.Attempts); f == failDrainAbort && n > 0 {
		record.Cause = record.Attempts[n-1].Cause // see explainDrainAbort
	}
	if f == failShutdownAbort {
		s.abortedCount.Add(1)
	}
	if s.options.OnFailure != nil {
		s.options.OnFailure(record)
	}
	// Client errors are omitted, because any client could otherwise fill the process log.
	if f.kind.source != sourceClient {
		lastUpstream := "none"
		if n := len(record.Attempts); n > 0 {
			lastUpstream = record.Attempts[n-1].Upstream
		}
		s.options.Log.Warn("request failed", "id", string(record.ID), "status", record.Status, "pool", record.Pool,
			"upstream", lastUpstream, "error", record.Error, "cause", record.Cause.Error())
	}
}
