package deploys_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/drain"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestCanary_ReceivesItsShareAndIsPromoted(t *testing.T) {
	f := startFixture(t, "ab")
	load := f.StartLoad(mixedClients...)
	progress := expect.DecodeJSON[drain.DeployProgress](t, f.MustRun(f.buildDeployArgs("bc", "--canary=25", "--bake=3s", "--json")...).Stdout)
	t.Log(progress.Canary.Comparison())
	c := progress.Canary
	share := float64(c.New.Requests) / float64(c.New.Requests+c.Old.Requests)
	if c.Verdict != drain.Passed || share < 0.2 || share > 0.3 || min(c.New.P50, c.Old.P50) < 0.001 {
		t.Errorf("the canary received a share of %.2f, with the result %+v", share, c)
	}
	f.expectServedBy("bc")
	f.expectNoLoss(load)
}

func TestCanary_Status500RollsBackEarly(t *testing.T) {
	f := startFixture(t, "ab")
	f.getApp("c").SetResponseStatus(http.StatusInternalServerError)
	load := f.StartLoad(mixedClients...)
	result := f.ExpectCommand(1, f.buildDeployArgs("c", "--canary=10", "--bake=1h"), "failed more often", "(100.00%)", "old set: 0 of", "latency p50")
	t.Log(result.Stdout, result.Stderr)
	f.expectServedBy("ab")
	results := load.Stop()
	t.Log(results)
	expect.Equal(t, "the count of failed requests", len(results.FilterFailed()), int(f.getApp("c").ServedCount.Load()))
}

func TestCanary_CountsRetriedFailures(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"503":                   func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"new connection closed": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		t.Run(name, func(t *testing.T) {
			f := startFixture(t, "a")
			f.getApp("b").SetHandler(handler)
			load := f.StartLoad(getOnlyClients)
			t.Log(f.ExpectCommand(1, f.buildDeployArgs("b", "--canary=10", "--bake=1h"), "failed more often").Stderr)
			f.expectNoLoss(load)
		})
	}
}

func TestCanary_FailsOnClosedReusedConnections(t *testing.T) {
	f := startFixture(t, "a")
	b := f.getApp("b")
	b.SetHandler(func(http.ResponseWriter, *http.Request) {
		if b.ServedCount.Load()%2 == 0 {
			panic(http.ErrAbortHandler)
		}
	})
	f.MustRun(f.buildDeployArgs("b", "--canary=50", "--bake=1h", "--no-wait")...)
	f.WaitForDeployPhase(drain.Baking)
	f.sendRequests(200)
	if c := f.WaitForDeployPhase(drain.Failed).Canary; c.Verdict != drain.Worse {
		t.Errorf("the canary's result is %+v", c)
	}
}

func TestCanary_FailsWithTooFewRequests(t *testing.T) {
	f := startFixture(t, "a")
	f.ExpectCommand(1, f.buildDeployArgs("b", "--canary=10", "--bake=200ms"), "too few requests", "new set: 0 of 0")
	f.expectServedBy("a")
}

func TestCanary_FailsWhenUnhealthy(t *testing.T) {
	f := startFixture(t, "a", "pool_defaults: {health: {path: /health, status: [200], interval: 100ms, fall: 1}}")
	load := f.StartLoad(loadgen.ClientGroup{Count: 2, ThinkTime: time.Millisecond})
	deploy := f.StartCommand(f.buildDeployArgs("b", "--canary=50", "--bake=2s")...)
	f.WaitForDeployPhase(drain.Baking)
	f.getApp("b").HealthStatus.Store(http.StatusFound)
	expect.Contains(t, deploy.ExpectExit(1).Stderr, "did not stay healthy", "302 Found")
	f.expectNoLoss(load)
}
