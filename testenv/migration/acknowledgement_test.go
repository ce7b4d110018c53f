package migration

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// The tests in this file upgrade while the gateway waits for a client's TCP acknowledgements.

// unacknowledgedSize exceeds the receive buffer of a client that does not read, and fits in the send
// buffer of the gateway.
const unacknowledgedSize = 256 << 10

// The gateway sends three probes to a half-closed client before it forwards a queued request. Each probe
// takes one second here, because the client has not read its previous response.
func TestMigration_ContinuesProbesOfHalfClosedClient(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"http", "h2c"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body) // the client detects a truncated echo
				w.Header().Set("Content-Length", fmt.Sprint(len(body)))
				_, _ = w.Write(body)
			}))
			origin.Config.Protocols = new(http.Protocols)
			origin.Config.Protocols.SetHTTP1(true)
			origin.Config.Protocols.SetUnencryptedHTTP2(true)
			origin.Start()
			t.Cleanup(origin.Close)
			g := fixture.Start(t, testenv.FormatAppPool(scheme+"://"+origin.Listener.Addr().String()))
			client, content := g.Dial(), fixture.GenerateBytes(unacknowledgedSize)
			client.SendRequest("POST", "/unread", content)
			g.WaitForAccessRecord("/unread")
			g.MustRun("pause", "app")
			client.SendRequest("POST", "/order", "once")
			g.WaitForQueueLength(1)
			client.CloseWrite()
			g.MustRun("resume", "app")
			upgradeAndWait(g)

			expect.EqualBytes(t, "first body", client.ExpectStatus(http.StatusOK).Body, content)
			expect.Equal(t, "second body", client.ExpectStatus(http.StatusOK).Body, "once")
			expect.EqualSlices(t, "verdicts", expectOneRecord(g, "/order").Verdicts(), []string{"answered"})
		})
	}
}

func TestMigration_DeliversTunnelBytesBeforeResetForMissingCloseNotify(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", testenv.ReserveAddr(t))
	expect.NoError(t, err)
	defer listener.Close()
	g := fixture.Install(t, "")
	g.WriteConfig(testenv.FormatAppPool("https://"+listener.Addr().String()) +
		fmt.Sprintf("    tls: {insecure_skip_verify: true}\n    health: false\n    connect_timeout: 30s\nlisteners: [{address: %q, pool: app}]", g.Addr))
	g.Start()
	tlsConfig, client, content := testenv.NewCA(t).Issue("127.0.0.1").NewServerConfig(), g.Dial(), fixture.GenerateBytes(unacknowledgedSize)
	conn, err := listener.Accept()
	expect.NoError(t, err)
	defer conn.Close()
	writeBody(t, tls.Server(conn, tlsConfig), content)
	expect.NoError(t, conn.(*net.TCPConn).CloseWrite())
	upgradeAndWait(g)
	upgradeAndWait(g)

	received, wasReset := client.ReadToEnd()
	expect.EqualBytes(t, "received bytes", received, content)
	expect.True(t, "the connection was reset", wasReset)
}
