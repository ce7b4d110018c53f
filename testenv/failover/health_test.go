package failover

import (
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/upstream"
)

func TestHealthCheck_RiseAndFallThresholds(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := startGateway(t, "health: {path: /up, interval: 10ms, timeout: 1m, rise: 2, fall: 3}", origin.Addr)
	// The arrival of a check shows that the previous result has been recorded.
	check := origin.WaitForRequest()
	respondAndExpect := func(expected upstream.State, statuses ...int) {
		t.Helper()
		for _, status := range statuses {
			check.Respond(status, "")
			check = origin.WaitForRequest()
		}
		if actual := gateway.GetUpstream(origin.Addr).State; actual != expected {
			t.Fatalf("after %v it is %s, expected %s", statuses, actual, expected)
		}
	}
	respondAndExpect(upstream.StateChecking)
	respondAndExpect(upstream.StateReady, 200, 200)
	respondAndExpect(upstream.StateReady, 500, 500)
	respondAndExpect(upstream.StateReady, 200, 500, 500)
	respondAndExpect(upstream.StateFailing, 500)
	respondAndExpect(upstream.StateFailing, 200)
	respondAndExpect(upstream.StateReady, 200)
}

func TestHealthCheck_OneTimeoutKeepsUpstreamReady(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := startGateway(t, "health: {interval: 10ms, timeout: 1s}", origin.Addr)
	origin.WaitForRequest().Respond(http.StatusOK, "")
	origin.WaitForRequest().ReadToEnd() // send no response, so that the check times out
	origin.WaitForRequest().Respond(http.StatusOK, "")
	origin.WaitForRequest()
	gateway.WaitForLog("upstream is ready")
	if lines := gateway.FindLogLines("upstream is failing"); len(lines) > 0 {
		t.Error(lines)
	}
}

func TestEjection_IgnoresRequestThatFailsEverywhere(t *testing.T) {
	t.Parallel()
	var addrs []string
	for i := range 3 {
		addrs = append(addrs, testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/abort" {
				panic(http.ErrAbortHandler)
			}
			sampleapp.App{Name: strconv.Itoa(i)}.ServeHTTP(w, r)
		})).Addr)
	}
	gateway := startGateway(t, "", addrs...)
	for range 60 {
		if actual := gateway.Get("/abort").Status; actual != http.StatusBadGateway {
			t.Fatalf("status is %d, expected 502", actual)
		}
	}
	expectAllReady(t, gateway)
	expectDistribution(t, gateway.Dial(), map[string]int{"0": 2, "1": 2, "2": 2})
}

func TestEjection_EjectsFailingUpstream(t *testing.T) {
	t.Parallel()
	broken := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	gateway := startGateway(t, "", broken.Addr, testenv.ServeSample(t, "good").Addr)
	for range 60 {
		gateway.Get("/")
	}
	t.Logf("the upstream failed %d of 60 requests", broken.RequestCount())
	gateway.WaitForLog("upstream is ejected", broken.Addr)
	expectDistribution(t, gateway.Dial(), map[string]int{"good": 10})
}

func TestHealthCheck_FailingUpstreamIsOnlyAFallback(t *testing.T) {
	t.Parallel()
	var isFailing atomic.Bool
	failing := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/health" && isFailing.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		sampleapp.App{Name: "failing"}.ServeHTTP(w, r)
	}))
	healthy := testenv.ServeSample(t, "healthy")
	gateway := startGateway(t, "health: {interval: 20ms}", failing.Addr, healthy.Addr)
	gateway.WaitForState(failing.Addr, upstream.StateReady)
	gateway.WaitForState(healthy.Addr, upstream.StateReady)

	isFailing.Store(true)
	gateway.WaitForState(failing.Addr, upstream.StateFailing)
	expectDistribution(t, gateway.Dial(), map[string]int{"healthy": 10})
	healthy.Stop()
	expectDistribution(t, gateway.Dial(), map[string]int{"failing": 10})
}
