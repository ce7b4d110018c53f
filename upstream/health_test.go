package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// scriptChecks makes each check of upstream wait for a result. sendResult supplies one,
// and returns after the pool has recorded it.
func (f *fixture) scriptChecks(upstream string) (sendResult func(error)) {
	results := make(chan error)
	f.setCheckHandler(upstream, func(ctx context.Context) error {
		select {
		case err := <-results:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return func(err error) {
		results <- err
		synctest.Sleep(0)
	}
}

func TestHealthCheck_RiseAndFallThresholds(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := newFixture(t, withHealthCheck(newPoolConfig(a)))
		sendResult, errFailed := f.scriptChecks(a), errors.New("status 500")
		f.start()
		for _, step := range []struct {
			result   error
			expected State
		}{
			{errFailed, StateChecking}, {errFailed, StateChecking}, {errFailed, StateChecking}, {nil, StateReady},
			{errFailed, StateReady}, {nil, StateReady}, {errFailed, StateReady}, {errFailed, StateFailing},
			{nil, StateFailing}, {errFailed, StateFailing}, {nil, StateFailing}, {nil, StateReady},
		} {
			sendResult(step.result)
			f.expectState(a, step.expected)
		}
		expect.DeepEqual(t, "events", len(f.events), 3)
		e := f.events[1]
		expect.DeepEqual(t, "second event", e, Event{e.Time, "app", parseAddress(a), StateFailing, "status 500"})
	})
}

func TestHealthCheck_FailingIsFallbackButUncheckedIsIneligible(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := newFixture(t, withHealthCheck(newPoolConfig(a, b, c)))
		f.failChecks(c)
		f.start()
		f.failChecks(b)
		synctest.Sleep(2 * time.Second)
		expect.DeepEqual(t, "distribution", f.distributeRequests(4), map[string]int{a: 4})
		f.Apply(newDrainOverrides(a))
		expect.DeepEqual(t, "distribution with none ready", f.distributeRequests(4), map[string]int{b: 4})
		f.Apply(newDrainOverrides(a, b))
		req := f.enqueueRequest()
		f.passChecks(c)
		synctest.Sleep(fastCheckInterval)
		expect.DeepEqual(t, "upstream", f.acquire(req).upstreamName(), c)
	})
}

func TestHealthCheck_PassResetsCircuitBreaker(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, withHealthCheck(newPoolConfig(a)))
		f.acquireNew().release(Unreachable)
		synctest.Sleep(time.Second)
		f.expectState(a, StateReady)
	})
}

func TestHealthCheck_UsesMemberAsHost(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := newFixture(t, withHealthCheck(newPoolConfig("app.test:80", "unix:/run/app.sock")))
		f.setDNSRecords("app.test", "10.0.0.1")
		f.start()
		expect.DeepEqual(t, "host of a name", f.getChecks(a)[0].Host, "app.test:80")
		expect.DeepEqual(t, "host of a socket", f.getChecks("unix:/run/app.sock")[0].Host, "localhost")
	})
}

// serveRequests sends requestCount requests. The upstreams in failing respond with 500.
func (f *fixture) serveRequests(requestCount int, failing ...string) {
	for range requestCount {
		req, status := f.acquireNew(), 200
		if slices.Contains(failing, req.upstreamName()) {
			status = 500
		}
		req.respond(status)
	}
}

func TestEjection_EjectsOutlierTemporarily(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a, b))
		f.serveRequests(20, a)
		f.expectState(a, StateReady)
		f.serveRequests(2, a)
		synctest.Sleep(ejectionDuration - time.Millisecond)
		expect.DeepEqual(t, "distribution", f.distributeRequests(4), map[string]int{b: 4})
		synctest.Sleep(time.Millisecond)
		expect.DeepEqual(t, "distribution afterwards", f.distributeRequests(4), map[string]int{a: 2, b: 2})

		f.serveRequests(30, a)
		f.Apply(newDrainOverrides(b))
		f.expectState(a, StateEjected)
		expect.DeepEqual(t, "distribution without a ready upstream", f.distributeRequests(4), map[string]int{a: 4})
	})
}

func TestEjection_LimitedToHalfOfPool(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		const e = "10.0.0.5:80"
		f := startFixture(t, newPoolConfig(a, b, c, d, e))
		for _, failing := range []string{a, b, c, d} {
			f.serveRequests(200, failing)
		}
		expect.DeepEqual(t, "distribution", f.distributeRequests(3), map[string]int{c: 1, d: 1, e: 1})
	})
}

func TestEjection_IgnoresFailuresCommonToAllUpstreams(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a, b, c))
		for range 100 {
			req := f.beginRequest()
			for range 3 {
				f.acquire(req).release(Broken)
			}
			f.distributeRequests(1)
		}
		expect.DeepEqual(t, "events", f.events, nil)
	})
}

func restoreSnapshot(from, to *fixture) {
	var snapshot Snapshot
	if err := json.Unmarshal(must(json.Marshal(from.Snapshot())), &snapshot); err != nil {
		panic(err)
	}
	to.Restore(snapshot)
}

func TestRestore_PreservesHealth(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old := newFixture(t, withHealthCheck(newPoolConfig(a, b, "app.test:80")))
		old.setDNSRecords("app.test", "10.0.0.3")
		old.start()
		old.failChecks(b)
		synctest.Sleep(time.Minute)
		old.serveRequests(30, a)

		next := newFixture(t, withHealthCheck(newPoolConfig(a, b, "app.test:80", d)))
		restoreSnapshot(old, next)
		next.expectState(a, StateEjected)
		next.expectState(b, StateFailing)
		next.expectState(c, StateReady)
		next.expectState(d, StateChecking)
		expect.DeepEqual(t, "reason", next.getStatus(b).Reason, "status 500")
		expect.Equal(t, "change of Since", next.getStatus(b).Since.Sub(old.getStatus(b).Since), 0)

		unchecked := newFixture(t, newPoolConfig(b))
		restoreSnapshot(old, unchecked)
		expect.DeepEqual(t, "distribution after removing the health check", unchecked.distributeRequests(1), map[string]int{b: 1})
		unchecked.expectState(b, StateReady)
		unchecked.expectState(a, "")
	})
}

func TestRestore_ChecksOnlyUnverifiedAddedMembers(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		overrides := Overrides{Pools: map[string]PoolOverrides{"app": {Added: []config.Address{parseAddress(a), parseAddress(b)}}}}
		old := startFixture(t, newPoolConfig())
		old.failChecks(b)
		old.Apply(overrides)
		synctest.Sleep(0)

		next := newFixture(t, newPoolConfig())
		next.Apply(overrides)
		restoreSnapshot(old, next)
		next.expectState(a, StateReady)
		next.expectState(b, StateChecking)
	})
}
