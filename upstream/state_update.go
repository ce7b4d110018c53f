package upstream

import (
	"slices"
	"time"
)

// The caller of every function in this file, except handleTimer, holds Pool.mu.

// updateUpstream applies a change of u.inputs, and then dispatches queued requests.
func (p *Pool) updateUpstream(u *Upstream) {
	u.recomputeState()
	p.finishUpdate()
}

// updateAll is updateUpstream for all upstreams.
func (p *Pool) updateAll() {
	for _, u := range slices.Clone(p.upstreams) { // recomputeState can delete u
		u.recomputeState()
	}
	p.finishUpdate()
}

// finishUpdate updates the active priority and dispatches queued requests. Call it after a series of
// recomputeState calls. Dispatching earlier could assign a queued request to an upstream that a later
// call of the series disables.
func (p *Pool) finishUpdate() {
	p.updateActivePriority()
	p.queue.dispatch()
}

// recomputeState updates everything that is derived from u.inputs. It deletes u from
// the pool if u is retired and not busy.
func (u *Upstream) recomputeState() {
	p, now := u.pool, time.Now()
	u.inputs.isBackup = u.priority > p.tiers.activePriority
	state, rank := u.inputs.computeState(now, u.isBusy())
	u.setState(state, rank, now)
	p.tiers.updateCount(u)
	if !u.canKeepIdle() {
		u.idle.closeAll()
	}
	if !u.canKeepPinned() {
		closePinned(u)
	}
	u.notifyViewChange()
	u.publishResponsiveness()
	u.publishReachability()
	if u.needsSweep() {
		p.requestSweeps()
	}
	u.checker.startOrStop()
	p.streamReconnector.update(u, &p.balancer, now)
	u.updateStopping()
	u.scheduleUpdate(now, earliestNonZero(u.updateStride(now), u.inputs.findNextChange(now)))
	if u.inputs.isRetired && !u.isBusy() {
		p.deleteUpstream(u)
	}
}

func (u *Upstream) setState(state State, rank rank, now time.Time) {
	p := u.pool
	if u.isUsable() {
		p.usableCount--
	}
	if rank != u.rank {
		p.balancer.setRank(u, rank)
		if limiter := p.queue.limiter; limiter != nil {
			limiter.isStale = true
		}
	}
	if state != u.state {
		u.state, u.stateSince = state, now
		u.slowStart.recordState(state, now)
		u.detectRestart(now)
		u.publishState()
	}
	if u.isUsable() {
		p.usableCount++
	}
}

// scheduleUpdate sets u's timer to next. A zero next only stops the timer.
func (u *Upstream) scheduleUpdate(now, next time.Time) {
	if u.timer != nil {
		u.timer.Stop()
		u.timer = nil
	}
	if !next.IsZero() && !u.pool.isClosed && !u.inputs.isDisabled() {
		u.timer = time.AfterFunc(next.Sub(now), u.handleTimer)
	}
}

func (u *Upstream) handleTimer() {
	u.pool.mu.Lock()
	defer u.pool.mu.Unlock()
	u.pool.updateUpstream(u)
}
