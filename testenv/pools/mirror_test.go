package pools

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

func TestMirror_UsesServingGenerationsMembers(t *testing.T) {
	t.Parallel()
	for name, format := range map[string]string{
		"same pool":     "pools: {app: {upstreams: [%[2]s]}}",
		"checked pool":  "pools: {app: {upstreams: [%[2]s], health: true}}",
		"renamed pool":  "routes: [{pool: shop}]\npools: {shop: {upstreams: [%[2]s]}}",
		"changed route": "routes: [{pool: green}]\npools: {app: {upstreams: [%[1]s]}, green: {upstreams: [%[2]s]}}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			green := testenv.ServeSample(t, "green")
			gateway, blueAddr, client := startWithBlueUpstream(t)
			gateway.reloadConfig(fmt.Sprintf(format, blueAddr, green.Addr))
			expectServedBy(t, client, "green")
		})
	}
}

func TestMirror_KeepsDeployedMembersOfRemovedPool(t *testing.T) {
	t.Parallel()
	blue, green := testenv.ServeSample(t, "blue"), testenv.ServeSample(t, "green")
	gateway := startReloadableGateway(t, testenv.FormatAppPool(blue.Addr))
	gateway.MustRun("deploy", "app", green.Addr)
	client := gateway.dialServingGeneration()
	gateway.Configure("routes: [{respond: 404}]")
	gateway.MustRun("upgrade", "--force")
	gateway.waitForReports()
	expectServedBy(t, client, "green")
}

func TestMirror_QueuedHTTP2RequestUsesAddedMember(t *testing.T) {
	t.Parallel()
	const longHoldTimeout = "pool_defaults: {hold: {timeout: 15s}}\n"
	gateway := startReloadableGateway(t, longHoldTimeout+testenv.FormatAppPool(testenv.ReserveAddr(t)))
	transport := &http.Transport{TLSClientConfig: gateway.CA.NewClientConfig("app"), ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	result := make(chan string, 1)
	go func() {
		response, err := (&http.Client{Transport: transport}).Post("https://"+gateway.TLSAddr, "", nil)
		if err != nil {
			result <- err.Error()
			return
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		result <- fmt.Sprint(response.Proto, " ", response.Status, " ", string(body))
	}()
	gateway.WaitForQueueLength(1)
	gateway.reloadConfig(longHoldTimeout + testenv.FormatAppPool(testenv.ServeSample(t, "green").Addr))
	expect.Contains(t, <-result, "HTTP/2.0 200", "green")
}

func TestMirror_RetryUsesAddedMember(t *testing.T) {
	t.Parallel()
	blue := testenv.NewOrigin(t)
	gateway := startReloadableGateway(t, testenv.FormatAppPool(blue.Addr))
	client := gateway.DialTLS13()
	client.SendRequest(http.MethodGet, "/", "")
	blue.WaitForRequest()
	gateway.reloadConfig(testenv.FormatAppPool(testenv.ServeSample(t, "green").Addr))
	blue.Stop()
	expectResponseFromUpstream(t, client, "green")
}

func TestMirror_StopsHealthChecksAndClosesIdleConnections(t *testing.T) {
	t.Parallel()
	var oldChecks, newChecks atomic.Int64
	server := testenv.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/old":
			oldChecks.Add(1)
		case "/new":
			newChecks.Add(1)
		}
	}))
	formatConfig := func(path string) string {
		return testenv.FormatAppPool(server.Addr) + "    health: {interval: 20ms, path: " + path + "}"
	}
	gateway := startReloadableGateway(t, formatConfig("/old"))
	gateway.dialServingGeneration()
	gateway.reloadConfig(formatConfig("/new"))

	initialCount, targetCount := oldChecks.Load(), newChecks.Load()+20
	testenv.WaitUntil(t, "20 checks by the serving generation", func() bool { return newChecks.Load() >= targetCount })
	expect.AtMost(t, "checks by the older generation", oldChecks.Load()-initialCount, 1) // one may have been in progress
	testenv.WaitUntil(t, "the idle connection to close", func() bool { return server.OpenConnectionCount() == 0 })
	expect.Equal(t, "the generation count", len(gateway.GetStatus().Generations), 2)
}

