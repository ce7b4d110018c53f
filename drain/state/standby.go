package state

import (
	"fmt"
	"slices"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/internal/sets"
	"github.com/ebbgate/ebbgate/upstream"
)

// An upstream on standby is not a member of its pool. It has a removal like any other upstream that a
// deploy replaces, and is also listed in PoolChanges.Standby. An earlier ebbgate version ignores that
// list, so it sends no request to the upstream.

// IsOnStandby reports whether target is on standby in the pool.
func (c ChangesByPool) IsOnStandby(pool string, target upstream.Target) bool {
	return slices.ContainsFunc(c[pool].Standby, config.Address(target).IsSameUpstream)
}

// EndStandby takes the addresses off standby, and deletes their removals. The caller must add new
// removals, because the old removals are complete and would not wait for running asset requests.
func (s *Desired) EndStandby(pool string, addresses ...config.Address) {
	s.PoolChanges.deleteFromStandby(pool, addresses)
	isEnded := sets.New(sets.ToTargets(addresses))
	s.RemoveDrains(func(d drain.Order) bool { return d.Pool == pool && isEnded[d.Target] })
}

func (c ChangesByPool) deleteFromStandby(pool string, addresses []config.Address) {
	if changes := c[pool]; len(changes.Standby) > 0 {
		changes.Standby = sets.Subtract(changes.Standby, addresses)
		c[pool] = changes
	}
}

// replaceStandby sets deploy.Standby and deploy.FormerStandby, and updates the pool's standby. It is
// called only when the traffic shifts, so a deploy that fails earlier keeps the existing standby.
func (s *Desired) replaceStandby(deploy *drain.Deploy) (changeLog []string) {
	previous := s.PoolChanges[deploy.Pool].Standby
	switch {
	case deploy.KeepPrevious && sets.Equal(deploy.Old, deploy.New): // a repeated command
		deploy.Standby = previous
		return nil
	case deploy.KeepPrevious:
		deploy.Standby = sets.Subtract(deploy.Old, deploy.New)
	}
	deploy.FormerStandby = sets.Subtract(previous, deploy.New)
	s.EndStandby(deploy.Pool, deploy.FormerStandby...)
	changes := s.PoolChanges[deploy.Pool]
	changes.Standby = deploy.Standby
	s.PoolChanges[deploy.Pool] = changes

	if len(deploy.FormerStandby) > 0 {
		changeLog = append(changeLog, fmt.Sprintf("%s ended the standby of %v", deploy, deploy.FormerStandby))
	}
	if len(deploy.Standby) > 0 {
		changeLog = append(changeLog, fmt.Sprintf("%s keeps %v on standby", deploy, deploy.Standby))
	}
	return changeLog
}
