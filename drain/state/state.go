// Package state defines the desired state of a gateway: the drains, removals, added
// members, pauses, deploys and roll claims that operators have requested.
//
// The package uses no locks and performs no I/O. A transition modifies a [Desired]
// in place and returns a change log, which has one line of text for each change.
// The caller applies transitions to a copy, and commits that copy.
package state

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/internal/sets"
	"github.com/ebbgate/ebbgate/upstream"
)

// FormatVersion is the version of the JSON encoding of [Desired], in the journal and in etcd. Increase
// it only if an earlier ebbgate version would misread the new encoding. A new field that earlier
// versions can safely ignore needs no increase.
const FormatVersion = 1

// Desired is the desired state. Its JSON field names are a stored format.
type Desired struct {
	// LastNumber is the highest number assigned so far to a drain, pause or deploy.
	LastNumber uint64 `json:"last"`
	// Drains also contains the removals.
	Drains      []drain.Order `json:"orders"`
	PoolChanges ChangesByPool `json:"members,omitempty"`
	Pauses      []drain.Pause `json:"pauses,omitempty"`
	Deploys     DeployHistory `json:"deploys,omitempty"`
	Rolls       []drain.Roll  `json:"rolls,omitempty"`
	// ExpiredPauses has the last expired pause of each pool. An entry stays until an
	// operator resumes or pauses the pool.
	ExpiredPauses []drain.Pause `json:"expired_pauses,omitempty"`

	Fleet FleetMembership `json:"fleet,omitzero"`
}

// An Edit modifies s and returns its change log. If changeLog is empty or err is
// not nil, the modifications are discarded.
type Edit func(s *Desired) (changeLog []string, err error)

// NoLogEntry is the change log entry for a change that is committed but not logged.
const NoLogEntry = ""

// DropEmptyEntries removes every NoLogEntry from changeLog.
func DropEmptyEntries(changeLog []string) []string {
	return slices.DeleteFunc(changeLog, func(entry string) bool { return entry == NoLogEntry })
}

// Clone returns a copy that transitions can modify. The slices inside PoolChanges
// and Deploys are shared with s, so transitions replace them and never modify them.
func (s *Desired) Clone() *Desired {
	clone := *s
	clone.PoolChanges = make(ChangesByPool, len(s.PoolChanges))
	maps.Copy(clone.PoolChanges, s.PoolChanges)
	clone.Drains, clone.Deploys, clone.Rolls = slices.Clone(s.Drains), slices.Clone(s.Deploys), slices.Clone(s.Rolls)
	clone.Pauses, clone.ExpiredPauses = slices.Clone(s.Pauses), slices.Clone(s.ExpiredPauses)
	return &clone
}

// IsEmpty reports whether s has never stored an operation and has never joined a fleet.
func (s *Desired) IsEmpty() bool {
	return s.LastNumber == 0 && len(s.Drains) == 0 && len(s.PoolChanges) == 0 && s.Fleet == FleetMembership{}
}

// ToOverrides converts s to the form that each generation applies to its pools.
func (s *Desired) ToOverrides() upstream.Overrides {
	overrides := upstream.Overrides{Pools: make(map[string]upstream.PoolOverrides)}
	for name, changes := range s.PoolChanges {
		weights := make(map[config.Address]int)
		for _, override := range changes.Weights {
			weights[override.Address] = override.Weight
		}
		overrides.Pools[name] = upstream.PoolOverrides{
			Added: changes.Added, Weights: weights, AbsoluteAddresses: changes.AbsoluteAddresses,
			Standby: changes.Standby, AssetPurges: changes.AssetPurges,
		}
	}
	for _, deploy := range s.Deploys {
		pool := overrides.Pools[deploy.Pool]
		if deploy.IsStaged() {
			pool.Staging = newStaging(deploy)
		} else if deploy.HasCanary() {
			pool.CanaryEndedAt = deploy.Since // may be too late by up to the duration of the deploy's drain
		}
		overrides.Pools[deploy.Pool] = pool
	}
	for _, roll := range s.Rolls {
		pool := overrides.Pools[roll.Pool]
		pool.IsRolling = pool.IsRolling || !roll.IsExpired()
		overrides.Pools[roll.Pool] = pool
	}
	for _, pause := range s.Pauses {
		pool := overrides.Pools[pause.Pool]
		pool.Pause = upstream.PauseTiming{Number: pause.Number, Until: pause.Until}
		overrides.Pools[pause.Pool] = pool
	}
	for _, d := range s.Drains {
		timing := upstream.DrainTiming{Number: d.Number, Start: d.Start, Deadline: d.Deadline}
		if d.IsRemoval() {
			pool := overrides.Pools[d.Pool]
			pool.Removed = append(pool.Removed, upstream.RemovedMember{DrainTiming: timing, Address: config.Address(d.Target)})
			overrides.Pools[d.Pool] = pool
			continue
		}
		overrides.Drains = append(overrides.Drains, upstream.DrainedTarget{DrainTiming: timing, Target: d.Target})
		if d.Absolute {
			overrides.AbsoluteHosts = append(overrides.AbsoluteHosts, d.Target.Host)
		}
	}
	return overrides
}

