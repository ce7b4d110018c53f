package control_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

// This test measures latency, so it does not run in parallel with others.
func TestDrain_ReturnsWhenLastRequestEnds(t *testing.T) {
	for name, upgradeCount := range map[string]int{"the serving generation": 0, "an older generation": 2} {
		expectLowLatency(t, "from the last response in "+name+" to the exit of drain", func() time.Duration {
			g, request := startWithImmovableRequest(t, "")
			defer g.Kill()
			origin := request.Origin
			for range upgradeCount {
				g.Upgrade()
			}
			command := g.StartDrain(origin.Addr)
			expect.Equal(t, "the requests in flight", g.ExpectDrainPending(origin.Addr).InFlight, 1)

			endTime := time.Now()
			request.Finish()
			fixture.ExpectDrained(t, command, 0, drain.Outcome{Finished: 1})
			return time.Since(endTime)
		})
	}
}

// formatSharedPools returns the config of two pools that both contain a and b. The health check
// interval is short, so that a test detects checks that continue after a drain.
func formatSharedPools(a, b string) string {
	return fmt.Sprintf(`
		routes: [{pool: web}, {path: /api, pool: api}]
		pool_defaults: {health: {path: /health, interval: 10ms}}
		pools: {web: {upstreams: [%[1]q, %[2]q]}, api: {upstreams: [%[2]q, %[1]q]}}`, a, b)
}

func TestDrain_StopsAllTrafficToUpstream(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b")
	g := fixture.Start(t, formatSharedPools(a.Addr, b.Addr))
	clients := []loadgen.ClientGroup{
		{Count: 3, Method: http.MethodPost, ResponseDelay: 5 * time.Millisecond},
		{Count: 3, Method: http.MethodPost, ResponseDelay: 5 * time.Millisecond, Path: "/api"},
	}
	g.WaitForState(a.Addr, upstream.StateReady)
	load := g.StartLoad(clients...)
	load.WaitForRequests(5)

	drained := expect.DecodeJSON[[]drain.Progress](t, g.MustRun("drain", a.Addr, "--json").Stdout)[0]
	expect.Equal(t, "the pools covered", fmt.Sprint(drained.Pools), "[web api]")
	testenv.WaitUntil(t, "the connections to a to close", func() bool { return a.OpenConnectionCount() == 0 })
	connectionCount, requestCount := a.ConnectionCount(), a.RequestCount()
	expectNoTraffic := func(when string) {
		t.Helper()
		load.WaitForRequests(10)
		if a.ConnectionCount() != connectionCount || a.RequestCount() != requestCount {
			t.Fatalf("%s, a received %d more connections and %d more requests", when, a.ConnectionCount()-connectionCount, a.RequestCount()-requestCount)
		}
	}
	expectNoTraffic("after the drain")
	g.Upgrade()
	expectNoTraffic("after an upgrade")
	if len(load.ExpectNoFailures().FilterByUpstream("a")) == 0 {
		t.Fatal("a received no requests before the drain")
	}

	g.KillAndRestart()
	g.WaitForLog("restored an operation", "drain of "+a.Addr)
	load = g.StartLoad(clients...)
	expectNoTraffic("after kill -9")
	g.MustRun("undrain", a.Addr)
	load.ExpectNoFailures()
	expectServedBy(g, "a", "b")
}

func TestDrain_WaitsForEveryPool(t *testing.T) {
	t.Parallel()
	g, web, api := startRequestsInTwoPools(t)
	origin := web.Origin
	command := g.StartDrain(origin.Addr)
	web.Finish()
	expect.Equal(t, "the requests in flight", g.ExpectDrainPending(origin.Addr).InFlight, 1)
	api.Finish()
	fixture.ExpectDrained(t, command, 0, drain.Outcome{Finished: 2})
	web.ExpectClosed()
	api.ExpectClosed()
}

