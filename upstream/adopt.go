package upstream

import (
	"cmp"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// This file continues the leases of requests that another process has handed over.

// adoption is the state that only a lease from another process has.
type adoption struct {
	// moveCount is the number of times that the request has been handed over. A request with a higher
	// count arrived earlier, so it is queued first.
	moveCount uint32
	// retryPoolName names the pool that the next Acquire uses. It is empty in the usual case, in which
	// the next Acquire uses Lease.pool and Lease.pool is in the config.
	retryPoolName string
	temporaryPool *PoolSnapshot // nil if the config has the pool for the next Acquire
}

// getMoveCount returns zero if a is nil.
func (a *adoption) getMoveCount() uint32 {
	if a == nil {
		return 0
	}
	return a.moveCount
}

// isInTemporaryPool reports whether later attempts use a temporary pool. It returns false if a is nil.
func (a *adoption) isInTemporaryPool() bool { return a != nil && a.temporaryPool != nil }

// Adopt initializes l for a request that another process has handed over, and returns the request's
// pool. snapshot must be valid. An attempt in progress is counted even if its upstream is drained or has
// reached max_requests. A queued request is queued again, even beyond hold.max, and continues with
// Acquire.
//
// If the upstream or the pool is not in the config, Adopt creates a temporary one, which exists until
// its adopted requests end. A temporary upstream or pool gets no new requests. Its adopted requests
// have no deadline until a drain sets one.
func (s *Set) Adopt(l *Lease, snapshot LeaseSnapshot, w Waker, now time.Time) *Pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := snapshot.Request
	if request == nil {
		request = &RequestSnapshot{RetryPool: snapshot.Pool, Attempt: &AttemptSnapshot{AcquiredAt: monotime.FromTime(now)}}
	}
	poolName, retryPoolName, moveCount := snapshot.Pool, request.RetryPool, request.MoveCount+1
	if origin := request.origin; origin.set == s {
		poolName, retryPoolName, moveCount = origin.pool, origin.retryPool, request.MoveCount
	}
	retryPool := getOrCreatePool(s, retryPoolName, request.TemporaryPool.getConfig())
	p := getOrCreatePool(s, poolName, retryPool.config)

	l.Begin(p, w)
	l.adoption = &adoption{moveCount: moveCount}
	if s.byName[retryPoolName] == nil {
		l.adoption.retryPoolName, l.adoption.temporaryPool = retryPoolName, cmp.Or(request.TemporaryPool, &PoolSnapshot{Config: *retryPool.config})
		loadTemporaryPoolTLS(retryPool, l.adoption.temporaryPool.Upstreams...)
	} else if retryPool != p {
		l.adoption.retryPoolName = retryPoolName
	}
	loadTemporaryPoolTLS(p, snapshot.getUpstreamID())
	importSelection(l, retryPool, request)

	p.mu.Lock()
	defer p.mu.Unlock()
	// While sequence is zero, Acquire ignores retryPoolName, so the lease needs a nonzero sequence.
	if l.sequence = request.Sequence; l.sequence == 0 && (request.Attempt != nil || l.adoption.retryPoolName != "") {
		p.requestCount++
		l.sequence = p.requestCount
	}
	l.canary = importCanary(request.Canary, p.balancer.canary)
	if id := snapshot.getUpstreamID(); request.Attempt != nil {
		importAttempt(l, id, request.Attempt)
	} else if id != (ID{}) {
		l.upstream = findOrCreateDetached(p, id)
	}
	if snapshot.Request != nil {
		importWait(l, request.Wait, now)
	}
	return p
}

// findOrCreateDetached returns p's upstream for id, or a detached one if there is none. The caller holds p.mu.
func findOrCreateDetached(p *Pool, id ID) *Upstream {
	if u := p.byIdentity[id.toIdentity()]; u != nil {
		return u
	}
	return newDetachedUpstream(p, id)
}

// newDetachedUpstream returns a retired upstream that is not in p and is never picked.
func newDetachedUpstream(p *Pool, id ID) *Upstream {
	u := newUpstream(p, id.toIdentity(), id.Member)
	u.members, u.inputs.isRetired = []config.Address{id.Member}, true
	return u
}

// importSelection restores the inputs of l's next pick in p.
func importSelection(l *Lease, p *Pool, request *RequestSnapshot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range request.Tried {
		l.triedUpstreams = append(l.triedUpstreams, findOrCreateDetached(p, id))
	}
	if request.Preferred != nil {
		l.preferredUpstream = findOrCreateDetached(p, *request.Preferred)
	}
	switch affinity := request.Affinity; {
	case p.config.Balance == config.ByHash:
		l.affinity = affinityHint{hasKey: affinity.HasKey, key: affinity.Key}
	case p.config.Balance == config.ByCookie && affinity.TokenOwner != nil:
		l.affinity.token = []byte(findOrCreateDetached(p, *affinity.TokenOwner).Token())
	case p.config.Balance == config.ByCookie:
		l.affinity.token = affinity.Token
	}
	if request.Release != nil {
		l.release = importRelease(p, request.Release)
	}
}

