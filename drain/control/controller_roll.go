package control

import (
	"context"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/state"
)

// maxRollIDLength is the limit in bytes for the ID of a roll.
const maxRollIDLength = 64

// ClaimRoll claims a pool for a rolling restart, or renews the claim with that id.
func (c *Controller) ClaimRoll(_ context.Context, poolName, id string) (drain.Roll, error) {
	// With service discovery, a restart would deregister the upstream and so end the roll's drain.
	pool, err := c.getStaticPool(poolName)
	if err != nil {
		return drain.Roll{}, err
	}
	if len(id) > maxRollIDLength {
		return drain.Roll{}, drain.NewError(drain.ErrInvalid, "a roll's id is at most %d bytes", maxRollIDLength)
	}
	claim := drain.Roll{ID: id, Pool: poolName, Until: time.Now().Add(drain.RollLease)}
	return claim, c.store.update(func(s *state.Desired) ([]string, error) { return s.ClaimRoll(c.config, pool, claim) })
}

// ReleaseRoll ends a roll's claim, if it has one. The roll's drains stay active.
func (c *Controller) ReleaseRoll(_ context.Context, pool, id string) (drain.Roll, error) {
	return drain.Roll{ID: id, Pool: pool}, c.store.update(func(s *state.Desired) (changeLog []string, _ error) {
		if s.ReleaseRoll(pool, id) {
			changeLog = []string{"ended the roll of " + pool}
		}
		return changeLog, nil
	})
}
