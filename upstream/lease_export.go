package upstream

import (
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// Snapshot describes the request for [Set.Adopt] in another process. It can be called in any state
// after Begin, and does not change l. After the transfer, end l with Release and [HandedOver] if an
// attempt is in progress, and with CancelWait otherwise.
func (l *Lease) Snapshot() LeaseSnapshot {
	p, retryPool := l.pool, GetRetryPool(l)
	// Set.mu also protects the members of any upstream that l refers to in another pool, because
	// members change only under Set.mu.
	p.set.mu.Lock()
	defer p.set.mu.Unlock()

	request := &RequestSnapshot{RetryPool: retryPool.getSourceName(), Sequence: l.sequence, MoveCount: l.adoption.getMoveCount()}
	request.origin = snapshotOrigin{p.set, p.config.Name, retryPool.config.Name}
	exportSelection(l, retryPool, request)
	if a := l.adoption; a.isInTemporaryPool() {
		request.RetryPool, request.origin.retryPool, request.TemporaryPool = a.retryPoolName, a.retryPoolName, a.temporaryPool
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	request.Wait, request.Canary = exportWait(l, time.Now()), exportCanary(&l.canary, p.balancer.canary)
	snapshot := LeaseSnapshot{Pool: request.RetryPool, Request: request}
	if l.upstream != nil {
		id := getID(l.upstream)
		snapshot.Address, snapshot.Member, snapshot.IsStandby = id.Address, id.Member, id.IsStandby
	}
	if l.state == leaseActive {
		snapshot.Pool, request.Attempt = findLeaderPoolName(l.upstream), exportAttempt(l)
	} else {
		request.origin.pool = request.origin.retryPool
	}
	return snapshot
}

// findLeaderPoolName returns the name of the pool in which the serving generation must count u's
// requests. Normally this is the source pool, which is the pool that u's pool mirrors. The result is
// the name of u's own pool if both of these conditions hold:
//
//   - u is retired, which means that the source pool does not list it.
//   - No removal from the source pool covers u. A removal would have to wait for u's requests.
//
// The caller holds Set.mu and Pool.mu.
func findLeaderPoolName(u *Upstream) string {
	p := u.pool
	isRemoval := func(r RemovedMember) bool {
		return slices.ContainsFunc(u.members, func(member config.Address) bool { return member.WithoutScheme() == r.Address })
	}
	if u.inputs.isRetired && !slices.ContainsFunc(p.getOverrides().Removed, isRemoval) {
		return p.config.Name
	}
	return p.getSourceName()
}

// exportSelection adds the inputs of l's next pick in p to request. The caller holds Set.mu.
func exportSelection(l *Lease, p *Pool, request *RequestSnapshot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	request.Tried = listIDs(l.triedUpstreams)
	if l.preferredUpstream != nil {
		request.Preferred = new(getID(l.preferredUpstream))
	}
	request.Affinity = AffinitySnapshot{HasKey: l.affinity.hasKey, Key: l.affinity.key, Token: slices.Clone(l.affinity.token)}
	if owner := p.balancer.tokens[string(l.affinity.token)]; owner != nil {
		request.Affinity.TokenOwner = new(getID(owner))
	}
	if l.release != nil {
		request.Release = exportRelease(l)
	}
	if p.mirror == nil || !p.mirror.hasSource {
		request.TemporaryPool = exportTemporaryPool(p, l)
	}
}

func listIDs(upstreams []*Upstream) (ids []ID) {
	for _, u := range upstreams {
		ids = append(ids, getID(u))
	}
	return ids
}

func exportRelease(l *Lease) *ReleaseSnapshot {
	hint, claimed := l.release, l.Releases().getClaimed()
	snapshot := &ReleaseSnapshot{
		Request: hint.ReleaseRequest, DrawnPin: hint.drawnPin, Claimed: listIDs(hint.misses.claimedUpstreams),
		IsClaimValid: claimed != nil && claimed.rank == hint.misses.claimedRank,
	}
	for _, key := range hint.misses.missedReleases {
		snapshot.Missed = append(snapshot.Missed, ReleaseKeySnapshot{deployRoleNames[key.role], key.enteredAt, key.isUnordered})
	}
	return snapshot
}

func exportAttempt(l *Lease) *AttemptSnapshot {
	u := l.upstream
	return &AttemptSnapshot{
		AcquiredAt: monotime.FromTime(l.acquiredAt), Status: l.status, IsStreaming: l.isStreaming, IsSlowDownload: l.contentionRole == roleSlowDownload,
		OtherMembers: slices.Clone(u.members[1:]), Role: deployRoleNames[u.inputs.role], ReconnectSince: monotime.FromTime(l.ReconnectSince()),
	}
}

func exportWait(l *Lease, now time.Time) WaitSnapshot {
	q := &l.pool.queue
	snapshot := WaitSnapshot{
		TimeLeft: l.pool.config.Hold.Timeout - l.waitTime, PacedTime: l.pacedTime,
		IsQueued: l.state == leaseQueued || l.state == leaseGranted, IsPaced: l.state == leaseQueued && q.pacing.isRunning(),
		IsInDispatchWindow: l.isInDispatchWindow, WasUnsent: l.wasUnsent,
	}
	if !l.waitingSince.IsZero() {
		waitTime, pacedTime := splitWaitTime(l, now)
		snapshot.TimeLeft, snapshot.PacedTime, snapshot.WaitingSince = snapshot.TimeLeft-waitTime, l.pacedTime+pacedTime, monotime.FromTime(now)
	}
	if !q.pause.isActive && now.Before(q.pause.timeoutResumesAt) {
		snapshot.TimeoutResumesAt = monotime.FromTime(q.pause.timeoutResumesAt)
	}
	return snapshot
}

// exportCanary describes a. c is the pool's canary, or nil.
func exportCanary(a *canaryAttempt, c *canary) CanarySnapshot {
	if c == nil || a.stats != &c.oldStats && a.stats != &c.newStats {
		return CanarySnapshot{ClientGroup: a.clientGroup}
	}
	return CanarySnapshot{
		Number: c.Number, IsNewSet: a.stats == &c.newStats, ClientGroup: a.clientGroup, Group: a.group,
		IsCounting: a.isCounting, IsWaiting: a.isWaiting, IsWarmUp: a.isWarmUp, IsClientError: a.isClientError,
	}
}
