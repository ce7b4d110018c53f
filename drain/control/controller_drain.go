package control

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/internal/sets"
	"github.com/ebbgate/ebbgate/drain/state"
	"github.com/ebbgate/ebbgate/upstream"
)

// maxReasonLength is the limit in bytes for the reason of a drain or a pause.
const maxReasonLength = 1000

var errReasonTooLong = drain.NewError(drain.ErrInvalid, "the reason is longer than %d bytes", maxReasonLength)

// Drain starts a drain or a removal, and returns without waiting for it to complete.
// A repeated request is merged into the existing drain; see [state.MergeRequest].
// The removal of an upstream on standby ends that standby.
func (c *Controller) Drain(ctx context.Context, request drain.Request) (drain.Progress, error) {
	target, err := c.parseTarget(request.Subject)
	switch {
	case err != nil:
		return drain.Progress{}, err
	case len(request.Reason) > maxReasonLength:
		return drain.Progress{}, errReasonTooLong
	case request.Pool != "" && request.For != 0:
		return drain.Progress{}, drain.NewError(drain.ErrInvalid, "a removal cannot expire; drain the upstream instead")
	}
	request.Local = request.Local && c.store.isShared()
	if err := c.commitDrain(request, target, c.findCoveredPools(ctx, request.Pool, target)); err != nil {
		return drain.Progress{}, err
	}
	// If the upstream is idle, this call completes its drain immediately. The call may also complete
	// other drains. runCompletionLoop logs the results of those.
	if _, err := c.tracker.completeDrains(c.journal.scheduleSync); err != nil {
		return drain.Progress{}, err
	}
	progress, err := c.getDrainProgress(request.Subject, target)
	c.tracker.logCompletedDrains(progress)
	return progress, err
}

func (c *Controller) commitDrain(request drain.Request, target upstream.Target, coveredPools []string) error {
	isPrunable := func(drain.Order) bool { return false } // the local state has no removals, and a local drain must not call etcd
	if !request.Local {
		isPrunable = c.selectPrunableRemovals()
	}
	return updateLocalOrShared(c.store, request.Local, func(s *state.Desired) ([]string, error) {
		// If service discovery has deregistered the address, an existing drain belongs to the previous
		// server at that address, so it is removed.
		s.RemoveDrains(func(d drain.Order) bool {
			return d.Target == target && len(coveredPools) > 0 && c.tracker.isDeregistered(d)
		})
		if s.PoolChanges.IsOnStandby(request.Pool, target) {
			if err := s.Deploys.CheckNoneActive(request.Pool); err != nil {
				return nil, err
			}
			s.EndStandby(request.Pool, config.Address(target))
		} else if existingDrain := s.FindDrain(request.Pool, target); existingDrain != nil {
			return state.MergeRequest(existingDrain, request), nil
		} else if _, isRepeated := c.progress.findPrunedRemoval(s, request.Pool, target); isRepeated {
			return nil, nil
		} else if err := c.validateDrain(s, request, target, coveredPools); err != nil {
			return nil, err
		}
		s.PruneRemovals(isPrunable)
		if request.Pool != "" {
			s.PoolChanges.RecordConfiguredMembers(state.FindPool(c.config, request.Pool))
		}
		logEntry := s.AddDrain(request, target, coveredPools, c.getDrainTimeout(coveredPools))
		s.RecordResolvedAddresses(s.LastNumber-1, c.pools.GetResolvedAddresses)
		addedDrain := s.FindDrain(request.Pool, target)
		addedDrain.Discovered = request.Pool == "" && c.isOnlyDiscovered(target, coveredPools)
		addedDrain.Member = c.config.Fleet.Member
		return []string{logEntry}, nil
	})
}

// AwaitDrained returns when the subject's drain is complete, or at deadline.
func (c *Controller) AwaitDrained(ctx context.Context, subject drain.Subject, deadline time.Time) (drain.Progress, error) {
	target, err := c.parseTarget(subject)
	if err != nil {
		return drain.Progress{}, err
	}
	progress, err := c.waitUntilDone(ctx, &c.signals.drainsChanged, deadline, func() (drain.Progress, bool, error) {
		progress, err := c.getDrainProgress(subject, target)
		if err == nil {
			err = checkConfirmed(progress.Order, progress.Unconfirmed)
		}
		return progress, progress.Done, err
	})
	c.tracker.logCompletedDrains(progress) // logs the result before the client receives it
	return progress, err
}

