package interop

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// poolSpec is the protocol between the gateway and the upstream of one pool.
type poolSpec struct {
	name       string
	scheme     string
	tlsVersion uint16
	alpn       string
}

var (
	http2Pools = []poolSpec{{"h2c", "h2c", 0, ""}, {"tls12-h2", "https", tls.VersionTLS12, "h2"}, {"tls13-h2", "https", tls.VersionTLS13, "h2"}}
	httpPools  = slices.Concat(http2Pools,
		[]poolSpec{{"http1", "http", 0, ""}, {"tls12-http1", "https", tls.VersionTLS12, "http/1.1"}, {"tls13-http1", "https", tls.VersionTLS13, "http/1.1"}})
)

// newServerConfig returns nil for a plaintext pool.
func (p poolSpec) newServerConfig(certificate *testenv.Certificate) *tls.Config {
	if p.tlsVersion == 0 {
		return nil
	}
	config := certificate.NewServerConfig(p.alpn)
	config.MaxVersion = p.tlsVersion
	return config
}

// clientSpec is how one client connects to the gateway.
type clientSpec struct {
	program    string
	tlsVersion uint16 // 0 selects plaintext
	roundTrip  time.Duration
}

func (c clientSpec) String() string {
	protocol := map[uint16]string{0: "plaintext", tls.VersionTLS12: "tls12", tls.VersionTLS13: "tls13"}[c.tlsVersion]
	return fmt.Sprintf("%s-%s-%v", c.program, protocol, c.roundTrip)
}

// upgradeFixture is a gateway with one pool for each protocol, and clients whose transfers last until
// the pacer is finished.
type upgradeFixture struct {
	*fixture.TLSGateway
	*recordApp
	relays        map[clientSpec]*testenv.Endpoint
	finalChecks   []func() // each waits until one client has finished, and checks its results
	scriptResults sync.Map // from a script's client name to its final report
}

func startUpgradeFixture(t *testing.T, phaseCount int) *upgradeFixture {
	f := &upgradeFixture{TLSGateway: fixture.InstallTLS(t), relays: map[clientSpec]*testenv.Endpoint{}}
	f.recordApp = &recordApp{
		pacer: &pacer{ctx: t.Context(), phaseCount: phaseCount}, progress: &progressTracker{counts: map[string]int{}}, runCounts: map[string]int{},
	}
	var routes, pools []string
	addPool := func(name string, spec poolSpec, addr string) {
		settings := ""
		if spec.tlsVersion != 0 {
			settings = fmt.Sprintf(", tls: {ca: %q}", f.CA.Path)
		}
		pools = append(pools, fmt.Sprintf(`%s: {upstreams: ["%s://%s"]%s}`, name, spec.scheme, addr, settings))
		routes = append(routes, fmt.Sprintf("{path: /%s, pool: %[1]s, strip_path: true}", name))
	}
	for _, spec := range httpPools {
		addPool(spec.name, spec, f.startHTTPUpstream(spec))
		for _, encoding := range []string{"gzip", "zstd"} {
			routes = append(routes, fmt.Sprintf("{path: /%s/%s, pool: %[1]s, strip_path: true, compress: {encodings: %[2]s}}", spec.name, encoding))
		}
	}
	for _, spec := range http2Pools {
		addPool(grpcPoolPrefix+spec.name, spec, f.startGRPCUpstream(spec))
	}
	// A blocked transfer makes no progress during the test, which may take over a minute.
	f.Configure(fmt.Sprintf(`
		limits: {stall_timeout: 10m}
		pool_defaults: {response_timeout: 10m, connect_timeout: %v}
		routes: [%s]
		pools: {%s}`, testenv.DefaultTimeout, strings.Join(routes, ", "), strings.Join(pools, ", ")))
	f.Start()
	return f
}

