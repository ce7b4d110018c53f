package failover

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

func killUpstream(u *testenv.Upstream) loadgen.Crash {
	crash := loadgen.Crash{Upstream: u.Name, From: time.Now()}
	u.Kill()
	crash.Until = time.Now()
	return crash
}

func TestUpstreamCrash_RetriesOnlyIdempotentRequests(t *testing.T) {
	requestLog := testenv.NewRequestLog(t)
	killed := testenv.StartUpstream(t, sampleapp.App{Name: "killed", RequestLog: requestLog})
	survivor := testenv.StartUpstream(t, sampleapp.App{Name: "survivor", RequestLog: requestLog})
	gateway := startGateway(t, "", killed.Addr, survivor.Addr)
	const responseDelay = 40 * time.Millisecond
	traffic := gateway.StartLoad(
		loadgen.ClientGroup{Count: 8, ResponseDelay: responseDelay},
		loadgen.ClientGroup{Count: 6, ResponseDelay: responseDelay, Method: http.MethodPut, BodySize: 2 * mib},
		loadgen.ClientGroup{Count: 8, ResponseDelay: responseDelay, Method: http.MethodPost, BodySize: kib},
	)
	countInterrupted := func(method string) (n int) {
		for _, record := range gateway.ReadAccessLog() {
			if record.Method == method && slices.Contains(record.Verdicts(), "may_have_run") {
				n++
			}
		}
		return n
	}

	// Kill the upstream repeatedly, until a request of each method has been interrupted.
	var crashes []loadgen.Crash
	testenv.WaitUntil(t, "a kill to interrupt each method", func() bool {
		crashes = append(crashes, killUpstream(killed))
		traffic.WaitForRequests(2)
		killed.Start()
		gateway.WaitForState(killed.Addr, upstream.StateReady)
		traffic.WaitForRequests(2)
		return len(crashes) >= 3 && min(countInterrupted("GET"), countInterrupted("PUT"), countInterrupted("POST")) > 0
	})
	t.Logf("%d kills interrupted %d GETs, %d PUTs and %d POSTs", len(crashes), countInterrupted("GET"), countInterrupted("PUT"), countInterrupted("POST"))
	fixture.ExpectNoLoss(t, traffic.Stop(), requestLog, crashes...)
}

func TestUpstreamCrash_SingleUpstreamFailsOnlyPostsInFlight(t *testing.T) {
	t.Parallel()
	const downtime = 2 * time.Second
	requestLog := testenv.NewRequestLog(t)
	server := testenv.StartUpstream(t, sampleapp.App{Name: "only", RequestLog: requestLog})
	gateway := startGateway(t, "", server.Addr)
	const delay = 5 * time.Millisecond
	traffic := gateway.StartLoad(
		loadgen.ClientGroup{Count: 4, ResponseDelay: delay, ThinkTime: delay},
		loadgen.ClientGroup{Count: 4, ResponseDelay: delay, ThinkTime: delay, NewConnections: true},
		loadgen.ClientGroup{Count: 2, ResponseDelay: delay, ThinkTime: delay, Method: http.MethodDelete},
		loadgen.ClientGroup{Count: 2, ResponseDelay: delay, ThinkTime: delay, Method: http.MethodPut, BodySize: 256 * kib},
		loadgen.ClientGroup{Count: 4, ResponseDelay: delay, ThinkTime: delay, Method: http.MethodPost, BodySize: 256 * kib},
	)

	crash := killUpstream(server)
	var queuedClients []*testenv.Client
	for _, method := range allMethods {
		client := gateway.Dial()
		client.SendRequest(method, "/late", "body")
		queuedClients = append(queuedClients, client)
	}
	queuedClients[0].ExpectIdle(downtime)
	server.Start()
	restartedAt := time.Now()
	for _, client := range queuedClients {
		client.ExpectStatus(http.StatusOK)
	}
	t.Logf("the queued requests had responses %v after the restart", time.Since(restartedAt))

	traffic.WaitForRequests(3)
	fixture.ExpectNoLoss(t, traffic.Stop(), requestLog, crash)
	if record := gateway.WaitForAccessRecord("/late"); record.HeldMS < float64(downtime.Milliseconds())/2 {
		t.Errorf("held_ms is %v after a downtime of %v", record.HeldMS, downtime)
	}
	gateway.WaitForLog("queueing requests", server.Addr)
}

