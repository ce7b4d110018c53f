package control

import (
	"fmt"
	"maps"
	"strings"

	"github.com/ebbgate/ebbgate/drain"
)

// completeDrains is the only function that completes a drain on this gateway. A drain is
// complete when every generation has applied it and has no request or connection left.
// Its outcome is then final, because a new generation reads the drain from the journal
// before it serves a request. [fleet.Snapshot.AggregateDrain] combines the members' results.
//
// If a drain completes, scheduleSync is called before t.mu is released, so that
// [Controller.Close] cannot miss the outcome. scheduleSync must not block.
func (t *Tracker) completeDrains(scheduleSync func()) (trackerSnapshot, error) {
	running, err := t.listRunningGenerations()
	if err != nil {
		return trackerSnapshot{}, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	snapshot := t.buildSnapshot(running)
	hasCompleted := false
	for i, p := range snapshot.drains {
		if !p.Done && len(snapshot.pendingGenerations[p.Number]) == 0 {
			t.recordCompletion(p)
			snapshot.drains[i].Done, hasCompleted = true, true
		}
	}
	if hasCompleted {
		scheduleSync()
		t.signals.drainsChanged.Notify()
		t.signals.progressChanged.Notify()
	}
	if len(snapshot.pendingGenerations) == 0 && !t.desired.Deploys.HasActiveCanary() {
		t.pruneExitedGenerations(snapshot.generations)
	}
	return snapshot, nil
}

// recordCompletion must be called with t.mu held.
func (t *Tracker) recordCompletion(p drain.Progress) {
	t.outcomes[p.Number], t.isUnlogged[p.Number] = p.Outcome, true
	scope := ""
	if t.isFleetMember {
		scope = " on this member"
	}
	t.log.recordEvent(drain.OrderEvent, fmt.Sprintf("completed the %s%s in %v: %s", p.Order, scope, p.Took, p.Outcome))
}

// pruneExitedGenerations drops the data of the generations that have exited. Their counts are
// needed while a drain is pending or a canary is running. It requires t.mu.
func (t *Tracker) pruneExitedGenerations(generations []Generation) {
	maps.DeleteFunc(t.reports, func(name string, _ StatusReport) bool { return !containsGeneration(generations, name) })
	maps.DeleteFunc(t.pendingDrainsAtKill, func(name string, _ []uint64) bool { return !containsGeneration(generations, name) })
}

// logCompletedDrains logs one line for each completed drain. The line says either that the upstream is
// drained, or that other pools still use it. The drains must have UsedBy set and must cover all fleet
// members.
func (t *Tracker) logCompletedDrains(drains ...drain.Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range drains {
		if !p.Done || !t.isUnlogged[p.Number] {
			continue
		}
		delete(t.isUnlogged, p.Number)
		if len(p.UsedBy) > 0 {
			t.log.recordEvent(drain.OrderEvent, fmt.Sprintf("after the %s, %s", p.Order, drain.FormatUsages(p.UsedBy)))
			continue
		}
		pools, subject := strings.Join(p.Pools, ", "), p.Target.String()
		t.log.Info("upstream is drained", "pool", pools, "upstream", subject)
		if pools != "" {
			subject += " in " + pools
		}
		t.log.events.Record(drain.Event{Kind: drain.UpstreamEvent, Message: subject + " is drained"})
	}
}
