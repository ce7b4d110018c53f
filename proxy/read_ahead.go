package proxy

import (
	"errors"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/readahead"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	// speedSamplePeriod is how long a client's speed is measured before it counts as slow.
	speedSamplePeriod = 20 * time.Millisecond
	// contendedSamplePeriod replaces speedSamplePeriod while other requests are waiting for the
	// upstream. It is shorter because a waiting request is delayed by one period for each download
	// ahead of it.
	contendedSamplePeriod = 3 * time.Millisecond
	// spoolRetryInterval is how often a download that found no spool space tries again.
	spoolRetryInterval = 500 * time.Millisecond
	// spoolWarningInterval throttles the warning about missing spool space.
	spoolWarningInterval = 10 * time.Second
)

// readAhead decides when to read the rest of a response into a spool. If a download is blocked by a
// slow client, the spool lets it release its upstream early. An exchange gets a readAhead when its
// client first blocks. All later attempts share it. If a retry resumes the download with a range
// request, it therefore appends to the same spool.
type readAhead struct {
	x    *exchange
	sink *readahead.Sink // nil until the download first reads ahead

	speed   readahead.SpeedSample
	checkAt time.Time // when update must run again, or zero

	// isStream is set for a gRPC call or an event stream. A stream is not read ahead merely because
	// other requests are waiting. An upstream does not dedicate a thread or process to each stream, so
	// the stream does not delay those requests.
	isStream   bool
	isReserved bool // the spool has space for the rest of the response
	hasWarned  bool
}

// update starts or continues reading ahead if the download has a reason to release its upstream; see
// upstream.ReleaseReason. Call it after each Copy of the relay.
func (a *readAhead) update() {
	download := &a.x.attempt.relay.Download
	a.checkAt, a.isStream = time.Time{}, a.x.responder.isGRPC || a.x.attempt.relay.IsStream()
	reason := a.getReleaseReason()
	// A response of unknown length may be endless, so it is read ahead only while there is a reason. A
	// response of known length has its space reserved, and is read to its end.
	shouldReadAhead := reason != upstream.NoReleaseReason || a.isReserved
	if a.sink != nil {
		if !shouldReadAhead {
			a.sink.SetGrowthEnabled(false)
		}
		// The relay may still be waiting for the request body after it has read the whole response.
		// Copy then no longer flushes the sink, so flush it here.
		download.FlushAfterEnd()
	}
	switch {
	case !download.IsThrottled():
		a.speed = readahead.SpeedSample{}
	case !shouldReadAhead:
		if !a.isStream && a.isClientSlow(speedSamplePeriod) {
			a.x.lease.Contention().WatchReleaseReason()
		}
	case a.countRemainingBytes(download.WrittenBytes()) == 0:
		download.ReadEnd()
	case reason == upstream.ReleaseForStop || a.isReserved || a.isClientSlow(contendedSamplePeriod):
		a.readIntoSpool()
		// The spool may be full while the last bytes of the body are in the splice pipe. A failover is
		// then impossible, because no range is left to request. ReadEnd completes the download by
		// moving those bytes to the client's write buffer. No quota limits that buffer, so this is
		// done only at the drain's deadline.
		if download.IsThrottled() && a.countRemainingBytes(download.ReadBytes()) == 0 && a.x.checkAbort() == failDrainAbort {
			download.ReadEnd()
		}
	}
}

// getReleaseReason returns the lease's ReleaseReason as it applies to this response.
func (a *readAhead) getReleaseReason() upstream.ReleaseReason {
	reason := a.x.lease.Contention().ReleaseReason()
	switch {
	case a.x.attempt.relay.CanReconnect():
		// A drain ends this stream so that the client reconnects. A spool would delay the reconnect.
		return upstream.NoReleaseReason
	case reason == upstream.ReleaseForStop:
		return reason
	case a.isStream:
		return upstream.NoReleaseReason
	case a.isInRetiredGeneration():
		return upstream.ReleaseForRequests
	default:
		return reason
	}
}

// isInRetiredGeneration reports whether the download cannot be handed over, and so stays in this
// process after an upgrade. New requests are queued in the new process, and this process cannot read
// that queue. It must therefore assume that some are waiting for the upstream.
func (a *readAhead) isInRetiredGeneration() bool {
	x := a.x
	return x.server.hasStartedHandover.Load() && (x.peer.isImmovable() || upstreamconn.CheckExport(x.attempt.stream) != nil)
}

// isClientSlow reports whether the client has been slow for period. If not, it schedules another update.
func (a *readAhead) isClientSlow(period time.Duration) bool {
	offset := a.x.attempt.relay.Download.WrittenBytes()
	isSlow, checkAt := a.speed.IsSlow(a.x.waiter.Now(), period, offset, a.countRemainingBytes(offset))
	if !isSlow {
		a.checkAt = checkAt
	}
	return isSlow
}

