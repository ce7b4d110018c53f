package upstream

import (
	"time"

	"github.com/ebbgate/ebbgate/upstream/backoff"
)

// sweepInterval is the time between two calls of Pool.sweep.
const sweepInterval = time.Second

// runSweeper does the periodic cleanup. It sets no timer while there is nothing to clean up, so that an
// idle gateway uses no CPU.
func (s *Set) runSweeper() {
	for {
		select {
		case <-s.sweepRequests:
		case <-s.ctx.Done():
			return
		}
		for hasWork := true; hasWork && backoff.Sleep(s.ctx, sweepInterval); {
			s.expireCanaryIndex()
			hasWork = s.GetCanaryIndex() != nil
			for _, p := range s.pools {
				hasWork = p.sweep() || hasWork
			}
		}
	}
}

// wakeSweeper makes runSweeper start its timer. It never blocks.
func (s *Set) wakeSweeper() {
	select {
	case s.sweepRequests <- struct{}{}:
	default:
	}
}

// requestSweeps schedules enough sweeps to end a pickBatch. More follow while any upstream needs them. The
// caller holds p.mu.
func (p *Pool) requestSweeps() {
	if p.pendingSweepCount < maxBatchSweeps {
		p.pendingSweepCount = maxBatchSweeps
		p.set.wakeSweeper()
	}
}

// needsSweep reports whether u has state that only Pool.sweep expires.
func (u *Upstream) needsSweep() bool {
	return !u.idle.isEmpty() || u.isAwaitingRetirement() || u.inputs.shutdownSignal.isActive()
}

// sweep closes expired idle connections, retires unlisted upstreams and expires shutdown signals. It
// reports whether another sweep is needed.
func (p *Pool) sweep() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pendingSweepCount == 0 {
		return false
	}
	p.pendingSweepCount--
	p.balancer.sweepCount++
	now, upstreamCount, createdCount, hasWork := time.Now(), len(p.upstreams), p.createdCount, false
	for i := 0; i < len(p.upstreams); i++ {
		u := p.upstreams[i]
		u.closeExpiredIdle(now)
		hasWork = hasWork || u.needsSweep()
		p.yieldLock(i)
	}
	// If p.upstreams changed during yieldLock, the loop may have skipped an upstream.
	if hasWork || len(p.upstreams) != upstreamCount || p.createdCount != createdCount {
		p.pendingSweepCount = max(p.pendingSweepCount, 1)
	}
	p.retireUnlisted(now)
	p.expireShutdownSignals(now)
	return p.pendingSweepCount > 0
}
