package migration

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestMigration_ConnectionBeforeClientHello(t *testing.T) {
	for name, test := range map[string]struct{ listenerKey, proxyHeader string }{
		"direct":               {"allow: all", ""},
		"after a PROXY header": {"proxy_protocol: {from: 127.0.0.1}", "PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			origin, g := testenv.NewOrigin(t), fixture.InstallTLS(t)
			g.Configure(testenv.FormatAppPool(origin.Addr), test.listenerKey)
			g.Start()
			preconnect := testenv.Dial(t, g.TLSAddr)
			preconnect.Send(test.proxyHeader)
			upgradeAndWait(g.Gateway)

			conn := tls.Client(preconnect.Conn, g.CA.NewClientConfig("app"))
			_, err := conn.Write([]byte(testenv.FormatRequest("GET", "/preconnect", "")))
			expect.NoError(t, err)
			expect.Equal(t, "target", origin.WaitForRequest().Target, "/preconnect")
		})
	}
}

func TestMigration_ConnectionWithinProxyHeader(t *testing.T) {
	t.Parallel()
	const header = "PROXY TCP4 192.0.2.1 192.0.2.2 1000 80\r\n"
	origin, g := testenv.NewOrigin(t), fixture.Install(t, "")
	// The access list allows only the address in the header, and not that of the load balancer.
	g.WriteConfig(fmt.Sprintf("listeners: [{address: %q, proxy_protocol: {from: 127.0.0.1}, allow: 192.0.2.1}]\n", g.Addr) + testenv.FormatAppPool(origin.Addr))
	g.Start()
	clients := map[int]*testenv.Client{}
	for _, sentBytes := range []int{0, 3, 20, len(header) - 1, len(header)} {
		clients[sentBytes] = g.Dial()
		clients[sentBytes].Send(header[:sentBytes])
	}
	upgradeAndWait(g)

	for sentBytes, client := range clients {
		client.Send(header[sentBytes:])
		request := fixture.StartRequest(client, origin, "GET", "/")
		expect.Equal(t, "X-Forwarded-For", request.Header("X-Forwarded-For"), "192.0.2.1")
		request.Finish()
	}
}

// The gateway lingers for as long as the client has not acknowledged the response.
func TestMigration_LingeringConnectionDeliversResponse(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "")
	client := g.Dial()
	client.SendRequest("GET", "/", "", "Connection: close")
	body := strings.Repeat("x", 600_000) // exceeds the client's receive buffer, and fits in the gateway's send buffer
	origin.WaitForRequest().Respond(200, body)
	g.WaitForAccessRecord("/")
	upgradeAndWait(g)

	client.Send("late input") // a closed socket would respond with a reset, which discards the response
	expect.EqualBytes(t, "body", client.ExpectStatus(200).Body, body)
	client.ExpectClosed()
}
