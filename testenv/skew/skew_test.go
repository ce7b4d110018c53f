package skew

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/devtools"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// suite is what all cases share, because it is expensive to create.
type suite struct {
	buildDirectory string
	certificate    *testenv.Certificate
	browser        context.Context
}

// getVisitsPerCase gives each stack a total of 500 visits in four cases, or 200 with -short. The cases
// are the canary, the roll, the deploy and the rollback.
func getVisitsPerCase() int {
	if testing.Short() {
		return 50
	}
	return 125
}

// Each case has its own gateway, so that it cannot use the copies that another case retained.
func TestChromium_ViteApplicationSurvivesReleaseChanges(t *testing.T) {
	s := &suite{buildDirectory: buildReleases(t), certificate: testenv.NewCA(t).Issue("127.0.0.1")}
	// These flags save CPU time. A navigation reuses its frame, and no browser UI is rendered.
	s.browser = devtools.StartBrowser(t, s.certificate.FormatChromiumFlag(), "--kiosk", "--window-size=200,100", "--disable-extensions",
		"--disable-features=BackForwardCache,RenderDocument,PaintHolding,SpareRendererForSitePerProcess,"+
			"InitialWebUI,WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup,Translate,OptimizationHints")

	for _, stack := range stacks {
		t.Run(stack.name, func(t *testing.T) {
			t.Parallel()
			for _, c := range []struct {
				name        string
				memberCount int
				settings    string
				run         func(*testing.T, *site)
			}{
				{"Canary", 1, "", testCanary},
				{"Roll", 3, "", testRoll},
				{"Deploy", 1, "", testDeploy},
				{"Rollback", 1, "", testRollback},
				{"KeepPrevious", 1, "", testKeepPrevious},
				{"Preview", 1, "", testPreview},
				{"ControlWithoutProtection", 1, "pool_defaults: {assets: false}", testWithoutProtection},
			} {
				t.Run(c.name, func(t *testing.T) { c.run(t, s.startSite(t, stack, c.memberCount, c.settings)) })
			}
		})
	}
}

// startCanary returns the deploy command, which runs until the test promotes the canary.
func (s *site) startCanary(percent string, flags ...string) *testenv.Process {
	deploy := s.StartCommand(append([]string{"deploy", "app", s.startRelease(newRelease), "--canary", percent, "--bake", "1h"}, flags...)...)
	s.WaitForDeployPhase(drain.Baking)
	return deploy
}

func (s *site) promoteCanary(deploy *testenv.Process) {
	s.MustRun("promote", "app")
	deploy.ExpectExit(0)
	s.killServers(s.oldAddrs...)
}

// fetchRoute loads a route in a tab of its own, so that the gateway can retain the route's assets.
func (s *site) fetchRoute(expected release, name string) {
	s.T.Helper()
	expect.NoError(s.T, s.openPage(expected).importRoute(name))
}

func (s *site) waitForAssetFrom(source string) {
	s.T.Helper()
	s.WaitForAccessRecordMatching("with the asset_source "+source, func(a testenv.AccessRecord) bool { return a.AssetSource == source })
}

func testCanary(t *testing.T, s *site) {
	// No client fetches searchRoute before the bake, so its copy is made during the canary.
	firstTab, secondTab := s.openPage(oldRelease), s.openPage(oldRelease)
	deploy := s.startCanary("20")
	traffic := s.startTraffic()
	traffic.waitForVisits(getVisitsPerCase() * 4 / 5)
	// A recovered miss here would mean that Chromium did not return the pin cookie.
	expect.Len(t, "the recovered misses of pinned pages", slices.DeleteFunc(s.ReadAccessLog(), func(a testenv.AccessRecord) bool { return a.AssetSource == "" }), 0)
	expect.NoError(t, firstTab.importRoute(searchRoute))

	// Without its cookie, a page from the canary sends most of its requests to oldRelease.
	canaryTab := s.openTab()
	canaryTab.visitUntil(t, "a page from the canary", func(v visit) bool { return v.release == newRelease })
	expect.NoError(t, canaryTab.clearCookiesAndCache())
	expect.NoError(t, canaryTab.importRoute(settingsRoute))

	s.promoteCanary(deploy)
	traffic.waitForVisits(10)
	expect.NoError(t, secondTab.importRoute(searchRoute))
	expectNoFailures(t, traffic.stopAfter(getVisitsPerCase()))
}

func testRoll(t *testing.T, s *site) {
	earlyTab, lateTab := s.openPage(oldRelease), s.openPage(oldRelease)
	s.fetchRoute(oldRelease, searchRoute)
	traffic := s.startTraffic()
	traffic.waitForVisits(10)

	// The restart command waits for a file, so the test decides how long each member is down.
	restart := testenv.WriteScript(t, `echo "waiting for $1" >&2; until [ -e "$1" ]; do sleep 0.05; done`)
	roll := s.StartCommand("roll", "app", "--", restart, "{addr}")
	for index, addr := range s.oldAddrs {
		roll.WaitForLog("waiting for " + addr)
		s.killServers(addr)
		if index == 1 { // one member runs each release, and the gateway has no copy of this route
			expect.NoError(t, earlyTab.importRoute(settingsRoute))
			traffic.waitForVisits(getVisitsPerCase() / 2)
		}
		s.startReleaseAt(addr, newRelease)
		fixture.WriteFile(t, filepath.Join(s.Dir, addr), "")
	}
	roll.ExpectExit(0)

	traffic.waitForVisits(10)
	expect.NoError(t, lateTab.importRoute(searchRoute))
	expectNoFailures(t, traffic.stopAfter(getVisitsPerCase()))
}

