package state

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

func listPurges(s *Desired) []upstream.AssetPurge { return s.ToOverrides().Pools["app"].AssetPurges }

func TestAssetPurge_RollbackCoversOnlyUndoneRelease(t *testing.T) {
	s := newState(t, "")
	releaseStart := runDeploys(t, s, "bc").Start
	expect.Len(t, "the purges after a deploy", listPurges(s), 0)
	runDeploys(t, s, "<!")
	expect.Len(t, "the purges after a failed rollback", listPurges(s), 0)

	purge, isFound := s.PoolChanges.FindAssetPurge(*runDeploys(t, s, "<"))
	expect.True(t, "the rollback has a purge", isFound)
	expectAddresses(t, "the purged members", purge.Members, parseAddresses("c"))
	expect.Equal(t, "the start of the purged period", purge.Since, releaseStart)
}

func TestAssetPurge_RollbackOfCanaryCoversCanary(t *testing.T) {
	s := newState(t, "")
	s.AdvanceDeploy(requestPreview(t, s))
	_, _, err := s.RequestRollback(newPool("ab"), drain.Deploy{}, false)
	expect.NoError(t, err)
	expectAddresses(t, "the purged members", listPurges(s)[0].Members, parseAddresses("c"))
}

func TestAssetPurge_RollbackCoversFailedCanaries(t *testing.T) {
	for name, test := range map[string]struct {
		steps, purgedMembers string
		coversCanary         bool
	}{
		"directly after the canary":         {"<", "c", true},
		"a repeated rollback":               {"< <", "c", true},
		"the same address without a canary": {"c <", "c", true},
		"another address":                   {"d <", "dc", true},
		"another failed deploy":             {"d! <", "dc", true},
		"a deploy of the same set":          {"ab d <", "dc", true},
		"the canary's release is restored":  {"c d <", "d", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newState(t, "")
			canary := requestPreview(t, s)
			s.AdvanceDeploy(canary)
			s.RevertDeploy(canary, "worse")
			s.FinishDeploy(canary, drain.DeployProgress{})
			canaryStart := canary.Start
			for step := range strings.FieldsSeq(test.steps) {
				if step == "<" && !s.Deploys.findRollbackTarget("app").Shifted { // this rollback starts no deploy
					_, _, err := s.RequestRollback(newPool("ab"), drain.Deploy{}, false)
					expect.NoError(t, err)
				} else {
					runDeploys(t, s, step)
				}
			}
			expect.Len(t, "the purges", listPurges(s), 1)
			expectAddresses(t, "the purged members", listPurges(s)[0].Members, parseAddresses(test.purgedMembers))
			expect.Equal(t, "the purge begins with the canary", listPurges(s)[0].Since.Equal(canaryStart), test.coversCanary)
		})
	}
}

func TestAssetPurge_RollbackWithoutRemovedMembersPurgesNothing(t *testing.T) {
	s := newState(t, "")
	runDeploys(t, s, "a <")
	expect.Len(t, "the purges", listPurges(s), 0)
}

func TestAssetPurge_FlagTakesEffectOnlyAtShift(t *testing.T) {
	s := newState(t, "")
	runDeploys(t, s, "c~!")
	expect.Len(t, "the purges after a failed deploy", listPurges(s), 0)
	runDeploys(t, s, "c < d~")
	expect.Len(t, "the purges", listPurges(s), 2)
	expect.Len(t, "the members of a complete purge", listPurges(s)[0].Members, 0)
}

func TestAssetPurge_CoversRemovedMembersUntilDeployFinishes(t *testing.T) {
	for name, finishDeploy := range map[string]func(*testing.T, *Desired, *drain.Deploy){
		"the drain completes": func(_ *testing.T, s *Desired, deploy *drain.Deploy) { s.FinishDeploy(deploy, drain.DeployProgress{}) },
		"a rollback":          func(t *testing.T, s *Desired, _ *drain.Deploy) { runDeploys(t, s, "<") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newState(t, "")
				runDeploys(t, s, "c+")
				deploy, _, err := s.RequestDeploy(newPool("ab"), drain.Deploy{New: parseAddresses("d"), PurgeAssets: true, DrainTimeout: 30}, nil)
				expect.NoError(t, err)
				s.AdvanceDeploy(deploy)
				expectAddresses(t, "the purged members", listPurges(s)[1].Members, parseAddresses("cab"))
				expect.Equal(t, "the time until the purge ends", time.Until(listPurges(s)[1].Until), 30*time.Second)

				time.Sleep(time.Second)
				finishDeploy(t, s, deploy)
				expect.Equal(t, "the time until the purge ends", time.Until(listPurges(s)[1].Until), 0)
			})
		})
	}
}

func TestAssetPurge_OldestEntryCoversDiscardedOnes(t *testing.T) {
	s := newState(t, "")
	runDeploys(t, s, strings.Repeat("c < ", maxAssetPurges+3))
	purges := listPurges(s)
	expect.Len(t, "the purges", purges, maxAssetPurges)
	expect.True(t, "the oldest purge covers all earlier copies", len(purges[0].Members) == 0 && purges[0].Since.IsZero())
	expectAddresses(t, "the members of the next purge", purges[1].Members, parseAddresses("c"))
}