// countRemainingBytes returns the length of the response body after offset, or message.UnknownLength.
func (a *readAhead) countRemainingBytes(offset int64) int64 {
	if length := a.x.responder.contentLength; length != message.UnknownLength {
		return length - offset
	}
	return message.UnknownLength
}

// readIntoSpool continues the blocked download. If there is no space, it schedules another update.
func (a *readAhead) readIntoSpool() {
	x, err := a.x, a.enableSink()
	if err == nil {
		x.attempt.relay.Download.Copy()
		err = a.sink.SpoolErr()
	}
	if err == nil {
		return
	}
	a.checkAt = x.waiter.Now().Add(spoolRetryInterval)
	if !a.hasWarned {
		a.hasWarned = true
		x.server.spoolWarningThrottle.Do(func() {
			x.server.options.Log.Warn("cannot read a response ahead; it continues at the speed of its client",
				"id", string(x.record.ID), "pool", x.pool.Name, "upstream", x.lease.Upstream().Name(), "error", err)
		})
	}
}

// enableSink reserves space for the rest of the download, and makes the download write to the spool.
func (a *readAhead) enableSink() error {
	download := &a.x.attempt.relay.Download
	length := a.countRemainingBytes(download.WrittenBytes())
	switch {
	case a.sink == nil:
		queue, err := replay.OpenQueue(a.x.server.replayQuota, length, a.x.waiter)
		if err != nil {
			return err
		}
		a.sink = readahead.NewSink(download.Sink(), queue, a.x.waiter, download.LastProgress())
		download.ReplaceSink(a.sink)
	case !a.isReserved && length != message.UnknownLength:
		if err := a.sink.Reserve(length); err != nil {
			return err
		}
	}
	a.isReserved = length != message.UnknownLength
	a.sink.SetGrowthEnabled(true)
	return nil
}

// attachSink makes a new or imported relay write to the existing spool. Call it before the first Copy.
func (a *readAhead) attachSink() {
	if a.sink != nil {
		a.x.attempt.relay.Download.ReplaceSink(a.sink)
	}
}

// limitDeadline returns the earliest of deadline, the client's stall deadline and the time of the next
// update, with the failure to report at that time. The stall is checked here because the relay cannot
// detect it while the spool accepts bytes.
func (a *readAhead) limitDeadline(deadline time.Time, onTimeout *failure) (time.Time, *failure) {
	if stallAt, isBlocked := a.getStallDeadline(); isBlocked && stallAt.Before(deadline) {
		deadline, onTimeout = stallAt, failClientWriteStall
	}
	if !a.checkAt.IsZero() && a.checkAt.Before(deadline) {
		return a.checkAt, nil
	}
	return deadline, onTimeout
}

// getStallDeadline returns when the client counts as stalled. isBlocked reports whether the sink is
// waiting for the client.
func (a *readAhead) getStallDeadline() (stallAt time.Time, isBlocked bool) {
	if a.sink == nil {
		return stallAt, false
	}
	lastProgress, isBlocked := a.sink.BlockedSince()
	return lastProgress.Add(a.x.server.cfg.Limits.StallTimeout), isBlocked
}

// finish sends the spooled bytes after the last attempt. f is the failure of that attempt, or nil.
// finish returns the failure of the exchange, failSuspended or nil.
func (a *readAhead) finish(f *failure) *failure {
	x := a.x
	if a.sink == nil {
		a.close()
		return f
	}
	// The client gets the bytes that preceded an upstream's failure, as it does without a spool. It
	// also gets the spooled messages of an aborted stream, because the upstream will not send them
	// again.
	if f == nil || f.kind.source == sourceUpstream || f.kind == kindAborted && a.isStream {
		if f != nil {
			x.failovers.fail(f, &x.record) // a drain must not wait for the delivery
		}
		if f = x.combineFailures(f, a.deliver()); f == failSuspended {
			return f
		}
	}
	if f != nil && errors.Is(f.cause, replay.ErrQueueUnreadable) {
		f = &failure{kindInternal, f.cause}
	}
	if x.record.BytesOut -= a.sink.Len(); x.compressor.IsActive() {
		x.record.BytesOut = x.compressor.WrittenBytes()
	}
	a.close()
	return f
}

// deliver waits until the spool is empty.
func (a *readAhead) deliver() *failure {
	x := a.x
	x.enterPhase(phaseSendingSpool)
	for {
		switch err := a.sink.Deliver(); {
		case err != nil && err != transport.ErrWouldBlock:
			return &failure{kindClientClosed, err}
		case a.sink.Len() == 0: // exchange.flushClient later flushes the connection's write buffer
			return nil
		}
		stallAt, _ := a.getStallDeadline()
		if f := x.wait(stallAt, failClientWriteStall); f != nil {
			return f
		}
	}
}

// close discards the spool, if there is one.
func (a *readAhead) close() {
	if a.sink != nil {
		a.sink.Close()
	}
	a.x.responder.readAhead = nil
}