func testDeploy(t *testing.T, s *site) {
	firstTab, secondTab := s.openPage(oldRelease), s.openPage(oldRelease)
	s.fetchRoute(oldRelease, searchRoute)
	newAddr := s.startRelease(newRelease)
	traffic := s.startTraffic()
	traffic.waitForVisits(getVisitsPerCase() / 3)

	s.MustRun("deploy", "app", newAddr)
	s.killServers(s.oldAddrs...)
	expect.NoError(t, firstTab.importRoute(cartRoute))
	expect.NoError(t, firstTab.importRoute(searchRoute))
	s.waitForAssetFrom("copy")
	// No client has fetched this route, so there is no copy of it.
	expect.ErrorIs(t, firstTab.importRoute(settingsRoute), errFailedImport)

	s.Upgrade()
	traffic.waitForVisits(10)
	expect.NoError(t, secondTab.importRoute(cartRoute))
	expectNoFailures(t, traffic.stopAfter(getVisitsPerCase()))

	s.Stop()
	s.Start()
	expect.NoError(t, secondTab.importRoute(searchRoute))
}

// rollbackGrace is the minimum time for which a rollback still serves the copies that it drops.
const rollbackGrace = time.Second

func testRollback(t *testing.T, s *site) {
	oldTab := s.openPage(oldRelease)
	newAddr := s.startRelease(newRelease)
	s.MustRun("deploy", "app", newAddr)
	s.killServers(s.oldAddrs...)
	undoneTab := s.openPage(newRelease)
	s.startReleaseAt(s.oldAddrs[0], oldRelease)
	traffic := s.startTraffic()
	traffic.waitForVisits(getVisitsPerCase() / 3)

	countBeforeRollback := len(traffic.getVisits())
	s.MustRun("rollback", "app")
	s.killServers(newAddr)
	// A rollback purges the copies of the release that it undoes. This route's assets are therefore no
	// longer available, although every visit fetched them.
	expect.ErrorIs(t, undoneTab.importRoute(cartRoute), errFailedImport)
	expect.NoError(t, oldTab.importRoute(settingsRoute))

	traffic.waitForVisits(10)
	visits := traffic.stopAfter(getVisitsPerCase())
	// On an overloaded machine, a visit that is in progress at the rollback can outlast the grace period.
	laterVisits := slices.DeleteFunc(visits[countBeforeRollback:], func(v visit) bool {
		return v.err != nil && v.release == newRelease && v.duration > rollbackGrace
	})
	expectNoFailures(t, slices.Concat(visits[:countBeforeRollback], laterVisits))
}

func testKeepPrevious(t *testing.T, s *site) {
	oldTab := s.openPage(oldRelease)
	s.MustRun("deploy", "app", s.startRelease(newRelease), "--keep-previous")
	s.fetchRoute(newRelease, cartRoute)

	// No client has fetched any route of oldRelease, so only the standby set has them.
	expect.NoError(t, oldTab.importRoute(cartRoute))
	s.waitForAssetFrom("other_release")
	s.Upgrade()
	expect.NoError(t, oldTab.importRoute(searchRoute))
	s.Stop()
	s.Start()
	expect.NoError(t, oldTab.importRoute(settingsRoute))

	s.MustRun("rollback", "app")
	s.fetchRoute(oldRelease, cartRoute)
}

func testPreview(t *testing.T, s *site) {
	deploy := s.startCanary("0")
	_, query, _ := strings.Cut(s.WaitForDeployPhase(drain.Baking).PreviewURL, "?")
	previewTab := s.openTab()
	// The second URL has no token, so it depends on the cookie that the link has set.
	for _, url := range []string{s.url + "/?" + query, s.url} {
		actual, err := previewTab.loadPage(url)
		expect.NoError(t, err)
		expect.Equal(t, "the release at "+url, actual, newRelease)
	}
	expect.NoError(t, previewTab.importRoute(searchRoute))
	s.fetchRoute(oldRelease, cartRoute)

	s.promoteCanary(deploy)
	expect.NoError(t, previewTab.importRoute(settingsRoute))
}

// testWithoutProtection shows that the other cases can fail, and that the browser's cache does not
// hide a missing asset.
func testWithoutProtection(t *testing.T, s *site) {
	oldTab := s.openPage(oldRelease)
	s.fetchRoute(oldRelease, searchRoute)
	deploy := s.startCanary("20", "--client-error-margin=100") // the missing assets would otherwise fail the canary
	s.openTab().visitUntil(t, "a blank page", func(v visit) bool { return errors.Is(v.err, errBlankPage) })

	s.promoteCanary(deploy)
	expect.ErrorIs(t, oldTab.importRoute(searchRoute), errFailedImport)
}
