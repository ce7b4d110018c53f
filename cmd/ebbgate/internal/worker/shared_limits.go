package worker

import (
	"context"
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/proxy/clientlimit"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/backoff"
	"github.com/ebbgate/ebbgate/upstream/notify"
)

const (
	// firstReportTimeout is how long a successor waits for its predecessor's first report.
	firstReportTimeout = time.Second
	// slotSharingTimeout limits how long a retired generation shares max_requests with its successor. The
	// limit is reached if the successor does not adopt the connections.
	slotSharingTimeout = 2 * time.Second
	// handoverPollInterval is how often a retired generation checks whether a connection can still move.
	handoverPollInterval = 10 * time.Millisecond
)

// sharedLimits enforces three limits across all generations during an upgrade: the rate limits, the
// connection limit and max_requests. The leader passes its usage of these limits to its successor.
// Each follower then reports changes in its own usage to the new leader.
//
// A slot is one of the concurrent requests that max_requests allows.
type sharedLimits struct {
	clients *clientlimit.Sharing
	slots   *upstream.SlotSharing

	// restore sets these before any report arrives.
	predecessorName     string
	predecessorReported chan struct{} // nil unless the predecessor has a connection limit or max_requests
	markReported        func()        // closes predecessorReported, once
}

// takeSnapshot returns this generation's usage, to be sent to its successor. generationName is this
// generation's name.
func (l *sharedLimits) takeSnapshot(generationName string) *ipc.LimitUsage {
	l.slots.ClaimAll()
	return &ipc.LimitUsage{GenerationName: generationName, Clients: l.clients.Snapshot(time.Now()), Slots: l.slots.ListUsed()}
}

// restore counts the predecessor's usage when this generation becomes the leader. generationName is
// this generation's name. snapshot is ignored in these cases:
//
//   - It is nil, after a cold start or if the predecessor runs an earlier ebbgate version.
//   - It is this generation's own snapshot, after a failed upgrade.
func (l *sharedLimits) restore(generationName string, snapshot *ipc.LimitUsage) {
	l.clients.Reset()
	l.slots.BeginLeading()
	if snapshot == nil || snapshot.GenerationName == generationName {
		return
	}
	l.apply(snapshot)
	if snapshot.Clients.HasAllConns || len(snapshot.Slots) > 0 {
		l.predecessorName, l.predecessorReported = snapshot.GenerationName, make(chan struct{})
		l.markReported = sync.OnceFunc(func() { close(l.predecessorReported) })
	}
}

// waitForPredecessor waits for the predecessor's first report. Call it before accepting connections,
// because the snapshot may count connections that have since closed. The predecessor still accepts
// connections during the wait. If no report arrives within firstReportTimeout, the predecessor's usage
// is no longer counted.
func (l *sharedLimits) waitForPredecessor() {
	if l.predecessorReported == nil {
		return
	}
	select {
	case <-l.predecessorReported:
	case <-time.After(firstReportTimeout):
		l.removeGeneration(l.predecessorName)
	}
}

// apply counts a follower's usage, which can be nil.
func (l *sharedLimits) apply(usage *ipc.LimitUsage) {
	if usage == nil {
		return
	}
	l.clients.Apply(usage.GenerationName, usage.Clients, time.Now())
	l.slots.Reserve(usage.GenerationName, usage.Slots)
	if l.markReported != nil && usage.GenerationName == l.predecessorName {
		l.markReported()
	}
}

// removeGeneration frees the connections and slots of a follower that has disconnected.
func (l *sharedLimits) removeGeneration(generationName string) {
	l.clients.RemoveGeneration(generationName)
	l.slots.Reserve(generationName, nil)
}

// shareSlotsUntilMoved waits until this follower has no connection left that can move, and then stops
// sharing max_requests with the leader. Sharing must end promptly, because requests on the remaining
// connections may be waiting for a slot. See also slotSharingTimeout.
func (c *components) shareSlotsUntilMoved(ctx context.Context) {
	defer c.limits.slots.EndSharing()
	deadline := time.Now().Add(slotSharingTimeout)
	for c.status.getPhase() != phaseOrphaned && backoff.Sleep(ctx, handoverPollInterval) {
		if !c.sender.IsStarted() {
			deadline = time.Now().Add(slotSharingTimeout)
		} else if !c.sender.HasMovableConns() || time.Now().After(deadline) {
			return
		}
	}
}

// limitReporter sends a follower's usage to one leader.
type limitReporter struct {
	limits         *sharedLimits
	leader         *ipc.LeaderClient
	generationName string

	stopRequested chan struct{}
	group         sync.WaitGroup
}

// startReporter sends the first report, and then reports each change. Call it before any connection is
// handed over.
func (l *sharedLimits) startReporter(leader *ipc.LeaderClient, generationName string) *limitReporter {
	r := &limitReporter{limits: l, leader: leader, generationName: generationName, stopRequested: make(chan struct{})}
	r.send(l.clients.ListConns())
	r.group.Go(r.run)
	return r
}

// stop sends the remaining changes, and waits for the reporter's goroutine to exit.
func (r *limitReporter) stop() {
	close(r.stopRequested)
	r.group.Wait()
}

func (r *limitReporter) run() {
	for {
		clientsChanged, slotsChanged, isFinal := r.limits.clients.Changed(), r.limits.slots.Changed(), notify.IsClosed(r.stopRequested)
		if r.leader.IsDone() { // the next leader gets the changes
			return
		}
		if r.send(r.limits.clients.TakeChanges()); isFinal {
			return
		}
		select {
		case <-clientsChanged:
		case <-slotsChanged:
		case <-r.stopRequested:
		}
	}
}

func (r *limitReporter) send(clients clientlimit.Report) {
	usage := &ipc.LimitUsage{GenerationName: r.generationName, Clients: clients, Slots: r.limits.slots.ListUsed()}
	_ = r.leader.Send(ipc.LeaderMessage{Limits: usage}) // after an error, the session ends
}