func newStaging(deploy drain.Deploy) upstream.Staging {
	staging := upstream.Staging{Number: deploy.ID, Members: sets.RemoveSchemes(deploy.AddedMembers())}
	// The preview link is printed in phase Checking, so opening the link must already set the preview
	// cookie in that phase.
	if deploy.Phase == drain.Baking || deploy.IsPreview() {
		staging.Percent, staging.PreviewToken = deploy.Canary.Percent, deploy.Canary.PreviewToken
		staging.WarmUp = deploy.Canary.WarmUp()
	}
	return staging
}

// DescribeActiveOperations returns one line of text for each active operation.
func (s *Desired) DescribeActiveOperations(cfg *config.Config) (lines []string) {
	for _, d := range s.Drains {
		lines = append(lines, describeDrain(d))
	}
	for _, pause := range s.Pauses {
		lines = append(lines, pause.String())
	}
	for _, deploy := range s.Deploys {
		if !deploy.IsFinished() {
			lines = append(lines, fmt.Sprintf("%s, %s", deploy, deploy.Phase))
		}
	}
	overrides := s.ToOverrides()
	for _, pool := range cfg.Pools {
		isConfigured := sets.New(pool.Upstreams)
		for _, address := range overrides.Pools[pool.Name].ApplyToMembers(pool.Upstreams) {
			if !isConfigured[address] {
				lines = append(lines, fmt.Sprintf("addition of %s to %s", address, pool.Name))
			}
		}
		for _, address := range s.PoolChanges[pool.Name].Standby {
			lines = append(lines, fmt.Sprintf("standby of %s in %s", address, pool.Name))
		}
	}
	return lines
}

// Timestamps yields the non-zero timestamps from which deadlines and durations are computed.
func (s *Desired) Timestamps() iter.Seq[*time.Time] {
	var timestamps []*time.Time
	for i := range s.Drains {
		timestamps = append(timestamps, &s.Drains[i].Start, &s.Drains[i].Deadline, &s.Drains[i].Until)
	}
	for i := range s.Pauses {
		timestamps = append(timestamps, &s.Pauses[i].Start, &s.Pauses[i].Until)
	}
	for i := range s.Deploys {
		timestamps = append(timestamps, &s.Deploys[i].Start, &s.Deploys[i].Since, &s.Deploys[i].Until)
	}
	for i := range s.Rolls {
		timestamps = append(timestamps, &s.Rolls[i].Until)
	}
	return slices.Values(slices.DeleteFunc(timestamps, (*time.Time).IsZero))
}

// FindNextExpiry returns when the next drain or pause expires, or zero if none does.
func (s *Desired) FindNextExpiry() (next time.Time) {
	for _, d := range s.Drains {
		if !d.Until.IsZero() && (next.IsZero() || d.Until.Before(next)) {
			next = d.Until
		}
	}
	for _, pause := range s.Pauses {
		if next.IsZero() || pause.Until.Before(next) {
			next = pause.Until
		}
	}
	return next
}

// RemoveExpired removes the pauses and drains that have expired.
func (s *Desired) RemoveExpired() (changeLog []string) {
	now := time.Now()
	changeLog = s.removePauses(drain.Pause.IsExpired)
	for _, d := range s.RemoveDrains(func(d drain.Order) bool { return d.IsExpired(now) }) {
		changeLog = append(changeLog, "canceled the "+d.String()+", because it expired")
	}
	return changeLog
}
