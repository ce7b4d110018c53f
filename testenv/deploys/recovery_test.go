package deploys_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// startDeployInPhase starts a deploy from app a to app b. The deploy stays in phase until the test
// calls resume. That function returns the expected final phase and the name of the app that should
// then serve.
func startDeployInPhase(f *deployFixture, phase drain.Phase) (deploy *testenv.Process, resume func() (drain.Phase, string)) {
	b, args, finalPhase, servingNames := f.getApp("b"), f.buildDeployArgs("b"), drain.Done, "b"
	switch phase {
	case drain.Checking:
		b.HealthStatus.Store(http.StatusFound)
	case drain.Baking:
		args = append(args, "--canary=50", "--bake=4s")
	case drain.Draining:
		f.startBlockedRequest()
	case drain.Reverting:
		args, finalPhase, servingNames = append(args, "--canary=99.99", "--bake=1h"), drain.Failed, "a"
	}
	deploy = f.StartCommand(args...)
	if phase == drain.Reverting {
		f.WaitForDeployPhase(drain.Baking)
		f.startBlockedRequest()
		f.MustRun("rollback", "app", "--no-wait")
	}
	f.WaitForDeployPhase(phase)
	return deploy, func() (drain.Phase, string) {
		b.HealthStatus.Store(http.StatusOK)
		f.unblockApps()
		return finalPhase, servingNames
	}
}

func runInEachPhase(t *testing.T, test func(*deployFixture, drain.Phase)) {
	t.Parallel()
	for _, phase := range []drain.Phase{drain.Checking, drain.Baking, drain.Draining, drain.Reverting} {
		t.Run(string(phase), func(t *testing.T) { test(startFixture(t, "a", strictHealthCheck), phase) })
	}
}

func TestDeploy_CompletesAfterSIGKILL(t *testing.T) {
	runInEachPhase(t, func(f *deployFixture, phase drain.Phase) {
		deploy, resume := startDeployInPhase(f, phase)
		f.Kill()
		expect.Contains(f.T, deploy.ExpectExit(4).Stderr, "is in the journal", "keep both sets running")
		f.Start()
		f.WaitForLog("restored an operation", "deploy 1 of app, "+string(phase))
		load := f.StartLoad(mixedClients...)
		finalPhase, servingNames := resume()
		f.WaitForDeployPhase(finalPhase)
		f.expectServedBy(servingNames)
		f.expectNoLoss(load)
	})
}

func TestDeploy_ContinuesAcrossUpgrade(t *testing.T) {
	runInEachPhase(t, func(f *deployFixture, phase drain.Phase) {
		load := f.StartLoad(mixedClients...)
		deploy, resume := startDeployInPhase(f, phase)
		f.Upgrade()
		if progress := f.GetStatus().Deploys[0]; progress.Phase != phase {
			f.T.Fatalf("after the upgrade, the deploy is %+v", progress)
		}
		finalPhase, servingNames := resume()
		f.T.Log(deploy.ExpectExit(slices.Index([]drain.Phase{drain.Done, drain.Failed}, finalPhase)).Stdout)
		f.expectServedBy(servingNames)
		f.expectNoLoss(load)
	})
}

func TestDeploy_ContinuesAfterCommandIsKilled(t *testing.T) {
	f := startFixture(t, "a", strictHealthCheck)
	load := f.StartLoad(mixedClients...)
	deploy, resume := startDeployInPhase(f, drain.Checking)
	deploy.Kill()
	finalPhase, servingNames := resume()
	f.WaitForDeployPhase(finalPhase)
	f.expectServedBy(servingNames)
	f.expectNoLoss(load)
}

func TestCanary_KeepsStatisticsOfExitedGenerations(t *testing.T) {
	f := startFixture(t, "a")
	f.MustRun(f.buildDeployArgs("b", "--canary=50", "--bake=1h", "--no-wait")...)
	f.WaitForDeployPhase(drain.Baking)
	for range 2 {
		f.sendRequests(30)
		f.Upgrade()
		f.WaitForOneGeneration()
	}
	f.sendRequests(30)
	if c := f.GetStatus().Deploys[0].Canary; c.New.Requests != int(f.getApp("b").ServedCount.Load()) || c.Old.Requests+c.New.Requests != 90 {
		t.Fatalf("after 90 requests, the canary's statistics are %+v", c)
	}
}

func TestOlderGeneration_AppliesPauseAndDeploy(t *testing.T) {
	t.Parallel()
	requestLog := testenv.NewRequestLog(t)
	app := fixture.StartApp(t, "a", requestLog)
	g := fixture.StartFIPS(t, testenv.FormatAppPool(app.Addr))
	f := &deployFixture{g.Gateway, requestLog, map[string]*fixture.App{"a": app}}
	blockedClient := g.DialTLS13()
	blockedClient.SendRequest(http.MethodGet, "/blocked", "")
	testenv.WaitUntil(t, "the request to reach the upstream", func() bool { return app.BlockedCount.Load() == 1 })
	f.Upgrade()
	pause := f.StartCommand("pause", "app")
	pause.WaitForLog("1 in flight, waiting for generation 1")
	f.unblockApps()
	blockedClient.ExpectStatus(http.StatusOK)
	pause.ExpectExit(0)

	queuedClient := g.DialTLS13()
	queuedClient.SendRequest(http.MethodGet, "/", "")
	f.WaitForQueueLength(1)
	f.Upgrade() // the queued request stays in generation 2
	f.MustRun(f.buildDeployArgs("b")...)
	f.MustRun("resume", "app")
	expect.Contains(t, queuedClient.ReadResponse().Body, `"upstream":"b"`)
}
