package failover

import (
	"fmt"
	"net"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

func TestHealthCheck_DiscoveredTCPPoolOnlyConnects(t *testing.T) {
	t.Parallel()
	f := newDNSFixture(t)
	f.setRecords(f.first)
	_, port, _ := net.SplitHostPort(f.first.Addr)
	gateway := fixture.Start(t, f.dns.FormatConfig("1h")+fmt.Sprintf(`
		listeners: [{address: %q, pool: app}]
		routes: []
		pools: {app: {discover: {dns: {name: app.test, port: %s}}, health: true}}`, testenv.ReserveAddr(t), port))
	gateway.WaitForState(f.first.Addr, upstream.StateReady)
	expect.Equal(t, "the requests sent by checks", f.first.RequestCount(), 0)
}

func TestMirror_UsesServingGenerationsAddresses(t *testing.T) {
	t.Parallel()
	f, newDNS := newDNSFixture(t), fixture.StartDNSServer(t)
	f.setRecords(f.first)
	gateway, ca := fixture.Install(t, ""), testenv.NewCA(t)
	snippet := gateway.FormatTLSListener(ca.Issue("app").FormatYAML()) + testenv.FormatAppPool(f.hostPort)
	gateway.WriteConfig(snippet + f.dns.FormatConfig("20ms"))
	gateway.Start(fixture.WithFIPSMode) // the TLS connection then stays in the first generation
	client := gateway.DialTLS(ca.NewClientConfig("app"))
	expectDistribution(t, client, map[string]int{"first": 1})

	oldDNS := f.dns
	f.dns = newDNS
	f.setRecords(f.first)
	gateway.WriteConfig(snippet + newDNS.FormatConfig("20ms"))
	gateway.Upgrade()
	f.setRecords(f.second)
	gateway.WaitForState(f.second.Addr, upstream.StateReady)

	initialCount, targetCount := oldDNS.QueryCount(), newDNS.QueryCount()+40
	testenv.WaitUntil(t, "40 queries by the serving generation", func() bool { return newDNS.QueryCount() >= targetCount })
	expect.Equal(t, "the older generation's queries", oldDNS.QueryCount()-initialCount, 0)
	expectDistribution(t, client, map[string]int{"second": 1})
}
