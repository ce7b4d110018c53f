package discovery

import (
	"net/http"
	"slices"
	"testing"

	"github.com/miekg/dns"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

const noContentResponse = "HTTP/1.1 204 No Content\r\n\r\n"

// startPendingPOST returns a client and its request, which has reached origin and has no response yet.
func startPendingPOST(gateway *fixture.Gateway, origin *testenv.Origin) (*testenv.Client, *testenv.Request) {
	client := gateway.Dial()
	client.SendRequest(http.MethodPost, "/", "")
	return client, origin.WaitForRequest()
}

func TestDNS_RemovedAddressAbortsRequestsOnlyAfterDrain(t *testing.T) {
	t.Parallel()
	for name, formatPool := range map[string]func(port string) string{
		"upstreams": func(port string) string { return testenv.FormatAppPool("web.test:" + port) },
		"discover":  func(port string) string { return formatDiscoverPool("dns: {name: web.test, port: " + port + "}") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old := testenv.NewOrigin(t)
			next := testenv.ServeAt(t, "127.0.0.2:"+fixture.ExtractPort(old.Addr), sampleapp.App{Name: "next"})
			dnsServer := fixture.StartDNSServer(t, "web.test. A 127.0.0.1")
			gateway := fixture.Start(t, dnsServer.FormatConfig("50ms")+formatPool(fixture.ExtractPort(old.Addr))+"pool_defaults: {drain_timeout: 50ms}")
			finishing, request := startPendingPOST(gateway, old)
			blocked, _ := startPendingPOST(gateway, old)

			dnsServer.SetRecords("web.test. A 127.0.0.2")
			gateway.WaitForLog("upstream is draining", old.Addr)
			dnsServer.WaitForQueries(20) // this takes several times drain_timeout
			expect.Contains(t, gateway.Get("/").Body, `"next"`)
			request.FinishResponse(noContentResponse)
			finishing.ExpectStatus(http.StatusNoContent)

			gateway.StartCommand("drain", old.Addr).ExpectExit(3)
			blocked.ExpectStatus(http.StatusBadGateway)
			waitForStates(t, gateway, newReadyStates(next.Addr))
		})
	}
}

func TestDNS_EmptyAnswerAppliesAfterEmptyGrace(t *testing.T) {
	t.Parallel()
	app := testenv.ServeSample(t, "app")
	byAddress, bySRV := "name: host.test, port: "+fixture.ExtractPort(app.Addr), "name: _http._tcp.web.test"
	for name, c := range map[string]struct {
		source    string
		remaining []string
	}{
		"no such name":          {byAddress, nil},
		"no record of the type": {byAddress, []string{"host.test. TXT retired"}},
		"no SRV record":         {bySRV, []string{hostRecord}},
		"no such SRV target":    {bySRV, []string{formatSRVRecord(0, 0, app)}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dnsServer := fixture.StartDNSServer(t, hostRecord, formatSRVRecord(0, 0, app))
			gateway := fixture.Start(t, dnsServer.FormatConfig("50ms")+formatDiscoverPool("empty_grace: 200ms, dns: {"+c.source+"}")+"pool_defaults: {drain_timeout: 50ms}")
			waitForStates(t, gateway, newReadyStates(app.Addr))
			dnsServer.SetRecords(c.remaining...)
			testenv.WaitUntil(t, "the address to leave the pool", func() bool {
				return !slices.ContainsFunc(gateway.GetPool().Upstreams, func(u upstream.Status) bool { return u.Address.String() == app.Addr })
			})
			dnsServer.SetRecords(hostRecord, formatSRVRecord(0, 0, app))
			waitForStates(t, gateway, newReadyStates(app.Addr))
		})
	}
}

func TestDNS_FailureOfOneFamilyIsNotAnEmptyAnswer(t *testing.T) {
	t.Parallel()
	app, dnsServer := testenv.ServeSample(t, "app"), fixture.StartDNSServer(t, hostRecord)
	gateway := fixture.Start(t, dnsServer.FormatConfig("50ms")+formatDiscoverPool("empty_grace: 0s, dns: {name: host.test., port: "+fixture.ExtractPort(app.Addr)+"}"))
	waitForStates(t, gateway, newReadyStates(app.Addr))
	dnsServer.FailTypes(dns.TypeA) // the AAAA answer is empty
	waitForDiscoveryError(t, gateway, "server misbehaving")
	waitForStates(t, gateway, statesByAddress{app.Addr: upstream.StateReady})
	expect.Equal(t, "transitions to leaving", len(gateway.FindLogLines("upstream is leaving")), 0)
}
