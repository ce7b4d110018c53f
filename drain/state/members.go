package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/internal/sets"
	"github.com/ebbgate/ebbgate/upstream"
)

// PoolChanges has the changes that the admin API made to one pool, except for
// removals, which are in Desired.Drains.
type PoolChanges struct {
	// Configured has the upstreams that the config file listed when the changes were made.
	Configured []config.Address `json:"listed"`
	Added      []config.Address `json:"added,omitempty"`
	Weights    []WeightOverride `json:"weights,omitempty"`
	IsDeleted  bool             `json:"deleted,omitempty"` // the config file no longer has the pool
	// AbsoluteAddresses has the addresses whose host was written with a trailing dot,
	// without their schemes. It covers Added, Standby and the old sets of the pool's deploys.
	AbsoluteAddresses []config.Address `json:"absolute_addresses,omitempty"`

	// Standby has the former members that still get the pool's asset misses.
	Standby []config.Address `json:"standby,omitempty"`
	// AssetPurges lists the purges, oldest first. They stay in the state, so that a fleet member that
	// was down can apply them later.
	AssetPurges []upstream.AssetPurge `json:"asset_purges,omitempty"`
}

// ChangesByPool has the changes of each pool, by the pool's name.
type ChangesByPool map[string]PoolChanges

// A WeightOverride is a weight that was set through the admin API. It applies until
// the weight in the config file differs from ConfiguredWeight.
type WeightOverride struct {
	Address          config.Address `json:"address"` // without its scheme
	ConfiguredWeight int            `json:"listed"`
	Weight           int            `json:"given"`
}

// FindPool returns the pool of cfg with that name, or nil.
func FindPool(cfg *config.Config, name string) *config.Pool {
	for i := range cfg.Pools {
		if cfg.Pools[i].Name == name {
			return &cfg.Pools[i]
		}
	}
	return nil
}

// ListMembers returns the pool's members. It applies the pool's additions and removals to the
// addresses in configured.
func (s *Desired) ListMembers(pool string, configured []config.Address) []config.Address {
	overrides := upstream.PoolOverrides{Added: s.PoolChanges[pool].Added}
	for i := range s.Drains {
		if d := &s.Drains[i]; d.Pool == pool {
			overrides.Removed = append(overrides.Removed, upstream.RemovedMember{Address: config.Address(d.Target)})
		}
	}
	return overrides.ApplyToMembers(configured)
}

// RecordConfiguredMembers stores the upstreams that the config file lists. Call it
// before each change to the pool, so that a later change of the file can be detected.
func (c ChangesByPool) RecordConfiguredMembers(pool *config.Pool) {
	changes := c[pool.Name]
	changes.Configured, changes.IsDeleted = pool.Upstreams, false
	c[pool.Name] = changes
}

// AddMember adds the address in addressText to pool, unless it is already a member.
// It also sets the member's weight, unless weight is zero.
func (s *Desired) AddMember(pool *config.Pool, addressText string, weight int) (changeLog []string, err error) {
	address, err := config.ParseAddress(addressText)
	if err != nil {
		return nil, err
	}
	isAdded, err := s.addMembers(pool, address)
	if err != nil {
		return nil, err
	}
	if isAdded {
		s.PoolChanges.deleteFromStandby(pool.Name, []config.Address{address})
		s.recordAbsoluteAddresses(pool, addressText)
		changeLog = append(changeLog, fmt.Sprintf("added %s to %s", address, pool.Name))
	}
	if weight != 0 && s.setWeight(pool, address, weight) {
		changeLog = append(changeLog, fmt.Sprintf("set the weight of %s in %s to %d", upstream.TargetOf(address), pool.Name, weight))
	}
	return changeLog, nil
}

// addMembers reports whether any of the addresses was not already a member. It fails
// if a member has one of the addresses with a different scheme.
func (s *Desired) addMembers(pool *config.Pool, addresses ...config.Address) (isChanged bool, err error) {
	members := s.ListMembers(pool.Name, pool.Upstreams)
	isRequestedAddress, isRequestedTarget := sets.New(addresses), sets.New(sets.ToTargets(addresses))
	for _, member := range members {
		if isRequestedTarget[upstream.TargetOf(member)] && !isRequestedAddress[member] {
			address := addresses[slices.IndexFunc(addresses, member.IsSameUpstream)]
			return false, drain.NewError(drain.ErrRefused, "pool %q already has %s; remove it before adding it as %s", pool.Name, member, address)
		}
	}
	newMembers := sets.Subtract(addresses, members)
	if len(newMembers) == 0 {
		return false, nil
	}
	s.PoolChanges.RecordConfiguredMembers(pool)
	s.clearMemberChanges(pool.Name, newMembers)
	changes, isConfigured := s.PoolChanges[pool.Name], sets.New(pool.Upstreams)
	changes.Added = append(changes.Added, slices.DeleteFunc(newMembers, func(a config.Address) bool { return isConfigured[a] })...)
	s.PoolChanges[pool.Name] = changes
	return true, nil
}

