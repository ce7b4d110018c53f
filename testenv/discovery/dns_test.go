package discovery

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

func formatSRVRecord(priority, weight int, s *testenv.Server) string {
	return fmt.Sprintf("_http._tcp.web.test. SRV %d %d %s host.test.", priority, weight, fixture.ExtractPort(s.Addr))
}

const hostRecord = "host.test. A 127.0.0.1"

func TestDNS_AddressChangeUnderLoadFailsNoRequest(t *testing.T) {
	t.Parallel()
	port := fixture.ExtractPort(testenv.ReserveAddr(t))
	old := testenv.ServeAt(t, "127.0.0.2:"+port, sampleapp.App{Name: "old"})
	next := testenv.ServeAt(t, "127.0.0.3:"+port, sampleapp.App{Name: "new"})
	dnsServer := fixture.StartDNSServer(t, "web.test. A 127.0.0.2", "web.test. AAAA ::1")
	gateway := fixture.Start(t, dnsServer.FormatConfig("50ms")+formatDiscoverPool("dns: {name: web.test, type: a, port: "+port+"}"))
	traffic := startLoad(gateway)
	dnsServer.SetRecords("web.test. A 127.0.0.3")
	waitForStates(t, gateway, newReadyStates(next.Addr))
	testenv.WaitUntil(t, "the old address's connections to close", func() bool { return old.OpenConnectionCount() == 0 })
	traffic.ExpectNoFailures()
}

func TestDNS_RecordTypeSelectsAddressFamily(t *testing.T) {
	t.Parallel()
	dnsServer, port := fixture.StartDNSServer(t, "web.test. A 127.0.0.2", "web.test. AAAA ::1"), fixture.ExtractPort(testenv.ReserveAddr(t))
	formatConfig := func(keys string) string {
		return dnsServer.FormatConfig("5s") + formatDiscoverPool("dns: {name: web.test, port: "+port+keys+"}")
	}
	gateway := fixture.Start(t, formatConfig(""))
	waitForStates(t, gateway, newReadyStates("127.0.0.2:"+port, "[::1]:"+port))
	gateway.WriteConfig(formatConfig(", type: aaaa"))
	gateway.Upgrade()
	waitForStates(t, gateway, newReadyStates("[::1]:"+port))
}

func TestDNS_FailedFamilyKeepsItsAddresses(t *testing.T) {
	t.Parallel()
	port := fixture.ExtractPort(testenv.ReserveAddr(t))
	for config, warning := range map[string]string{
		formatDiscoverPool("dns: {name: web.test, port: " + port + "}"): "discovery failed",
		testenv.FormatAppPool("web.test:" + port):                       "name does not resolve",
	} {
		dnsServer := fixture.StartDNSServer(t, "web.test. A 127.0.0.2", "web.test. AAAA ::1")
		gateway := fixture.Start(t, dnsServer.FormatConfig("50ms")+config)
		waitForStates(t, gateway, newReadyStates("127.0.0.2:"+port, "[::1]:"+port))
		dnsServer.FailTypes(dns.TypeA)
		gateway.WaitForLog(warning, "server misbehaving")
		waitForStates(t, gateway, newReadyStates("127.0.0.2:"+port, "[::1]:"+port))
		dnsServer.SetRecords("web.test. AAAA ::1")
		waitForStates(t, gateway, newReadyStates("[::1]:"+port))
	}
}

func TestDNS_FailedDialTriggersEarlyLookup(t *testing.T) {
	t.Parallel()
	old, next := testenv.ServeSample(t, "old"), testenv.ServeSample(t, "new")
	dnsServer := fixture.StartDNSServer(t, hostRecord, formatSRVRecord(0, 0, old))
	gateway := fixture.Start(t, dnsServer.FormatConfig("1h")+formatDiscoverPool("dns: {name: _http._tcp.web.test}"))
	waitForStates(t, gateway, newReadyStates(old.Addr))
	dnsServer.SetRecords(hostRecord, formatSRVRecord(0, 0, next))
	old.Stop()
	expect.Contains(t, gateway.Get("/").Body, `"new"`)
}

