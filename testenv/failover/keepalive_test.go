package failover

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// openIdleConnections makes the gateway open count connections to origin and leaves them
// idle. It returns the last request on each.
func openIdleConnections(t *testing.T, gateway *fixture.Gateway, origin *testenv.Origin, count int, fields ...string) (served []*testenv.Request) {
	t.Helper()
	var clients []*testenv.Client
	for range count {
		client := gateway.Dial()
		client.SendRequest("GET", "/warm", "")
		clients, served = append(clients, client), append(served, origin.WaitForRequest())
	}
	for i, request := range served {
		request.Respond(http.StatusOK, "", fields...)
		clients[i].ExpectStatus(http.StatusOK)
	}
	return served
}

func waitForIdleCount(t *testing.T, gateway *fixture.Gateway, expected int) {
	t.Helper()
	testenv.WaitUntil(t, "the count of idle connections", func() bool { return gateway.GetPool().Upstreams[0].Idle == expected })
}

func TestKeepAlive_GetOnStaleConnectionIsRetriedOnNewOne(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := startGateway(t, "", origin.Addr)
	const idleCount = 4
	openIdleConnections(t, gateway, origin, idleCount)
	waitForIdleCount(t, gateway, idleCount)

	client := gateway.Dial()
	client.SendRequest("GET", "/", "")
	origin.WaitForRequest().Close()
	second := origin.WaitForRequest()
	if second.ConnectionNumber <= idleCount {
		t.Error("resent on another idle connection, which could also be stale")
	}
	second.Respond(http.StatusOK, "")
	client.ExpectStatus(http.StatusOK)
	expectAllReady(t, gateway)
}

func TestKeepAlive_ClosedIdleConnectionIsRemoved(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := startGateway(t, "", origin.Addr)
	idle := openIdleConnections(t, gateway, origin, 1)[0]
	idle.CloseWrite()
	idle.ExpectClosed()
	waitForIdleCount(t, gateway, 0)
}

func TestKeepAlive_PostAvoidsJustClosedConnection(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	client := startGateway(t, "", origin.Addr).Dial()
	for range 200 {
		client.SendRequest("POST", "/", "hello")
		request := origin.WaitForRequest()
		request.Respond(http.StatusOK, "")
		request.CloseWrite()
		client.ExpectStatus(http.StatusOK)
	}
}

func TestKeepAlive_PostAvoidsConnectionIdleOverOneSecond(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := startGateway(t, "", origin.Addr)
	idle := openIdleConnections(t, gateway, origin, 1)[0]
	client := gateway.Dial()
	client.ExpectIdle(1500 * time.Millisecond)

	client.SendRequest("POST", "/", "hello")
	if origin.WaitForRequest().ConnectionNumber == idle.ConnectionNumber {
		t.Error("the POST reused a connection that had been idle for over 1s")
	}
}

func TestKeepAlive_ConnectionExpiresBeforeUpstreamTimeout(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := startGateway(t, "", origin.Addr)
	idle := openIdleConnections(t, gateway, origin, 1, "Keep-Alive: timeout=2, max=100")[0]
	client := gateway.Dial()
	client.ExpectIdle(1900 * time.Millisecond)

	client.SendRequest("GET", "/", "")
	if origin.WaitForRequest().ConnectionNumber == idle.ConnectionNumber {
		t.Error("the request reused a connection that the upstream was about to close")
	}
	idle.ExpectClosed()
}

func TestKeepAlive_DroppedConnectionsFailNoIdempotentRequest(t *testing.T) {
	t.Parallel()
	// The upstream closes the connection on every tenth request, but never twice for the same request.
	var requestCount atomic.Int64
	var droppedIDs sync.Map
	requestLog := testenv.NewRequestLog(t)
	server := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requestCount.Add(1)%10 == 0 {
			if _, wasDropped := droppedIDs.LoadOrStore(r.Header.Get(sampleapp.IDHeader), true); !wasDropped {
				panic(http.ErrAbortHandler)
			}
		}
		if requestCount.Load()%3 == 0 {
			w.Header().Set("Connection", "close")
		}
		sampleapp.App{Name: "worker", RequestLog: requestLog}.ServeHTTP(w, r)
	}))
	traffic := startGateway(t, "", server.Addr).StartLoad(
		loadgen.ClientGroup{Count: 3},
		loadgen.ClientGroup{Count: 2, Method: http.MethodPut, BodySize: 100 * kib},
		loadgen.ClientGroup{Count: 3, Method: http.MethodPost, BodySize: kib},
	)
	traffic.WaitForRequests(50)
	results := traffic.Stop()

	isDroppedPost := func(r loadgen.Result) bool {
		_, wasDropped := droppedIDs.Load(r.ID)
		return wasDropped && r.Method == http.MethodPost
	}
	for _, r := range results.Filter(isDroppedPost) {
		if r.Status != http.StatusBadGateway {
			t.Errorf("a dropped POST received %d, expected 502", r.Status)
		}
	}
	t.Logf("%d dropped POSTs received 502", len(results.Filter(isDroppedPost)))
	fixture.ExpectNoLoss(t, results.Filter(func(r loadgen.Result) bool { return !isDroppedPost(r) }), requestLog)
}

func TestKeepAlive_BurstsReuseConnections(t *testing.T) {
	t.Parallel()
	const burstSize = 200
	origin := testenv.NewOrigin(t)
	gateway := startGateway(t, "", origin.Addr)
	for range 3 {
		for _, request := range openIdleConnections(t, gateway, origin, burstSize) {
			if request.ConnectionNumber > burstSize {
				t.Fatalf("bursts of %d needed connection %d", burstSize, request.ConnectionNumber)
			}
		}
		waitForIdleCount(t, gateway, burstSize)
	}
}

func TestKeepAlive_SteadyPostsReuseConnections(t *testing.T) {
	t.Parallel()
	server := testenv.Serve(t, sampleapp.App{})
	traffic := startGateway(t, "", server.Addr).StartLoad(loadgen.ClientGroup{Count: 8, Method: http.MethodPost, BodySize: kib})
	traffic.WaitForRequests(100)
	postCount := len(traffic.ExpectNoFailures())
	t.Logf("%d POSTs used %d connections", postCount, server.ConnectionCount())
	if server.ConnectionCount() > postCount/10 {
		t.Errorf("expected at most %d connections", postCount/10)
	}
}
