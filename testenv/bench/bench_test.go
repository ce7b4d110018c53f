package main

import (
	"io"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func requireLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		testenv.SkipOutsideCI(t, "needs Linux")
	}
}

// newShortRunOptions returns options for a short run of only ebbgate.
func newShortRunOptions(t *testing.T) options {
	requireLinux(t)
	for _, program := range requiredPrograms {
		testenv.RequireProgram(t, program)
	}
	return options{
		Proxies: []string{"ebbgate"}, Ebbgate: []string{testenv.BuildBinary(t)}, ProxyCPU: cores{0, 1}, LoadCPU: cores{0, 1},
		Rounds: 1, Duration: 20 * time.Millisecond, Connections: 4, ConnCount: 50,
	}
}

func withPeers(t *testing.T, o options) options {
	for _, program := range getNames(peers) {
		testenv.RequireProgram(t, program)
	}
	o.Proxies = append(o.Proxies, getNames(peers)...)
	return o
}

func runAndGetTable(t *testing.T, o options) string {
	t.Helper()
	var table strings.Builder
	if err := run(t.Context(), o, &table, io.Discard); err != nil {
		t.Fatal(err)
	}
	return table.String()
}

// This test checks that the configs and the load generators work. It asserts nothing about speed.
func TestRun_ReportsRatioForEachWorkload(t *testing.T) {
	o := withPeers(t, newShortRunOptions(t))
	o.Workloads = []string{"resumed", "grpc", "websocket", "h2-upstream", "gzip"}
	if report := runAndGetTable(t, o); strings.Count(report, "| **") != len(o.Workloads) {
		t.Errorf("expected a ratio for each of %v in\n%s", o.Workloads, report)
	}
}

func TestRun_ComparesBuildsRelayAndDirectLoad(t *testing.T) {
	o := newShortRunOptions(t)
	o.Proxies, o.Ebbgate = append(o.Proxies, "direct"), append(o.Ebbgate, o.Ebbgate[0])
	o.Relay = o.Ebbgate[0] + " run --listen 127.0.0.1:{listen} --upstream 127.0.0.1:{upstream}"
	o.Workloads = []string{"logged", "routes", "grpc-stream", "tls12", "rate-1k"}
	expect.Contains(t, runAndGetTable(t, o), "| ebbgate to ebbgate-2 |", "| Relay | No proxy |", "| Access log on |", "| 1,000 requests a second |")
}

// This test checks that the clients of the "handover" and "reload" suites work. It asserts nothing
// about speed.
func TestRun_KeepsConnectionsAcrossUpgrades(t *testing.T) {
	o := newShortRunOptions(t)
	o.Suite, o.ConnCount, o.Connections = "handover", 10, 1
	expect.Contains(t, runAndGetTable(t, o), "an open event stream |", "an open gRPC stream |")
	o.Suite = "reload"
	expect.Contains(t, runAndGetTable(t, o), "| ebbgate | 0 of ", " | 0 | 0 of 20 | ")
}

// If the origin responded early, a proxy could skip the work that is being measured.
func TestOrigin_RespondsAfterCompleteUpload(t *testing.T) {
	b := &bench{options: newShortRunOptions(t), dir: testenv.TempDir(t)}
	if err := b.startOrigin(t.Context()); err != nil {
		t.Fatal(err)
	}
	defer b.origin.stop()
	client := testenv.Dial(t, b.origin.port.Addr())
	for _, method := range []string{"POST", "PUT"} {
		request := testenv.FormatRequest(method, "/upload", strings.Repeat("x", mib))
		client.Send(request[:len(request)-1])
		client.ExpectIdle(100 * time.Millisecond)
		client.Send("x")
		client.ExpectStatus(200)
	}
}

func TestMeasureCPU_CoversProcessGroup(t *testing.T) {
	requireLinux(t)
	idleParent := testenv.Spawn(t, exec.Command("/bin/sh", "-c", "while :; do :; done & wait"))
	testenv.WaitUntil(t, "the child's CPU time to be counted", func() bool {
		used, err := measureCPU(idleParent.PID(), func() error { time.Sleep(50 * time.Millisecond); return nil })
		return err == nil && used > 10*time.Millisecond
	})
}

func TestReport_ComparesEachBackendWithPeersAndBaseline(t *testing.T) {
	newRounds := func(cpu ...int) (all []measurement) {
		for _, n := range cpu {
			all = append(all, measurement{cpu: time.Duration(n) * time.Microsecond})
		}
		return all
	}
	b := &bench{Workloads: []string{"minimal", "queued"}, selectedProxies: filterByName(proxies, []string{"epoll", "one-core", "nginx", "haproxy"})}
	actual := b.formatTable(results{
		"minimal": {"epoll": newRounds(10, 20, 10), "one-core": newRounds(5, 10, 5), "nginx": newRounds(1, 50, 50), "haproxy": newRounds(30, 20, 40)},
		"queued":  {"epoll": newRounds(10), "one-core": newRounds(10), "haproxy": newRounds(15)},
	}, b.getTables()[1])
	expected := `| Workload | Best peer | epoll to best peer | epoll to nginx | epoll to ebbgate on one core |
|---|--:|--:|--:|--:|
| HTTP/1.1, minimal head | HAProxy | **3.00** (2.00–3.50) | 2.50 | 0.50 |
| A limit of 16 concurrent requests | HAProxy | **1.50** (1.50–1.50) | – | 1.00 |
`
	if actual != expected {
		t.Errorf("got\n%sexpected\n%s", actual, expected)
	}
}
