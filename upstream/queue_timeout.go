package upstream

import "time"

// pacedRecheckInterval is how often a request that has exceeded hold.timeout checks
// whether the queue is still dispatching.
const pacedRecheckInterval = time.Second

// pacingClock measures the time during which a pool has both a usable upstream and queued requests.
// During that time, the requests wait only for the dispatch window. Without the window, they would be
// waiting for the upstream's response. The time therefore counts toward response_timeout instead of
// hold.timeout.
type pacingClock struct {
	totalTime    time.Duration
	runningSince time.Time // zero while the clock is stopped
}

func (c *pacingClock) isRunning() bool { return !c.runningSince.IsZero() }

func (c *pacingClock) setRunning(shouldRun bool) {
	switch {
	case shouldRun == c.isRunning():
	case shouldRun:
		c.runningSince = time.Now()
	default:
		c.totalTime, c.runningSince = c.totalTime+time.Since(c.runningSince), time.Time{}
	}
}

func (c *pacingClock) read(now time.Time) time.Duration {
	if c.isRunning() {
		return c.totalTime + now.Sub(c.runningSince)
	}
	return c.totalTime
}

// isPaced reports whether l is waiting only for the dispatch window, and has not exceeded
// response_timeout.
//
// The pacing clock can stop and restart between two calls, so l.waitTime can grow beyond hold.timeout.
// The excess also counts toward response_timeout, so that the total wait stays limited.
func (l *Lease) isPaced() bool {
	p := l.pool
	return p.queue.pacing.isRunning() && l.pacedTime+max(l.waitTime-p.config.Hold.Timeout, 0) < p.config.ResponseTimeout
}

// isTimedOut reports whether l has exceeded hold.timeout. It returns false while a pause suspends that
// timeout, while isPaced is true, and while generations share the pool's slots.
func (l *Lease) isTimedOut(now time.Time) bool {
	p := l.pool
	return l.waitTime >= p.config.Hold.Timeout && !now.Before(p.queue.pause.timeoutResumesAt) && !l.isPaced() && !p.queue.isWaitingForSharedSlot()
}

// computeQueueDeadline returns when to evaluate isTimedOut again.
func (l *Lease) computeQueueDeadline(now time.Time) time.Time {
	if l.pool.queue.isWaitingForSharedSlot() {
		return now.Add(sharingRecheckInterval)
	}
	remaining := max(l.pool.config.Hold.Timeout-l.waitTime, 0)
	if l.isPaced() {
		remaining = max(remaining, pacedRecheckInterval)
	}
	return l.pool.queue.pause.clampToTimeoutResume(now).Add(remaining)
}

// splitWaitTime divides the time since l.waitingSince into the parts for l.waitTime and l.pacedTime.
func splitWaitTime(l *Lease, now time.Time) (waitTime, pacedTime time.Duration) {
	p := l.pool
	pacedTime = min(max(p.queue.pacing.read(now)-l.pacingStart, 0), p.config.ResponseTimeout-l.pacedTime)
	return max(now.Sub(p.queue.pause.clampToTimeoutResume(l.waitingSince))-pacedTime, 0), pacedTime
}
