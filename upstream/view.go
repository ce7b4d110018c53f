package upstream

import (
	"net/netip"
	"time"

	"github.com/ebbgate/ebbgate/config"
)

// View is the serving generation's upstream state, for [Set.Mirror] in an older generation. It
// contains no overrides. The older generation applies those itself, so it never confirms an operation
// based on a stale View.
type View struct {
	Pools  map[string]PoolView     `json:"pools"`
	Routes map[string]string       `json:"routes"`          // pool names; see mapRoutesToPools
	Names  map[string][]netip.Addr `json:"names,omitempty"` // empty for a name whose lookups have all failed
	// AccessRules is the result of digestAccessRules.
	AccessRules string `json:"access_rules"`
	// SharesSlots means that the serving generation supports [SlotSharing]. Earlier ebbgate versions
	// do not.
	SharesSlots bool `json:"shares_slots,omitempty"`
	// Closed means that the serving generation is exiting and has stopped its health checks.
	Closed bool `json:"closed,omitempty"`
}

// PoolView is the state of one pool in a View.
type PoolView struct {
	Discovered bool         `json:"discovered,omitempty"`
	Entries    []Entry      `json:"entries,omitempty"` // from the registry, or from the config file
	Upstreams  []HealthView `json:"upstreams,omitempty"`
	TLS        TLSView      `json:"tls,omitzero"`

	// Standby is separate from Upstreams, because an earlier ebbgate version would apply these records
	// to the members.
	Standby    []HealthView `json:"standby,omitempty"`
	LastChange time.Time    `json:"last_change,omitzero"`
}

// HealthView is the health of one upstream that has not been retired.
type HealthView struct {
	Address        config.Address `json:"address"`
	VerifiedAs     string         `json:"verified_as,omitempty"`
	Health         Health         `json:"health"`
	Cause          string         `json:"cause,omitempty"`
	ShutdownSignal ShutdownSignal `json:"leaving,omitzero"`
	EjectedUntil   time.Time      `json:"ejected_until,omitzero"`
	EnteredAt      time.Time      `json:"entered_at,omitzero"`    // see serviceEntry
	Unordered      bool           `json:"unordered,omitempty"`    // see serviceEntry
	Unresponsive   bool           `json:"unresponsive,omitempty"` // see [Lease.IsUpstreamUnresponsive]
}

// viewKey has the state inputs of an upstream that affect the View. A change of any of them requires a
// new View.
type viewKey struct {
	health                                       Health
	isUnresponsive, hasShutdownSignal, isRetired bool
	ejectedUntil, enteredAt                      time.Time
}

// ViewChanged returns a channel that is closed when the result of [Set.View] next changes. Call it
// before View.
func (s *Set) ViewChanged() <-chan struct{} { return s.viewChanges.Next() }

// View returns the argument for [Set.Mirror]. The caller must not modify it.
func (s *Set) View() *View {
	s.mu.Lock()
	defer s.mu.Unlock()
	view := &View{
		Pools: make(map[string]PoolView, len(s.pools)), Routes: s.routes, AccessRules: s.accessRulesDigest,
		Names: make(map[string][]netip.Addr), Closed: s.ctx.Err() != nil, SharesSlots: true,
	}
	for _, p := range s.pools {
		view.Pools[p.config.Name] = p.buildView()
	}
	for queryName, e := range s.dns.All() {
		if e.HasResult() {
			view.Names[queryName] = e.Addrs()
		}
	}
	return view
}

func (p *Pool) buildView() (view PoolView) {
	p.mu.Lock()
	defer p.mu.Unlock()
	view.TLS, view.LastChange = newTLSView(p.config.TLS), p.LastChange()
	if view.Discovered = p.registry != nil; view.Discovered {
		view.Entries = p.registry.Entries
	} else {
		view.Entries = listConfiguredEntries(p.config)
	}
	for _, u := range p.upstreams {
		switch {
		case u.inputs.isRetired:
		case u.identity.isStandby:
			view.Standby = append(view.Standby, u.buildView())
		default:
			view.Upstreams = append(view.Upstreams, u.buildView())
		}
	}
	return view
}

func (u *Upstream) buildView() HealthView {
	inputs := &u.inputs
	return HealthView{
		Address:        u.identity.address,
		VerifiedAs:     u.identity.tlsServerName,
		Health:         inputs.health.status,
		Cause:          inputs.health.cause,
		ShutdownSignal: inputs.shutdownSignal,
		EjectedUntil:   inputs.ejectedUntil,
		EnteredAt:      u.serviceEntry.time,
		Unordered:      u.serviceEntry.isUnordered,
		Unresponsive:   inputs.health.isUnresponsive,
	}
}

// notifyViewChange signals [Set.ViewChanged] if u's viewKey has changed.
func (u *Upstream) notifyViewChange() {
	inputs := &u.inputs
	key := viewKey{inputs.health.status, inputs.health.isUnresponsive, inputs.shutdownSignal.isActive(), inputs.isRetired, inputs.ejectedUntil, u.serviceEntry.time}
	if key != u.viewKey {
		u.viewKey = key
		u.pool.set.viewChanges.Notify()
	}
}
