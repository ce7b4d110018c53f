package upstream

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// The errors of [Lease.Acquire].
var (
	ErrQueued       = errors.New("request is queued until an upstream is ready")
	ErrQueueFull    = errors.New("too many requests are waiting for an upstream")
	ErrQueueTimeout = errors.New("no upstream became ready in time")
)

// waitQueue holds the requests that wait for an upstream, and dispatches them oldest
// first. The config's hold section sets its limits. Pool.mu guards it.
type waitQueue struct {
	leases  leaseHeap // the main list; it excludes the requests in limiter
	pause   pauseState
	limiter *requestLimiter // nil without max_requests

	pool         *Pool
	window       dispatchWindow
	backlogs     map[*Upstream]*backlogWindow // nil while the queue is empty
	lastUpstream *Upstream                    // the upstream of the most recently dispatched request
	pacing       pacingClock
	roundTimer   *time.Timer // nil unless requests are waiting for the next round
	isLogged     bool        // the start of this period of queueing has been logged
}

// isEmpty reports whether the main list is empty. Requests may still be waiting for full upstreams.
func (q *waitQueue) isEmpty() bool { return len(q.leases) == 0 }

// countRequests returns the number of all queued requests.
func (q *waitQueue) countRequests() int {
	if q.limiter == nil {
		return len(q.leases)
	}
	return len(q.leases) + q.limiter.queuedCount
}

// pickUpstream returns an upstream that can take l now. If there is none, it returns the list in
// which l must wait.
func (q *waitQueue) pickUpstream(l *Lease) (*Upstream, *leaseHeap) {
	switch u := q.pool.balancer.pick(l); {
	case u == nil:
		return nil, &q.leases
	case q.limiter != nil && u.isFull():
		return q.limiter.findAlternative(l, u)
	default:
		return u, nil
	}
}

// enqueue adds l to one of the queue's lists, unless that would exceed hold.timeout or hold.max.
func (q *waitQueue) enqueue(l *Lease, list *leaseHeap, now time.Time) error {
	if l.isTimedOut(now) {
		return q.newTimeoutError(l)
	}
	// A dispatched request returns to the queue if its attempt got no response. hold.max does not
	// apply to that request.
	if limit := q.pool.config.Hold.Max; q.countRequests() >= limit && !l.isInDispatchWindow && !q.isWaitingForSharedSlot() {
		return fmt.Errorf("%w (hold.max is %d): %s", ErrQueueFull, limit, q.describeReason())
	}
	if list != &q.leases {
		q.limiter.addRequest(l, list)
		return nil
	}
	if !q.isLogged {
		q.isLogged = true
		timeout := l.computeQueueDeadline(now).Sub(now).Round(time.Millisecond)
		q.pool.log.Warn("queueing requests", "reason", q.describeReason(), "timeout", timeout.String())
	}
	l.enterQueue(list)
	q.dispatch()
	return nil
}

// dispatch grants upstreams to the oldest requests, as far as the dispatch window and the backlog
// windows allow. It picks each upstream before it wakes the request, so that the order does not depend
// on the scheduler.
func (q *waitQueue) dispatch() {
	p := q.pool
	if q.limiter != nil && (q.limiter.isStale || q.pause.isActive) {
		q.limiter.returnRequests(q)
	}
	for !q.isEmpty() && !q.pause.isActive && p.balancer.findBestRank() != rankIneligible {
		if q.window.credits == 0 || q.isBacklogFull() {
			q.waitForNextRound()
			return
		}
		l := q.leases[0]
		if u, list := q.pickUpstream(l); u == nil {
			q.limiter.addRequest(l, list)
		} else {
			q.window.credits--
			l.grant(u, q.reserveBacklogSlot(u))
		}
	}
	q.window = newDispatchWindow()
	q.pacing.setRunning(false)
	if q.isEmpty() || q.pause.isActive {
		q.backlogs, q.lastUpstream = nil, nil
	}
	if q.isLogged && q.countRequests() == 0 && p.usableCount > 0 {
		q.isLogged = false
		p.log.Info("request queue is empty")
	}
}

// waitForNextRound schedules a dispatch for the requests that the windows have held back.
func (q *waitQueue) waitForNextRound() {
	q.pacing.setRunning(q.pool.usableCount > 0)
	if q.roundTimer == nil {
		q.roundTimer = time.AfterFunc(roundInterval, q.handleRoundTimer)
	}
}

