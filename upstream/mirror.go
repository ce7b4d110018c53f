package upstream

import (
	"slices"
	"time"
)

// poolMirror replaces the config and the discovery results of a pool in an older generation. It is
// immutable. Replacing Pool.mirror requires both Set.mu and Pool.mu.
type poolMirror struct {
	sourcePoolName   string // the name of the mirrored pool in the serving generation
	hasSource        bool   // the serving generation has that pool
	entries          []Entry
	tls              TLSView                 // the TLS settings for entries
	ignoresOverrides bool                    // entries is used unchanged, without PoolOverrides
	upstreams        map[identity]HealthView // nil if no other generation runs this pool's health checks
	lastChange       time.Time               // see [Pool.LastChange]
}

// Mirror replaces [Set.Apply] in an older generation, after a newer generation has started serving.
// The set then runs no health checks or lookups, and soon stops keeping idle connections (see
// supersededReusePeriod). It takes members, addresses, health and TLS settings from view.
//
// view is nil if the serving generation runs an earlier ebbgate version that sends no View. The pools
// then keep their last known members, and the set runs its own health checks and lookups.
func (s *Set) Mirror(overrides Overrides, view *View) {
	s.setView(view)
	s.Apply(overrides)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slots.reduceClaim(view)
}

func (s *Set) setView(view *View) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var sources map[string]string
	// Requests are checked against this generation's access rules, so they must not be sent to a pool
	// that has different rules.
	if view != nil && view.AccessRules == s.accessRulesDigest {
		sources = matchPools(s.routes, view)
	}
	if s.view = view; view != nil && view.Closed {
		s.view = nil
	}
	s.supersededReuse.start(s)
	now := time.Now()
	for _, p := range s.pools {
		p.setMirror(p.buildMirror(view, sources), generationRole{forbidsIdle: !s.supersededReuse.allowsIdle(p, now), mirrorsHealth: s.view != nil})
	}
}

// StopMirroring reverses [Set.Mirror], for a generation that serves again after a failed upgrade. It
// takes effect at the next [Set.Apply].
func (s *Set) StopMirroring() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view = nil
	s.supersededReuse.stop()
	for _, p := range s.pools {
		p.setMirror(nil, generationRole{})
	}
}

// generationRole describes a pool in an older generation. It is zero in the serving generation.
type generationRole struct {
	forbidsIdle   bool // see supersededReuse.allowsIdle
	mirrorsHealth bool // the serving generation runs the health checks
}

