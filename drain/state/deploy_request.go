package state

import (
	"fmt"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/internal/sets"
)

// RequestDeploy starts the deploy that next describes. In next, the caller must have set the timeouts,
// the coordinator, New, Canary, KeepPrevious and PurgeAssets. addressTexts is next.New as the operator
// wrote it. If the same deploy is already active, RequestDeploy returns the active deploy and changes
// nothing.
func (s *Desired) RequestDeploy(pool *config.Pool, next drain.Deploy, addressTexts []string) (_ *drain.Deploy, changeLog []string, err error) {
	if activeDeploy := s.Deploys.findActive(pool.Name); activeDeploy != nil {
		if isRepeatOf(next, *activeDeploy) {
			return activeDeploy, nil, nil
		}
		err = newDeployConflictError(*activeDeploy)
		if sets.Equal(next.New, activeDeploy.New) {
			err = fmt.Errorf("the same upstreams are being deployed with other options: %w", err)
		}
		return nil, nil, err
	}
	next.Old = s.listOldSet(pool)
	if !next.HasCanary() || sets.Equal(next.Old, next.New) {
		next.Canary = drain.Canary{}
	} else if err := s.validateCanary(pool.Name, next); err != nil {
		return nil, nil, err
	}
	next.Inherited = s.Deploys.findUnsafeAddresses(pool.Name, next)
	if changeLog, err = s.startDeploy(pool, next); err != nil {
		return nil, nil, err
	}
	s.recordAbsoluteAddresses(pool, addressTexts...)
	return s.Deploys.findLatest(pool.Name), changeLog, nil
}

// isRepeatOf reports whether activeDeploy will have the same result as the requested deploy, next.
func isRepeatOf(next, activeDeploy drain.Deploy) bool {
	requested, active := next.Canary, activeDeploy.Canary
	hasSameCanary := requested.Percent == active.Percent && requested.Bake == active.Bake &&
		requested.Thresholds.WithDefaults() == active.Thresholds.WithDefaults() && next.IsPreview() == activeDeploy.IsPreview()
	return sets.Equal(next.New, activeDeploy.New) && (activeDeploy.Shifted || hasSameCanary) &&
		next.KeepPrevious == activeDeploy.KeepPrevious && next.PurgeAssets == activeDeploy.PurgeAssets
}

// RequestPromotion sets Promoted in the pool's deploy, which makes the deploy's coordinator end the
// bake. If the canary has already ended, RequestPromotion returns the deploy and changes nothing.
//
// The member named by coordinator becomes the deploy's coordinator. The current coordinator may run an
// earlier ebbgate version, which would ignore Promoted.
func (s *Desired) RequestPromotion(pool, coordinator string) (_ *drain.Deploy, changeLog []string, err error) {
	deploy := s.Deploys.findRollbackTarget(pool)
	switch activeDeploy := s.Deploys.findActive(pool); {
	case deploy == nil:
		return nil, nil, drain.NewError(drain.ErrUnknown, "pool %q has had no deploy to promote", pool)
	case activeDeploy != nil && activeDeploy.Undoes != 0:
		return nil, nil, newDeployConflictError(*activeDeploy)
	case deploy.UndoneBy != 0:
		return nil, nil, drain.NewError(drain.ErrRefused, "%s has been rolled back, so there is no canary to promote", deploy)
	case !deploy.HasCanary():
		return nil, nil, drain.NewError(drain.ErrRefused, "%s has no canary to promote", deploy)
	case !deploy.IsStaged() || deploy.Promoted:
		return deploy, nil, nil
	}
	deploy.Promoted, deploy.Conductor = true, coordinator
	return deploy, []string{fmt.Sprintf("requested the promotion of %s", deploy)}, nil
}

// RequestRollback undoes the pool's last deploy. The caller has set the timeouts and
// the coordinator in next. hasExplicitTimeout is set if the request specified next.DrainTimeout.
//
// If the last deploy has not shifted traffic or is already undone, RequestRollback
// returns that deploy and starts no new one. A rollback after a failed deploy
// therefore never undoes the successful deploy before it. It only purges the assets of failed canaries.
func (s *Desired) RequestRollback(pool *config.Pool, next drain.Deploy, hasExplicitTimeout bool) (_ *drain.Deploy, changeLog []string, err error) {
	lastDeploy, activeDeploy := s.Deploys.findRollbackTarget(pool.Name), s.Deploys.findActive(pool.Name)
	switch {
	case lastDeploy == nil:
		return nil, nil, drain.NewError(drain.ErrUnknown, "pool %q has had no deploy to undo", pool.Name)
	case activeDeploy != nil && activeDeploy.Undoes != 0:
		return activeDeploy, nil, nil
	case lastDeploy.IsStaged():
		if hasExplicitTimeout {
			lastDeploy.DrainTimeout = next.DrainTimeout
		}
		changeLog = s.RevertDeploy(lastDeploy, "a rollback was requested")
		return lastDeploy, append(changeLog, s.purgeUnshiftedRelease(pool, lastDeploy)...), nil
	case !lastDeploy.Shifted && (lastDeploy.HasCanary() || len(s.Deploys.listFailedCanariesBefore(lastDeploy)) > 0):
		return lastDeploy, s.purgeUnshiftedRelease(pool, lastDeploy), nil
	case !lastDeploy.Shifted || lastDeploy.UndoneBy != 0:
		return lastDeploy, nil, nil
	case len(lastDeploy.Old) == 0:
		return nil, nil, drain.NewError(drain.ErrRefused, "pool %q had no upstreams before %s, so there is nothing to go back to", pool.Name, lastDeploy)
	case activeDeploy != nil: // the rollback does not wait until the old set has drained
		s.PoolChanges.endPurgeOfRemovedMembers(activeDeploy)
		changeLog = failDeploy(activeDeploy, "a rollback was requested, so the old set must keep running")
	}
	next.Old, next.New, next.Undoes = s.listOldSet(pool), lastDeploy.Old, lastDeploy.ID
	startLog, err := s.startDeploy(pool, next)
	return s.Deploys.findLatest(pool.Name), append(changeLog, startLog...), err
}

// listOldSet never returns nil, so that an empty set is encoded as [] in JSON.
func (s *Desired) listOldSet(pool *config.Pool) []config.Address {
	return append([]config.Address{}, s.ListMembers(pool.Name, pool.Upstreams)...)
}

func (s *Desired) validateCanary(pool string, deploy drain.Deploy) error {
	switch {
	case len(deploy.Old) == 0:
		return drain.NewError(drain.ErrRefused, "pool %q has no upstreams to compare a canary with; deploy without one", pool)
	case len(deploy.AddedMembers()) == 0:
		return drain.NewError(drain.ErrRefused, "pool %q already has all of %v, so a canary would test nothing new; deploy without one", pool, deploy.New)
	case s.FindPause(pool) != nil:
		return drain.NewError(drain.ErrRefused, "pool %q is paused, so a canary would get no requests; resume it first", pool)
	}
	return nil
}