// isBacklogFull reports whether the backlog window of q.lastUpstream is full. The next upstream cannot
// be tested instead: only balancer.pick can identify it, and a pick cannot be undone.
func (q *waitQueue) isBacklogFull() bool {
	return q.lastUpstream != nil && q.lastUpstream.isUsable() && q.backlogs[q.lastUpstream].isFull()
}

func (q *waitQueue) reserveBacklogSlot(u *Upstream) backlogSlot {
	if q.backlogs == nil {
		q.backlogs = make(map[*Upstream]*backlogWindow)
	}
	if q.backlogs[u] == nil {
		q.backlogs[u] = &backlogWindow{limit: initialWindowSize}
	}
	q.lastUpstream = u
	return q.backlogs[u].addRequest(time.Now())
}

// slowDispatch shrinks the dispatch window and the backlog window. It is called when l's dial has
// failed for lack of a resource, such as space in a Unix socket's backlog. Without the smaller
// windows, every queued request would be dispatched, fail its dial and exceed hold.timeout, although
// the upstream is healthy.
func (q *waitQueue) slowDispatch(l *Lease, now time.Time) {
	if l.backlogSlot.isDialing() && !q.isEmpty() {
		l.backlogSlot.shrinkWindow(now)
		q.window = dispatchWindow{batchSize: initialWindowSize}
	}
}

func (q *waitQueue) handleRoundTimer() {
	q.pool.mu.Lock()
	defer q.pool.mu.Unlock()
	q.roundTimer = nil
	q.window.startRound()
	if q.isBacklogFull() {
		q.backlogs[q.lastUpstream].grow(q.lastUpstream.leases, time.Now())
	}
	q.dispatch()
}

func (q *waitQueue) newTimeoutError(l *Lease) error {
	reason := q.describeReason()
	if l.resourceErr != nil {
		reason = fmt.Sprintf("the gateway could not open a connection: %v", l.resourceErr)
	}
	return fmt.Errorf("%w (hold.timeout is %s): %s", ErrQueueTimeout, q.pool.config.Hold.Timeout, reason)
}

// describeReason explains why requests are queued. It lists at most four upstreams.
func (q *waitQueue) describeReason() string {
	const maxReasons = 4
	p := q.pool
	if q.pause.isActive {
		return "the pool is paused"
	}
	if p.usableCount > 0 && q.limiter != nil && q.isEmpty() {
		return q.limiter.describeReason()
	}
	if p.usableCount > 0 {
		return "earlier requests in the queue are still being dispatched"
	}
	var reasons []string
	for _, m := range p.unresolvedMembers[:min(len(p.unresolvedMembers), maxReasons)] {
		reasons = append(reasons, m.String())
	}
	for _, u := range p.upstreams[:min(len(p.upstreams), maxReasons-len(reasons))] {
		reasons = append(reasons, u.describe())
	}
	if len(reasons) == 0 && p.registry != nil && !p.registry.hasResult() {
		return strings.TrimSuffix(fmt.Sprintf("%s has not responded yet: %s", p.registry.Source, p.registry.lastError), ": ")
	}
	if len(reasons) == 0 {
		return "the pool has no upstreams"
	}
	if omittedCount := len(p.unresolvedMembers) + len(p.upstreams) - len(reasons); omittedCount > 0 {
		reasons = append(reasons, fmt.Sprintf("and %d more", omittedCount))
	}
	return strings.Join(reasons, "; ")
}

// isOlder reports whether the request of a arrived before that of b.
func isOlder(a, b *Lease) bool {
	if aMoves, bMoves := a.adoption.getMoveCount(), b.adoption.getMoveCount(); aMoves != bMoves {
		return aMoves > bMoves
	}
	return a.sequence < b.sequence
}

// leaseHeap implements [container/heap.Interface], ordered by isOlder. A request
// that is queued again after a failed dial therefore keeps its position.
type leaseHeap []*Lease

func (h leaseHeap) Len() int           { return len(h) }
func (h leaseHeap) Less(i, j int) bool { return isOlder(h[i], h[j]) }

func (h leaseHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *leaseHeap) Push(x any) {
	l := x.(*Lease)
	l.index = len(*h)
	*h = append(*h, l)
}

func (h *leaseHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return l
}