func (f *upgradeFixture) startHTTPUpstream(spec poolSpec) (addr string) {
	server := &http.Server{Handler: f.newHandler(f.recordScriptResult), Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	listener, err := net.Listen("tcp", testenv.ReserveAddr(f.T))
	expect.NoError(f.T, err)
	if config := spec.newServerConfig(f.Certificate); config != nil {
		listener = tls.NewListener(listener, config)
	}
	go func() { _ = server.Serve(listener) }() // Serve returns when the server is closed
	f.T.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

// startRelay returns the origin to which the client must connect. Each client has its own relay, which
// counts that client's connections.
func (f *upgradeFixture) startRelay(client clientSpec) (origin string) {
	scheme, addr := "https://", f.TLSAddr
	if client.tlsVersion == 0 {
		scheme, addr = "http://", f.Addr
	}
	f.relays[client] = testenv.StartRelay(f.T, addr, client.roundTrip)
	return scheme + f.relays[client].Addr
}

func (f *upgradeFixture) getConnectionCounts() map[string]int {
	counts := map[string]int{}
	for client, relay := range f.relays {
		counts[client.String()] = relay.ConnectionCount()
	}
	return counts
}

// runPhase starts the pacer's next phase, and waits until every transfer has made progress.
func (f *upgradeFixture) runPhase() {
	f.T.Helper()
	counts := f.progress.getCounts()
	f.pacer.phase.Add(1)
	f.progress.waitUntilAbove(f.T, counts)
	if f.T.Failed() {
		f.T.Fatalf("the test failed in phase %d", f.pacer.phase.Load())
	}
}

// expectEachRequestRanOnce compares the requests that the upstreams ran with the access log. It returns
// the number of requests.
func (f *upgradeFixture) expectEachRequestRanOnce() int {
	runCounts := f.getRunCounts()
	testenv.WaitUntil(f.T, "an access log line for each request", func() bool { return strings.Count(f.Stdout(), "\n") >= len(runCounts) })
	records := f.ReadAccessLog()
	for _, record := range records {
		if runCounts[record.ID] != 1 || record.Status != http.StatusOK || record.Error != "" || len(record.Attempts) != 1 {
			f.T.Fatalf("a request has runCount %d and the access record %+v", runCounts[record.ID], record)
		}
		delete(runCounts, record.ID) // a second line for the request then has runCount 0
	}
	return len(records)
}

// A client that gets GOAWAY must open a new connection for its next request, and nearly every client
// here sends requests continuously. Constant connection counts therefore show that no GOAWAY was sent.
func TestUpgrades_AreUndetectableForRealClients(t *testing.T) {
	upgradeCount := 50
	if testenv.IsRaceEnabled() {
		upgradeCount = 8 // each upgrade takes several times as long
	} else if testing.Short() {
		upgradeCount = 15
	}
	f := startUpgradeFixture(t, upgradeCount+2)
	// Chromium starts first, so that the other clients do not slow its startup.
	f.startChromium()
	f.runPhase()
	f.startNode()
	f.startH2load()
	f.startNghttp()
	f.startGRPCClients()
	f.runPhase()

	connectionCounts := f.getConnectionCounts()
	var exitDelays []time.Duration
	for range upgradeCount {
		startTime := time.Now()
		upgraded, err := f.NewAdminClient().Upgrade(fixture.NewContext(t), false)
		expect.NoError(t, err)
		f.WaitForOneGeneration()
		exitDelays = append(exitDelays, (time.Since(startTime) - upgraded.Took.Duration()).Round(time.Millisecond))
		f.runPhase()
		expect.DeepEqual(t, "connectionCounts", f.getConnectionCounts(), connectionCounts)
	}

	f.pacer.isFinished.Store(true)
	for _, check := range f.finalChecks {
		check()
	}
	expect.DeepEqual(t, "connectionCounts", f.getConnectionCounts(), connectionCounts)
	requestCount := f.expectEachRequestRanOnce()
	slices.Sort(exitDelays)
	t.Logf("%d upgrades with %d clients and %d requests; the old generation exited %v (median) and %v (maximum) after the new one began to serve",
		upgradeCount, len(f.relays), requestCount, exitDelays[upgradeCount/2], exitDelays[upgradeCount-1])
}
