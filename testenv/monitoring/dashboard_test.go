package monitoring

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestDashboard_DrainsAndUndrainsByKeyboard(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a").Addr, testenv.ServeSample(t, "b").Addr
	g, origin := startWithDashboard(t, testenv.FormatAppPool(a, b))
	page := openDashboard(t, origin)

	page.focusWithTab("Drain " + a)
	page.pressKeys(kb.Enter)
	page.waitForText("#drains .badge", "drained")
	page.waitForValue(focusedLabel, "Undrain "+a)

	page.focusWithTab("Drain " + b)
	page.pressKeys(kb.Enter)
	page.waitForText("dialog", "the last ready upstream")
	page.pressKeys(kb.Escape)
	page.waitForValue("document.activeElement.ariaLabel + document.activeElement.ariaDisabled", "Drain "+b+"null")
	expect.Equal(t, "the upstream after a drain of a and a canceled drain of b", fixture.DecodeUpstreamName(t, g.Get("/")), "b")
	page.pressKeys(kb.Enter)
	page.waitForText("dialog", "the last ready upstream")
	page.focusWithTab("Drain anyway")
	page.pressKeys(kb.Enter)
	page.waitForText(".pool", "0 of 2 ready")

	page.focusWithTab("Undrain " + a)
	page.pressKeys(" ")
	page.waitForText(".pool", "1 of 2 ready")
	page.waitForText("#events", "canceled the drain of "+a)
}

func TestDashboard_ContinuesAcrossUpgradesAndRestart(t *testing.T) {
	t.Parallel()
	g, origin := startWithDashboard(t, testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr))
	page := openDashboard(t, origin)
	load := g.StartLoad(loadgen.ClientGroup{Count: 3, ResponseDelay: 100 * time.Millisecond})
	page.evaluate(`new MutationObserver(() => window.hasLinkChanged = true).observe(document.querySelector("#connection-status"), {childList: true})`)
	for generation := 2; generation <= 4; generation++ {
		g.Upgrade()
		page.waitForText("#events", fmt.Sprintf("generation %d serves", generation))
	}
	const plotValues = `[...document.querySelectorAll(".plot strong")].map(e => parseFloat(e.textContent))`
	page.waitForValue(plotValues+`.every((n, i) => [n > 0 && n < 40, n == 0, n == 3, n >= 100][i])`, "true")
	page.waitForValue(`document.querySelector(".plot .upgrades").getAttribute("d")`, "V100")
	page.waitForValue(`document.querySelector("#events").innerText.match(/generation \d serves/g).length`, "4")
	page.waitForValue("window.hasLinkChanged", "undefined")
	load.ExpectNoFailures()

	g.Stop()
	page.waitForText("#connection-status", "no response")
	g.Start()
	page.waitForText("#connection-status", "live")
	page.waitForValue(`document.querySelector("#events").innerText.match(/generation \d serves/g).length`, "1")
}

func TestDashboard_ShowsWhyOldGenerationRemains(t *testing.T) {
	t.Parallel()
	upstream := testenv.NewOrigin(t)
	g, origin := startWithDashboard(t, testenv.FormatAppPool(upstream.Addr)+"shutdown: {timeout: 10m}")
	page := openDashboard(t, origin)
	g.StartGet(upstream, "/")
	fixture.WriteFile(t, g.ConfigPath, strings.Replace(fixture.ReadFile(t, g.ConfigPath), g.Addr, testenv.ReserveAddr(t), 1))
	g.Upgrade()
	page.waitForText("#generations", "1 connection remaining: the new config rejects the listener or the client")
}

func TestDashboard_RequiresToken(t *testing.T) {
	t.Parallel()
	app := testenv.ServeSample(t, "a").Addr
	g, origin := startWithDashboard(t, testenv.FormatAppPool(app))
	page := openDashboard(t, origin)
	page.waitForValue(`location.href.endsWith("/dashboard/") && document.cookie == ""`, "true")
	page.run(chromedp.Reload())
	page.waitForText(".pool", app)

	g.WriteAdminToken("s3cret-too")
	g.Upgrade()
	page.waitForText("#sign-in-error", "did not accept")
	page.waitForValue(fmt.Sprintf("document.body.innerText.includes(%q)", app), "false")
	page.pressKeys("s3cret-too" + kb.Enter)
	page.waitForText(".pool", app)

	page.run(chromedp.WaitEvent(cdppage.LoadEventFired, nil, chromedp.Click(chromedp.CSS("#sign-out"))))
	page.waitForText("#sign-in", "Admin token")
	page.waitForValue("sessionStorage.length", "0")
}

func TestDashboard_EscapesMarkupInNames(t *testing.T) {
	t.Parallel()
	const markup = "<img src=x onerror=alert(1)>"
	socket := "unix:" + filepath.Join(testenv.TempDir(t), "<u>?a#b%2F&.sock")
	testenv.ServeAt(t, socket, http.NotFoundHandler())
	app := testenv.ServeSample(t, "a").Addr
	g, origin := startWithDashboard(t, fmt.Sprintf("routes: [{host: app, pool: __proto__}]\npools: {__proto__: {upstreams: [%q, %q]}}", socket, app))
	page := openDashboard(t, origin)

	page.run(chromedp.Click(chromedp.CSS(fmt.Sprintf("button[aria-label=%q]", "Drain "+socket))))
	page.waitForText("#drains", socket)
	g.MustRun("drain", app, "--force", "--reason", markup)
	page.waitForText("#drains", markup)
	client := g.Dial()
	client.Send("GET /<u><script>alert(1)</script> HTTP/1.1\r\nHost: other\r\n\r\n")
	client.ExpectStatus(http.StatusNotFound)
	page.waitForText("#events", "/<u><script>alert(1)</script>")
	page.waitForText("#pool-select", "__proto__")
	expect.Equal(t, "the count of injected elements", page.evaluate(`document.querySelectorAll("main :is(img, u, script)").length`), "0")
}

