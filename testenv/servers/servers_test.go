// Package servers tests deploys with real application servers. Each server runs the sample
// application, under load from clients that never retry.
package servers

import (
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// clientGroups keep requests in flight on every upstream. The applications parse ResponseDelay as milliseconds.
var clientGroups = []loadgen.ClientGroup{
	{Count: 4, ResponseDelay: 20 * time.Millisecond},
	{Count: 4, ResponseDelay: 20 * time.Millisecond, Method: http.MethodPost, BodySize: 1 << 10},
	{Count: 1, ResponseDelay: 50 * time.Millisecond, Method: http.MethodPost, BodySize: 256 << 10},
	{Count: 1, ResponseDelay: 50 * time.Millisecond, Method: http.MethodPut, BodySize: 256 << 10},
}

// serverRuntime describes one kind of application server.
type serverRuntime struct {
	newCommand func(app sampleapp.App, addr string) *exec.Cmd
	// The exit code and the stderr text of a graceful shutdown after SIGTERM.
	exitCode        int
	shutdownMessage string
}

func newNodeRuntime(t *testing.T) serverRuntime {
	return serverRuntime{newCommandFactory(testenv.RequireProgram(t, "node"), "testdata/server.mjs"), 0, "stopped gracefully"}
}

// newGunicornRuntime uses threaded workers. Unlike the default workers, they keep idle connections
// open, for 2 s.
func newGunicornRuntime(t *testing.T) serverRuntime {
	newCommand := newCommandFactory(testenv.RequireProgram(t, "gunicorn"), "--threads=16", "--chdir=testdata", "server")
	return serverRuntime{func(app sampleapp.App, addr string) *exec.Cmd {
		cmd := newCommand(app, addr)
		cmd.Args, cmd.Env = append(cmd.Args, "--bind", addr), append(cmd.Env, "PYTHONDONTWRITEBYTECODE=1")
		return cmd
	}, 0, "Shutting down"}
}

func newJVMRuntime(t *testing.T) serverRuntime {
	java, classes := testenv.RequireProgram(t, "java"), t.TempDir()
	// The compiler can need more than testenv.DefaultTimeout on a loaded machine.
	compiler := exec.CommandContext(t.Context(), testenv.RequireProgram(t, "javac"), "-J-XX:TieredStopAtLevel=1", "-d", classes, "testdata/Server.java")
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("javac failed: %v\n%s", err, output)
	}
	newCommand := newCommandFactory(java, "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Dsun.net.httpserver.nodelay=true", "-cp", classes, "Server")
	return serverRuntime{newCommand, 128 + int(syscall.SIGTERM), "stopped gracefully"}
}

func newLameDuckRuntime(t *testing.T) serverRuntime {
	binary := testenv.BuildBinary(t)
	return serverRuntime{newCommand: func(app sampleapp.App, addr string) *exec.Cmd { return app.NewCommand(binary, addr) }}
}

// newCommandFactory returns a function that builds the command for an application in testdata.
func newCommandFactory(program string, args ...string) func(sampleapp.App, string) *exec.Cmd {
	return func(app sampleapp.App, addr string) *exec.Cmd {
		_, port, _ := net.SplitHostPort(addr)
		cmd := exec.Command(program, args...)
		cmd.Env = []string{"APP_NAME=" + app.Name, "APP_REQUEST_LOG=" + string(app.RequestLog), "APP_PORT=" + port}
		return cmd
	}
}

// serverFixture holds the servers of one test, which share a request log.
type serverFixture struct {
	serverRuntime
	t          *testing.T
	requestLog sampleapp.RequestLog
	processes  map[string]*testenv.Process // by address
	names      []string                    // of all started servers, oldest first
}

func newFixture(t *testing.T, r serverRuntime) *serverFixture {
	return &serverFixture{serverRuntime: r, t: t, requestLog: testenv.NewRequestLog(t), processes: map[string]*testenv.Process{}}
}

// startServer does not wait until the server listens, because the gateway must tolerate a server that
// is still starting.
func (f *serverFixture) startServer(name, addr string) string {
	f.processes[addr] = testenv.Spawn(f.t, f.newCommand(sampleapp.App{Name: name, RequestLog: f.requestLog}, addr))
	f.names = append(f.names, name)
	return addr
}

func (f *serverFixture) startServerPair(release string) []string {
	return []string{f.startServer(release+"-a", testenv.ReserveAddr(f.t)), f.startServer(release+"-b", testenv.ReserveAddr(f.t))}
}

func (f *serverFixture) stopServer(addr string) (elapsed time.Duration) {
	f.t.Helper()
	startTime := time.Now()
	f.processes[addr].Signal(syscall.SIGTERM)
	if result := f.processes[addr].ExpectExit(f.exitCode); !strings.Contains(result.Stderr, f.shutdownMessage) {
		f.t.Fatalf("%s did not stop gracefully: %v", addr, result)
	}
	return time.Since(startTime).Round(time.Millisecond)
}

// observedLoad is a load generator with the results that have been taken from it so far.
type observedLoad struct {
	*testenv.Load
	results loadgen.Results
}

// waitUntilServed waits until each of the newest serverCount servers has responded to a POST.
func (f *serverFixture) waitUntilServed(load *observedLoad, serverCount int) {
	f.t.Helper()
	for _, name := range f.names[len(f.names)-serverCount:] {
		testenv.WaitUntil(f.t, name+" to respond to a POST", func() bool {
			load.results = append(load.results, load.TakeResults()...)
			return slices.ContainsFunc(load.results, func(r loadgen.Result) bool { return r.Upstream == name && r.Method == http.MethodPost })
		})
	}
	load.WaitForRequests(5)
}

// expectNoLoss stops the load, and expects that no request failed or ran twice.
func (f *serverFixture) expectNoLoss(load *observedLoad) {
	f.t.Helper()
	fixture.ExpectNoLoss(f.t, slices.Concat(load.results, load.Stop()), f.requestLog)
}

// expectEachRequestSentOnce checks in the access log that each request was sent once. This also covers GETs
// and PUTs, whose retries the clients cannot see.
func (f *serverFixture) expectEachRequestSentOnce(gateway *testenv.Gateway) {
	f.t.Helper()
	fixture.Wrap(f.t, gateway).Stop()
	for _, line := range gateway.ReadAccessLog() {
		if sentVerdicts := slices.DeleteFunc(line.Verdicts(), func(v string) bool { return v == "unsent" }); len(sentVerdicts) != 1 {
			f.t.Fatalf("a request was not sent exactly once: %+v", line)
		}
	}
}
