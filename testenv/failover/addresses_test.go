package failover

import (
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

func TestQueue_WaitsForUnixSocketUpstreamRestart(t *testing.T) {
	t.Parallel()
	server := testenv.ServeAt(t, testenv.NewUnixAddr(t), sampleapp.App{Name: "unix"})
	gateway := startGateway(t, "", server.Addr)
	client := gateway.Dial()
	expectDistribution(t, client, map[string]int{"unix": 3})

	server.Stop() // this also deletes the socket file
	client.SendRequest("POST", "/", "hello")
	gateway.WaitForQueueLength(1)
	server.ResumeListening()
	client.ExpectStatus(http.StatusOK)
}

// requireLoopbackAddr returns addr with its host replaced by another loopback address. It
// skips the test if the system does not have that address.
func requireLoopbackAddr(t *testing.T, host, addr string) string {
	t.Helper()
	probe, err := net.ListenPacket("udp", net.JoinHostPort(host, "0"))
	if err != nil {
		testenv.SkipOutsideCI(t, "needs the address "+host+": "+err.Error())
	}
	probe.Close()
	return replaceHost(host, addr)
}

func replaceHost(host, addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return net.JoinHostPort(host, port)
}

func TestLocalhost_IsOneUpstreamOnEitherFamily(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"127.0.0.1", "::1"} {
		t.Run(host, func(t *testing.T) {
			server := testenv.ServeAt(t, requireLoopbackAddr(t, host, testenv.ReserveAddr(t)), sampleapp.App{Name: "local"})
			gateway := startGateway(t, "health: {}", replaceHost("localhost", server.Addr))
			expectDistribution(t, gateway.Dial(), map[string]int{"local": 4})
			expectAttemptResults(t, gateway, "/", "answered")
			if upstreams := gateway.GetPool().Upstreams; len(upstreams) != 1 || upstreams[0].State != upstream.StateReady {
				t.Errorf("the pool has %+v", upstreams)
			}
		})
	}
}

// dnsFixture has a DNS server for the name app.test, and two servers that the name can resolve to.
type dnsFixture struct {
	dns           *fixture.DNSServer
	hostPort      string
	first, second *testenv.Server
}

func newDNSFixture(t *testing.T) dnsFixture {
	addr := testenv.ReserveAddr(t)
	return dnsFixture{
		dns:      fixture.StartDNSServer(t),
		hostPort: replaceHost("app.test", addr),
		first:    testenv.ServeAt(t, requireLoopbackAddr(t, "127.0.0.2", addr), sampleapp.App{Name: "first"}),
		second:   testenv.ServeAt(t, requireLoopbackAddr(t, "127.0.0.3", addr), sampleapp.App{Name: "second"}),
	}
}

func (f dnsFixture) setRecords(servers ...*testenv.Server) {
	var records []string
	for _, server := range servers {
		records = append(records, "app.test. A "+netip.MustParseAddrPort(server.Addr).Addr().String())
	}
	f.dns.SetRecords(records...)
}

func (f dnsFixture) startGateway(t *testing.T, refresh string) *fixture.Gateway {
	return fixture.Start(t, testenv.FormatAppPool(f.hostPort)+f.dns.FormatConfig(refresh))
}

func TestDNS_EachAddressIsAnUpstream(t *testing.T) {
	t.Parallel()
	f := newDNSFixture(t)
	f.setRecords(f.first, f.second)
	gateway := f.startGateway(t, "1h")
	gateway.WaitForState(f.second.Addr, upstream.StateReady)
	expectDistribution(t, gateway.Dial(), map[string]int{"first": 5, "second": 5})
}

func TestDNS_TrafficMovesToNewAddress(t *testing.T) {
	t.Parallel()
	f := newDNSFixture(t)
	f.setRecords(f.first)
	gateway := f.startGateway(t, "50ms")
	const responseDelay = 5 * time.Millisecond
	traffic := gateway.StartLoad(loadgen.ClientGroup{Count: 4, ResponseDelay: responseDelay}, loadgen.ClientGroup{Count: 4, ResponseDelay: responseDelay, Method: http.MethodPost})

	f.setRecords(f.second)
	changedAt := time.Now()
	testenv.WaitUntil(t, "the connections to the old address to close", func() bool { return f.first.OpenConnectionCount() == 0 })
	t.Logf("the old address had no connections %v after the DNS change", time.Since(changedAt))
	servedCount := f.first.RequestCount()
	traffic.WaitForRequests(10)
	if lateCount := f.first.RequestCount() - servedCount; lateCount > 0 {
		t.Errorf("%d more requests went to the old address", lateCount)
	}
	f.first.Stop()
	traffic.WaitForRequests(10)
	traffic.ExpectNoFailures()
}

func TestDNS_FailedDialTriggersLookup(t *testing.T) {
	t.Parallel()
	f := newDNSFixture(t)
	f.setRecords(f.first)
	client := f.startGateway(t, "1h").Dial()
	expectDistribution(t, client, map[string]int{"first": 1})

	f.setRecords(f.second)
	f.first.Stop()
	expectDistribution(t, client, map[string]int{"second": 1})
}

func TestDNS_KeepsAddressesAfterEmptyAnswer(t *testing.T) {
	t.Parallel()
	f := newDNSFixture(t)
	f.setRecords(f.first)
	gateway := f.startGateway(t, "20ms")
	expectDistribution(t, gateway.Dial(), map[string]int{"first": 1})

	f.setRecords()
	gateway.WaitForLog("name does not resolve", "app.test")
	expectDistribution(t, gateway.Dial(), map[string]int{"first": 3})
	gateway.Upgrade()
	expectDistribution(t, gateway.Dial(), map[string]int{"first": 3})
}

func TestDNS_UnresolvedNameFailsOnlyItsRoute(t *testing.T) {
	t.Parallel()
	f := newDNSFixture(t)
	gateway := fixture.Install(t, f.dns.FormatConfig("1h")+`
		routes: [{pool: app}, {path: /other, pool: other}]
		pools:
		  app: {upstreams: [`+f.hostPort+`], hold: {timeout: 100ms}}
		  other: {upstreams: [`+f.second.Addr+`]}`)
	gateway.MustRun("check")
	if n := f.dns.QueryCount(); n > 0 {
		t.Errorf("check made %d queries", n)
	}

	gateway.Start()
	gateway.WaitForLog("name does not resolve", "app.test")
	client := gateway.Dial()
	fetchUpstreamName(t, client, "GET", "/other")
	client.SendRequest("GET", "/", "")
	if record := expectGatewayError(t, gateway, client, http.StatusServiceUnavailable); !strings.Contains(record.Cause, "app.test") {
		t.Errorf("the cause does not contain the name: %s", record.Cause)
	}

	f.setRecords(f.first)
	gateway.WaitForState(f.first.Addr, upstream.StateReady)
	expectDistribution(t, gateway.Dial(), map[string]int{"first": 1})
}
