package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/canary"
	"github.com/ebbgate/ebbgate/drain/fleet"
	"github.com/ebbgate/ebbgate/drain/internal/sets"
	"github.com/ebbgate/ebbgate/drain/state"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	// pollInterval is how often progress is checked when no signal arrives.
	pollInterval = 250 * time.Millisecond
	// retryInterval is the delay after a failure to write the journal or to reach etcd.
	retryInterval = time.Second
)

// A deployRunner advances deploys through their phases. All its state is in the store,
// so the runner of the next generation continues where this one stops.
type deployRunner struct {
	memberName string // this gateway's name in its fleet
	pools      *upstream.Set
	log        hclog.Logger
	signals    *signals
	store      store
	tracker    *Tracker
	progress   *progressReader
}

// A transition ends the current phase of a deploy.
type transition func(*state.Desired, *drain.Deploy) (changeLog []string)

// runAllDeploys starts a goroutine for each unfinished deploy, until the Controller is closed.
func (r *deployRunner) runAllDeploys() {
	var lastSeenNumber uint64
	for {
		updateAvailable, s := r.signals.updateAvailable.Next(), r.store.getState()
		for _, deploy := range s.Deploys {
			if deploy.ID > lastSeenNumber && !deploy.IsFinished() {
				go r.runDeploy(deploy.ID)
			}
		}
		lastSeenNumber = s.LastNumber
		select {
		case <-updateAvailable:
		case <-r.signals.closed:
			return
		}
	}
}

// runDeploy returns when the deploy has finished or the Controller is closed.
func (r *deployRunner) runDeploy(id uint64) {
	for !r.signals.isClosed() {
		observedState := r.store.getState()
		deploy := observedState.Deploys.FindByID(id)
		if deploy == nil || deploy.IsFinished() {
			return
		}
		if r.store.isShared() && deploy.Conductor != r.memberName {
			if r.followDeploy(*deploy) != nil { // the etcd connector logs the error
				time.Sleep(retryInterval)
			}
			continue
		}
		nextTransition := r.pollPhase(*deploy)
		if nextTransition == nil {
			continue
		}
		if err := r.commitTransition(*deploy, observedState.LastNumber, nextTransition); err != nil && !errors.Is(err, drain.ErrSuperseded) {
			if !errors.Is(err, drain.ErrUnavailable) { // the etcd connector logs an outage once
				r.log.Error("cannot advance a deploy to its next phase", "deploy", id, "error", err)
			}
			time.Sleep(retryInterval)
		}
	}
}

// commitTransition commits a transition that pollPhase returned. It does nothing if the deploy's phase
// has since changed, or if an operation with a number above observedNumber has been added. Such a
// rollback or drain invalidates the result of pollPhase.
func (r *deployRunner) commitTransition(observedDeploy drain.Deploy, observedNumber uint64, applyTransition transition) error {
	return r.store.update(func(s *state.Desired) ([]string, error) {
		deploy := s.Deploys.FindByID(observedDeploy.ID)
		if deploy == nil || deploy.Phase != observedDeploy.Phase || s.LastNumber != observedNumber {
			return nil, nil
		}
		changeLog := applyTransition(s, deploy)
		s.RecordResolvedAddresses(observedNumber, r.pools.GetResolvedAddresses)
		return changeLog, nil
	})
}

// pollPhase returns the transition that ends the deploy's phase. If the phase continues,
// it waits briefly and returns nil.
func (r *deployRunner) pollPhase(deploy drain.Deploy) transition {
	switch deploy.Phase {
	case drain.Checking:
		return r.pollHealth(deploy)
	case drain.Baking:
		return r.pollCanary(deploy)
	default:
		return r.pollDrain(deploy)
	}
}

func (r *deployRunner) pollHealth(deploy drain.Deploy) transition {
	unreadyReasons, isUnrecoverable := r.waitForHealth(deploy)
	r.tracker.setUnreadyReasons(deploy.ID, unreadyReasons)
	drainsChanged := r.signals.drainsChanged.Next()
	unreadyReasons = slices.Concat(unreadyReasons, r.store.readView().ListUnreadyReasons(deploy.ID))
	switch reason := strings.Join(unreadyReasons, "; "); {
	case len(unreadyReasons) == 0:
		return (*state.Desired).AdvanceDeploy
	case isUnrecoverable:
		return newRevertTransition(reason)
	case time.Now().After(deploy.Until):
		return newRevertTransition(fmt.Sprintf("not healthy after %v: %s", deploy.HealthTimeout, reason))
	case r.store.isShared(): // waitForHealth has not waited for the other members
		waitForChange(drainsChanged)
	}
	return nil
}

