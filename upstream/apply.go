package upstream

import (
	"time"

	"github.com/ebbgate/ebbgate/config"
)

// DrainDeadline has the time limits of a request whose upstream is being drained. The request's task
// enforces both.
type DrainDeadline struct {
	ReconnectAt time.Time // when a resumable stream is closed so that its client reconnects
	AbortAt     time.Time // when the request is aborted if it is still running
}

// reconnectMargin is how long before a drain's deadline streams are closed so that they reconnect. It
// applies if stream_grace would last until that deadline.
const reconnectMargin = 2 * time.Second

func (t DrainTiming) computeDeadline(streamGrace time.Duration) DrainDeadline {
	if t.Deadline.IsZero() {
		return DrainDeadline{}
	}
	if timeout := t.Deadline.Sub(t.Start); streamGrace >= timeout {
		streamGrace = max(timeout-reconnectMargin, 0)
	}
	return DrainDeadline{ReconnectAt: t.Start.Add(streamGrace), AbortAt: t.Deadline}
}

// overrideIndex finds the overrides of one upstream without scanning all overrides of its pool.
type overrideIndex struct {
	drains   targetIndex // returns indexes into Set.overrides.Drains
	removals map[config.Address][]DrainTiming
	staged   map[config.Address]bool
}

// indexDrains indexes the targets of all drains. The caller holds s.mu.
func (s *Set) indexDrains() targetIndex {
	targets := make([]Target, len(s.overrides.Drains))
	for i, d := range s.overrides.Drains {
		targets[i] = d.Target
	}
	return newTargetIndex(s.dns, targets...)
}

// indexOverrides indexes p's overrides. drains is the result of Set.indexDrains. The caller holds Set.mu.
func (p *Pool) indexOverrides(drains targetIndex) overrideIndex {
	overrides := p.getOverrides()
	index := overrideIndex{drains, make(map[config.Address][]DrainTiming), make(map[config.Address]bool)}
	index.addRemovals(overrides)
	index.addRemovals(p.getFormerOverrides())
	for _, member := range overrides.Staging.Members {
		index.staged[member] = true
	}
	return index
}

func (index overrideIndex) addRemovals(overrides PoolOverrides) {
	for _, r := range overrides.Removed {
		index.removals[r.Address] = append(index.removals[r.Address], r.DrainTiming)
	}
}

// applyOverrides applies the drains and removals that cover u. If there are several, the
// earliest times apply. The caller holds Set.mu and Pool.mu.
func (u *Upstream) applyOverrides(index overrideIndex) {
	set := u.pool.set
	var timings []DrainTiming
	u.inputs.drainedBy = nil
	for _, i := range index.drains.findMatching(u) {
		d := &set.overrides.Drains[i]
		timings = append(timings, d.DrainTiming)
		u.inputs.drainedBy = &d.Target
		// After the drain, the address will probably have a new process.
		u.inputs.health = healthRecord{status: HealthUnknown}
	}
	if u.inputs.isRetired {
		for _, member := range u.members {
			timings = append(timings, index.removals[member.WithoutScheme()]...)
		}
	}

	u.outcomeCounters = nil
	var earliest DrainDeadline
	for _, timing := range timings {
		u.outcomeCounters = append(u.outcomeCounters, set.outcomeCounters[timing.Number])
		deadline := timing.computeDeadline(u.pool.config.StreamGrace)
		earliest.ReconnectAt = earliestNonZero(earliest.ReconnectAt, deadline.ReconnectAt)
		earliest.AbortAt = earliestNonZero(earliest.AbortAt, deadline.AbortAt)
	}
	u.publishDeadline(earliest)
}

// publishDeadline stores deadline and wakes u's requests. It does nothing if the deadline is
// unchanged. A zero deadline clears the previous one.
func (u *Upstream) publishDeadline(deadline DrainDeadline) {
	var previous DrainDeadline
	if stored := u.drainDeadline.Load(); stored != nil {
		previous = *stored
	}
	switch {
	case deadline.AbortAt.Equal(previous.AbortAt) && deadline.ReconnectAt.Equal(previous.ReconnectAt):
		return
	case deadline.AbortAt.IsZero():
		u.drainDeadline.Store(nil)
	default:
		u.drainDeadline.Store(&deadline)
	}
	u.wakeLeases()
}
