package upstream

import (
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/notify"
)

// This file enforces max_requests across generations during an upgrade. See [SlotSharing].

const (
	// reservationTimeout is how long reservations last if no generation reports its slots.
	reservationTimeout = 2 * time.Second
	// sharingRecheckInterval is how often a queued request is woken while the slots are shared. Each
	// time, the request checks whether it must be handed over, and whether hold.timeout applies again.
	sharingRecheckInterval = 10 * time.Millisecond
	// queueTransferTimeout limits how long free slots stay unused while a pool's queue is being handed over.
	queueTransferTimeout = 50 * time.Millisecond
)

// SlotCount is the number of an upstream's max_requests slots that one generation may be using. The
// JSON is a wire format.
type SlotCount struct {
	Pool       string         `json:"pool"`
	Address    config.Address `json:"address"`
	VerifiedAs string         `json:"verified_as,omitempty"`
	IsStandby  bool           `json:"standby,omitempty"`
	Count      int            `json:"count"`
}

// slotsByPool groups one generation's slots by SlotCount.Pool.
type slotsByPool map[string][]SlotCount

// SlotSharing divides max_requests between generations during an upgrade, so that their requests
// together stay within the limit. A slot is the permission to have one request on an upstream. These
// are the steps:
//
//  1. The old generation stops being the leader, and claims all slots with ClaimAll. Its successor
//     reserves those slots, and so does not use them.
//  2. At its first [Set.Mirror], the old generation reduces its claim. If it is using fewer
//     than half of an upstream's slots, it keeps half. Otherwise it starts no more attempts on that
//     upstream.
//  3. The old generation reports each change with ListUsed. A slot that it does not keep becomes free
//     for the successor when the slot's request ends. If a request is handed over, its slot moves too.
//  4. When no more connections can move, the old generation calls EndSharing. Each generation then has
//     the whole max_requests.
//
// Queued requests are handed over in any order, so a newer request could take a slot before an older
// one has arrived. A pool that had a queue at step 2 therefore reports all its slots as used until
// that queue is empty, for at most queueTransferTimeout.
//
// The successor always reserves at least as many slots as the old generation uses, because it adopts a
// request before the old generation stops reporting that request. A request that waits only because
// slots are shared is exempt from hold.timeout and hold.max.
type SlotSharing struct {
	set     *Set
	changes notify.Broadcaster

	// Set.mu guards these fields.
	hasClaimed      bool // ClaimAll was called, and reduceClaim was not called since
	hasReducedClaim bool
	reservations    map[string]slotsByPool // by generation name; nil from reduceClaim until BeginLeading
	timer           *time.Timer            // ends the reservations
}

// slotShare is one pool's state while its slots are shared. Pool.mu guards it.
type slotShare struct {
	hasReducedClaim bool
	// If hasReducedClaim is set, counts has the slots that this generation may use. Otherwise it has the
	// slots that other generations may use.
	counts map[identity]int
	// queueDeadline is when queueTransferTimeout expires. It is zero if the queue was empty at reduceClaim.
	queueDeadline time.Time
}

// Slots returns the set's SlotSharing.
func (s *Set) Slots() *SlotSharing { return &s.slots }

// Changed returns a channel that is closed when the result of ListUsed next changes.
func (s *SlotSharing) Changed() <-chan struct{} { return s.changes.Next() }

// ClaimAll makes ListUsed return every slot, until this generation reduces its claim.
func (s *SlotSharing) ClaimAll() {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	s.hasClaimed = true
}

// ListUsed returns the slots that this generation may be using, for its successor's Reserve. It returns
// nil after EndSharing.
func (s *SlotSharing) ListUsed() (slots []SlotCount) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	if !s.hasClaimed && !s.hasReducedClaim {
		return nil
	}
	s.visitLimitedPools(func(p *Pool, limiter *requestLimiter) {
		isTransferringQueue := limiter.share != nil && p.queue.countRequests() > 0 && time.Now().Before(limiter.share.queueDeadline)
		for _, u := range p.upstreams {
			count := limiter.maxRequests
			if s.hasReducedClaim && !isTransferringQueue {
				count = max(len(u.leases), limiter.getCapacity(u))
			}
			if id := u.identity; count > 0 {
				slots = append(slots, SlotCount{findLeaderPoolName(u), id.address, id.tlsServerName, id.isStandby, count})
			}
		}
	})
	return slots
}

// EndSharing ends this generation's full or reduced claim.
func (s *SlotSharing) EndSharing() {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	s.hasClaimed, s.hasReducedClaim, s.reservations = false, false, nil
	s.updatePools()
	s.changes.Notify()
}

