package discovery

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

var openACL = zk.WorldACL(zk.PermAll)

// zooKeeper is a standalone server, and a session with it.
type zooKeeper struct {
	*testenv.Process
	addr string
	conn *zk.Conn
}

// start starts the server with a new data directory, and opens a session.
func (z *zooKeeper) start(t *testing.T) {
	t.Helper()
	dir := testenv.TempDir(t)
	config := filepath.Join(dir, "zoo.cfg")
	expect.NoError(t, os.WriteFile(config, fmt.Appendf(nil, "dataDir=%s\nclientPortAddress=127.0.0.1\nclientPort=%s\n"+
		"tickTime=2000\nmaxSessionTimeout=%d\nmaxClientCnxns=60\nforceSync=no\npreAllocSize=1024\nadmin.enableServer=false\n4lw.commands.whitelist=*\n",
		dir, fixture.ExtractPort(z.addr), sessionTimeout.Milliseconds()), 0o600))
	z.Process = testenv.Spawn(t, exec.Command(testenv.RequireProgram(t, "zkServer.sh"), "start-foreground", config),
		testenv.WithEnv("JMXDISABLE=true", "JVMFLAGS=-Xmx256m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"))
	waitForServerStartup(t, z.Process, func() bool { return strings.Contains(z.sendCommand("srvr"), "Mode: standalone") })

	conn, _, err := zk.Connect([]string{z.addr}, sessionTimeout, zk.WithLogger(log.New(io.Discard, "", 0)))
	expect.NoError(t, err)
	t.Cleanup(conn.Close)
	z.conn = conn
}

// sendCommand sends a four-letter command.
func (z *zooKeeper) sendCommand(command string) string {
	conn, err := net.Dial("tcp", z.addr)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(200 * time.Millisecond)) // during startup the server may never respond
	fmt.Fprint(conn, command)
	responseBody, _ := io.ReadAll(conn)
	return string(responseBody)
}

func (z *zooKeeper) formatConfig(path, extraKeys string) string {
	return formatDiscoverPool(fmt.Sprintf("zookeeper: {servers: [%q], path: %s}, %s", z.addr, path, extraKeys))
}

func (z *zooKeeper) createNode(t *testing.T, node string, data []byte) {
	t.Helper()
	_, err := z.conn.Create(node, data, 0, openACL)
	expect.NoError(t, err)
}

// registerService creates the service's node, with one child named after each address.
func (z *zooKeeper) registerService(t *testing.T, path string, addrs ...string) {
	t.Helper()
	operations := []any{&zk.CreateRequest{Path: path, Acl: openACL}}
	for _, addr := range addrs {
		operations = append(operations, &zk.CreateRequest{Path: path + "/" + addr, Data: formatCuratorInstance(addr, "UP"), Acl: openACL})
	}
	z.commitOperations(t, operations)
}

func (z *zooKeeper) commitOperations(t *testing.T, operations []any) {
	t.Helper()
	for batch := range slices.Chunk(operations, 1000) {
		_, err := z.conn.Multi(batch...)
		expect.NoError(t, err)
	}
}

func (z *zooKeeper) startServices(t *testing.T, path string, requestLog sampleapp.RequestLog, names ...string) (services []*service) {
	z.registerService(t, path)
	for _, name := range names {
		app := sampleapp.App{Name: name, RequestLog: requestLog}
		services = append(services, service{App: app, Addr: testenv.ReserveAddr(t), ZooKeeper: z.addr, Node: path + "/" + name}.start(t))
	}
	return services
}

func TestZooKeeper(t *testing.T) {
	t.Parallel()
	z := &zooKeeper{addr: testenv.ReserveAddr(t)}
	z.start(t)
	t.Run("a killed service fails no later request", z.testKill)
	t.Run("a service that deregisters fails no request", z.testShutdownHook)
	t.Run("a drain lasts as long as the registration", z.testDrain)
	t.Run("an older generation receives membership changes", z.testOlderGeneration)
	t.Run("a digest authenticates to a protected node", z.testDigest)
	t.Run("a child with another ACL is skipped", z.testDeniedChild)
	t.Run("pools share a session", z.testSharedSession)
	t.Run("a missing node is reported and is an empty answer", z.testMissingPath)
	t.Run("a pool of 5000 instances fails no request", z.testLargePool)
	t.Run("an outage keeps the upstreams", z.testOutage) // runs last, because it deletes the data
}

