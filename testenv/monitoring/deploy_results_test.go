package monitoring

import (
	"net/http"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	assetPath          = "/assets/index-3f9a1c7e.js"
	copySeries         = `ebbgate_recovered_assets_total{pool="app", source="copy"}`
	otherReleaseSeries = `ebbgate_recovered_assets_total{pool="app", source="other_release"}`
	retriedSeries      = `ebbgate_retries_total{pool="app", verdict="retried"}`
	assetMissSeries    = `ebbgate_retries_total{pool="app", verdict="asset_miss"}`
)

// startReleases starts a gateway for oldApp, which serves assetPath with that Cache-Control.
// newApp does not have the asset, and does not block requests.
func startReleases(t *testing.T, cacheControl string) (g monitoredGateway, oldApp, newApp *fixture.App) {
	t.Parallel()
	requestLog := testenv.NewRequestLog(t)
	oldApp, newApp = fixture.StartApp(t, "old", requestLog), fixture.StartApp(t, "new", requestLog)
	oldApp.SetHandler(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/javascript")
		w.Header().Set("Cache-Control", cacheControl)
		_, _ = w.Write([]byte("export {}"))
	})
	newApp.SetHandler(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == assetPath {
			http.NotFound(w, r)
		}
	})
	newApp.Unblock()
	g = startMonitored(t, testenv.FormatAppPool(oldApp.Addr))
	g.waitForSamples(samples{copySeries: 0, otherReleaseSeries: 0, retriedSeries: 0})
	return g, oldApp, newApp
}

func (g monitoredGateway) expectAssetRecord(source string, verdicts ...string) {
	g.T.Helper()
	record := g.WaitForAccessRecordMatching("with the asset source "+source, func(r testenv.AccessRecord) bool { return r.AssetSource == source })
	expect.Equal(g.T, "the logged status", record.Status, http.StatusOK)
	expect.EqualSlices(g.T, "the verdicts", record.Verdicts(), verdicts)
}

func TestDeploy_ReportsRetriesAndCopiesAfterUpgrade(t *testing.T) {
	g, oldApp, newApp := startReleases(t, "max-age=31536000, immutable")
	expect.Equal(t, "the asset's status", g.Get(assetPath).Status, http.StatusOK)
	longPoll := g.StartBlockedRequest(oldApp)
	g.Upgrade() // the long poll moves to the new generation

	deploy := g.StartCommand("deploy", "app", newApp.Addr, "--timeout=1h")
	g.WaitForDeployPhase(drain.Draining)
	testenv.WaitUntil(t, "a copy to be served", func() bool { return g.Get(assetPath).Status == http.StatusOK })
	expect.Contains(t, g.MustRun("drain", oldApp.Addr, "--timeout=10ms").Stdout, "0 aborted, 1 retried")
	longPoll.ExpectStatus(http.StatusOK)

	expect.Contains(t, deploy.ExpectExit(0).Stdout, "0 aborted, 1 retried, assets served: 1 from a copy")
	expect.EqualSlices(t, "the long poll's verdicts", g.WaitForAccessRecord("/blocked").Verdicts(), []string{"retried", "answered"})
	g.expectAssetRecord("copy", "asset_miss")
	g.waitForSamples(samples{copySeries: 1, otherReleaseSeries: 0, retriedSeries: 1, assetMissSeries: 0})
}

func TestCanary_ReportsAssetsFromTheOtherRelease(t *testing.T) {
	g, _, newApp := startReleases(t, "no-store")
	g.MustRun("deploy", "app", newApp.Addr, "--canary=50", "--bake=1h", "--no-wait")
	g.WaitForDeployPhase(drain.Baking)
	const requestCount = 60
	for range requestCount {
		expect.Equal(t, "the asset's status", g.Get(assetPath).Status, http.StatusOK)
	}

	missCount, c := int(newApp.ServedCount.Load()), g.GetStatus().Deploys[0].Canary
	expect.Equal(t, "the canary's assets", c.New.Assets, upstream.RecoveredAssets{FromOtherRelease: missCount})
	expect.Equal(t, "the canary's count of 4xx responses", c.New.ClientErrors, 0)
	expect.Equal(t, "the attempts of both sets", c.New.Requests+c.Old.Requests, requestCount)
	g.expectAssetRecord("other_release", "asset_miss", "answered")
	g.waitForSamples(samples{copySeries: 0, otherReleaseSeries: float64(missCount)})
}
