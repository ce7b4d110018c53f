package upstream

import (
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
)

// Snapshot is the upstream state that a generation passes to its successor. It contains no overrides,
// and adds no member to the successor's config.
type Snapshot struct {
	Discovery DiscoverySnapshot           `json:"listings"`
	Pools     map[string][]HealthSnapshot `json:"pools,omitempty"`
	Secret    string                      `json:"secret,omitempty"` // the key for [Upstream.Token]; must not be logged

	// Standby is separate from Pools, because an earlier ebbgate version would apply these records to
	// the members.
	Standby     map[string][]HealthSnapshot `json:"standby,omitempty"`
	LastChanges map[string]time.Time        `json:"last_changes,omitempty"` // see [Pool.LastChange]
}

// HealthSnapshot is the state of one upstream in a Snapshot.
type HealthSnapshot struct {
	Address        config.Address `json:"address"`
	VerifiedAs     string         `json:"verified_as,omitempty"`
	Health         Health         `json:"health"`
	HasHealthCheck bool           `json:"checked,omitempty"` // its pool has a health section
	Cause          string         `json:"cause,omitempty"`   // the error of the last failed check
	Unverified     bool           `json:"unverified,omitempty"`
	ShutdownSignal ShutdownSignal `json:"leaving,omitzero"`
	EjectedUntil   time.Time      `json:"ejected_until,omitzero"`
	State          State          `json:"state"`
	Since          time.Time      `json:"since"`
	SlowStartSince time.Time      `json:"warming_since,omitzero"`
	EnteredAt      time.Time      `json:"entered_at,omitzero"`    // see serviceEntry
	Unordered      bool           `json:"unordered,omitempty"`    // see serviceEntry
	Unresponsive   bool           `json:"unresponsive,omitempty"` // see [Lease.IsUpstreamUnresponsive]
}

// Snapshot returns the current upstream state, which the next generation passes to [Set.Restore].
func (s *Set) Snapshot() Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := Snapshot{
		Discovery: s.buildDiscoverySnapshot(), Secret: s.cookieSecrets[0],
		Pools: make(map[string][]HealthSnapshot), Standby: make(map[string][]HealthSnapshot), LastChanges: make(map[string]time.Time),
	}
	for _, p := range s.pools {
		name := p.config.Name
		snapshot.Pools[name] = p.snapshotUpstreams(false)
		if standby := p.snapshotUpstreams(true); standby != nil {
			snapshot.Standby[name] = standby
		}
		if lastChange := p.LastChange(); !lastChange.IsZero() {
			snapshot.LastChanges[name] = lastChange
		}
	}
	return snapshot
}

func (p *Pool) snapshotUpstreams(isStandby bool) (snapshots []HealthSnapshot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, u := range p.upstreams {
		if !u.inputs.isRetired && u.identity.isStandby == isStandby {
			snapshots = append(snapshots, HealthSnapshot{
				Address:        u.identity.address,
				VerifiedAs:     u.identity.tlsServerName,
				Health:         u.inputs.health.status,
				HasHealthCheck: p.config.Health != nil,
				Cause:          u.inputs.health.cause,
				Unverified:     !u.isVerified,
				ShutdownSignal: u.inputs.shutdownSignal,
				EjectedUntil:   u.inputs.ejectedUntil,
				State:          u.state,
				Since:          u.stateSince,
				SlowStartSince: u.slowStart.startedAt,
				EnteredAt:      u.serviceEntry.time,
				Unordered:      u.serviceEntry.isUnordered,
				Unresponsive:   u.inputs.health.isUnresponsive,
			})
		}
	}
	return snapshots
}

// Restore copies the previous generation's health, shutdown signals, ejections, slow starts, times
// of entry into service, cookie secret and resolved addresses. Call it after the first [Set.Apply], so
// that added members exist, and before [Set.Start]. An upstream that is not in snapshot is treated as new.
func (s *Set) Restore(snapshot Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.importDiscovery(snapshot.Discovery)
	for _, p := range s.pools {
		p.seedFromSnapshot(snapshot.Pools[p.config.Name])
	}
	for queryName := range s.dns.All() {
		s.dns.Seed(queryName, snapshot.Discovery.getAddrs(queryName))
	}
	if snapshot.Secret != "" && !slices.Contains(s.cookieSecrets, snapshot.Secret) {
		s.cookieSecrets = []string{snapshot.Secret}
	}
	s.reconcile()
	for _, p := range s.pools {
		p.restore(snapshot.indexUpstreams(p.config.Name), snapshot.LastChanges[p.config.Name])
	}
}

func (s Snapshot) indexUpstreams(pool string) map[identity]HealthSnapshot {
	index := make(map[identity]HealthSnapshot)
	for _, u := range s.Pools[pool] {
		index[identity{u.Address, u.VerifiedAs, false}] = u
	}
	for _, u := range s.Standby[pool] {
		index[identity{u.Address, u.VerifiedAs, true}] = u
	}
	return index
}

func (p *Pool) restore(snapshots map[identity]HealthSnapshot, lastChange time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, u := range p.upstreams {
		p.issueTokens(u)
		if len(snapshots) > 0 { // the pool was already serving, so a new upstream needs a slow start
			u.slowStart = slowStart{startedAt: time.Now()}
		}
	}
	for id, snapshot := range snapshots {
		if u := p.byIdentity[id]; u != nil {
			u.restore(snapshot)
		}
	}
	p.changeClock.advanceTo(lastChange)
	if len(snapshots) > 0 {
		p.recordChangesSince(snapshots)
	}
	p.updateAll()
}

// recordChangesSince starts the change clock, and records how p differs from the previous generation's pool.
func (p *Pool) recordChangesSince(snapshots map[identity]HealthSnapshot) {
	p.changeClock.isRunning = true
	changes := changeBatch{clock: &p.changeClock, now: time.Now()}
	for _, u := range p.upstreams {
		snapshot, exists := snapshots[u.identity]
		changes.recordIfChanged(u, !exists || snapshot.State == StateDraining || snapshot.State == StateDrained)
	}
	for id := range snapshots {
		if p.byIdentity[id] == nil {
			changes.recordChange()
		}
	}
}

func (u *Upstream) restore(snapshot HealthSnapshot) {
	// If the new config has no health check, failures of the previous config's check are ignored.
	isCheckRemoved := snapshot.HasHealthCheck && u.pool.config.Health == nil
	if !u.inputs.isDisabled() && (snapshot.Health == HealthUp || !isCheckRemoved) {
		u.inputs.health = healthRecord{status: snapshot.Health, cause: snapshot.Cause, isUnresponsive: snapshot.Unresponsive}
		if snapshot.Unresponsive {
			u.inputs.health.unansweredCount = minUnansweredChecks
		}
	}
	u.inputs.ejectedUntil, u.isVerified = toMonotonic(snapshot.EjectedUntil), !snapshot.Unverified
	u.inputs.shutdownSignal = snapshot.ShutdownSignal
	u.inputs.shutdownSignal.LastReceived = toMonotonic(snapshot.ShutdownSignal.LastReceived)
	u.pool.updateUpstream(u)
	u.serviceEntry.time, u.serviceEntry.isUnordered = snapshot.EnteredAt, snapshot.Unordered
	if u.state == snapshot.State {
		u.stateSince, u.slowStart.startedAt = snapshot.Since, toMonotonic(snapshot.SlowStartSince)
	}
}

// toMonotonic adds a monotonic reading to a time from another process, so that a later change of the
// wall clock does not affect it.
func toMonotonic(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	now := time.Now()
	return now.Add(t.Sub(now))
}