func TestSRV_AppliesWeightsAndPriorities(t *testing.T) {
	t.Parallel()
	heavy, light, backup := testenv.ServeSample(t, "heavy"), testenv.ServeSample(t, "light"), testenv.ServeSample(t, "backup")
	dnsServer := fixture.StartDNSServer(t, hostRecord, formatSRVRecord(10, 30, heavy), formatSRVRecord(10, 10, light), formatSRVRecord(20, 100, backup))
	gateway := fixture.Start(t, dnsServer.FormatConfig("5s")+formatDiscoverPool("dns: {name: _http._tcp.web.test, type: srv}")+"pool_defaults: {balance: round_robin}")
	waitForStates(t, gateway, newReadyStates(heavy.Addr, light.Addr, backup.Addr))
	for range 40 {
		gateway.Get("/")
	}
	if heavyCount, lightCount, backupCount := heavy.RequestCount(), light.RequestCount(), backup.RequestCount(); heavyCount != 30 || lightCount != 10 || backupCount != 0 {
		t.Errorf("the request counts are %d, %d and %d, expected 30, 10 and 0", heavyCount, lightCount, backupCount)
	}
	expect.Contains(t, gateway.MustRun("status").Stdout, "a backup, at priority 20")

	gateway.MustRun("drain", heavy.Addr)
	light.Stop()
	expect.Contains(t, gateway.Get("/").Body, `"backup"`)
	light.ResumeListening()
	testenv.WaitUntil(t, "the better priority to serve again", func() bool { return strings.Contains(gateway.Get("/").Body, `"light"`) })
}

func TestDNS_ServerFailureKeepsUpstreams(t *testing.T) {
	t.Parallel()
	app, monitorAddr := testenv.ServeSample(t, "app"), testenv.ReserveAddr(t)
	dnsServer := fixture.StartDNSServer(t)
	gateway := fixture.Install(t, dnsServer.FormatConfig("50ms")+formatDiscoverPool("dns: {name: _http._tcp.web.test}")+fmt.Sprintf("monitor: {address: %q}", monitorAddr))
	if gateway.MustRun("check"); dnsServer.QueryCount() > 0 {
		t.Error("the check command sent a DNS query")
	}

	gateway.Start()
	client := gateway.Dial()
	client.SendRequest(http.MethodPost, "/", "body")
	gateway.WaitForLog("queueing requests", "has not responded yet", "no such host")
	if actual := getReadyzStatus(t, monitorAddr); actual != http.StatusServiceUnavailable {
		t.Errorf("before the first result, /readyz is %d", actual)
	}
	dnsServer.SetRecords(hostRecord, formatSRVRecord(0, 0, app))
	client.ExpectStatus(http.StatusOK)
	waitForCacheContent(t, gateway, `"host.test":["127.0.0.1"]`)

	dnsServer.FailTypes(dns.TypeSRV, dns.TypeA, dns.TypeAAAA)
	waitForDiscoveryError(t, gateway, "server misbehaving")
	gateway.Upgrade()
	expect.Contains(t, gateway.Get("/").Body, `"app"`)
	gateway.KillAndRestart()
	expect.Contains(t, gateway.Get("/").Body, `"app"`)
	if actual := getReadyzStatus(t, monitorAddr); actual != http.StatusOK {
		t.Errorf("with the cached result, /readyz is %d", actual)
	}
}

func TestUpgrade_KeepsUpstreamsUntilNewSourceResponds(t *testing.T) {
	t.Parallel()
	listed, found := testenv.ServeSample(t, "listed"), testenv.ServeSample(t, "found")
	dnsServer := fixture.StartDNSServer(t)
	gateway := fixture.Start(t, testenv.FormatAppPool(listed.Addr))
	traffic := startLoad(gateway)
	gateway.WriteConfig(dnsServer.FormatConfig("50ms") + formatDiscoverPool("dns: {name: _http._tcp.web.test}"))
	gateway.Upgrade()
	waitForStates(t, gateway, statesByAddress{listed.Addr: upstream.StateReady})
	dnsServer.SetRecords(hostRecord, formatSRVRecord(0, 0, found))
	waitForStates(t, gateway, newReadyStates(found.Addr))
	traffic.ExpectNoFailures()
}

func TestDiscoverScheme_SelectsUpstreamProtocol(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"https", "h2c"} {
		ca := testenv.NewCA(t)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "%s, TLS %t", r.Proto, r.TLS != nil)
		}))
		t.Cleanup(server.Close)
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetHTTP2(true)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		if scheme == "https" {
			server.TLS = ca.Issue("web.test").NewServerConfig("h2") // valid for the name but not for the address
			server.StartTLS()
		} else {
			server.Start()
		}
		gateway := fixture.Start(t, fixture.StartDNSServer(t, "web.test. A 127.0.0.1").FormatConfig("5s")+
			formatDiscoverPool("scheme: "+scheme+", dns: {name: web.test, port: "+fixture.ExtractPort(server.URL)+"}")+fmt.Sprintf("pool_defaults: {tls: {ca: %q}}", ca.Path))
		expect.Contains(t, gateway.Get("/").Body, fmt.Sprintf("HTTP/2.0, TLS %t", scheme == "https"))
	}
}
