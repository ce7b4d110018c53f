package control_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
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

func startMixedLoad(g *fixture.Gateway) *testenv.Load {
	return g.StartLoad(
		loadgen.ClientGroup{Count: 4, Method: http.MethodPost, BodySize: 2000, ThinkTime: 2 * time.Millisecond},
		loadgen.ClientGroup{Count: 2, Method: http.MethodPost, BodySize: 100, ResponseDelay: 30 * time.Millisecond},
		loadgen.ClientGroup{Count: 4, Method: http.MethodPost, NewConnections: true, ThinkTime: 2 * time.Millisecond},
		loadgen.ClientGroup{Count: 2, Method: loadgen.WebSocket, ThinkTime: 5 * time.Millisecond},
	)
}

func TestUpgrade_TwentyTimesUnderLoadLosesNoRequest(t *testing.T) {
	t.Parallel()
	requestLog := testenv.NewRequestLog(t)
	a := testenv.Serve(t, sampleapp.App{Name: "a", RequestLog: requestLog})
	b := testenv.Serve(t, sampleapp.App{Name: "b", RequestLog: requestLog})
	g := fixture.StartFIPS(t, testenv.FormatAppPool(a.Addr, b.Addr)+"log: {format: json, access: false}")
	load := startMixedLoad(g.Gateway)

	var sockets []*testenv.WebSocket // in FIPS mode, each TLS connection keeps one generation running
	var durations []drain.Seconds
	for i := range 20 {
		sockets = append(sockets, g.DialWebSocketTLS12("/"))
		upgraded := expect.DecodeJSON[admin.Upgraded](t, g.MustRun("upgrade", "--json").Stdout)
		expect.Equal(t, "the generation", upgraded.Generation, i+2)
		durations = append(durations, upgraded.Took)
		load.WaitForRequests(2)
	}
	for _, socket := range sockets {
		socket.ExpectEcho("ping")
	}
	s := g.GetStatus()
	expect.Len(t, "the list of generations", s.Generations, 21)
	expect.Equal(t, "the gateway's PID", s.PID, g.PID())

	fixture.ExpectNoLoss(t, load.ExpectNoFailures(), requestLog)
	slices.Sort(durations)
	t.Logf("upgrade duration: median %v, maximum %v", durations[10], durations[19])

	for _, socket := range sockets {
		expect.NoError(t, socket.Conn.Close(websocket.StatusNormalClosure, ""))
	}
	g.WaitForGenerations(21)
	fixture.WaitUntilReaped(t, s.Generations[0].PID)
}

func TestUpgrade_FailureIsReportedAndChangesNothing(t *testing.T) {
	t.Parallel()
	poolConfig := startSamplePool(t)
	validConfig := poolConfig + "upgrade: {timeout: 3s}\nlog: {format: json, access: false}"
	g := fixture.Start(t, validConfig)
	conflictingListener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer conflictingListener.Close()
	load := startMixedLoad(g)

	for _, fault := range []struct{ config, script, message string }{
		{config: poolConfig + "upgrad: {}", message: "ebbgate.yaml:4: upgrad"},
		{config: "pools: [", message: "ebbgate.yaml:"},
		{config: poolConfig + `admin: {address: "127.0.0.1:0", token_file: missing}`, message: "admin.token_file"},
		{config: poolConfig + fmt.Sprintf("monitor: {address: %q}", conflictingListener.Addr()), message: "address already in use"},
		{config: poolConfig + "state_dir: elsewhere", message: "state_dir has changed"},
		{script: "exit 7", message: "exited before it was ready: exit status 7"},
		{script: "kill -s SEGV $$", message: "segmentation fault"},
		{script: "exec sleep 60", message: "not ready within upgrade.timeout (3s)"},
	} {
		if fault.script != "" {
			g.SwapBinary(testenv.WriteScript(t, fault.script))
		} else {
			g.WriteConfig(fault.config)
		}
		result := g.ExpectCommandError(1, fault.message, "upgrade", "--admin", g.AdminSocket())
		expect.Contains(t, result.Stderr, "generation 1", "still serves")
		expect.Contains(t, g.GetStatus().FailedUpgrade.Reason, fault.message)
		load.WaitForRequests(2)
		g.WriteConfig(validConfig)
	}
	expect.NoError(t, os.Remove(g.BinaryPath))
	g.ExpectCommandError(1, "no such file", "upgrade")

	g.SwapBinary(testenv.BuildBinary(t))
	g.Upgrade()
	if s := g.GetStatus(); s.Generation != 2 || s.FailedUpgrade != nil {
		t.Fatalf("the status after a successful upgrade is %+v", s)
	}
	load.WaitForRequests(2)
	load.ExpectNoFailures()
}