// setMirror replaces p.mirror and p.generation. The caller holds Set.mu.
func (p *Pool) setMirror(mirror *poolMirror, role generationRole) {
	if settings := p.getTLS(mirror); settings != p.getTLS(p.mirror) && p.set.options.OnTLSChange != nil {
		p.set.options.OnTLSChange(p.config.Name, settings)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mirror, p.generation = mirror, role
}

// matchPools finds the pools that the serving generation uses for this generation's routes. The result
// maps each pool name in routes to a pool name in view. It omits a pool whose routes are now split
// between several pools.
func matchPools(routes map[string]string, view *View) map[string]string {
	sources, isSplit := make(map[string]string), make(map[string]bool)
	for key, pool := range routes {
		if source, exists := view.Routes[key]; exists {
			isSplit[pool] = isSplit[pool] || sources[pool] != "" && sources[pool] != source
			sources[pool] = source
		}
	}
	for pool := range sources {
		if isSplit[pool] {
			delete(sources, pool)
		}
	}
	return sources
}

// buildMirror returns p's mirror for view. Call it before applying the overrides that came with view.
// The caller holds Set.mu.
func (p *Pool) buildMirror(view *View, sources map[string]string) *poolMirror {
	if view == nil {
		if p.mirror == nil || p.mirror.ignoresOverrides && p.registry != nil { // ImportDiscovery keeps p.registry up to date
			return nil
		}
		return &poolMirror{sourcePoolName: p.mirror.sourcePoolName, entries: p.mirror.entries, tls: p.mirror.tls, ignoresOverrides: p.mirror.ignoresOverrides}
	}
	name, isMatched := sources[p.config.Name]
	if !isMatched {
		name = p.config.Name
	}
	source, exists := view.Pools[name]
	if !exists {
		return &poolMirror{sourcePoolName: name, entries: p.listUnstagedEntries(), tls: newTLSView(p.getTLS(p.mirror)), ignoresOverrides: true}
	}
	mirror := &poolMirror{sourcePoolName: name, hasSource: true, entries: source.Entries, tls: source.TLS, ignoresOverrides: source.Discovered, lastChange: source.LastChange}
	if !view.Closed {
		mirror.upstreams = make(map[identity]HealthView, len(source.Upstreams))
		for _, u := range source.Upstreams {
			mirror.upstreams[identity{u.Address, u.VerifiedAs, false}] = u
		}
		for _, u := range source.Standby {
			mirror.upstreams[identity{u.Address, u.VerifiedAs, true}] = u
		}
	}
	return mirror
}

// listUnstagedEntries returns p's entries without the standby and the staged members. p keeps these
// entries if the serving generation has no matching pool, and therefore sends no overrides for p. The
// caller holds Set.mu.
func (p *Pool) listUnstagedEntries() []Entry {
	staged := p.getOverrides().Staging.Members
	return slices.DeleteFunc(slices.Clone(p.listEntries()), func(e Entry) bool { return e.isStandby || slices.Contains(staged, e.Address.WithoutScheme()) })
}

// getSourceName returns p's name in the serving generation. The caller holds Set.mu or p.mu.
func (p *Pool) getSourceName() string {
	if p.mirror != nil {
		return p.mirror.sourcePoolName
	}
	return p.config.Name
}

// getOverrides returns the overrides that apply to p. The caller holds Set.mu.
func (p *Pool) getOverrides() PoolOverrides { return p.set.overrides.Pools[p.getSourceName()] }

// getFormerOverrides returns the overrides for p's own name, if p mirrors a pool with another name.
// Those overrides still apply to requests that started before the pool was renamed. The caller holds
// Set.mu.
func (p *Pool) getFormerOverrides() PoolOverrides {
	if p.mirror == nil || p.mirror.sourcePoolName == p.config.Name {
		return PoolOverrides{}
	}
	return p.set.overrides.Pools[p.config.Name]
}

// copyHealth copies u's health from the serving generation. u must be in the pool's plan. It does
// nothing if m is nil.
func (m *poolMirror) copyHealth(u *Upstream, now time.Time) {
	if m == nil || u.inputs.drainedBy != nil {
		return
	}
	source, exists := m.upstreams[u.identity]
	if !exists {
		return
	}
	inputs := &u.inputs
	if source.Health == HealthUp && inputs.health.status != HealthUp {
		u.resetBreaker()
	}
	inputs.health = healthRecord{status: source.Health, cause: source.Cause, isUnresponsive: source.Unresponsive}
	if !source.EnteredAt.IsZero() {
		u.serviceEntry.time, u.serviceEntry.isUnordered = source.EnteredAt, source.Unordered
	}
	if source.EjectedUntil.After(now) {
		inputs.ejectedUntil = toMonotonic(source.EjectedUntil)
	}
	switch {
	case source.ShutdownSignal.isActive():
		inputs.shutdownSignal = source.ShutdownSignal
		inputs.shutdownSignal.Confirmed = true // the signal must not expire before the serving generation clears it
	case inputs.shutdownSignal.Confirmed:
		u.clearShutdownSignal(now)
	}
}

// copyLastChange advances clock to the serving generation's last change. It does nothing if m is nil.
func (m *poolMirror) copyLastChange(clock *changeClock) {
	if m != nil {
		clock.advanceTo(m.lastChange)
	}
}

// copyRetirement retires an unlisted upstream if the serving generation has retired it.
// It does nothing if m is nil.
func (m *poolMirror) copyRetirement(u *Upstream) {
	if m != nil && m.upstreams != nil {
		_, isFallback := m.upstreams[u.identity]
		u.inputs.isRetired = u.inputs.isRetired || !isFallback
	}
}

// expireShutdownSignals clears the stale signals that only this generation has received.
// A mirroring pool runs no health check that could clear them.
func (p *Pool) expireShutdownSignals(now time.Time) {
	if !p.generation.mirrorsHealth {
		return
	}
	for u := range p.streamReconnector.shuttingDown {
		if signal := &u.inputs.shutdownSignal; signal.isActive() && !signal.Confirmed && signal.isStale(now) {
			u.clearShutdownSignal(now)
			p.updateUpstream(u)
		}
	}
}
