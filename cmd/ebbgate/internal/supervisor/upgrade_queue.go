package supervisor

import (
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
)

// An upgrade is one attempt to replace the current generation.
type upgrade struct {
	upgradeRecord

	startTime      time.Time
	predecessor    *child
	successor      *child              // nil until it sends Hello, which a broken binary never does
	handoverCounts *ipc.HandoverCounts // nil until the predecessor sends HandoverDone
}

// An upgradeQueue runs one upgrade at a time. All requests that arrive during an upgrade are merged
// into one pending upgrade. The pending upgrade starts after all of those requests, so it loads the
// binary and config that each requester expects.
type upgradeQueue struct {
	active, pending *upgrade // each may be nil
}

// enqueue merges a request into the pending upgrade.
func (q *upgradeQueue) enqueue(force bool, requesters ...requester) {
	if q.pending == nil {
		q.pending = new(upgrade)
	}
	q.pending.Force = q.pending.Force || force
	q.pending.Requesters = append(q.pending.Requesters, requesters...)
}

// startNext makes the pending upgrade active. It returns false if none is pending
// or one is already active.
func (q *upgradeQueue) startNext(predecessor *child) bool {
	if q.pending == nil || q.active != nil {
		return false
	}
	q.active, q.pending = q.pending, nil
	q.active.startTime, q.active.predecessor = time.Now(), predecessor
	return true
}

// finishActive removes the active upgrade, sets its response and returns it.
func (q *upgradeQueue) finishActive(response ipc.UpgradeResponse) *upgrade {
	finished := q.active
	q.active, finished.Response = nil, response
	return finished
}

// cancelAll removes all upgrades, sets their error to reason and returns them.
func (q *upgradeQueue) cancelAll(reason string) (canceled []*upgrade) {
	for _, u := range []*upgrade{q.active, q.pending} {
		if u != nil {
			u.Response.Error = reason
			canceled = append(canceled, u)
		}
	}
	q.active, q.pending = nil, nil
	return canceled
}
