package upstream

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// A temporary pool counts the adopted requests of a pool that is not in the config. It has no members and
// no queue, and its upstreams exist only while they have requests. Each request carries its own list of
// upstreams for later attempts, which is a PoolSnapshot.

const (
	// maxSnapshotUpstreams limits the size of a PoolSnapshot.
	maxSnapshotUpstreams = 16
	// temporaryPoolRetryInterval is how often a request looks for an upstream while none can take it.
	temporaryPoolRetryInterval = 50 * time.Millisecond
	// poolSnapshotLifetime is how long a PoolSnapshot stays valid. After this time, the record of an
	// upstream's removal may have been pruned. The snapshot could then select a removed address that
	// belongs to another server.
	poolSnapshotLifetime = time.Hour
)

// getOrCreatePool returns the named pool. If it must create a temporary pool, it copies settings, or uses
// the defaults if settings is nil. The caller holds s.mu.
func getOrCreatePool(s *Set, name string, settings *config.Pool) *Pool {
	if p := s.byName[name]; p != nil {
		return p
	}
	if i := slices.IndexFunc(s.temporaryPools, func(p *Pool) bool { return p.config.Name == name }); i >= 0 {
		return s.temporaryPools[i]
	}
	cfg := config.NewDefaultPool(name)
	if settings != nil {
		cfg = copyWithoutMembers(settings)
		cfg.Name = name
	}
	p := newPool(s, &cfg)
	if limiter := p.queue.limiter; limiter != nil {
		limiter.share = s.slots.buildShare(p)
	}
	p.reconcile(nil, targetIndex{}) // applies a pause
	s.temporaryPools = append(s.temporaryPools, p)
	return p
}

func copyWithoutMembers(settings *config.Pool) config.Pool {
	cfg := *settings
	cfg.Upstreams, cfg.IsAbsolute, cfg.Weights, cfg.Discover, cfg.Health = nil, nil, nil, nil, nil
	return cfg
}

// loadTemporaryPoolTLS makes the TLS settings of the temporary pool p available for dials, if one of upstreams
// uses https. It does nothing for a pool in the config. The caller holds Set.mu.
func loadTemporaryPoolTLS(p *Pool, upstreams ...ID) {
	isHTTPS := func(id ID) bool { return id.Address.Scheme == config.HTTPS }
	if s := p.set; s.byName[p.config.Name] == nil && s.options.OnTLSChange != nil && slices.ContainsFunc(upstreams, isHTTPS) {
		s.options.OnTLSChange(p.config.Name, p.config.TLS)
	}
}

// listAllPools returns the configured pools, followed by the temporary pools that still
// have adopted requests. The caller holds s.mu.
func (s *Set) listAllPools() []*Pool {
	return append(slices.Clip(s.pools), slices.DeleteFunc(slices.Clone(s.temporaryPools), (*Pool).isEmpty)...)
}

func (p *Pool) isEmpty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.upstreams) == 0
}

// getOrCreateRetired returns p's upstream for id. If p does not list it, the result is retired, and the
// caller must attach a lease to it. The caller holds Set.mu and p.mu.
func getOrCreateRetired(p *Pool, id ID, otherMembers []config.Address) *Upstream {
	u := p.getOrCreateByIdentity(id.toIdentity(), id.Member)
	if len(u.members) == 0 {
		u.members, u.weight = append([]config.Address{id.Member}, otherMembers...), 1
		u.applyOverrides(p.indexOverrides(p.set.indexDrains()))
	}
	return u
}

// exportTemporaryPool describes p for l's later attempts. The caller holds Set.mu and p.mu.
func exportTemporaryPool(p *Pool, l *Lease) *PoolSnapshot {
	var upstreams []*Upstream
	addUpstreams := func(candidates ...*Upstream) {
		// Each request starts at a different index, which spreads the requests over the upstreams.
		for i := 0; i < len(candidates) && len(upstreams) < maxSnapshotUpstreams; i++ {
			u := candidates[(l.sequence+uint64(i))%uint64(len(candidates))]
			if u != nil && u.pool == p && canServeTemporaryPool(u) && !slices.Contains(upstreams, u) {
				upstreams = append(upstreams, u)
			}
		}
	}
	addUpstreams(l.preferredUpstream)
	addUpstreams(p.balancer.pickByAffinity(&l.affinity, p.balancer.findBestRank(), nil))
	for _, heap := range p.balancer.heaps[:rankIneligible] {
		addUpstreams(heap...)
	}
	addUpstreams(p.upstreams...) // an upstream that is ineligible now may be eligible later
	snapshot := &PoolSnapshot{Config: copyWithoutMembers(p.config), Upstreams: listIDs(upstreams), ExpiresAt: monotime.FromTime(time.Now().Add(poolSnapshotLifetime))}
	snapshot.Config.TLS = p.getTLS(p.mirror)
	return snapshot
}

// canServeTemporaryPool reports whether u may be listed in a PoolSnapshot. A drained upstream from service
// discovery is excluded. Its drain ends when no pool in the config lists it, so a temporary pool would
// use it again.
func canServeTemporaryPool(u *Upstream) bool {
	return !u.inputs.isRetired && u.inputs.role == roleRegular && (u.pool.registry == nil || u.inputs.drainedBy == nil)
}

