package state

import (
	"fmt"
	"strings"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/internal/sets"
)

// This file has every transition between the phases of a deploy; see [drain.Phase].
// A transition also makes the related changes to the pool's members, so that one
// write of the journal commits both.

// enterPhase sets the phase and starts its timeout.
func enterPhase(deploy *drain.Deploy, phase drain.Phase) {
	deploy.Phase, deploy.Since, deploy.Until = phase, time.Now(), time.Time{}
	switch phase {
	case drain.Checking:
		deploy.Until = deploy.Since.Add(deploy.HealthTimeout.Duration())
	case drain.Baking:
		if deploy.Canary.Bake > 0 { // a preview may have no time limit
			deploy.Until = deploy.Since.Add(deploy.Canary.Bake.Duration())
		}
	case drain.Draining, drain.Reverting:
		deploy.Until = deploy.Since.Add(deploy.DrainTimeout.Duration())
	}
}

// startDeploy enters Checking. It cancels the drains of the new set and adds the set
// to the pool, where it gets health checks but no requests.
func (s *Desired) startDeploy(pool *config.Pool, deploy drain.Deploy) (changeLog []string, err error) {
	previousWeights := s.PoolChanges[pool.Name].Weights
	if changeLog, err = s.UndrainTargets(sets.ToTargets(deploy.New)...); err != nil {
		return nil, err
	}
	if _, err = s.addMembers(pool, deploy.New...); err != nil {
		return nil, err
	}
	s.PoolChanges.RecordConfiguredMembers(pool)
	if changes := s.PoolChanges[pool.Name]; deploy.Undoes != 0 {
		changes.Weights = previousWeights // addMembers has cleared the weights of the restored members
		s.PoolChanges[pool.Name] = changes
	} else { // an address on standby that is deployed again probably runs another release
		s.PoolChanges.deleteFromStandby(pool.Name, deploy.New)
	}
	s.LastNumber++
	deploy.ID, deploy.Pool, deploy.Start = s.LastNumber, pool.Name, time.Now()
	enterPhase(&deploy, drain.Checking)
	s.Deploys = append(s.Deploys, deploy).trimPool(pool.Name)
	return append(changeLog, fmt.Sprintf("started %s, from %v to %v", deploy, deploy.Old, deploy.New)), nil
}

// AdvanceDeploy is called when the new set is healthy. It enters Baking if a canary
// has yet to run, and otherwise Draining.
func (s *Desired) AdvanceDeploy(deploy *drain.Deploy) (changeLog []string) {
	if deploy.Phase == drain.Checking && deploy.HasCanary() {
		if !deploy.Promoted {
			enterPhase(deploy, drain.Baking)
			return []string{describeBake(deploy)}
		}
		deploy.Canary.Verdict = drain.Promoted
	}
	return s.shiftTraffic(deploy)
}

// describeBake omits the token of a preview, because the text is logged.
func describeBake(deploy *drain.Deploy) string {
	requests, duration := drain.FormatPercent(deploy.Canary.Percent)+" of requests", fmt.Sprint("for ", deploy.Canary.Bake)
	if deploy.IsPreview() {
		requests = "the requests of its preview"
	}
	if deploy.Canary.Bake == 0 {
		duration = "until a promotion or a rollback"
	}
	return fmt.Sprintf("%s sends %s to the new set %s", deploy, requests, duration)
}

// shiftTraffic enters Draining, in which the new set serves all requests.
func (s *Desired) shiftTraffic(deploy *drain.Deploy) (changeLog []string) {
	deploy.Shifted = true
	enterPhase(deploy, drain.Draining)
	changeLog = []string{fmt.Sprintf("%s shifted all requests to %v", deploy, deploy.New)}
	if undoneDeploy := s.Deploys.FindByID(deploy.Undoes); undoneDeploy != nil {
		undoneDeploy.UndoneBy = deploy.ID
		s.purgeReleaseAssets(deploy, undoneDeploy, deploy.Old, deploy.New)
	}
	changeLog = append(changeLog, s.replaceStandby(deploy)...)
	if deploy.PurgeAssets {
		changeLog = append(changeLog, s.PoolChanges.purgeAllAssets(deploy))
	}
	return append(changeLog, s.addDeployRemovals(deploy)...)
}