func TestDrain_AppliesToOldGenerationConnections(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b")
	g := fixture.StartFIPS(t, testenv.FormatAppPool(a.Addr))
	client := g.DialTLS12()
	client.SendRequest(http.MethodGet, "/", "")
	client.ExpectStatus(http.StatusOK)
	g.Upgrade()
	g.MustRun("add", "app", b.Addr)
	g.MustRun("drain", a.Addr)
	testenv.WaitUntil(t, "the old generation's idle connection to a to close", func() bool { return a.OpenConnectionCount() == 0 })

	client.SendRequest(http.MethodPost, "/", "order")
	expect.Equal(t, "the upstream", expect.DecodeJSON[sampleapp.EchoResponse](t, client.ExpectStatus(http.StatusOK).Body).Upstream, "b")
}

func TestDrain_AppliesToStartingSuccessor(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b")
	g := fixture.Start(t, formatSharedPools(a.Addr, b.Addr))
	g.WaitForState(b.Addr, upstream.StateReady)
	barrier := g.InstallStartBarrier()
	upgrade := g.StartCommand("upgrade")
	barrier.WaitForSuccessor()
	g.MustRun("drain", a.Addr, "--force")
	testenv.WaitUntil(t, "the connections to a to close", func() bool { return a.OpenConnectionCount() == 0 })
	requestCount := a.RequestCount()
	barrier.Release()
	upgrade.ExpectExit(0)
	expectServedBy(g, "b")
	expect.Equal(t, "the count of requests and health checks at upstream a", a.RequestCount(), requestCount)
}

// A client that never retries sends drains continuously, so some arrive at each step of an upgrade.
func TestDrain_IsNotLostDuringUpgrades(t *testing.T) {
	t.Parallel()
	g := startWithSample(t)
	var drainClients sync.WaitGroup
	defer drainClients.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var acknowledgedCount atomic.Int32
	for i := range 2 {
		drainClients.Go(func() {
			for port := 1; ctx.Err() == nil; port++ {
				target := fmt.Sprintf("127.0.%d.9:%d", i, port) // not a member of any pool, so it is never dialed
				if response := sendHTTP(g.AdminSocket(), http.MethodPut, "/v1/drains/"+target+"?force=true", nil); response.status != http.StatusOK {
					t.Errorf("drain %s: %+v", target, response)
					return
				}
				acknowledgedCount.Add(1)
			}
		})
	}
	for range 8 {
		g.Upgrade()
	}
	stop()
	drainClients.Wait()
	g.KillAndRestart()
	t.Logf("%d drains during 8 upgrades", acknowledgedCount.Load())
	expect.Len(t, "the list of drains", g.GetStatus().Orders, int(acknowledgedCount.Load()))
}

func TestDrain_WaitContinuesAcrossUpgrades(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "")
	first := g.StartGet(origin, "/")
	g.Upgrade()
	second, third := g.StartGet(origin, "/"), g.StartGet(origin, "/")
	response := sendPutAsync(g, "/v1/drains/"+origin.Addr+"?force=true")
	g.WaitForState(origin.Addr, upstream.StateDraining)
	command := g.StartDrain(origin.Addr)
	command.WaitForLog("3 in flight") // an older generation applies the drain asynchronously

	first.Finish()
	first.Client.Close()
	g.WaitForGenerations(2)
	second.Finish()
	for range 3 {
		g.Upgrade()
	}
	g.WaitForGenerations(2, 5) // a pending wait does not keep generations 3 and 4 running
	third.Finish()
	fixture.ExpectDrained(t, command, 0, drain.Outcome{Finished: 3})
	expect.Contains(t, (<-response).body, `"done":true`, `"finished":3`)
}

func TestAdminAPI_ForwardsWaitAfterLingerTimeout(t *testing.T) {
	t.Parallel()
	closedAddr := testenv.ReserveAddr(t)
	g := fixture.Start(t, testenv.FormatAppPool(testenv.ReserveAddr(t))+"upgrade: {linger: 1ms}")
	response := sendPutAsync(g, "/v1/pools/app/upstreams/"+closedAddr+"?wait=2s")
	g.WaitForState(closedAddr, upstream.StateChecking)
	g.Upgrade()
	g.WaitForLog("stopping a lingering generation")
	expect.Contains(t, (<-response).body, "is not ready after 2s")
	g.WaitForGenerations(2)
}