func TestUpgrade_PredecessorRelocksJournalAfterSuccessorCrash(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "")
	request := g.StartGet(origin, "/")
	command := g.StartDrain(origin.Addr)

	// A successor resolves upstream names after it becomes the leader and before it accepts
	// connections.
	dns := listenUnresponsiveDNS(t)
	g.WriteConfig(testenv.FormatAppPool(origin.Addr, "app.test:80") + fmt.Sprintf("dns: {servers: [%q]}", dns.LocalAddr()))
	barrier := g.InstallStartBarrier()
	upgrade := g.StartCommand("upgrade")
	successorPID := barrier.WaitForSuccessor()
	barrier.Release()
	waitForDNSQuery(t, dns)
	expect.NoError(t, syscall.Kill(successorPID, syscall.SIGKILL))

	expect.Contains(t, upgrade.ExpectExit(1).Stderr, "generation 1", "still serves", "killed")
	g.ExpectDrainPending(origin.Addr)
	request.Finish()
	fixture.ExpectDrained(t, command, 0, drain.Outcome{Finished: 1})
	g.WriteConfig(testenv.FormatAppPool(origin.Addr))
	g.Upgrade()
	expect.Equal(t, "the state", g.GetUpstream(origin.Addr).State, upstream.StateDrained)
}

func TestUpgrade_FalseReadinessKeepsOldGeneration(t *testing.T) {
	t.Parallel()
	g := startWithSample(t)
	g.SwapBinary(testenv.WriteScript(t, "printf '*' >&3; exec sleep 1")) // tableflip's readiness byte
	g.ExpectCommandError(1, "without taking over", "upgrade")
	expectServedBy(g, "a")
	g.Stop()
}

func TestUpgrade_ServesNextRequestOnImmovableConnections(t *testing.T) {
	t.Parallel()
	g := fixture.StartFIPS(t, startSamplePool(t))
	idle, unused := g.DialTLS12(), g.DialTLS12()
	idle.SendRequest(http.MethodGet, "/", "")
	idle.ExpectStatus(http.StatusOK)
	testenv.WaitUntil(t, "both connections to be accepted", func() bool { return g.GetStatus().Generations[0].Connections == 2 })

	g.Upgrade()
	g.Upgrade()
	for _, client := range []*testenv.Client{idle, unused} {
		client.SendRequest(http.MethodPost, "/", "order")
		expect.Equal(t, "Connection", client.ExpectStatus(http.StatusOK).Header("Connection"), "close")
		client.ExpectClosed()
		client.Close()
	}
	g.WaitForGenerations(3)
}

func TestUpgrade_KeepsWebSocketAfterRouteChange(t *testing.T) {
	t.Parallel()
	poolConfig := startSamplePool(t)
	g := fixture.StartFIPS(t, poolConfig)
	socket := g.DialWebSocketTLS12("/x")
	g.Configure(poolConfig + "routes: [{path: /y, pool: app}]")
	g.MustRun("reload")
	expect.Equal(t, "the status of the old route", g.Get("/x").Status, http.StatusNotFound)
	socket.ExpectEcho("untouched")
	if old := g.GetStatus().Generations[0]; old.State != admin.Lingering || old.Tunnels != 1 {
		t.Fatalf("the old generation's status is %+v", old)
	}
}