// getConfig returns nil if s is nil.
func (s *PoolSnapshot) getConfig() *config.Pool {
	if s == nil {
		return nil
	}
	return &s.Config
}

// getOrCreateTemporaryPool returns the pool for l's next attempt. A temporary pool is deleted when it has no
// upstream, so getOrCreateTemporaryPool may create it again. The caller holds Set.mu.
func getOrCreateTemporaryPool(l *Lease) *Pool {
	return getOrCreatePool(l.pool.set, l.adoption.retryPoolName, &l.adoption.temporaryPool.Config)
}

// listSnapshotUpstreams returns the upstreams that l may still use. It omits the upstreams that the
// operator may have stopped:
//
//   - an upstream that is drained
//   - an upstream that has been removed from p
//   - an upstream that has been removed from another pool, if no pool in the config still lists it
//
// The caller holds Set.mu, and no Pool.mu.
func listSnapshotUpstreams(l *Lease, p *Pool) []ID {
	s, snapshot := p.set, l.adoption.temporaryPool
	if !time.Now().Before(snapshot.ExpiresAt.ToTime()) {
		return nil
	}
	var removedTargets []Target
	for _, overrides := range s.overrides.Pools {
		for _, r := range overrides.Removed {
			removedTargets = append(removedTargets, Target(r.Address))
		}
	}
	index, removals := p.indexOverrides(s.indexDrains()), newTargetIndex(s.dns, removedTargets...)
	return slices.DeleteFunc(slices.Clone(snapshot.Upstreams), func(id ID) bool {
		u := newDetachedUpstream(p, id)
		isListedIn := func(other *Pool) bool { return other.isListed(u.identity) }
		return index.drains.hasMatch(u) || index.removals[id.Member.WithoutScheme()] != nil || removals.hasMatch(u) && !slices.ContainsFunc(s.pools, isListedIn)
	})
}

// isListed reports whether p has an upstream for id that is not retired.
func (p *Pool) isListed(id identity) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	u := p.byIdentity[id]
	return u != nil && !u.inputs.isRetired
}

// selectEligible returns the candidates that can take l now. untried is the subset on which l has had no
// attempt. The caller holds p.mu.
func selectEligible(l *Lease, p *Pool, candidates []ID) (eligible, untried []ID) {
	for _, id := range candidates {
		u := findOrCreateDetached(p, id)
		if p.queue.pause.isActive || u.isFull() {
			continue
		}
		eligible = append(eligible, id)
		isSame := func(other *Upstream) bool { return other != nil && other.identity == u.identity }
		if !isSame(l.upstream) && !slices.ContainsFunc(l.triedUpstreams, isSame) {
			untried = append(untried, id)
		}
	}
	return eligible, untried
}

// hasUntriedSnapshotUpstream is [Lease.ClaimRetry] for a request in a temporary pool. It needs no retry
// budget, because the pool gets no new requests.
func hasUntriedSnapshotUpstream(l *Lease) bool {
	s := l.pool.set
	s.mu.Lock()
	defer s.mu.Unlock()
	p := getOrCreateTemporaryPool(l)
	candidates := listSnapshotUpstreams(l, p)
	p.mu.Lock()
	defer p.mu.Unlock()
	_, untried := selectEligible(l, p, candidates)
	return len(untried) > 0
}

// acquireInTemporaryPool is [Lease.Acquire] for a request in a temporary pool. The caller holds no lock.
func acquireInTemporaryPool(l *Lease, now time.Time) error {
	s, cfg := l.pool.set, &l.adoption.temporaryPool.Config
	s.mu.Lock()
	defer s.mu.Unlock()
	p := getOrCreateTemporaryPool(l)
	candidates := listSnapshotUpstreams(l, p)
	p.mu.Lock()
	defer p.mu.Unlock()
	l.pool = p
	hasWaited := !l.waitingSince.IsZero()
	prepareNextAttempt(l, now)

	eligible, untried := selectEligible(l, p, candidates)
	switch isBackingOff := l.wasUnsent && (!hasWaited || now.Before(l.waitDeadline)); {
	case len(untried) > 0:
		startTemporaryPoolAttempt(l, untried[0], now)
	case l.isTimedOut(now) && (l.wasUnsent || len(eligible) == 0):
		return fmt.Errorf("%w (hold.timeout is %s): the pool is no longer in the config, and none of its upstreams can take the request", ErrQueueTimeout, cfg.Hold.Timeout)
	case len(eligible) == 0 || isBackingOff:
		return l.startWait(now, now.Add(temporaryPoolRetryInterval))
	default:
		isLast := func(id ID) bool { return l.upstream != nil && id.toIdentity() == l.upstream.identity }
		startTemporaryPoolAttempt(l, eligible[(slices.IndexFunc(eligible, isLast)+1)%len(eligible)], now)
	}
	return nil
}

func startTemporaryPoolAttempt(l *Lease, id ID, now time.Time) {
	u := getOrCreateRetired(l.pool, id, nil)
	l.attach(u)
	l.startAttempt(u, now)
	u.recomputeState()
}