func TestDrain_FindsAddressOnlyInOldGeneration(t *testing.T) {
	t.Parallel()
	g, request := startWithImmovableRequest(t, "")
	origin := request.Origin
	g.WriteConfig(testenv.FormatAppPool(testenv.ServeSample(t, "b").Addr))
	g.Upgrade()
	expect.Equal(t, "the state", g.GetUpstream(origin.Addr).State, upstream.StateDraining)

	command := g.StartCommand("drain", origin.Addr, "--json")
	command.WaitForLog("draining", "1 in flight") // an older generation applies the drain asynchronously
	g.ExpectDrainPending(origin.Addr)
	request.Finish()
	fixture.ExpectDrained(t, command, 0, drain.Outcome{Finished: 1})
}

// startWithFrozenGeneration returns a gateway whose older generation has a request in flight and has
// been stopped with SIGSTOP.
func startWithFrozenGeneration(t *testing.T) (g *fixture.Gateway, request fixture.PendingRequest, pid int) {
	g, request = startWithImmovableRequest(t, "")
	pid = g.GetServingPID()
	g.Upgrade()
	expect.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	return g, request, pid
}

func TestDrain_WaitsForFrozenGeneration(t *testing.T) {
	t.Parallel()
	g, request, pid := startWithFrozenGeneration(t)
	command := g.StartDrain(request.Origin.Addr)
	g.Upgrade()
	expect.Contains(t, fmt.Sprint(g.ExpectDrainPending(request.Origin.Addr).Waiting), fmt.Sprintf("generation 1 (pid %d)", pid))
	expect.Equal(t, "the state", g.GetUpstream(request.Origin.Addr).State, upstream.StateDraining)

	expect.NoError(t, syscall.Kill(pid, syscall.SIGCONT))
	testenv.WaitUntil(t, "the old generation's report", func() bool { return g.GetStatus().Orders[0].InFlight == 1 })
	request.Finish()
	fixture.ExpectDrained(t, command, 0, drain.Outcome{Finished: 1})
}

func TestDrain_KillsUnresponsiveGenerationAfterDeadline(t *testing.T) {
	t.Parallel()
	g, request, pid := startWithFrozenGeneration(t)
	drained := fixture.ExpectDrained(t, g.StartDrain(request.Origin.Addr, "--timeout", "300ms"), 3, drain.Outcome{Killed: 1})
	t.Logf("with a timeout of 300ms, the drain took %v", drained.Took)
	expect.AtLeast(t, "the drain's duration in seconds (timeout plus kill grace)", drained.Took, 2.3)
	request.ExpectClosed()
	fixture.WaitUntilReaped(t, pid)
	g.WaitForGenerations(2)
}

func TestDrain_CountsRequestsOfCrashedGenerationAsAborted(t *testing.T) {
	t.Parallel()
	g, request := startWithImmovableRequest(t, "")
	oldPID := g.GetServingPID()
	g.Upgrade()
	command := g.StartDrain(request.Origin.Addr)
	testenv.WaitUntil(t, "the old generation's report", func() bool { return g.GetStatus().Orders[0].InFlight == 1 })
	expect.NoError(t, syscall.Kill(oldPID, syscall.SIGKILL))
	fixture.ExpectDrained(t, command, 3, drain.Outcome{Cut: 1})
}