func TestUpgrade_LimitsLingeringGenerations(t *testing.T) {
	t.Parallel()
	for limit, upgradeCount := range map[string]int{"linger: 200ms": 1, "max_generations: 3": 3} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			g := fixture.StartFIPS(t, startSamplePool(t)+
				"pool_defaults: {stream_grace: 10ms}\nupgrade: {"+limit+"}")
			var sockets []*testenv.WebSocket
			for range upgradeCount {
				sockets = append(sockets, g.DialWebSocketTLS12("/"))
				g.Upgrade()
			}
			sockets[0].ExpectClose(websocket.StatusGoingAway)
			testenv.WaitUntil(t, "generation 1 to exit", func() bool { return g.GetStatus().Generations[0].Number == 2 })
			for _, socket := range sockets[1:] {
				socket.ExpectEcho("within the limit")
			}
		})
	}
}

func TestFrozenGeneration_BlocksNeitherUpgradeNorShutdown(t *testing.T) {
	t.Parallel()
	g, _ := startWithImmovableRequest(t, "shutdown: {timeout: 200ms}")
	oldPID := g.GetServingPID()
	g.Upgrade()
	expect.NoError(t, syscall.Kill(oldPID, syscall.SIGSTOP))

	g.Upgrade()
	g.Upgrade()
	expect.Equal(t, "the frozen generation's state", g.GetStatus().Generations[0].State, admin.Silent)
	stopped := expect.DecodeJSON[admin.Stopped](t, g.StartCommand("stop", "--json").ExpectExit(3).Stdout)
	expect.Equal(t, "the result of stop", stopped, admin.Stopped{Killed: 1})
	g.ExpectExit(3)
}

func TestUpgrade_CoalescesConcurrentRequests(t *testing.T) {
	t.Parallel()
	g, _, b := startWithSpareUpstream(t)
	barrier := g.InstallStartBarrier()
	g.Signal(syscall.SIGHUP)
	barrier.WaitForSuccessor()
	for range 3 {
		g.Signal(syscall.SIGHUP)
	}
	g.WriteConfig(testenv.FormatAppPool(b.Addr))
	barrier.Release()
	g.WaitForGenerations(3)
	g.WaitForState(b.Addr, upstream.StateReady)
	expectServedBy(g, "b")
	expect.Equal(t, "the next generation", expect.DecodeJSON[admin.Upgraded](t, g.MustRun("upgrade", "--json").Stdout).Generation, 4)
}

func TestUpgrade_KeepsHealthStateAndChecksNewUpstreams(t *testing.T) {
	t.Parallel()
	var shouldBlockChecks atomic.Bool
	var requestCount atomic.Int32
	recovered := make(chan struct{})
	unhealthy := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/health":
			requestCount.Add(1)
		case !shouldBlockChecks.Load():
			w.WriteHeader(http.StatusInternalServerError)
		default:
			select {
			case <-recovered:
			case <-r.Context().Done():
			}
		}
	})
	a, b, c := testenv.ServeSample(t, "a"), testenv.Serve(t, unhealthy), testenv.Serve(t, unhealthy)
	const checks = "pool_defaults: {health: {path: /health, interval: 20ms, timeout: 1m, fall: 1}}"
	g := fixture.Start(t, testenv.FormatAppPool(a.Addr, b.Addr)+checks)
	testenv.WaitUntil(t, "b to fail a check", func() bool { return strings.Contains(g.GetUpstream(b.Addr).Reason, "500") })
	before := g.GetUpstream(b.Addr)

	// The new generation gets no health check result for b or c until the channel recovered is closed.
	// If it treated them as healthy, it would send them requests.
	shouldBlockChecks.Store(true)
	g.WriteConfig(testenv.FormatAppPool(a.Addr, b.Addr, c.Addr) + checks)
	g.Upgrade()
	if after := g.GetUpstream(b.Addr); after.State != before.State || !after.Since.Equal(before.Since) {
		t.Fatalf("b changed from %+v to %+v", before, after)
	}
	expectServedBy(g, "a")
	expect.Equal(t, "the request count of the unhealthy upstreams", requestCount.Load(), 0)
	close(recovered)
	g.WaitForState(c.Addr, upstream.StateReady)
}

