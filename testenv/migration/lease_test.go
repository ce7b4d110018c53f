package migration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestMigration_KeepsQueueOrderAndMaxRequests(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "pool_defaults: {max_requests: 1, hold: {timeout: 1m}}")
		requests := []*clientRequest{newHTTPClient(t, g.Addr, protocol).startRequest("POST", "/0", strings.NewReader("body"))}
		running := origin.WaitForRequest()
		for range 2 {
			for range 3 {
				requests = append(requests, newHTTPClient(t, g.Addr, protocol).startRequest("POST", fmt.Sprint("/", len(requests)), strings.NewReader("body")))
				g.WaitForQueueLength(len(requests) - 1)
			}
			upgradeAndWait(g)
		}

		for i, request := range requests {
			if i > 0 {
				running = origin.WaitForRequest()
			}
			origin.ExpectRequestCount(i + 1)
			expect.Equal(t, "the next target", running.Target, fmt.Sprint("/", i))
			running.Respond(http.StatusOK, running.ReadBody())
			request.expectResponse(http.StatusOK, "body")
		}
	})
}

func TestMigration_DrainCountsMovedRequestsOnce(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "")
		var requests []*clientRequest
		var received []*testenv.Request
		for range 3 {
			requests = append(requests, newHTTPClient(t, g.Addr, protocol).startRequest("POST", "/", nil))
			received = append(received, origin.WaitForRequest())
		}
		command := g.StartDrain("--timeout", "1m", origin.Addr)

		for i, request := range requests { // each request ends in another generation
			if i > 0 {
				upgradeAndWait(g)
			}
			expect.AtLeast(t, "requests in flight", g.ExpectDrainPending(origin.Addr).InFlight, len(requests)-i)
			received[i].Respond(http.StatusOK, "done")
			request.expectResponse(http.StatusOK, "done")
		}
		fixture.ExpectDrained(t, command, 0, drain.Outcome{Finished: 3})
	})
}

func TestMigration_QueuedRequestOutlivesItsPool(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "pool_defaults: {max_requests: 1, hold: {timeout: 1m}}")
		first := newHTTPClient(t, g.Addr, protocol).startRequest("GET", "/first", nil)
		running := origin.WaitForRequest()
		queued := newHTTPClient(t, g.Addr, protocol).startRequest("POST", "/queued", strings.NewReader("body"))
		g.WaitForQueueLength(1)

		g.WriteConfig("routes: [{respond: 404}]")
		upgradeAndWait(g)
		upgradeAndWait(g)

		origin.ExpectRequestCount(1)
		running.Respond(http.StatusOK, "first")
		first.expectResponse(http.StatusOK, "first")
		running = origin.WaitForRequest()
		running.Respond(http.StatusOK, running.ReadBody())
		queued.expectResponse(http.StatusOK, "body")
	})
}

func TestMigration_QueuedRequestReachesDroppedHTTPSPool(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	server.TLS = ca.Issue("127.0.0.1").NewServerConfig()
	server.StartTLS()
	t.Cleanup(server.Close)
	g := fixture.Start(t, testenv.FormatAppPool(server.URL)+fmt.Sprintf("pool_defaults: {tls: {ca: %q}, hold: {timeout: 1m}}", ca.Path))
	g.MustRun("drain", "--force", server.Listener.Addr().String())
	request := newHTTPClient(t, g.Addr, protocolHTTP1).startRequest("POST", "/", strings.NewReader("body"))
	g.WaitForQueueLength(1)

	g.WriteConfig("routes: [{respond: 404}]")
	upgradeAndWait(g)
	g.MustRun("undrain", server.Listener.Addr().String())
	request.expectResponse(http.StatusOK, "body")
}

func TestMigration_RateLimitCarriesOver(t *testing.T) {
	t.Parallel()
	const limitedRoute = "{path: /limited, respond: 200, rate_limit: {rate: 1/h, burst: 3}}"
	g := fixture.Start(t, "routes: ["+limitedRoute+"]")
	client := newHTTPClient(t, g.Addr, protocolHTTP2)
	g.WriteConfig("routes: [{path: /new, respond: 200, rate_limit: {rate: 1/h}}, " + limitedRoute + "]")
	for range 3 {
		client.startRequest("GET", "/limited", nil).waitForResponse(http.StatusOK)
		upgradeAndWait(g)
	}
	client.startRequest("GET", "/limited", nil).waitForResponse(http.StatusTooManyRequests)
	client.startRequest("GET", "/new", nil).waitForResponse(http.StatusOK)
}

func TestMigration_ConnectionCountCarriesOver(t *testing.T) {
	t.Parallel()
	g := fixture.Start(t, "routes: [{respond: 200}]\nlimits: {connections_per_client: 3}")
	// tryConnect returns nil if the gateway closes the connection.
	tryConnect := func() *testenv.Client {
		client := g.Dial()
		if client.TrySend(testenv.FormatRequest("GET", "/", "")) != nil {
			return nil
		}
		if _, err := client.Reader().Peek(1); err != nil {
			return nil
		}
		client.ExpectStatus(http.StatusOK)
		return client
	}
	waitForSlot := func() (client *testenv.Client) {
		testenv.WaitUntil(t, "a free connection slot", func() bool {
			client = tryConnect()
			return client != nil
		})
		return client
	}
	clients := []*testenv.Client{waitForSlot(), waitForSlot(), waitForSlot()}

	upgrade := g.StartCommand("upgrade")
	testenv.WaitUntil(t, "the upgrade to end", func() bool {
		expect.True(t, "a fourth connection is closed", tryConnect() == nil)
		return upgrade.HasExited()
	})
	upgrade.ExpectExit(0)
	g.WaitForOneGeneration()

	clients[0].Close()
	waitForSlot()
	expect.True(t, "a fourth connection is closed", tryConnect() == nil)
}