// clearMemberChanges deletes the pool's removals, additions and weight overrides for the addresses.
func (s *Desired) clearMemberChanges(pool string, addresses []config.Address) {
	isCleared := sets.New(sets.ToTargets(addresses))
	s.RemoveDrains(func(d drain.Order) bool { return d.Pool == pool && isCleared[d.Target] })
	s.PoolChanges.removeWeights(pool, func(w WeightOverride) bool { return isCleared[upstream.TargetOf(w.Address)] })
	changes := s.PoolChanges[pool]
	changes.Added = slices.DeleteFunc(slices.Clone(changes.Added), func(a config.Address) bool { return isCleared[upstream.TargetOf(a)] })
	s.PoolChanges[pool] = changes
}

// setWeight reports whether the member had a different weight.
func (s *Desired) setWeight(pool *config.Pool, address config.Address, weight int) (isChanged bool) {
	configuredWeight := pool.GetWeight(address)
	if weight == cmp.Or(s.ToOverrides().Pools[pool.Name].Weights[address.WithoutScheme()], configuredWeight) {
		return false
	}
	s.PoolChanges.RecordConfiguredMembers(pool)
	s.PoolChanges.removeWeights(pool.Name, func(w WeightOverride) bool { return w.Address.IsSameUpstream(address) })
	changes := s.PoolChanges[pool.Name]
	changes.Weights = append(changes.Weights, WeightOverride{address.WithoutScheme(), configuredWeight, weight})
	s.PoolChanges[pool.Name] = changes
	return true
}

func (c ChangesByPool) removeWeights(pool string, matches func(WeightOverride) bool) {
	changes := c[pool]
	changes.Weights = slices.DeleteFunc(slices.Clone(changes.Weights), matches)
	c[pool] = changes
}

// PruneRemovals deletes the removals that isPrunable selects, so that the state does
// not grow without limit as members are added and removed. It keeps the removal of
// an address that the config file lists, because that address would become a member again.
// It also keeps the removal of an upstream on standby.
func (s *Desired) PruneRemovals(isPrunable func(drain.Order) bool) {
	addressesByPool := map[string][]config.Address{}
	for _, d := range s.Drains {
		if d.IsRemoval() && isPrunable(d) && !s.PoolChanges.IsOnStandby(d.Pool, d.Target) {
			addressesByPool[d.Pool] = append(addressesByPool[d.Pool], config.Address(d.Target))
		}
	}
	for pool, addresses := range addressesByPool {
		if unconfigured := sets.Subtract(addresses, s.PoolChanges[pool].Configured); len(unconfigured) > 0 {
			s.clearMemberChanges(pool, unconfigured)
		}
	}
}

// recordAbsoluteAddresses stores which of the newly added addresses were written with a trailing dot.
// It does the same for the addresses in the config file, because a rollback may restore an address
// that the file no longer lists.
func (s *Desired) recordAbsoluteAddresses(pool *config.Pool, addressTexts ...string) {
	changes := s.PoolChanges[pool.Name]
	isAbsolute := sets.New(changes.AbsoluteAddresses)
	for _, text := range addressTexts {
		address, _ := config.ParseAddress(text) // the caller has validated it
		isAbsolute[address.WithoutScheme()] = address.Path == "" && config.IsAbsoluteName(text)
	}
	for _, address := range pool.Upstreams {
		isAbsolute[address.WithoutScheme()] = pool.IsAbsolute[address.WithoutScheme()]
	}
	referenced := slices.Concat(changes.Added, changes.Standby)
	for _, deploy := range s.Deploys {
		if deploy.Pool == pool.Name {
			referenced = append(referenced, deploy.Old...)
		}
	}
	changes.AbsoluteAddresses = nil
	for _, address := range referenced {
		if key := address.WithoutScheme(); isAbsolute[key] {
			changes.AbsoluteAddresses = append(changes.AbsoluteAddresses, key)
			delete(isAbsolute, key) // referenced has duplicates
		}
	}
	s.PoolChanges[pool.Name] = changes
}
