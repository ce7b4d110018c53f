package state

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/internal/sets"
	"github.com/ebbgate/ebbgate/upstream"
)

// StartMode is how the generation that applies a config was started.
type StartMode int

// The start modes. NormalUpgrade rejects every config that conflicts with changes made through
// the admin API. The other modes resolve most conflicts instead.
const (
	NormalUpgrade StartMode = iota
	ForcedUpgrade           // "ebbgate upgrade --force"
	ColdStart               // there is no previous generation
)

// A configChange reconciles the desired state with a new config.
type configChange struct {
	state          *Desired
	previousRecord ConfigRecord
	mode           StartMode

	// These fields describe the new config.
	config         *config.Config
	pools          map[string]*config.Pool
	poolsByAddress addressIndex
}

// ApplyConfig reconciles s with cfg. previous describes the config with which s was
// stored. It returns the pools in which the upstreams of cfg replaced the members
// that were set through the admin API.
func (s *Desired) ApplyConfig(cfg *config.Config, previous ConfigRecord, mode StartMode) (overriddenPools []string, err error) {
	c := configChange{s, previous, mode, cfg, map[string]*config.Pool{}, newAddressIndex(cfg)}
	for i := range cfg.Pools {
		c.pools[cfg.Pools[i].Name] = &cfg.Pools[i]
	}
	for _, pause := range s.Pauses {
		if mode == NormalUpgrade && c.pools[pause.Pool] == nil && !pause.IsExpired() {
			return nil, fmt.Errorf("pool %q is paused, and the file no longer has it; resume it first, or end the pause with upgrade --force", pause.Pool)
		}
	}
	for _, runStep := range []func() ([]string, error){c.reconcileDeletedPools, c.rebasePools, c.checkMovedRoutes} {
		pools, err := runStep()
		if err != nil {
			return nil, err
		}
		overriddenPools = sets.Union(overriddenPools, pools)
	}
	return overriddenPools, nil
}

// rebasePools reconciles the API's changes to each pool with the upstreams in the new config:
//
//   - If the file lists the same upstreams as before, the changes are kept.
//   - If the file now lists the members that the changes produced, the changes are dropped.
//   - If the file and the API have made different changes, NormalUpgrade fails. In the other modes,
//     the file takes precedence.
//
// A fleet's changes are always kept. The fleet members' config files change one at a time, and no file
// may restore an upstream that the fleet has removed.
func (c configChange) rebasePools() (overriddenPools []string, err error) {
	s := c.state
	if s.Fleet.IsReplicaOf(c.config) {
		return nil, nil
	}
	for _, name := range slices.Sorted(maps.Keys(s.PoolChanges)) {
		pool := c.pools[name]
		if pool == nil {
			continue // see reconcileDeletedPools
		}
		if pool.Discover != nil { // end the standby now, because a pool with service discovery rejects the commands that end one
			s.PoolChanges.deleteFromStandby(name, s.PoolChanges[name].Standby)
		}
		previous, configured := s.PoolChanges[name].Configured, pool.Upstreams
		s.PoolChanges.removeWeights(name, func(w WeightOverride) bool { return w.ConfiguredWeight != pool.GetWeight(w.Address) })
		if sets.Equal(configured, previous) {
			continue
		}
		if members := s.ListMembers(name, previous); !sets.Equal(members, previous) && !sets.Equal(members, configured) {
			if c.mode == NormalUpgrade {
				return nil, fmt.Errorf("pool %q has been changed through the API to %v, and in the file to %v; %s", name, members, configured, conflictRemedy)
			}
			overriddenPools = append(overriddenPools, name)
		}
		c.resetMembers(name)
		s.Deploys.failOnConfigConflict(name, configured)
	}
	return overriddenPools, nil
}

const conflictRemedy = "make the file agree, or take the file's with upgrade --force"

// resetMembers sets the pool's members to the upstreams in the new config. It keeps the additions and
// removals that agree with those upstreams. Older generations have older configs, and still need those
// changes.
func (c configChange) resetMembers(pool string) {
	s, configured := c.state, c.pools[pool].Upstreams
	isConfiguredAddress, isConfiguredTarget := sets.New(configured), sets.New(sets.ToTargets(configured))
	s.RemoveDrains(func(d drain.Order) bool { return d.Pool == pool && isConfiguredTarget[d.Target] })
	s.PoolChanges.deleteFromStandby(pool, configured)
	changes := s.PoolChanges[pool]
	changes.Configured, changes.IsDeleted = configured, false
	changes.Added = slices.DeleteFunc(slices.Clone(changes.Added), func(a config.Address) bool { return !isConfiguredAddress[a] })
	s.PoolChanges[pool] = changes
	s.PoolChanges.removeWeights(pool, func(w WeightOverride) bool { return !isConfiguredTarget[upstream.TargetOf(w.Address)] })
}