// getDrainProgress returns the progress over all fleet members, unless the drain is local.
func (c *Controller) getDrainProgress(subject drain.Subject, target upstream.Target) (drain.Progress, error) {
	snapshot, err := c.tracker.takeSnapshot()
	if err != nil {
		return drain.Progress{}, err
	}
	isLocal := subject.Local && c.store.isShared()
	for _, p := range snapshot.drains {
		if p.Pool != subject.Pool || p.Target != target || p.Local != isLocal {
			continue
		}
		if p = c.progress.addUsages(p)[0]; !isLocal { // a local drain must not call etcd
			p = c.store.readView().AggregateDrain(p)
		}
		return p, nil
	}
	if p, isPruned := c.progress.findPrunedRemoval(c.store.getState(), subject.Pool, target); isPruned {
		return c.progress.addUsages(p)[0], nil
	}
	return drain.Progress{}, drain.NewError(drain.ErrUnknown, "there is no %s; it was canceled or never started, so the upstream may be in use",
		drain.Order{Pool: subject.Pool, Target: target})
}

func (c *Controller) parseTarget(subject drain.Subject) (target upstream.Target, err error) {
	if c.signals.isClosed() {
		return target, drain.ErrSuperseded // the next generation may have different pools
	}
	if subject.Pool == "" {
		target, err = upstream.ParseTarget(subject.Target)
	} else {
		if _, err := c.getStaticPool(subject.Pool); err != nil {
			return target, err
		}
		var address config.Address
		address, err = config.ParseAddress(subject.Target)
		target = upstream.TargetOf(address)
	}
	if err != nil {
		return target, drain.NewError(drain.ErrInvalid, "%s", err)
	}
	return target, nil
}

// validateDrain rejects two dangerous mistakes. One is a misspelled target, whose drain
// would complete immediately while the intended server is still in use. The other is
// a drain of a pool's last ready upstream.
func (c *Controller) validateDrain(s *state.Desired, request drain.Request, target upstream.Target, coveredPools []string) error {
	if pool := state.FindPool(c.config, request.Pool); pool != nil {
		if err := s.Deploys.CheckNoneActive(pool.Name); err != nil {
			return err
		}
		if members := s.ListMembers(pool.Name, pool.Upstreams); !slices.ContainsFunc(members, config.Address(target).IsSameUpstream) {
			return drain.NewError(drain.ErrUnknown, "%s is not a member of pool %q, which has %v", target, pool.Name, members)
		}
	}
	if request.Force {
		return nil
	}
	if len(coveredPools) == 0 {
		return drain.NewError(drain.ErrUnknown, "no pool has %s; use --force to drain it ahead of time", target)
	}
	for _, pool := range c.pools.FindPoolsLeftEmpty(target) {
		if slices.Contains(coveredPools, pool) {
			return drain.NewError(drain.ErrRefused, "%s is the last ready upstream of pool %q; use --force to queue the pool's requests instead", target, pool)
		}
	}
	return nil
}

// findCoveredPools returns the pools to which a drain applies. If no pool of this
// generation has target, it returns the pools in which older generations still use it.
func (c *Controller) findCoveredPools(ctx context.Context, removalPool string, target upstream.Target) []string {
	if removalPool != "" {
		return []string{removalPool}
	}
	pools := c.pools.FindCoveredPools(target)
	if len(pools) > 0 {
		return pools
	}
	generations, _ := c.tracker.collectReports(ctx) // after an error, the target is rejected as unknown
	for _, generation := range generations {
		for _, load := range generation.Loads {
			if target.MatchesLiterally(load.Address) && !slices.Contains(pools, load.Pool) {
				pools = append(pools, load.Pool)
			}
		}
	}
	return pools
}

// getDrainTimeout returns the longest drain_timeout among coveredPools. If none of coveredPools is in
// the config, it returns the longest drain_timeout among all pools.
func (c *Controller) getDrainTimeout(coveredPools []string) time.Duration {
	var coveredTimeout, overallTimeout time.Duration
	isCovered := sets.New(coveredPools)
	for _, pool := range c.config.Pools {
		overallTimeout = max(overallTimeout, pool.DrainTimeout)
		if isCovered[pool.Name] {
			coveredTimeout = max(coveredTimeout, pool.DrainTimeout)
		}
	}
	return cmp.Or(coveredTimeout, overallTimeout)
}

// isOnlyDiscovered reports whether target comes only from service discovery. The drain of such a
// target expires when the target is deregistered. The result is false for a host name without a port,
// because its drain also applies to the name's future addresses.
func (c *Controller) isOnlyDiscovered(target upstream.Target, coveredPools []string) bool {
	if _, err := netip.ParseAddr(target.Host); err != nil && target.Port == 0 {
		return false
	}
	usesDiscovery := func(name string) bool {
		pool := state.FindPool(c.config, name)
		return pool != nil && pool.Discover != nil
	}
	isDiscovered, isConfigured := c.pools.FindTargetSources(target, time.Now(), nil)
	return !isConfigured && (isDiscovered || slices.ContainsFunc(coveredPools, usesDiscovery)) // a target in a discovered pool may just have been deregistered
}