// waitForHealth waits at most pollInterval for the new set to be ready in this generation.
// isUnrecoverable is set if a member cannot become ready because it has been drained.
func (r *deployRunner) waitForHealth(deploy drain.Deploy) (unreadyReasons []string, isUnrecoverable bool) {
	ctx, cancel := context.WithTimeout(context.Background(), pollInterval)
	defer cancel()
	errs, isUnrecoverable := r.pools.WaitUntilAllReady(ctx, deploy.Pool, sets.ToTargets(deploy.New))
	for _, err := range errs {
		unreadyReasons = append(unreadyReasons, err.Error())
	}
	return unreadyReasons, isUnrecoverable
}

func (r *deployRunner) pollCanary(deploy drain.Deploy) transition {
	if !deploy.HasCanary() {
		return newRevertTransition("the preview's token was lost, because an earlier ebbgate version rewrote the state")
	}
	isFinal := r.waitDuringBake(deploy)
	_, _ = r.tracker.collectReports(context.Background()) // after an error, the previous reports are used
	view := r.progress.newDeployView(nil, r.store.readView())
	result := view.getProgress(deploy).Canary
	var reason string
	if deploy.Promoted {
		result.Verdict = drain.Promoted
	} else if deploy.Canary.Bake > 0 { // a preview without a bake time continues until an operator ends it
		result.Verdict, reason = canary.Evaluate(view.aggregateSamples(deploy.ID), result.Thresholds, isFinal)
	}
	if result.Verdict == "" {
		return nil
	}
	if isFinal && result.Verdict != drain.Worse {
		if unreadyReasons, _ := r.waitForHealth(deploy); len(unreadyReasons) > 0 {
			result.Verdict, reason = drain.Unhealthy, "the canary did not stay healthy: "+strings.Join(unreadyReasons, "; ")
		}
	}
	return func(s *state.Desired, deploy *drain.Deploy) []string { return s.FinishCanary(deploy, result, reason) }
}

// waitDuringBake waits at most pollInterval, and reports whether the bake has ended.
func (r *deployRunner) waitDuringBake(deploy drain.Deploy) (hasEnded bool) {
	if deploy.Promoted {
		return true
	}
	interval, hasDeadline := pollInterval, !deploy.Until.IsZero()
	if hasDeadline {
		interval = min(interval, time.Until(deploy.Until))
	}
	select {
	case <-time.After(interval):
	case <-r.signals.closed:
	}
	return hasDeadline && !time.Now().Before(deploy.Until)
}

// isServingPurgedCopies reports whether this gateway or a fleet member still serves retained assets
// that the deploy has purged. After a rollback, purged assets are still served for
// [state.RollbackGrace].
func (r *deployRunner) isServingPurgedCopies(deploy drain.Deploy, fleetView fleet.View) bool {
	if _, isFound := r.store.getState().PoolChanges.FindAssetPurge(deploy); !isFound || time.Since(deploy.Since) >= state.RollbackGrace {
		return false
	}
	isRollback := deploy.Undoes != 0 || deploy.Phase == drain.Reverting
	return isRollback && (r.progress.hasCopiesToPurge(deploy) || fleetView.MayHaveCopiesToPurge(deploy.ID))
}

// pollDrain finishes the deploy when two conditions hold: each of its removals is complete or
// unconfirmed, and no purged asset is still served.
func (r *deployRunner) pollDrain(deploy drain.Deploy) transition {
	drainsChanged := r.signals.drainsChanged.Next()
	view, err := r.progress.readDeployView(r.store)
	removals := view.listRemovals(deploy)
	r.tracker.logCompletedDrains(removals...) // logs the removals before the deploy's completion
	isPending := func(p drain.Progress) bool { return !p.Done && len(p.Unconfirmed) == 0 }
	if err != nil || slices.ContainsFunc(removals, isPending) || r.isServingPurgedCopies(deploy, view.fleetView) {
		waitForChange(drainsChanged)
		return nil
	}
	finalProgress := view.getProgress(deploy)
	return func(s *state.Desired, deploy *drain.Deploy) []string { return s.FinishDeploy(deploy, finalProgress) }
}

// waitForChange waits at most pollInterval for changed to be closed.
func waitForChange(changed <-chan struct{}) {
	select {
	case <-changed:
	case <-time.After(pollInterval):
	}
}

func newRevertTransition(reason string) transition {
	return func(s *state.Desired, deploy *drain.Deploy) []string { return s.RevertDeploy(deploy, reason) }
}
