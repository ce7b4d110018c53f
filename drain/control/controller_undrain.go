package control

import (
	"context"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/state"
	"github.com/ebbgate/ebbgate/upstream"
)

// Admit cancels the drains of the subject. If the subject names a pool, it also adds
// the upstream to that pool. It returns without waiting: the upstream receives
// requests after it has passed a health check.
func (c *Controller) Admit(ctx context.Context, admission drain.Admission) (drain.Readiness, error) {
	target, err := c.parseTarget(admission.Subject)
	if err != nil {
		return drain.Readiness{}, err
	}
	err = updateLocalOrShared(c.store, admission.Local, func(s *state.Desired) (changeLog []string, err error) {
		if err := s.Deploys.CheckNoneActive(admission.Pool); err != nil {
			return nil, err
		}
		if changeLog, err = s.UndrainTargets(target); err != nil {
			return nil, err
		}
		if pool := state.FindPool(c.config, admission.Pool); pool != nil {
			additionLog, err := s.AddMember(pool, admission.Target, admission.Weight)
			return append(changeLog, additionLog...), err
		}
		if len(changeLog) == 0 && len(c.pools.FindCoveredPools(target)) == 0 {
			return nil, drain.NewError(drain.ErrUnknown, "%s is not drained, and no pool has it", target)
		}
		return changeLog, nil
	})
	if err == nil && c.store.isShared() { // also cancel this member's local drain of the target
		err = c.store.updateLocal(func(s *state.Desired) ([]string, error) { return s.UndrainTargets(target) })
	}
	if err != nil {
		return drain.Readiness{}, err
	}
	return c.waitUntilReady(ctx, admission.Pool, target, time.Now())
}

// AwaitReady returns when the subject receives requests, or at deadline.
func (c *Controller) AwaitReady(ctx context.Context, subject drain.Subject, deadline time.Time) (drain.Readiness, error) {
	target, err := c.parseTarget(subject)
	if err != nil {
		return drain.Readiness{}, err
	}
	return c.waitUntilReady(ctx, subject.Pool, target, deadline)
}

func (c *Controller) waitUntilReady(ctx context.Context, pool string, target upstream.Target, deadline time.Time) (drain.Readiness, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	go func() {
		select {
		case <-c.signals.closed:
			cancel()
		case <-ctx.Done():
		}
	}()
	err := c.pools.WaitUntilReady(ctx, pool, target)

	readiness := drain.Readiness{Target: target, Pools: []string{pool}, Ready: err == nil}
	if pool == "" {
		readiness.Pools = append([]string{}, c.pools.FindCoveredPools(target)...)
	}
	switch {
	case err == nil:
	case ctx.Err() == nil: // the wait failed before its deadline, so the target cannot become ready
		return drain.Readiness{}, drain.NewError(drain.ErrRefused, "%s", err)
	case c.signals.isClosed() && time.Now().Before(deadline):
		return drain.Readiness{}, drain.ErrSuperseded
	default:
		readiness.Reason = err.Error()
	}
	return readiness, nil
}
