package control_test

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// This test measures latency, so it does not run in parallel with others.
func TestShutdown_IdleGatewayExitsImmediately(t *testing.T) {
	g := fixture.Install(t, startSamplePool(t))
	expectLowLatency(t, "from SIGTERM to the exit of every process", func() time.Duration {
		g.Start()
		g.Get("/")
		testenv.WaitUntil(t, "the client connection to close", func() bool { return g.GetStatus().Generations[0].Connections == 0 })
		signalTime := time.Now()
		g.Signal(syscall.SIGTERM)
		g.ExpectExit(0)
		return time.Since(signalTime)
	})
	expect.NoFile(t, g.AdminSocket())
}

func TestShutdown_WaitsForRequestsInFlight(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]func(*fixture.Gateway){
		"SIGTERM":              func(g *fixture.Gateway) { g.Signal(syscall.SIGTERM) },
		"SIGTERM to the group": func(g *fixture.Gateway) { g.SignalGroup(syscall.SIGTERM) },
		"SIGINT to the group":  func(g *fixture.Gateway) { g.SignalGroup(syscall.SIGINT) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, oldRequest := startWithImmovableRequest(t, "")
			g.Upgrade()
			newRequest := g.StartGet(oldRequest.Origin, "/recent")

			signal(g)
			waitUntilListenerClosed(g)
			g.Signal(syscall.SIGTERM) // a service manager may send SIGTERM more than once
			newRequest.Finish()
			expect.Contains(t, g.MustRun("status").Stdout, "The gateway is stopping.")
			oldRequest.Finish()
			expect.Contains(t, g.ExpectExit(0).Stdout, `"target":"/"`, `"/recent"`) // the access log was flushed
		})
	}
}

func TestShutdown_FailsReadinessWhileStillAccepting(t *testing.T) {
	t.Parallel()
	monitorAddr, a := testenv.ReserveAddr(t), testenv.ServeSample(t, "a")
	g := fixture.Start(t, testenv.FormatAppPool(a.Addr)+fixture.FormatMonitor(monitorAddr)+"shutdown: {delay: 2s}")
	probe := func(path string) int { return sendHTTP(monitorAddr, http.MethodGet, path, nil).status }
	expect.Equal(t, "/v1/status on the monitor", probe("/v1/status"), http.StatusNotFound)

	g.MustRun("drain", a.Addr, "--force") // upstream state does not affect readiness
	for upgrade := g.StartCommand("upgrade"); !upgrade.HasExited(); {
		expect.Equal(t, "/readyz during an upgrade", probe("/readyz"), http.StatusOK)
	}
	g.MustRun("undrain", a.Addr)

	signalTime := time.Now()
	g.Signal(syscall.SIGTERM)
	testenv.WaitUntil(t, "/readyz to fail", func() bool { return probe("/readyz") == http.StatusServiceUnavailable })
	expect.Equal(t, "/livez", probe("/livez"), http.StatusOK)
	expect.Equal(t, "a new connection's status", g.Get("/").Status, http.StatusOK)
	g.ExpectExit(0)
	expect.AtLeast(t, "the time from SIGTERM to exit", time.Since(signalTime), 2*time.Second)
}

func TestShutdown_ServesFirstRequestOfAcceptedConnection(t *testing.T) {
	t.Parallel()
	g := startWithSample(t)
	lateClient, unusedClient := g.Dial(), g.Dial()
	g.Signal(syscall.SIGTERM)
	waitUntilListenerClosed(g)
	lateClient.SendRequest(http.MethodPost, "/", "order")
	expect.Equal(t, "Connection", lateClient.ExpectStatus(http.StatusOK).Header("Connection"), "close")
	unusedClient.ExpectClosed() // this read would time out if the gateway waited for shutdown.timeout
	g.ExpectExit(0)
}

func TestShutdown_WaitsForStreamsInOlderGeneration(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g := fixture.StartFIPS(t, fmt.Sprintf(`
		routes: [{pool: sockets}, {path: /events, pool: events}]
		pool_defaults: {stream_grace: 100ms}
		pools: {sockets: {upstreams: [%q]}, events: {upstreams: [%q]}}`, testenv.ServeSample(t, "a").Addr, origin.Addr))
	socket, stream := g.DialWebSocketTLS12("/"), g.StartGet(origin, "/events")
	stream.Send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n")
	response := stream.Client.ReadHead()
	g.Upgrade()

	stop := g.StartCommand("stop")
	socket.ExpectClose(websocket.StatusGoingAway)
	stream.FinishResponse("9\r\ndata: 2\n\n\r\n0\r\n\r\n")
	expect.Equal(t, "the stream", stream.Client.ReadBody(response), "data: 1\n\ndata: 2\n\n")
	stop.ExpectExit(0)
	g.ExpectExit(0)
}

