// Package control_test tests the control plane of the real binary: upgrades, drains, shutdown,
// signals, the commands and the admin API.
package control_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// withNewSession keeps a generation in SIGSTOP when its supervisor is killed. The kernel sends SIGCONT
// to a process group at the moment when the group becomes orphaned. The group of a new session is
// orphaned from the start, so it never gets that signal.
var withNewSession = testenv.WithAttributes(syscall.SysProcAttr{Setsid: true})

// startSamplePool starts a sample upstream named "a", and returns the config of a pool that contains
// it.
func startSamplePool(t *testing.T) string {
	return testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr)
}

func startWithSample(t *testing.T) *fixture.Gateway { return fixture.Start(t, startSamplePool(t)) }

// startWithImmovableRequest starts a gateway with a scripted origin, and a request that an upgrade cannot
// hand over.
func startWithImmovableRequest(t *testing.T, settings string) (*fixture.Gateway, fixture.PendingRequest) {
	t.Helper()
	origin := testenv.NewOrigin(t)
	g := fixture.StartFIPS(t, testenv.FormatAppPool(origin.Addr)+settings)
	return g.Gateway, fixture.StartRequest(g.DialTLS13(), origin, http.MethodGet, "/")
}

// startWithTwoUpstreams starts a gateway with the sample upstreams "a" and "b".
func startWithTwoUpstreams(t *testing.T, options ...testenv.Option) (_ *fixture.Gateway, a *testenv.Server) {
	t.Helper()
	a = testenv.ServeSample(t, "a")
	return fixture.Start(t, testenv.FormatAppPool(a.Addr, testenv.ServeSample(t, "b").Addr), options...), a
}

// startWithSpareUpstream starts the sample upstreams "a" and "b", and a gateway whose pool has only "a".
func startWithSpareUpstream(t *testing.T) (_ *fixture.Gateway, a, b *testenv.Server) {
	t.Helper()
	a, b = testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b")
	return fixture.Start(t, testenv.FormatAppPool(a.Addr)), a, b
}

// startRequestsInTwoPools starts a gateway whose two pools share an origin, and a request in each pool.
func startRequestsInTwoPools(t *testing.T) (g *fixture.Gateway, web, api fixture.PendingRequest) {
	t.Helper()
	origin := testenv.NewOrigin(t)
	g = fixture.Start(t, fmt.Sprintf(`
		routes: [{pool: web}, {path: /api, pool: api}]
		pools: {web: {upstreams: [%[1]q]}, api: {upstreams: [%[1]q]}}`, origin.Addr))
	return g, g.StartGet(origin, "/"), g.StartGet(origin, "/api")
}

// expectServedBy expects responses from exactly the named sample upstreams. The names must be sorted.
func expectServedBy(g *fixture.Gateway, expected ...string) {
	g.T.Helper()
	var actual []string
	for i := 0; i < 12 || len(actual) < len(expected) && i < 200; i++ {
		if name := fixture.DecodeUpstreamName(g.T, g.Get("/")); !slices.Contains(actual, name) {
			actual = append(actual, name)
		}
	}
	slices.Sort(actual)
	expect.EqualSlices(g.T, "the list of upstreams that responded", actual, expected)
}

// listenUnresponsiveDNS returns a UDP socket that receives DNS queries and never responds.
func listenUnresponsiveDNS(t *testing.T) net.PacketConn {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func waitForDNSQuery(t *testing.T, conn net.PacketConn) {
	t.Helper()
	expect.NoError(t, conn.SetReadDeadline(time.Now().Add(testenv.DefaultTimeout)))
	_, _, err := conn.ReadFrom(make([]byte, 512))
	expect.NoError(t, err)
}

func waitUntilListenerClosed(g *fixture.Gateway) {
	g.T.Helper()
	testenv.WaitUntil(g.T, "the listener to close", func() bool { return !fixture.IsListening(g.Addr) })
}

// httpResult is the result of [sendHTTP]. After an error, status is 0 and body is the error text.
type httpResult struct {
	status            int
	contentType, body string
}

// sendHTTP sends one request with net/http. Unlike admin.Client, it never retries.
// An addr that is an absolute path names a Unix socket.
func sendHTTP(addr, method, target string, header http.Header) httpResult {
	network := "tcp"
	if filepath.IsAbs(addr) {
		network = "unix"
	}
	client := http.Client{Timeout: testenv.DefaultTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial(network, addr) },
	}}
	request, err := http.NewRequest(method, "http://gateway"+target, nil)
	if err != nil {
		return httpResult{body: err.Error()}
	}
	maps.Copy(request.Header, header)
	response, err := client.Do(request)
	if err != nil {
		return httpResult{body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return httpResult{body: err.Error()}
	}
	return httpResult{response.StatusCode, response.Header.Get("Content-Type"), string(body)}
}

// sendPutAsync sends a PUT to the admin socket from a new goroutine, for an operation that blocks.
func sendPutAsync(g *fixture.Gateway, target string) <-chan httpResult {
	result := make(chan httpResult, 1)
	go func() { result <- sendHTTP(g.AdminSocket(), http.MethodPut, target, nil) }()
	return result
}

// expectLowLatency expects the median of 7 measurements to be under 100 ms, which polling or a fixed
// delay would exceed. It repeats the series up to 5 times, because other test packages share the CPU.
func expectLowLatency(t *testing.T, label string, measure func() time.Duration) {
	t.Helper()
	const maxLatency, maxSeriesCount = 100 * time.Millisecond, 5
	median, durations := maxLatency, make([]time.Duration, 7)
	for series := 0; series < maxSeriesCount && median >= maxLatency; series++ {
		for i := range durations {
			durations[i] = measure().Round(10 * time.Microsecond)
		}
		slices.Sort(durations)
		median = durations[len(durations)/2]
		t.Logf("%s: median %v of %v", label, median, durations)
	}
	expect.Less(t, "the median time "+label, median, maxLatency)
}
