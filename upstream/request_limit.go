package upstream

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// limitLogInterval throttles the warning that requests wait because of max_requests. A busy pool can
// reach that limit many times in a second.
const limitLogInterval = time.Minute

// requestLimiter enforces max_requests. It holds the queued requests whose upstreams are all full, and
// grants each freed slot to the oldest request that can use it. Pool.mu guards it.
//
// A full upstream keeps its rank, so its requests do not move to a backup or an unhealthy upstream.
// There is one wait list for each rank and one for each upstream. A request that needs one particular
// upstream waits in that upstream's list, where it does not delay the other requests. A list has
// requests only while its upstreams are full.
type requestLimiter struct {
	maxRequests int
	byRank      [rankCount]leaseHeap
	byUpstream  map[*Upstream]*leaseHeap
	// isStale is set when an upstream's rank changes, because requests may then be in the wrong list.
	isStale     bool
	queuedCount int // the total length of the lists
	logThrottle rate.Sometimes
	share       *slotShare // nil except during an upgrade; see SlotSharing
}

// newRequestLimiter returns nil if maxRequests is zero.
func newRequestLimiter(maxRequests int) *requestLimiter {
	if maxRequests == 0 {
		return nil
	}
	return &requestLimiter{
		maxRequests: maxRequests,
		byUpstream:  make(map[*Upstream]*leaseHeap),
		logThrottle: rate.Sometimes{Interval: limitLogInterval},
	}
}

// isFull reports whether u has reached max_requests. The caller holds Pool.mu.
func (u *Upstream) isFull() bool {
	limiter := u.pool.queue.limiter
	return limiter != nil && len(u.leases) >= limiter.getCapacity(u)
}

// findAlternative is called when the balancer has picked a full upstream for l. It returns another
// upstream that l can use now. If there is none, it returns the list in which l must wait.
func (r *requestLimiter) findAlternative(l *Lease, picked *Upstream) (*Upstream, *leaseHeap) {
	b := &l.pool.balancer
	b.updateLoad(picked) // the pick has advanced its schedule
	if b.isRequiredByAffinity(l, picked) {
		return nil, r.getOrCreateList(picked)
	}
	skip := l.triedUpstreams
	if slices.Contains(skip, picked) { // l has tried every upstream of this rank
		skip = nil
	}
	rank := picked.rank
	u := r.pickWithFreeSlot(b, rank, skip)
	// A canary that is too small for its share must not fail requests.
	if u == nil && rank == rankCanary && !l.Releases().isPinnedToRelease() {
		rank = b.findBestRank()
		u = r.pickWithFreeSlot(b, rank, skip)
	}
	switch {
	case u != nil:
		return u, nil
	case slices.ContainsFunc(skip, func(tried *Upstream) bool { return tried.rank == rank }):
		// If l waited in the rank's list, it could get the upstream on which it has just failed.
		return nil, r.getOrCreateList(picked)
	default:
		return nil, &r.byRank[rank]
	}
}

// isRequiredByAffinity reports whether l's pinned connection, hash key, cookie or asset miss has
// selected u.
func (b *balancer) isRequiredByAffinity(l *Lease, u *Upstream) bool {
	return u == l.preferredUpstream || l.affinity.hasKey || b.tokens[string(l.affinity.token)] == u || l.Releases().isClaimed(u)
}

// pickWithFreeSlot returns the next upstream of rank that is neither full nor in skip, or nil.
func (r *requestLimiter) pickWithFreeSlot(b *balancer, rank rank, skip []*Upstream) (next *Upstream) {
	if len(r.byRank[rank]) > 0 {
		return nil
	}
	for _, u := range b.heaps[rank] {
		if !u.isFull() && !slices.Contains(skip, u) && (next == nil || u.isBefore(&next.scheduleKey)) {
			next = u
		}
	}
	if next != nil {
		b.advanceSchedule(next)
	}
	return next
}

func (r *requestLimiter) getOrCreateList(u *Upstream) *leaseHeap {
	if r.byUpstream[u] == nil {
		r.byUpstream[u] = new(leaseHeap)
	}
	return r.byUpstream[u]
}

// addRequest queues l in list, which findAlternative has returned.
func (r *requestLimiter) addRequest(l *Lease, list *leaseHeap) {
	l.enterQueue(list)
	if r.share == nil {
		r.logThrottle.Do(func() { l.pool.log.Warn("queueing requests", "reason", r.describeReason()) })
	}
}

func (r *requestLimiter) describeReason() string {
	return fmt.Sprintf("every upstream that can take the request has reached max_requests (%d)", r.maxRequests)
}

// findOldest returns the oldest request that is waiting for a slot on u, or nil.
func (r *requestLimiter) findOldest(u *Upstream) (oldest *Lease) {
	if r.queuedCount == 0 || u.rank == rankIneligible {
		return nil
	}
	for _, list := range [...]*leaseHeap{&r.byRank[u.rank], r.byUpstream[u]} {
		if list != nil && len(*list) > 0 && (oldest == nil || isOlder((*list)[0], oldest)) {
			oldest = (*list)[0]
		}
	}
	return oldest
}

// grantFreedSlot is called when a request has left u. The grant bypasses the dispatch window,
// because it does not raise the number of requests on u.
func (r *requestLimiter) grantFreedSlot(u *Upstream) {
	if q := &u.pool.queue; r.isStale || q.pause.isActive {
		q.dispatch()
	} else if l := r.findOldest(u); l != nil && !u.isFull() {
		l.grant(u, backlogSlot{})
	}
}

// returnRequests moves every request to the main list of q, so that dispatch picks an upstream for it
// again.
func (r *requestLimiter) returnRequests(q *waitQueue) {
	r.visitLists(func(list *leaseHeap) {
		for len(*list) > 0 {
			(*list)[len(*list)-1].enterQueue(&q.leases)
		}
	})
	clear(r.byUpstream)
	r.isStale = false
}

func (r *requestLimiter) wakeRequests() {
	r.visitLists(func(list *leaseHeap) {
		for _, l := range *list {
			l.waker.Wake()
		}
	})
}

func (r *requestLimiter) visitLists(visit func(*leaseHeap)) {
	for rank := range r.byRank {
		visit(&r.byRank[rank])
	}
	for _, list := range r.byUpstream {
		visit(list)
	}
}