// FinishCanary stores the canary's result. It enters Draining if the canary has passed
// or was promoted, and otherwise Reverting with failureReason.
func (s *Desired) FinishCanary(deploy *drain.Deploy, result drain.Canary, failureReason string) (changeLog []string) {
	deploy.Canary = result
	changeLog = []string{fmt.Sprintf("%s evaluated its canary: %s", deploy, strings.ReplaceAll(result.Comparison(), "\n", "; "))}
	if result.Verdict == drain.Passed || result.Verdict == drain.Promoted {
		return append(changeLog, s.shiftTraffic(deploy)...)
	}
	return append(changeLog, s.RevertDeploy(deploy, failureReason)...)
}

// RevertDeploy enters Reverting, in which the old set serves all requests again.
func (s *Desired) RevertDeploy(deploy *drain.Deploy, reason string) (changeLog []string) {
	deploy.Reason = reason
	deploy.Standby = sets.Intersect(deploy.AddedMembers(), s.PoolChanges[deploy.Pool].Standby) // a failed rollback keeps the standby
	enterPhase(deploy, drain.Reverting)
	return append([]string{fmt.Sprintf("%s reverts to the old set: %s", deploy, reason)}, s.addDeployRemovals(deploy)...)
}

func (s *Desired) addDeployRemovals(deploy *drain.Deploy) (changeLog []string) {
	request := drain.Request{Pool: deploy.Pool, Reason: deploy.String()}
	for _, target := range sets.ToTargets(deploy.RemovedMembers()) {
		if len(deploy.Inherited) == 0 || s.FindDrain(deploy.Pool, target) == nil {
			changeLog = append(changeLog, s.AddDrain(request, target, []string{deploy.Pool}, deploy.DrainTimeout.Duration()))
		}
	}
	return changeLog
}

// FinishDeploy is called when the removed members have drained, with the progress at
// that time. It enters Done from Draining, and Failed from Reverting.
func (s *Desired) FinishDeploy(deploy *drain.Deploy, finalProgress drain.DeployProgress) (changeLog []string) {
	s.PoolChanges.endPurgeOfRemovedMembers(deploy)
	deploy.Drained, deploy.Unconfirmed, deploy.UsedBy = finalProgress.Drained, finalProgress.Unconfirmed, finalProgress.UsedBy
	changeLog = deploy.GetStopWarnings()
	if deploy.Phase == drain.Reverting {
		return append(changeLog, failDeploy(deploy, deploy.Reason)...)
	}
	enterPhase(deploy, drain.Done)
	return append(changeLog, fmt.Sprintf("completed %s in %v: %s", deploy, drain.Since(deploy.Start), deploy.Drained))
}

func failDeploy(deploy *drain.Deploy, reason string) (changeLog []string) {
	deploy.Reason = reason
	enterPhase(deploy, drain.Failed)
	return []string{fmt.Sprintf("%s failed: %s", deploy, reason)}
}

// failOnConfigConflict is called when the config file replaces the pool's members. configured has the
// new members. The active deploy continues only if it is already draining or reverting, and will end
// with exactly those members. Any other active deploy fails.
func (h DeployHistory) failOnConfigConflict(pool string, configured []config.Address) {
	deploy := h.findActive(pool)
	if deploy == nil ||
		deploy.Phase == drain.Draining && sets.Equal(configured, deploy.New) ||
		deploy.Phase == drain.Reverting && sets.Equal(configured, deploy.Old) {
		return
	}
	failDeploy(deploy, "the config file replaced the pool's upstreams")
}

// RestartStagedPhases restarts the timeouts of Checking and Baking after a cold start. Both phases
// must start again, because no health check ran while the gateway was down, and the canary samples
// were lost.
func (h DeployHistory) RestartStagedPhases() {
	for i, deploy := range h {
		if deploy.IsStaged() {
			enterPhase(&h[i], deploy.Phase)
		}
	}
}