// Reserve replaces the slots that are reserved for another generation. Call it with nil when that
// generation disconnects.
func (s *SlotSharing) Reserve(generationName string, slots []SlotCount) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	if s.reservations == nil || len(slots) == 0 && s.reservations[generationName] == nil {
		return
	}
	reserved := slotsByPool{}
	for _, slot := range slots {
		reserved[slot.Pool] = append(reserved[slot.Pool], slot)
	}
	if s.reservations[generationName] = reserved; len(slots) == 0 {
		delete(s.reservations, generationName)
	}
	s.updatePools()
	s.restartTimer()
}

// BeginLeading makes Reserve effective until this generation next reduces its claim, and ends any earlier sharing. Call it when
// the generation becomes the leader.
func (s *SlotSharing) BeginLeading() {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	s.hasClaimed, s.hasReducedClaim, s.reservations = false, false, make(map[string]slotsByPool)
	s.updatePools()
}

// The callers of the remaining methods hold Set.mu.

// updatePools applies the reduced claim or the reservations to every pool.
func (s *SlotSharing) updatePools() {
	s.visitLimitedPools(func(p *Pool, limiter *requestLimiter) { limiter.setShare(p, s.buildShare(p)) })
}

// buildShare returns p's state for the reduced claim or the reservations, or nil if p shares no slot. The
// caller holds p.mu, unless p is new.
func (s *SlotSharing) buildShare(p *Pool) *slotShare {
	share := &slotShare{hasReducedClaim: s.hasReducedClaim, counts: make(map[identity]int)}
	if s.hasReducedClaim {
		for _, u := range p.upstreams {
			if half := p.config.MaxRequests / 2; len(u.leases) < half && !u.inputs.isDisabled() {
				share.counts[u.identity] = half
			}
		}
		if p.queue.countRequests() > 0 {
			share.queueDeadline = time.Now().Add(queueTransferTimeout)
		}
		return share
	}
	for _, reserved := range s.reservations {
		for _, slot := range reserved[p.config.Name] {
			share.counts[identity{slot.Address, slot.VerifiedAs, slot.IsStandby}] += max(slot.Count, 0)
		}
	}
	if len(share.counts) == 0 {
		return nil
	}
	return share
}

// reduceClaim starts step 2 of [SlotSharing] if this generation has claimed its slots. view is the
// successor's View.
func (s *SlotSharing) reduceClaim(view *View) {
	if !s.hasClaimed {
		return
	}
	s.hasClaimed, s.reservations, s.hasReducedClaim = false, nil, view != nil && view.SharesSlots
	s.updatePools()
	s.visitLimitedPools(func(_ *Pool, limiter *requestLimiter) { limiter.wakeRequests() }) // their WaitDeadline has changed
	s.changes.Notify()
	time.AfterFunc(queueTransferTimeout, s.changes.Notify)
}

// visitLimitedPools calls visit for each pool that has max_requests, with Pool.mu held.
func (s *SlotSharing) visitLimitedPools(visit func(*Pool, *requestLimiter)) {
	for _, p := range slices.Concat(s.set.pools, s.set.temporaryPools) {
		p.mu.Lock()
		if p.queue.limiter != nil {
			visit(p, p.queue.limiter)
		}
		p.mu.Unlock()
	}
}

// restartTimer restarts the timer that ends all reservations after reservationTimeout.
func (s *SlotSharing) restartTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(reservationTimeout, func() {
		s.set.mu.Lock()
		defer s.set.mu.Unlock()
		if s.timer == timer && len(s.reservations) > 0 {
			clear(s.reservations)
			s.updatePools()
		}
	})
	s.timer = timer
}

// getCapacity returns the number of requests that this generation may have on u.
func (r *requestLimiter) getCapacity(u *Upstream) int {
	switch {
	case r.share == nil:
		return r.maxRequests
	case r.share.hasReducedClaim:
		return r.share.counts[u.identity]
	default:
		return r.maxRequests - r.share.counts[u.identity]
	}
}

// setShare replaces r.share, and grants the slots that have become free. r is p's limiter.
func (r *requestLimiter) setShare(p *Pool, share *slotShare) {
	r.share = share
	for _, u := range p.upstreams {
		for previousCount := -1; previousCount != len(u.leases); {
			previousCount = len(u.leases)
			r.grantFreedSlot(u)
		}
	}
}

// recordHandover passes one of u's slots to the successor, with its request. r can be nil.
func (r *requestLimiter) recordHandover(u *Upstream) {
	if r != nil && r.share != nil && r.share.hasReducedClaim {
		r.share.counts[u.identity] = max(r.share.counts[u.identity]-1, 0)
	}
}

// isWaitingForSharedSlot reports whether a request in q may be waiting only because the slots are shared.
func (q *waitQueue) isWaitingForSharedSlot() bool {
	return q.limiter != nil && q.limiter.share != nil && q.pool.usableCount > 0 && !q.pause.isActive
}
