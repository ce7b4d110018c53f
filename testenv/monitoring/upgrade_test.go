package monitoring

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const lingeringSeries = `ebbgate_generations{state="lingering"}`

func TestCounters_AreMonotonicAndExactAcrossUpgrades(t *testing.T) {
	t.Parallel()
	g := startMonitored(t, testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr)+"log: {access: false}")
	load := g.StartLoad(loadgen.ClientGroup{Count: 3}, loadgen.ClientGroup{Count: 1, NewConnections: true})
	last := g.scrapeMetrics()
	for range 5 {
		upgrade := g.StartCommand("upgrade")
		for !upgrade.HasExited() {
			next := g.scrapeMetrics()
			for series, previous := range last {
				if (strings.Contains(series, "_total") || strings.Contains(series, "_duration_")) && next[series] < previous {
					t.Fatalf("%s went from %v to %v", series, previous, next[series])
				}
			}
			last = next
		}
		upgrade.ExpectExit(0)
	}
	requestCount := float64(len(load.ExpectNoFailures()))
	g.waitForSamples(samples{status200Series: requestCount, `ebbgate_request_duration_seconds_count{pool="app"}`: requestCount, "ebbgate_generation": 6})
}

// startWithImmovableClients starts a gateway in FIPS mode. The connections from dial use TLS, which
// FIPS mode cannot hand over, so they stay in their generation after an upgrade.
func startWithImmovableClients(t *testing.T, origin *testenv.Origin) (g monitoredGateway, dial func() *testenv.Client) {
	monitorAddr := testenv.ReserveAddr(t)
	gateway := fixture.StartFIPS(t, testenv.FormatAppPool(origin.Addr)+fixture.FormatMonitor(monitorAddr))
	return monitoredGateway{gateway.Gateway, monitorAddr}, gateway.DialTLS13
}

func TestCounters_CountMovedRequestOnce(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g := startMonitored(t, testenv.FormatAppPool(origin.Addr))
	request := g.StartGet(origin, "/")
	g.Upgrade()
	g.waitForSamples(samples{status200Series: 0, lingeringSeries: 0, `ebbgate_requests_in_flight{pool="app"}`: 1})
	request.Finish()
	g.waitForSamples(samples{status200Series: 1, `ebbgate_requests_in_flight{pool="app"}`: 0})
}

func TestCounters_IncludeLingeringGeneration(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g, dial := startWithImmovableClients(t, origin)
	var pending []*testenv.Request
	for range 3 {
		dial().SendRequest("GET", "/", "", "Connection: close")
		pending = append(pending, origin.WaitForRequest())
	}
	for i, request := range pending {
		g.Upgrade()
		g.waitForSamples(samples{status200Series: float64(i), lingeringSeries: 1, `ebbgate_requests_in_flight{pool="app"}`: float64(3 - i)})
		request.Respond(200, "")
	}
	g.waitForSamples(samples{status200Series: 3, lingeringSeries: 0})
	g.Upgrade()
	g.waitForSamples(samples{status200Series: 3, "ebbgate_generation": 5})
}

func TestCounters_SurviveFailedUpgradeAndDropRemovedPool(t *testing.T) {
	t.Parallel()
	app := testenv.ServeSample(t, "a").Addr
	g := startMonitored(t, fmt.Sprintf("pools: {app: {upstreams: [%q]}, spare: {}}", app))
	g.Get("/")
	g.configure("nonsense: true")
	g.Run("upgrade", "--admin", g.AdminSocket())
	g.waitForSamples(samples{status200Series: 1, "ebbgate_last_upgrade_failed": 1, `ebbgate_held_requests_total{pool="spare"}`: 0})

	g.configure(testenv.FormatAppPool(app))
	g.Upgrade()
	g.waitForSamples(samples{status200Series: 1, "ebbgate_last_upgrade_failed": 0}).expectNoSeriesWith(t, "spare")
}

func TestCounters_ExcludeEarlierRequestsOfLingeringGenerationAfterCrash(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g, dial := startWithImmovableClients(t, origin)
	client := dial()
	client.SendRequest("GET", "/", "")
	origin.WaitForRequest().Respond(200, "")
	client.ExpectStatus(200)
	client.SendRequest("GET", "/", "", "Connection: close")
	pending := origin.WaitForRequest()
	g.Upgrade()
	g.waitForSamples(samples{status200Series: 1, lingeringSeries: 1})

	expect.NoError(t, syscall.Kill(g.GetStatus().Generations[1].PID, syscall.SIGKILL))
	g.WaitForLog(`"serving"`, `"generation":3`)
	g.waitForSamples(samples{status200Series: 0, lingeringSeries: 1})
	pending.Respond(200, "")
	g.waitForSamples(samples{status200Series: 1, lingeringSeries: 0})
}