func TestShutdown_AbortsAtDeadlineAndExits3(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g := fixture.InstallTLS(t)
	g.Configure(testenv.FormatAppPool(origin.Addr) + "shutdown: {timeout: 200ms}")
	for code, args := range map[int][]string{3: {"stop", "--json"}, 0: {"stop", "--json", "--allow-cut"}} {
		g.Start(fixture.WithFIPSMode)
		fixture.StartRequest(g.DialTLS13(), origin, http.MethodGet, "/") // stays in the old generation
		g.Upgrade()
		g.StartGet(origin, "/")
		expect.Equal(t, "the result of stop", expect.DecodeJSON[admin.Stopped](t, g.StartCommand(args...).ExpectExit(code).Stdout), admin.Stopped{Cut: 2})
		expect.Contains(t, g.ExpectExit(3).Stderr, "2 aborted")
	}
}

func TestShutdown_SecondSIGINTStopsImmediately(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "shutdown: {delay: 1m, timeout: 2m}")
	g.StartGet(origin, "/")
	g.SignalGroup(syscall.SIGINT)
	g.WaitForLog("stopping")
	g.SignalGroup(syscall.SIGINT)
	expect.Contains(t, g.ExpectExit(3).Stderr, "1 aborted")
}

func TestSIGTERM_CancelsUpgradeInProgress(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "")
	request, barrier := g.StartGet(origin, "/"), g.InstallStartBarrier()
	upgrade := g.StartCommand("upgrade")
	successorPID := barrier.WaitForSuccessor()

	g.Signal(syscall.SIGTERM)
	expect.Contains(t, upgrade.ExpectExit(1).Stderr, "stopping")
	fixture.WaitUntilReaped(t, successorPID)
	g.ExpectCommandError(1, "stopping", "upgrade")
	request.Finish()
	g.ExpectExit(0)
}

func TestSIGTERM_IsGracefulAtEveryUpgradeStep(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g := fixture.Install(t, testenv.FormatAppPool(origin.Addr))
	const stepCount = 12
	for step := range stepCount {
		g.Start()
		duration := expect.DecodeJSON[admin.Upgraded](t, g.MustRun("upgrade", "--json").Stdout).Took
		request := g.StartGet(origin, "/")
		g.SignalGroup(syscall.SIGHUP)
		// The sleep spreads the signals over the duration of an upgrade.
		time.Sleep(time.Duration(float64(duration) * float64(time.Second) * 1.2 * float64(step) / stepCount))
		g.SignalGroup(syscall.SIGTERM)
		waitUntilListenerClosed(g)
		request.Finish()
		g.ExpectExit(0)
	}
}

func TestGroupSignals_DoNotKillStartingSuccessor(t *testing.T) {
	t.Parallel()
	g := startWithSample(t)
	load := g.StartLoad(loadgen.ClientGroup{Count: 2, Method: http.MethodPost, ThinkTime: time.Millisecond})
	testenv.WaitUntil(t, "ten upgrades", func() bool {
		g.SignalGroup(syscall.SIGHUP)
		g.SignalGroup(syscall.SIGUSR1)
		return len(g.FindLogLines(`"serving"`)) > 10
	})
	load.ExpectNoFailures()
	expect.Len(t, "the log lines of failed upgrades", g.FindLogLines("the upgrade failed"), 0)
	g.SignalGroup(syscall.SIGTERM)
	g.ExpectExit(0)
}

func TestRun_RejectsSecondSupervisor(t *testing.T) {
	t.Parallel()
	g := startWithSample(t)
	g.ExpectCommandError(1, fmt.Sprintf("(pid %d) is already running", g.PID()), "run")
	g.Upgrade()
	expectServedBy(g, "a")

	g.MustRun("stop")
	g.Start() // stop returns only after state_dir is unlocked
	expectServedBy(g, "a")
}