func (z *zooKeeper) testKill(t *testing.T) {
	requestLog := testenv.NewRequestLog(t)
	services := z.startServices(t, "/kill", requestLog, "killed", "b", "c")
	killed := services[0]
	gateway := fixture.Start(t, z.formatConfig("/kill", ""))
	waitForStates(t, gateway, newReadyStates(killed.Addr, services[1].Addr, services[2].Addr))
	if sessionCount := strings.Count(z.sendCommand("cons"), "to=40000"); sessionCount < len(services)+1 {
		t.Fatalf("only %d sessions have a timeout of 40s", sessionCount)
	}
	traffic := startLoad(gateway)
	traffic.WaitForRequests(20)

	crash := loadgen.Crash{Upstream: "killed", From: time.Now()}
	killed.Kill()
	crash.Until = time.Now()
	traffic.WaitForRequests(100)
	gateway.Upgrade() // the new generation has not detected the crash yet
	traffic.WaitForRequests(50)
	results := traffic.Stop()

	if isRegistered, _, err := z.conn.Exists(killed.Node); !isRegistered {
		t.Fatalf("the killed service is no longer registered (error: %v)", err)
	}
	resultsAfterCrash := results.Filter(func(r loadgen.Result) bool { return r.Start.After(crash.Until) })
	t.Logf("sent after the crash, while the service was still registered: %v", resultsAfterCrash)
	if len(resultsAfterCrash.FilterFailed()) > 0 || len(results.FilterByUpstream("killed")) == 0 {
		t.Errorf("%d requests failed after the crash, expected 0; the killed service had served %d, expected at least 1", len(resultsAfterCrash.FilterFailed()), len(results.FilterByUpstream("killed")))
	}
	expectNoLoss(t, results, requestLog, crash)
}

func (z *zooKeeper) testShutdownHook(t *testing.T) {
	requestLog := testenv.NewRequestLog(t)
	services := z.startServices(t, "/hook", requestLog, "a", "b", "c")
	gateway := fixture.Start(t, z.formatConfig("/hook", ""))
	traffic := startLoad(gateway)
	for _, removed := range services[:2] {
		traffic.WaitForRequests(20)
		removed.Signal(syscall.SIGTERM)
		removed.ExpectExit(0)
	}
	waitForStates(t, gateway, newReadyStates(services[2].Addr))
	expectNoLoss(t, traffic.Stop(), requestLog)
}

func (z *zooKeeper) testDrain(t *testing.T) {
	a, b := testenv.ServeSample(t, "a").Addr, testenv.ServeSample(t, "b").Addr
	z.registerService(t, "/drain", a, b)
	z.createNode(t, "/drain/invalid", []byte("not an instance"))
	gateway := fixture.Start(t, z.formatConfig("/drain", ""))
	gateway.WaitForLog("ignoring a node", "/drain/invalid")
	for _, command := range [][]string{{"add", "app", a}, {"remove", "app", a}, {"deploy", "app", a}, {"rollback", "app"}, {"roll", "app", "--", "true"}} {
		expect.Contains(t, gateway.StartCommand(command...).ExpectExit(1).Stderr, `pool "app" takes its upstreams from zookeeper /drain`)
	}
	setStatus := func(status string) {
		_, err := z.conn.Set("/drain/"+a, formatCuratorInstance(a, status), -1)
		expect.NoError(t, err)
	}

	gateway.MustRun("drain", a)
	setStatus("OUT_OF_SERVICE")
	waitForStates(t, gateway, newReadyStates(b))
	gateway.KillAndRestart()
	setStatus("UP")
	waitForStates(t, gateway, statesByAddress{a: upstream.StateDrained, b: upstream.StateReady})
	if drains := gateway.GetStatus().Orders; len(drains) != 1 || !drains[0].Until.IsZero() {
		t.Fatalf("while it is still registered, the drains are %+v", drains)
	}

	expect.NoError(t, z.conn.Delete("/drain/"+a, -1))
	gateway.WaitForLog("has left its registry")
	z.createNode(t, "/drain/next-owner", formatCuratorInstance(a, "UP"))
	waitForStates(t, gateway, newReadyStates(a, b))
}

func (z *zooKeeper) testOlderGeneration(t *testing.T) {
	removed, added := testenv.NewOrigin(t), testenv.ServeSample(t, "added").Addr
	z.registerService(t, "/linger", removed.Addr)
	gateway := fixture.StartFIPS(t, z.formatConfig("/linger", ""))
	client := gateway.DialTLS13() // in FIPS mode, a TLS connection is not handed over
	client.Send("PUT / HTTP/1.1\r\nHost: app\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n")
	pending := removed.WaitForRequest()
	gateway.Upgrade()
	if generations := gateway.GetStatus().Generations; len(generations) != 2 {
		t.Fatalf("expected 2 generations, found %+v", generations)
	}
	z.commitOperations(t, []any{
		&zk.CreateRequest{Path: "/linger/added", Data: formatCuratorInstance(added, "UP"), Acl: openACL},
		&zk.DeleteRequest{Path: "/linger/" + removed.Addr, Version: -1},
	})
	testenv.WaitUntil(t, "both generations to have the new address", func() bool { return len(gateway.FindLogLines("upstream is ready", added)) == 2 })
	pending.Close()
	client.Send("0\r\n\r\n")
	expect.Contains(t, client.ExpectStatus(http.StatusOK).Body, `"added"`)
}

