package upstream

import (
	"cmp"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
)

// reconcile updates every pool from the config, the overrides, the discovery results and the DNS
// cache. It is idempotent, and runs whenever one of those inputs changes. The caller holds s.mu.
func (s *Set) reconcile() {
	entries := make([][]Entry, len(s.pools))
	for i, p := range s.pools {
		entries[i] = p.listEntries()
	}
	s.updateDNSCache(entries)
	s.publishCanaryIndex()

	drains := s.indexDrains()
	for i, p := range s.pools {
		p.reconcile(entries[i], drains)
	}
	s.temporaryPools = slices.DeleteFunc(s.temporaryPools, (*Pool).isEmpty)
	for _, p := range s.temporaryPools {
		p.reconcile(nil, drains)
	}
	s.changes.Notify()
	s.viewChanges.Notify()
}

// reconcilePool is reconcile for one pool whose discovered entries have changed. previous holds the
// entries before the change.
func (s *Set) reconcilePool(p *Pool, previous []Entry) {
	s.scheduleNameUpdate(previous, p.listEntries())
	p.reconcile(p.listEntries(), s.indexDrains())
	s.changes.Notify()
	s.viewChanges.Notify()
}

// listEntries returns the pool's members. A pool with service discovery uses the discovered entries.
// Other pools use the configured entries, with the overrides applied and the standby added. A
// mirroring pool starts from the serving generation's entries instead of its own.
func (p *Pool) listEntries() []Entry {
	var listed []Entry
	switch {
	case p.mirror != nil && p.mirror.ignoresOverrides:
		return p.mirror.entries
	case p.mirror != nil:
		listed = p.mirror.entries
	case p.registry != nil:
		return p.registry.Entries
	default:
		listed = listConfiguredEntries(p.config)
	}
	overrides := p.getOverrides()
	return append(overrides.applyToEntries(listed), overrides.listStandbyEntries()...)
}

func listConfiguredEntries(pool *config.Pool) (entries []Entry) {
	for _, member := range pool.Upstreams {
		entries = append(entries, Entry{Address: member, Absolute: pool.IsAbsolute[member.WithoutScheme()], Weight: pool.GetWeight(member)})
	}
	return entries
}

// reconcile updates p's upstreams to match entries. drains is the result of Set.indexDrains.
// All inputs of one upstream are set without releasing p.mu, so a request never sees a
// drained upstream before its drain is applied.
func (p *Pool) reconcile(entries []Entry, drains targetIndex) {
	plan, overrides := newPoolPlan(entries, p.set.dns), p.getOverrides()
	index, listed := p.indexOverrides(drains), make([]*Upstream, len(plan.upstreams))

	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for _, r := range overrides.Removed {
		delete(p.assumedHealthy, r.Address)
	}
	p.members, p.unresolvedMembers = plan.members, plan.unresolvedMembers
	p.balancer.setCanary(overrides.Staging)
	if overrides.Pause.Number != 0 {
		p.queue.setPause(overrides.Pause, now) // a pause must start before the first yieldLock
	}

	existing, changes := slices.Clone(p.upstreams), changeBatch{clock: &p.changeClock, now: now}
	for i, planned := range plan.upstreams {
		u := p.getOrCreateByIdentity(planned.identity, planned.Address)
		wasDisabled := u.inputs.isDisabled()
		u.markListed(planned)
		u.assignRole(index.staged)
		u.applyOverrides(index)
		changes.recordIfChanged(u, wasDisabled)
		p.mirror.copyHealth(u, now)
		u.recomputeState()
		listed[i] = u
		p.yieldLock(i)
	}
	for i, u := range existing {
		if _, isListed := plan.upstreamIndexByIdentity[u.identity]; !isListed {
			wasDisabled := u.inputs.isDisabled()
			u.markUnlisted(plan.isMember, now)
			p.mirror.copyRetirement(u)
			u.applyOverrides(index)
			changes.recordIfChanged(u, wasDisabled)
			u.recomputeState()
		}
		p.yieldLock(i)
	}
	p.mirror.copyLastChange(&p.changeClock)
	p.rebuildHashTables(slices.DeleteFunc(listed, func(u *Upstream) bool { return u.identity.isStandby }))
	p.queue.setPause(overrides.Pause, now)
	p.finishUpdate()
}

// markListed updates an upstream that is in the pool's plan.
func (u *Upstream) markListed(planned plannedUpstream) {
	if p := u.pool; u.inputs.isRetired {
		u.inputs.health, u.isVerified = healthRecord{status: HealthUnknown}, false
		isAssumedHealthy := p.assumedHealthy[planned.Address.WithoutScheme()] || p.registry != nil && p.config.Health == nil
		if isAssumedHealthy && u.inputs.drainedBy == nil {
			u.inputs.health.status = HealthUp
		}
		u.inheritHealth()
	}
	u.inputs.isRetired, u.inputs.unlistedAt, u.inputs.isTerminating = false, time.Time{}, planned.Status == Terminating
	u.members, u.dnsEntry = planned.members, planned.dnsEntry
	u.weight, u.priority = cmp.Or(planned.Weight, 1), planned.Priority
}
