package control

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/state"
)

// Deploy starts a deploy and returns without waiting. If the request is repeated while that deploy is
// active, Deploy returns the active deploy. If the request is repeated later, Deploy starts a new
// deploy that only checks the upstreams' health.
func (c *Controller) Deploy(_ context.Context, release drain.Release) (drain.DeployProgress, error) {
	newSet, err := release.Parse()
	if err != nil {
		return drain.DeployProgress{}, err
	}
	canary := drain.Canary{Percent: release.Percent, Bake: drain.Seconds(release.Bake.Seconds()), Thresholds: release.Thresholds}
	if release.Preview {
		canary.PreviewToken = rand.Text()
	}
	return c.commitDeploy(release.Terms, func(s *state.Desired, pool *config.Pool, next drain.Deploy) (*drain.Deploy, []string, error) {
		if release.Preview && c.progress.linker.BuildLink(pool.Name, canary.PreviewToken) == "" {
			return nil, nil, drain.NewError(drain.ErrRefused, "pool %q has no HTTP route, so no client could open a preview; use a canary above 0%%", pool.Name)
		}
		next.New, next.Canary, next.KeepPrevious, next.PurgeAssets = newSet, canary, release.KeepPrevious, release.PurgeAssets
		return s.RequestDeploy(pool, next, release.Upstreams)
	})
}

// Promote ends the bake of the pool's canary and returns without waiting; see [state.Desired.RequestPromotion].
func (c *Controller) Promote(_ context.Context, poolName string) (drain.DeployProgress, error) {
	return c.commitDeploy(drain.Terms{Pool: poolName}, func(s *state.Desired, pool *config.Pool, next drain.Deploy) (*drain.Deploy, []string, error) {
		return s.RequestPromotion(pool.Name, next.Conductor)
	})
}

// Rollback undoes the pool's last deploy and returns without waiting; see [state.Desired.RequestRollback].
//
// If that deploy has already failed, the caller has no phase to wait for. Rollback then waits until the
// purge of the deploy's assets is in effect, which takes at most [state.RollbackGrace].
func (c *Controller) Rollback(_ context.Context, terms drain.Terms) (drain.DeployProgress, error) {
	progress, err := c.commitDeploy(terms, func(s *state.Desired, pool *config.Pool, next drain.Deploy) (*drain.Deploy, []string, error) {
		return s.RequestRollback(pool, next, terms.Timeout != nil)
	})
	if purge, isFound := c.store.getState().PoolChanges.FindAssetPurge(progress.Deploy); isFound && progress.IsFinished() {
		time.Sleep(min(time.Until(purge.EffectiveAt), state.RollbackGrace))
	}
	return progress, err
}

// A deployEdit is like a [state.Edit], but also returns the deploy that it started or found. If it
// starts a deploy, it takes the timeouts and the coordinator from next.
type deployEdit func(s *state.Desired, pool *config.Pool, next drain.Deploy) (_ *drain.Deploy, changeLog []string, err error)

func (c *Controller) commitDeploy(terms drain.Terms, edit deployEdit) (drain.DeployProgress, error) {
	pool, err := c.getStaticPool(terms.Pool)
	if err != nil {
		return drain.DeployProgress{}, err
	}
	drainTimeout := pool.DrainTimeout
	if terms.Timeout != nil {
		drainTimeout = *terms.Timeout
	}
	next := drain.Deploy{
		HealthTimeout: drain.Seconds(terms.HealthTimeout.Seconds()), DrainTimeout: drain.Seconds(drainTimeout.Seconds()),
		Conductor: c.config.Fleet.Member,
	}
	var committedDeploy drain.Deploy
	isPrunable := c.selectPrunableRemovals()
	err = c.store.update(func(s *state.Desired) ([]string, error) {
		s.PruneRemovals(isPrunable)
		previousNumber := s.LastNumber
		deploy, changeLog, err := edit(s, pool, next)
		if err != nil {
			return nil, err
		}
		s.RecordResolvedAddresses(previousNumber, c.pools.GetResolvedAddresses)
		if committedDeploy = *deploy; deploy.Phase == drain.Checking {
			err = s.CheckNoActiveRoll(c.config, pool.Name, deploy.New)
		}
		return changeLog, err
	})
	if err != nil {
		return drain.DeployProgress{}, err
	}
	view, err := c.progress.readDeployView(c.store)
	return view.getProgress(committedDeploy), err
}

// AwaitDeploy returns when the deploy has finished, or at deadline.
func (c *Controller) AwaitDeploy(ctx context.Context, pool string, id uint64, deadline time.Time) (drain.DeployProgress, error) {
	return c.waitUntilDone(ctx, &c.signals.drainsChanged, deadline, func() (drain.DeployProgress, bool, error) {
		deploy := c.store.getState().Deploys.FindByID(id)
		if deploy == nil || deploy.Pool != pool {
			return drain.DeployProgress{}, false, drain.NewError(drain.ErrUnknown, "deploy %d is not among the last %d of pool %q", id, state.MaxDeploysPerPool, pool)
		}
		view, err := c.progress.readDeployView(c.store)
		return view.getProgress(*deploy), deploy.IsFinished(), err
	})
}
