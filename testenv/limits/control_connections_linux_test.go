package limits

import (
	"net/http"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const (
	controlDescriptorLimit = 200
	adminToken             = "a-token-of-sufficient-length"
)

// A controlGateway has a low descriptor limit, a monitor listener, and the admin API on TCP and on its Unix socket.
type controlGateway struct {
	*fixture.Gateway
	monitorAddr, adminAddr, socketAddr string
}

func startControlGateway(t *testing.T, upstreamAddr string) controlGateway {
	monitorAddr := testenv.ReserveAddr(t)
	g, adminAddr := fixture.InstallWithAdminTCP(t, testenv.FormatAppPool(upstreamAddr)+fixture.FormatMonitor(monitorAddr), adminToken)
	setUlimit(g, "-n", controlDescriptorLimit)
	g.Start()
	return controlGateway{g, monitorAddr, adminAddr, "unix:" + g.AdminSocket()}
}

// sendGet sends an authorized GET on a new connection, and does not wait for the response.
func (g controlGateway) sendGet(addr, target string) *testenv.Client {
	client := testenv.Dial(g.T, addr)
	client.SendRequest(http.MethodGet, target, "", "Authorization: Bearer "+adminToken)
	return client
}

func TestControlListeners_IdleConnectionsBlockNoClient(t *testing.T) {
	t.Parallel()
	for name, sentData := range map[string]string{
		"no data":      "",
		"partial head": "GET /livez HT",
		"missing body": "POST /livez HTTP/1.1\r\nHost: gateway\r\nContent-Length: 5\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			slow, spare := testenv.NewOrigin(t), testenv.ServeSample(t, "spare")
			g := startControlGateway(t, slow.Addr)
			request := fixture.StartRequest(g.Dial(), slow, http.MethodPost, "/")
			g.MustRun("add", "app", spare.Addr)
			events, drain := g.StartCommand("events", "--follow"), g.StartCommand("drain", slow.Addr)
			events.WaitForOutput("started the drain")

			for _, addr := range []string{g.monitorAddr, g.adminAddr, g.socketAddr} {
				for range controlDescriptorLimit {
					client := testenv.Dial(t, addr)
					if sentData != "" {
						client.Send(sentData)
					}
				}
			}
			g.sendGet(g.monitorAddr, "/readyz").ExpectStatus(http.StatusOK)
			g.sendGet(g.monitorAddr, "/metrics").ExpectStatus(http.StatusOK)
			g.sendGet(g.adminAddr, "/v1/status").ExpectStatus(http.StatusOK)
			g.MustRun("status")
			expect.Contains(t, g.Get("/").Body, `"spare"`)
			expect.Len(t, "the log lines about descriptors", g.FindLogLines(outOfDescriptors), 0)

			request.FinishResponse("HTTP/1.1 204 No Content\r\n\r\n")
			request.Client.ExpectStatus(http.StatusNoContent)
			drain.ExpectExit(0)
			g.MustRun("drain", "--force", spare.Addr)
			events.WaitForOutput("started the drain of " + spare.Addr)
		})
	}
}

func TestControlListeners_ServeEveryRequestOfBurst(t *testing.T) {
	t.Parallel()
	g := startControlGateway(t, testenv.ReserveAddr(t))
	var clients []*testenv.Client
	for range controlDescriptorLimit {
		clients = append(clients, g.sendGet(g.monitorAddr, "/metrics"), g.sendGet(g.socketAddr, "/v1/status"))
	}
	for _, client := range clients {
		client.ExpectStatus(http.StatusOK)
	}
}

func TestAdminAPI_LimitOnWaitingRequestsExemptsStatus(t *testing.T) {
	t.Parallel()
	g := startControlGateway(t, testenv.ServeSample(t, "app").Addr)
	for range controlDescriptorLimit / 4 {
		expect.Equal(t, "the status of an event stream", g.sendGet(g.socketAddr, "/v1/events?follow=true").ReadHead().Status, http.StatusOK)
	}
	expect.Contains(t, g.StartCommand("events").ExpectExit(1).Stderr, "its limit of 50 requests")
	g.MustRun("status")
	expect.Contains(t, g.Get("/").Body, `"app"`)
}