func TestMirror_UsesServingGenerationsHealth(t *testing.T) {
	t.Parallel()
	failing := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/health" {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		sampleapp.App{Name: "failing"}.ServeHTTP(w, r)
	}))
	pool := testenv.FormatAppPool(failing.Addr, testenv.ServeSample(t, "healthy").Addr)
	gateway := startReloadableGateway(t, pool)
	clients := []*testenv.Client{gateway.dialServingGeneration(), gateway.dialServingGeneration()}
	gateway.reloadConfig(pool + "    health: {interval: 20ms}")
	gateway.WaitForState(failing.Addr, upstream.StateFailing)
	gateway.waitForReports()
	for _, client := range clients {
		expectServedBy(t, client, "healthy")
	}
}

// After the serving generation is replaced, some generation must still run the health check. Otherwise
// the oldest generation could not use the undrained upstream again.
func TestMirror_AppliesUndrainAfterServingGenerationIsReplaced(t *testing.T) {
	t.Parallel()
	for name, replaceServing := range map[string]func(reloadableGateway){
		"crash": func(g reloadableGateway) {
			expect.NoError(g.T, syscall.Kill(g.GetServingPID(), syscall.SIGKILL))
			g.WaitForLog("serving", `"generation":3`)
		},
		"rollback to the last release": func(g reloadableGateway) {
			g.SwapBinary(testenv.BuildReleasedBinary(g.T))
			g.Upgrade()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			green := testenv.ServeSample(t, "green")
			gateway, _, client := startWithBlueUpstream(t)
			gateway.reloadConfig(testenv.FormatAppPool(green.Addr))
			replaceServing(gateway)
			gateway.MustRun("drain", green.Addr, "--force")
			gateway.MustRun("undrain", green.Addr)
			expectServedBy(t, client, "green")
		})
	}
}

func TestMirror_PreviousReleaseAppliesDeploy(t *testing.T) {
	t.Parallel()
	blue, green := testenv.ServeSample(t, "blue"), testenv.ServeSample(t, "green")
	gateway := startReloadableGateway(t, testenv.FormatAppPool(blue.Addr))
	gateway.SwapBinary(testenv.BuildReleasedBinary(t))
	gateway.Upgrade()
	client := gateway.dialServingGeneration()
	gateway.SwapBinary(testenv.BuildBinary(t))
	gateway.Upgrade()
	gateway.MustRun("deploy", "app", green.Addr)
	expectServedBy(t, client, "green")
}

func TestMirror_UsesTLSSettingsOfNewMembers(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	green := httptest.NewUnstartedServer(sampleapp.App{Name: "green"})
	green.TLS = ca.Issue("green.test").NewServerConfig()
	green.StartTLS()
	defer green.Close()

	gateway, _, client := startWithBlueUpstream(t)
	gateway.reloadConfig(fmt.Sprintf("pools: {app: {upstreams: [%q], tls: {ca: %q, server_name: green.test}}}", green.URL, ca.Path))
	expectServedBy(t, client, "green")
}

func TestMirror_IgnoresRouteWithChangedRules(t *testing.T) {
	t.Parallel()
	for name, routes := range map[string]string{
		"allow":           "{pool: green, allow: 10.0.0.0/8}",
		"blocked path":    "{pool: green}, {path: /admin, respond: 404}",
		"request headers": "{pool: green, request_headers: {remove: [X-User]}}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			green := testenv.ServeSample(t, "green")
			gateway, blueAddr, client := startWithBlueUpstream(t)
			gateway.reloadConfig(fmt.Sprintf("routes: [%s]\npools: {app: {upstreams: [%s]}, green: {upstreams: [%s]}}", routes, blueAddr, green.Addr))
			expectServedBy(t, client, "blue")
		})
	}
}

func TestMirror_DrainAndRemovalCoverMirroredMember(t *testing.T) {
	t.Parallel()
	for _, command := range [][]string{{"drain"}, {"remove", "shop"}} {
		t.Run(command[0], func(t *testing.T) {
			t.Parallel()
			green := testenv.NewOrigin(t)
			gateway, _, running := startWithBlueUpstream(t)
			idle := gateway.dialServingGeneration()
			gateway.reloadConfig(fmt.Sprintf("routes: [{pool: shop}]\npools: {shop: {upstreams: [%s]}}", green.Addr))
			running.SendRequest(http.MethodPost, "/", "body")
			green.WaitForRequest()

			gateway.MustRun("add", "shop", testenv.ServeSample(t, "spare").Addr)
			result := gateway.Run(append(command, green.Addr, "--timeout", "200ms")...)
			expect.Contains(t, result.Stdout+result.Stderr, "1 aborted")
			running.ExpectStatus(http.StatusBadGateway)
			expectServedBy(t, idle, "spare")
		})
	}
}