func TestDashboard_RejectsCrossOriginRequests(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a").Addr, testenv.ServeSample(t, "b").Addr
	g, origin := startWithDashboard(t, testenv.FormatAppPool(a, b))
	otherSite := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!doctype html><iframe name="frame"></iframe><form method="post" target="frame"></form>`)
	}))
	// The operator signs in, and then opens the other site in the same tab.
	page := openTab(t)
	page.run(chromedp.Navigate(origin + "/#token=" + token))
	page.waitForText("#connection-status", "live")
	page.run(chromedp.Navigate("http://" + otherSite.Addr))
	page.evaluate(fmt.Sprintf(`Object.assign(window, {gateway: %q, target: %q, token: %q})`, origin, a, token))

	const loaded = `new Promise(resolve => document.querySelector("iframe").onload = () => resolve("loaded"))`
	for attempt, expected := range map[string]string{
		`sessionStorage.length + document.cookie`:                                                                  "0",
		`fetch(gateway + "/v1/status", {credentials: "include"}).catch(e => e.name)`:                               "TypeError",
		`fetch(gateway + "/v1/drains/" + target, {method: "PUT"}).catch(e => e.name)`:                              "TypeError",
		`fetch(gateway + "/v1/stop", {method: "POST", mode: "no-cors", credentials: "include"}).then(r => r.type)`: "opaque",
		// A cross-origin request fails even with the correct token.
		`fetch(gateway + "/v1/drains/" + target, {method: "PUT", headers: {Authorization: "Bearer " + token}}).catch(e => e.name)`: "TypeError",
		`Object.assign(document.forms[0], {action: gateway + "/v1/upgrade"}).submit(), ` + loaded:                                  "loaded",
	} {
		expect.Equal(t, attempt, page.evaluate(attempt), expected)
	}
	page.evaluate(`document.querySelector("iframe").src = gateway + "/dashboard/", ` + loaded)
	testenv.WaitUntil(t, "the browser to refuse the frame", func() bool {
		page.mu.Lock()
		defer page.mu.Unlock()
		return strings.Contains(strings.Join(page.pageErrors, "\n"), "frame-ancestors")
	})

	if s := g.GetStatus(); len(s.Orders) > 0 || s.Stopping || s.Generation != 1 {
		t.Errorf("a cross-origin request changed the gateway's status: %+v", s)
	}
}

func TestDashboard_SupportsColorSchemesAndNarrowViewport(t *testing.T) {
	t.Parallel()
	_, origin := startWithDashboard(t, testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr))
	page := openDashboard(t, origin)
	for scheme, isBright := range map[string]string{"light": "true", "dark": "false"} {
		media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
		_, err := chromedp.Call(page.ctx, emulation.SetEmulatedMedia, media)
		expect.NoError(t, err)
		page.waitForValue(`getComputedStyle(document.body).backgroundColor.match(/\d+/g).every(n => n > 128)`, isBright)
	}
	page.run(chromedp.EmulateViewport(375, 700))
	page.waitForValue(`document.documentElement.scrollWidth <= 375 && document.querySelector("td .badge").offsetHeight < 30`, "true")
}

func TestDashboard_ShowsDeployAndPause(t *testing.T) {
	t.Parallel()
	old, next := testenv.ServeSample(t, "old").Addr, testenv.ReserveAddr(t)
	g, origin := startWithDashboard(t, testenv.FormatAppPool(old))
	page := openDashboard(t, origin)
	g.StartLoad(loadgen.ClientGroup{Count: 4, ThinkTime: 5 * time.Millisecond})

	g.StartCommand("deploy", "app", next, "--canary", "50", "--bake", "1h")
	page.waitForText(".deploy", "Waiting: "+next)
	testenv.ServeAt(t, next, sampleapp.App{Name: "next"})
	page.waitForText(".deploy .badge", "baking")
	page.waitForText(".deploy", "New set: 0 of")

	g.MustRun("rollback", "app")
	g.MustRun("deploy", "app", next)
	g.MustRun("pause", "app")
	page.waitForText(".deploy .badge", "done")
	page.waitForText(".pool", "4 queued")
	page.waitForText(".pool", "paused")
	g.MustRun("resume", "app")
}

func TestDashboard_ShowsPreviewAndStandby(t *testing.T) {
	t.Parallel()
	old, next := testenv.ServeSample(t, "old").Addr, testenv.ServeSample(t, "next").Addr
	g, origin := startWithDashboard(t, testenv.FormatAppPool(old))
	page := openDashboard(t, origin)

	g.MustRun("deploy", "app", next, "--canary", "0", "--keep-previous", "--no-wait")
	page.waitForText(".deploy", "until promote or rollback")
	page.waitForValue(`document.querySelector(".deploy a:not([hidden])")?.href`, g.WaitForDeployPhase(drain.Baking).PreviewURL)

	g.MustRun("promote", "app")
	page.waitForText(".pool", "1 of 1 ready · 1 on standby")
	page.waitForValue(`document.querySelector(".deploy .badge").dataset.tone`, "good")
}