func TestDrain_WaitsForOrphanedGenerations(t *testing.T) {
	t.Parallel()
	g, lingeringRequest := startWithImmovableRequest(t, "")
	origin := lingeringRequest.Origin
	g.Upgrade()
	servingRequest := g.StartGet(origin, "/")
	orphans := g.Process
	g.KillWithoutChildren()
	orphans.WaitForLog("the supervisor has exited", `"generation":2`)

	g.StartAsync()
	g.WaitForLog(`"serving"`)
	expect.Equal(t, "the old generation's state", g.GetStatus().Generations[1].State, admin.Orphaned)
	command := g.StartDrain(origin.Addr)
	servingRequest.Finish()
	g.ExpectDrainPending(origin.Addr)
	lingeringRequest.Finish()
	if progress := expect.DecodeJSON[[]drain.Progress](t, command.ExpectExit(0).Stdout)[0]; !progress.Done || progress.Finished == 0 {
		t.Fatalf("the drain ended as %+v", progress)
	}
	orphans.WaitForExit()
}

func TestRestart_KillsFrozenOrphanThatHoldsJournalLock(t *testing.T) {
	t.Parallel()
	g, a := startWithTwoUpstreams(t, withNewSession)
	g.MustRun("drain", a.Addr)
	expect.NoError(t, syscall.Kill(g.GetServingPID(), syscall.SIGSTOP))
	orphans := g.Process
	g.KillWithoutChildren()

	g.StartAsync()
	g.WaitForLog(`"serving"`)
	orphans.WaitForExit()
	expectServedBy(g, "b")
}

func TestDrain_RemovesStaleLockFileWithoutKilling(t *testing.T) {
	t.Parallel()
	g, a, _ := startWithSpareUpstream(t)
	staleLockPath := g.StateDir + "/generations/1-stale.lock"
	fixture.WriteFile(t, staleLockPath, "")
	fixture.ExpectDrained(t, g.StartCommand("drain", a.Addr, "--force", "--timeout", "0s", "--json"), 0, drain.Outcome{})
	expect.NoFile(t, staleLockPath)
}

func TestDrain_AbortsRequestsAtDeadline(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "")
	oldRequest := fixture.StartRequest(g.Dial(), origin, "POST", "/")
	g.Upgrade()
	newRequest := fixture.StartRequest(g.Dial(), origin, "POST", "/")
	allowCutCommand := g.StartDrain(origin.Addr, "--allow-cut")

	// Repeating the drain with a shorter timeout moves its deadline earlier.
	fixture.ExpectDrained(t, g.StartCommand("drain", origin.Addr, "--timeout", "100ms", "--json"), 3, drain.Outcome{Cut: 2})
	fixture.ExpectDrained(t, allowCutCommand, 0, drain.Outcome{Cut: 2})
	for _, request := range []fixture.PendingRequest{oldRequest, newRequest} {
		expect.AtLeast(t, "the status of an aborted request", request.Client.ReadResponse().Status, 500)
	}
}

func TestDrain_ClosesWebSocketInOldGeneration(t *testing.T) {
	t.Parallel()
	a := testenv.ServeSample(t, "a")
	g := fixture.StartFIPS(t, testenv.FormatAppPool(a.Addr)+"pool_defaults: {stream_grace: 100ms}")
	socket := g.DialWebSocketTLS12("/")
	g.Upgrade()
	command := g.StartDrain(a.Addr)
	socket.ExpectClose(websocket.StatusGoingAway)
	fixture.ExpectDrained(t, command, 0, drain.Outcome{Reconnected: 1})
}

func TestUndrain_FailsPendingDrainCommand(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "")
	request := g.StartGet(origin, "/")
	command := g.StartDrain(origin.Addr)
	g.MustRun("undrain", origin.Addr, "--no-wait")
	expect.Contains(t, command.ExpectExit(1).Stderr, "canceled")
	request.Finish()
}

func TestDrain_ExpiresAcrossRestart(t *testing.T) {
	t.Parallel()
	g, a := startWithTwoUpstreams(t)
	expiryTime := expect.DecodeJSON[[]drain.Progress](t, g.MustRun("drain", a.Addr, "--for", "1500ms", "--json").Stdout)[0].Until
	g.KillAndRestart()
	g.WaitForState(a.Addr, upstream.StateReady)
	expect.AtMost(t, "the time until the drain's expiry", time.Until(expiryTime), 0)
	expectServedBy(g, "a", "b")
}