func TestUpgrade_OldGenerationAcceptsUntilSuccessorIsReady(t *testing.T) {
	t.Parallel()
	g := startWithSample(t)
	load := g.StartLoad(loadgen.ClientGroup{Count: 4, Method: http.MethodPost, NewConnections: true, ThinkTime: time.Millisecond})
	barrier := g.InstallStartBarrier()
	upgrade := g.StartCommand("upgrade")
	barrier.WaitForSuccessor()
	load.WaitForRequests(20)
	barrier.Release()
	upgrade.ExpectExit(0)
	load.WaitForRequests(20)
	load.ExpectNoFailures()
}

func TestUpgrade_AddsAndRemovesListeners(t *testing.T) {
	t.Parallel()
	poolConfig := startSamplePool(t)
	g := fixture.Start(t, poolConfig)
	oldAddr := g.Addr

	g.Addr = testenv.ReserveAddr(t)
	g.WriteConfig(poolConfig)
	g.Upgrade()
	expectServedBy(g, "a")
	expect.False(t, "IsListening of the removed listener", fixture.IsListening(oldAddr))

	g.Addr = oldAddr
	g.WriteConfig(poolConfig)
	g.Upgrade()
	expectServedBy(g, "a")
}

func TestUpgrade_MovesAdminSocket(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "")
	request := g.StartGet(origin, "/")
	response := sendPutAsync(g, "/v1/drains/"+origin.Addr+"?force=true")
	g.WaitForState(origin.Addr, upstream.StateDraining)

	g.WriteConfig(testenv.FormatAppPool(origin.Addr) + "admin: {socket: moved.sock}")
	g.ExpectCommandError(1, "--admin", "upgrade")
	g.MustRun("upgrade", "--admin", g.AdminSocket())
	expect.Contains(t, g.MustRun("status").Stdout, "draining")
	expect.NoFile(t, g.AdminSocket())
	request.Finish()
	expect.Contains(t, (<-response).body, `"done":true`)
}

func TestUpgrade_FollowsSymlinkAfterWorkingDirectoryIsRemoved(t *testing.T) {
	t.Parallel()
	g := fixture.Install(t, startSamplePool(t))
	installRelease := func(name, binary string) string {
		dir := filepath.Join(g.Dir, name)
		expect.NoError(t, os.Mkdir(dir, 0o700))
		expect.NoError(t, os.Symlink(binary, filepath.Join(dir, "ebbgate")))
		expect.NoError(t, os.Symlink(name, filepath.Join(g.Dir, "next")))
		expect.NoError(t, os.Rename(filepath.Join(g.Dir, "next"), filepath.Join(g.Dir, "current")))
		return dir
	}
	first, current := installRelease("v1", testenv.BuildBinary(t)), filepath.Join(g.Dir, "current")
	g.Start(func(cmd *exec.Cmd) {
		cmd.Dir, cmd.Path, cmd.Args[0] = current, "./ebbgate", "./ebbgate"
		cmd.Env = append(cmd.Env, "PWD="+current)
	})

	installRelease("v2", testenv.BuildBinary(t, "-ldflags=-X main.version=2.0.0"))
	expect.NoError(t, os.RemoveAll(first))
	expect.Contains(t, g.MustRun("status").Stdout, "current/ebbgate has changed on disk")
	expect.Contains(t, g.MustRun("upgrade").Stdout, "generation 2 serves version 2.0.0 (was ")
	if s := g.GetStatus(); s.Version != "2.0.0" || s.Binary.Changed {
		t.Fatalf("after the upgrade: %+v", s)
	}
	expectServedBy(g, "a")
}

func TestStateDir_MayExceedSocketPathLimit(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "admin: {socket: a.sock}\nstate_dir: "+strings.Repeat("deep/", 40))
	request := g.StartGet(origin, "/")
	g.Upgrade()
	command := g.StartDrain(origin.Addr)
	command.WaitForLog("1 in flight") // an older generation applies the drain asynchronously
	request.Finish()
	fixture.ExpectDrained(t, command, 0, drain.Outcome{Finished: 1})
}