func TestFailover_ClosedListenerFailsNoRequest(t *testing.T) {
	t.Parallel()
	requestLog := testenv.NewRequestLog(t)
	stopping := testenv.Serve(t, sampleapp.App{Name: "stopping", RequestLog: requestLog})
	stable := testenv.Serve(t, sampleapp.App{Name: "stable", RequestLog: requestLog})
	gateway := startGateway(t, "balance: round_robin", stopping.Addr, stable.Addr)
	client := gateway.Dial()
	testenv.WaitUntil(t, "a request to reach the first upstream", func() bool { return fetchUpstreamName(t, client, "GET", "/") == "stopping" })

	// The existing connection stays open, but the load needs more connections.
	stopping.StopListening()
	const responseDelay = 5 * time.Millisecond
	traffic := gateway.StartLoad(
		loadgen.ClientGroup{Count: 4, ResponseDelay: responseDelay},
		loadgen.ClientGroup{Count: 4, ResponseDelay: responseDelay, Method: http.MethodPost, BodySize: 100 * kib},
	)
	traffic.WaitForRequests(20)
	gateway.WaitForAccessRecordMatching("that failed over", func(a testenv.AccessRecord) bool {
		return slices.Equal(a.Verdicts(), []string{"unsent", "answered"})
	})

	before := stopping.RequestCount()
	stopping.ResumeListening()
	testenv.WaitUntil(t, "traffic to return", func() bool { return stopping.RequestCount() > before+20 })
	fixture.ExpectNoLoss(t, traffic.Stop(), requestLog)
}

func TestFailover_RefusedDialRetriesAnyMethodWithBody(t *testing.T) {
	t.Parallel()
	body := fixture.GenerateBytes(300 * kib)
	for _, method := range allMethods {
		t.Run(method, func(t *testing.T) {
			origin := testenv.NewOrigin(t)
			// A refused dial sends nothing, so it counts toward neither retry.sends nor replay_limit.
			gateway := startGateway(t, "balance: round_robin, retry: {sends: 1, replay_limit: 0}", testenv.ReserveAddr(t), origin.Addr)
			client := gateway.Dial()
			fixture.SendAsync(&client.RawConn, testenv.FormatRequest(method, "/", body))
			request := origin.WaitForRequest()
			expectBody(t, request, body)
			request.Respond(http.StatusOK, "")
			client.ExpectStatus(http.StatusOK)
			expectAttemptResults(t, gateway, "/", "unsent", "answered")
		})
	}
}

func TestUpstreamCrash_ClientDetectsTruncatedResponse(t *testing.T) {
	t.Parallel()
	for name, prefix := range map[string]string{
		"length":  "HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\npartial",
		"chunked": "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n7\r\npartial\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			p := startOriginPair(t, "")
			p.client.SendRequest("GET", "/", "")
			request, other := p.waitForRequest()
			request.Send(prefix)
			response := p.client.ReadHead()
			request.Close()
			if actual := p.client.ExpectTruncatedBody(response); actual != "partial" {
				t.Errorf("the client received %q, expected exactly what the upstream sent", actual)
			}
			if record := p.WaitForAccessRecord("/"); record.Error == "" {
				t.Errorf("the access log has no error: %+v", record)
			}
			other.ExpectRequestCount(0)
		})
	}
}

func TestUpstreamCrash_IncompleteHeadIsRetried(t *testing.T) {
	t.Parallel()
	p := startOriginPair(t, "")
	for i, prefix := range []string{"HTTP/1.1 200 OK\r\nSet-Cookie: half", "HTTP/1.1 103 Early Hints\r\n\r\n"} {
		target := fmt.Sprint("/", i)
		p.client.SendRequest("GET", target, "")
		request, other := p.waitForRequest()
		request.Send(prefix)
		if strings.Contains(prefix, "103") {
			p.client.ExpectStatus(http.StatusEarlyHints)
		}
		request.Close()
		other.WaitForRequest().Respond(http.StatusOK, "whole")
		if response := p.client.ExpectStatus(http.StatusOK); response.Body != "whole" || response.Header("Set-Cookie") != "" {
			t.Errorf("the client received %q", response.Head+response.Body)
		}
		expectAttemptResults(t, p.Gateway, target, "may_have_run", "answered")
	}
}
