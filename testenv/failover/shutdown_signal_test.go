package failover

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/upstream"
)

// drainingUpstream is the sample application, with a drain header in every response while isDraining is set.
type drainingUpstream struct {
	*testenv.Server
	isDraining atomic.Bool
}

func startDrainingUpstream(t *testing.T, field string) *drainingUpstream {
	server := new(drainingUpstream)
	server.Server = testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if server.isDraining.Load() {
			w.Header().Set(field, "true")
		}
		sampleapp.App{Name: "draining"}.ServeHTTP(w, r)
	}))
	return server
}

func TestShutdownSignal_StopsRequestsUntilRestart(t *testing.T) {
	t.Parallel()
	for field, settings := range map[string]string{
		"Ebbgate-Drain":                       "",
		"x-envoy-immediate-health-check-fail": "health: {interval: 1h}",
	} {
		t.Run(field, func(t *testing.T) {
			t.Parallel()
			draining := startDrainingUpstream(t, field)
			gateway := startGateway(t, settings, draining.Addr, testenv.ServeSample(t, "stable").Addr)
			gateway.WaitForState(draining.Addr, upstream.StateReady)
			client := gateway.Dial()
			draining.isDraining.Store(true)
			testenv.WaitUntil(t, "a request to reach the draining upstream", func() bool { return fetchUpstreamName(t, client, "POST", "/") == "draining" })
			for range 2 {
				for range 10 {
					if fetchUpstreamName(t, client, "POST", "/") != "stable" {
						t.Fatal("the draining upstream still gets requests")
					}
				}
				gateway.Upgrade()
			}
			gateway.WaitForLog("upstream is leaving", field)
			testenv.WaitUntil(t, "the draining upstream's connections to close", func() bool { return draining.OpenConnectionCount() == 0 })

			draining.Stop()
			draining.isDraining.Store(false)
			draining.ResumeListening()
			gateway.WaitForState(draining.Addr, upstream.StateReady)
		})
	}
}

func TestShutdownSignal_HeaderIsNotForwarded(t *testing.T) {
	t.Parallel()
	const drainHeaders = "Ebbgate-Drain: 1\r\nX-Envoy-Immediate-Health-Check-Fail: true\r\n"
	const chunked = "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n" + drainHeaders + "Sum: 1\r\n\r\n"
	for name, c := range map[string]struct {
		interim, final string
		expected       upstream.State
	}{
		"interim":    {drainHeaders, "", upstream.StateLeaving},
		"final":      {"", drainHeaders, upstream.StateLeaving},
		"hop by hop": {"", drainHeaders + "Connection: Ebbgate-Drain, X-Envoy-Immediate-Health-Check-Fail\r\n", upstream.StateLeaving},
		"trailers":   {"", "", upstream.StateReady},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			origin := testenv.NewOrigin(t)
			gateway := startGateway(t, "", origin.Addr)
			client := gateway.Dial()
			client.Send("POST / HTTP/1.1\r\nHost: app\r\n" + drainHeaders + chunked)
			request := origin.WaitForRequest()
			request.ReadBody()
			request.FinishResponse("HTTP/1.1 103 Early Hints\r\n" + c.interim + "\r\nHTTP/1.1 200 OK\r\n" + c.final + chunked)
			for _, m := range []testenv.Message{request.Message, client.ExpectStatus(103).Message, client.ExpectStatus(200).Message} {
				if text := strings.ToLower(m.Head + m.Trailers); strings.Contains(text, "ebbgate-drain") || strings.Contains(text, "x-envoy") {
					t.Errorf("the drain header was forwarded: %q", text)
				}
			}
			if actual := gateway.GetUpstream(origin.Addr).State; actual != c.expected {
				t.Errorf("the upstream is %s, expected %s", actual, c.expected)
			}
		})
	}
}

func TestShutdownSignal_WebSocketReconnectsWhenPeerIsReady(t *testing.T) {
	t.Parallel()
	draining := startDrainingUpstream(t, "Ebbgate-Drain")
	gateway := startGateway(t, "health: {interval: 50ms}", draining.Addr)
	socket := gateway.DialWebSocket("/socket")
	draining.isDraining.Store(true)
	gateway.WaitForState(draining.Addr, upstream.StateLeaving)
	socket.ExpectEcho("no other upstream is ready")

	gateway.MustRun("add", "app", testenv.ServeSample(t, "stable").Addr)
	socket.ExpectClose(websocket.StatusGoingAway)
	expectAttemptResults(t, gateway, "/socket", "reconnected")
}

func TestShutdownSignal_EndsOnlyResumableEventStream(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := startGateway(t, "", origin.Addr)
	openStream := func(fields, event string) (request *testenv.Request, readBody func() string) {
		client := gateway.Dial()
		client.SendRequest("GET", "/events", "", "Accept: text/event-stream")
		request = origin.WaitForRequest()
		request.Send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n" + fields + "\r\n" + event)
		response := client.ReadHead()
		return request, func() string { return client.ReadBody(response) }
	}
	nonResumable, readNonResumable := openStream("", "data: one\n\n")
	_, readResumable := openStream("Ebbgate-Drain: 1\r\n", "id: 1\ndata: news\n\n")
	gateway.MustRun("add", "app", testenv.ServeSample(t, "stable").Addr)
	if actual := readResumable(); actual != "id: 1\ndata: news\n\n" {
		t.Errorf("the body of the resumable stream is %q", actual)
	}

	nonResumable.Send("data: two\n\n")
	nonResumable.Close()
	if actual := readNonResumable(); actual != "data: one\n\ndata: two\n\n" {
		t.Errorf("the body of the non-resumable stream is %q", actual)
	}
}
