package upstream

import (
	"math"
	"slices"
)

// priorityTiers implements SRV priorities (RFC 2782). An upstream is a backup while any
// upstream with a lower priority number is ready.
type priorityTiers struct {
	readyCounts    map[uint16]int // ready upstreams, by priority
	activePriority uint16         // the lowest key of readyCounts
}

// updateCount updates readyCounts after a change of u's state or priority.
func (t *priorityTiers) updateCount(u *Upstream) {
	if u.isCountedReady {
		if t.readyCounts[u.countedPriority]--; t.readyCounts[u.countedPriority] == 0 {
			delete(t.readyCounts, u.countedPriority)
		}
	}
	if u.isCountedReady, u.countedPriority = u.state == StateReady, u.priority; u.isCountedReady {
		t.readyCounts[u.priority]++
	}
}

// updateActivePriority recomputes the active priority, and the ranks that depend on it.
func (p *Pool) updateActivePriority() {
	lowest := uint16(math.MaxUint16)
	for priority := range p.tiers.readyCounts {
		lowest = min(lowest, priority)
	}
	previous := p.tiers.activePriority
	p.tiers.activePriority = lowest
	if lowest == previous {
		return
	}
	for _, u := range slices.Concat(p.balancer.heaps[rankReady], p.balancer.heaps[rankBackup]) {
		if u.priority > min(previous, lowest) {
			u.recomputeState()
		}
	}
}