func (z *zooKeeper) testDigest(t *testing.T) {
	a := testenv.ServeSample(t, "a").Addr
	z.registerService(t, "/protected", a)
	_, err := z.conn.SetACL("/protected", zk.DigestACL(zk.PermRead, "edge", "hunter2"), -1)
	expect.NoError(t, err)
	gateway := fixture.Start(t, z.formatConfig("/protected", ""))
	waitForDiscoveryError(t, gateway, "not authenticated")
	gateway.WriteConfig(z.formatConfig(`/protected, digest: "edge:hunter2"`, ""))
	gateway.Upgrade()
	waitForStates(t, gateway, newReadyStates(a))
	if lines := gateway.FindLogLines("hunter2"); len(lines) > 0 {
		t.Errorf("the password is in the log: %s", lines[0])
	}
}

func (z *zooKeeper) testLargePool(t *testing.T) {
	const size = 5000
	live := testenv.ServeSample(t, "live").Addr
	server := &http.Server{Handler: sampleapp.App{Name: "many"}}
	t.Cleanup(func() { server.Close() })
	var addrs []string
	for i := range size - 1 {
		listener, err := net.Listen("tcp", fmt.Sprintf("127.1.%d.%d:%s", i/250, 1+i%250, fixture.ExtractPort(live)))
		expect.NoError(t, err)
		go func() { _ = server.Serve(listener) }() // ends at Close
		addrs = append(addrs, listener.Addr().String())
	}
	z.registerService(t, "/large", live)
	gateway := fixture.Start(t, z.formatConfig("/large", ""))
	traffic := gateway.StartLoad(loadgen.ClientGroup{Count: 2, Method: http.MethodPost, ThinkTime: 5 * time.Millisecond})
	applyChange := func(description string, expected int, newOperation func(node, addr string) any) {
		var operations []any
		for _, addr := range addrs {
			operations = append(operations, newOperation("/large/"+addr, addr))
		}
		startedAt := time.Now()
		z.commitOperations(t, operations)
		testenv.WaitUntil(t, description, func() bool { return len(gateway.GetPool().Upstreams) == expected })
		t.Logf("%s took %v", description, time.Since(startedAt).Round(time.Millisecond))
	}
	applyChange("registering 4999 instances", size, func(node, addr string) any {
		return &zk.CreateRequest{Path: node, Data: formatCuratorInstance(addr, "UP"), Acl: openACL}
	})
	gateway.Upgrade()
	applyChange("deregistering 4999 instances", 1, func(node, _ string) any { return &zk.DeleteRequest{Path: node, Version: -1} })
	traffic.ExpectNoFailures()
}

func (z *zooKeeper) testOutage(t *testing.T) {
	a, b := testenv.ServeSample(t, "a").Addr, testenv.ServeSample(t, "b").Addr
	z.registerService(t, "/outage", a)
	monitorAddr := testenv.ReserveAddr(t)
	gateway := fixture.Start(t, z.formatConfig("/outage", "")+fmt.Sprintf("monitor: {address: %q}", monitorAddr))
	waitForCacheContent(t, gateway, a)

	z.SignalGroup(syscall.SIGSTOP) // ZooKeeper is unresponsive
	traffic := startLoad(gateway)
	gateway.Upgrade()
	traffic.WaitForRequests(10)
	z.Kill() // ZooKeeper refuses connections
	lastRespondedAt := waitForDiscoveryError(t, gateway, "refused").Answered
	gateway.Upgrade()
	traffic.WaitForRequests(10)
	traffic.ExpectNoFailures()

	gateway.KillAndRestart()
	traffic = startLoad(gateway)
	if status := waitForDiscoveryError(t, gateway, "refused"); !status.Answered.Equal(lastRespondedAt) || getReadyzStatus(t, monitorAddr) != http.StatusOK {
		t.Errorf("after a restart /readyz is %d, and the response time changed from %v to %v", getReadyzStatus(t, monitorAddr), lastRespondedAt, status.Answered)
	}
	expect.Contains(t, gateway.MustRun("status").Stdout, "Pool app gets its upstreams from zookeeper /outage, which last responded", "ago: "+z.addr)

	z.start(t) // ZooKeeper has lost its data
	waitForDiscoveryError(t, gateway, "returned 0 ready endpoints")
	waitForStates(t, gateway, newReadyStates(a))
	traffic.WaitForRequests(10)
	z.registerService(t, "/outage", b)
	waitForStates(t, gateway, newReadyStates(b))
	waitForDiscoveryError(t, gateway, "")
	traffic.ExpectNoFailures()
}