func importRelease(p *Pool, snapshot *ReleaseSnapshot) *releaseHint {
	misses := missHistory{claimedRank: rankCount} // no upstream has this rank
	for _, key := range snapshot.Missed {
		misses.missedReleases = append(misses.missedReleases, releaseKey{parseDeployRole(key.Role), key.EnteredAt, key.IsUnordered})
	}
	for i, id := range snapshot.Claimed {
		u := findOrCreateDetached(p, id)
		misses.claimedUpstreams = append(misses.claimedUpstreams, u)
		if i == len(snapshot.Claimed)-1 && snapshot.IsClaimValid && u.rank != rankIneligible {
			misses.claimedRank = u.rank
		}
	}
	return &releaseHint{ReleaseRequest: snapshot.Request, drawnPin: snapshot.DrawnPin, misses: misses}
}

// importCanary continues to count an attempt in c's statistics, if c is the canary that snapshot
// refers to. c can be nil.
func importCanary(snapshot CanarySnapshot, c *canary) canaryAttempt {
	if c == nil || c.Number != snapshot.Number {
		return canaryAttempt{clientGroup: snapshot.ClientGroup}
	}
	stats := &c.oldStats
	if snapshot.IsNewSet {
		stats = &c.newStats
	}
	group := &stats.groups[snapshot.Group]
	if group.isUsed = true; snapshot.IsWaiting {
		group.counts.StartedCount++ // see canaryAttempt.recordHandover
	}
	return canaryAttempt{
		stats: stats, clientGroup: snapshot.ClientGroup, group: snapshot.Group,
		isCounting: snapshot.IsCounting, isWaiting: snapshot.IsWaiting, isWarmUp: snapshot.IsWarmUp, isClientError: snapshot.IsClientError,
	}
}

// importAttempt counts l on the upstream id. The caller holds Set.mu and Pool.mu.
func importAttempt(l *Lease, id ID, attempt *AttemptSnapshot) {
	p := l.pool
	isKnown := p.byIdentity[id.toIdentity()] != nil
	u := getOrCreateRetired(p, id, attempt.OtherMembers)
	if !isKnown {
		// Restoring the role keeps a preview's response private. Restoring isTerminating makes a
		// stream reconnect if its upstream is shutting down.
		u.inputs.role, u.inputs.isTerminating = parseDeployRole(attempt.Role), attempt.ReconnectSince != 0
	}
	l.resumeAttempt(u, attempt.AcquiredAt.ToTime())
	l.status, l.isStreaming = attempt.Status, attempt.IsStreaming
	if u.inputs.isDisabled() {
		u.recomputeState()
	}
	if u.inputs.isDisabled() || p.queue.pause.isActive {
		p.set.changes.Notify()
	}
	// This process noticed the upstream's shutdown later than the other process did.
	if since := attempt.ReconnectSince.ToTime(); !since.IsZero() && since.Before(l.ReconnectSince()) {
		u.reconnectSince.Store(new(since))
		u.wakeLeases()
	}
	if attempt.IsSlowDownload {
		l.Contention().watchLocked()
	}
}

// importWait restores l's wait times, and queues l if it was queued. The caller holds Pool.mu.
func importWait(l *Lease, snapshot WaitSnapshot, now time.Time) {
	q := &l.pool.queue
	l.waitTime, l.pacedTime = l.pool.config.Hold.Timeout-snapshot.TimeLeft, min(snapshot.PacedTime, l.pool.config.ResponseTimeout)
	l.waitingSince, l.pacingStart = snapshot.WaitingSince.ToTime(), q.pacing.read(now)
	l.wasUnsent, l.isInDispatchWindow = snapshot.WasUnsent, snapshot.IsInDispatchWindow
	if resumesAt := snapshot.TimeoutResumesAt.ToTime(); resumesAt.After(q.pause.timeoutResumesAt) {
		q.pause.timeoutResumesAt = resumesAt
	}
	if !snapshot.IsQueued || l.state != leaseIdle || l.waitingSince.IsZero() || l.adoption.retryPoolName != "" {
		return
	}
	if l.Releases().isForPreviewOrStandby() {
		l.wasUnsent, l.isInDispatchWindow = false, true // Acquire queues l later, outside the main list and regardless of hold.max
		return
	}
	l.enterQueue(&q.leases)
	if snapshot.IsPaced && l.pool.usableCount > 0 {
		// Requests arrive one at a time. If each were dispatched at once, the queue would always be empty,
		// and the dispatch window would not limit them.
		q.waitForNextRound()
	} else {
		q.dispatch()
	}
}

// GetRetryPool returns the pool that l's next Acquire uses. It differs from the pool of the current
// attempt if the request was adopted, and the config now routes it to another pool.
func GetRetryPool(l *Lease) *Pool {
	if l.adoption == nil {
		return l.pool
	}
	return cmp.Or(l.pool.set.byName[l.adoption.retryPoolName], l.pool)
}

// acquireInRetryPool is Acquire for a lease that has a retryPoolName. The caller holds no lock.
func acquireInRetryPool(l *Lease, now time.Time) error {
	if l.adoption.isInTemporaryPool() {
		return acquireInTemporaryPool(l, now)
	}
	p := GetRetryPool(l)
	l.waitTime += p.config.Hold.Timeout - l.pool.config.Hold.Timeout
	l.pool, l.adoption.retryPoolName, l.canary = p, "", canaryAttempt{clientGroup: l.canary.clientGroup}
	return l.Acquire(now)
}
