package upstream

import (
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestLeastRequests_AvoidsBusyUpstreamAndSplitsTies(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a, b, c))
		expect.DeepEqual(t, "distribution with all upstreams idle", f.distributeRequests(30), map[string]int{a: 10, b: 10, c: 10})
		f.acquireOn(a)
		expect.DeepEqual(t, "distribution with one upstream busy", f.distributeRequests(30), map[string]int{b: 15, c: 15})
	})
}

func TestRoundRobin_IgnoresLoad(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		p := newPoolConfig(a, b, c)
		p.Balance = config.RoundRobin
		f := startFixture(t, p)
		f.acquireOn(a)
		expect.DeepEqual(t, "distribution", f.distributeRequests(30), map[string]int{a: 10, b: 10, c: 10})
	})
}

func newLargePoolConfig(size int) config.Pool {
	members := make([]string, size)
	for i := range members {
		members[i] = fmt.Sprintf("10.1.%d.%d:80", i/256, i%256)
	}
	return newPoolConfig(members...)
}

func TestLeastRequests_LoadsLargePoolEvenly(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newLargePoolConfig(500))
		for range 5000 {
			f.acquireNew()
		}
		for _, s := range f.Status()[0].Upstreams {
			if s.InFlight < 7 || s.InFlight > 13 {
				t.Fatalf("%s has %d requests, expected about 10", s.Address, s.InFlight)
			}
		}
	})
}

func TestBalancer_RetryUsesUntriedUpstream(t *testing.T) {
	for _, balance := range []config.Balance{config.LeastRequests, config.RoundRobin} {
		synctest.Test(t, func(t *testing.T) {
			p := newPoolConfig(a, b, c)
			p.Balance = balance
			f := startFixture(t, p)
			req, tried := f.beginRequest(), make(map[string]int)
			for range 3 {
				tried[f.acquire(req).upstreamName()]++
				req.release(Broken)
				f.distributeRequests(2) // advance the rotation back to the failed upstream
			}
			expect.DeepEqual(t, "attempts by upstream", tried, map[string]int{a: 1, b: 1, c: 1})
			f.acquire(req) // after all have been tried, any upstream is acceptable
		})
	}
}

func TestRelease_NotUpstreamErrorDoesNotEject(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a, b))
		f.acquireOn(b)
		for range 50 {
			req := f.beginRequest()
			expect.DeepEqual(t, "upstream", f.acquire(req).upstreamName(), a)
			req.release(NotUpstreamError)
			// The upstream may have crashed, so the retry uses another one.
			expect.DeepEqual(t, "next upstream", f.acquire(req).upstreamName(), b)
			req.release(Finished)
		}
	})
}

func TestComputeState_RankOrder(t *testing.T) {
	now := time.Now()
	up, down, later := healthRecord{status: HealthUp}, healthRecord{status: HealthDown}, now.Add(time.Second)
	bestFirst := []stateInputs{
		{health: up},
		{health: up, role: roleCanary},
		{health: up, isBackup: true},
		{health: up, unlistedAt: now},
		{health: up, ejectedUntil: later},
		{health: down},
		{health: up, breaker: circuitBreaker{openedAt: now, backoffUntil: later}},
	}
	for i, inputs := range bestFirst {
		_, actual := inputs.computeState(now, false)
		expect.DeepEqual(t, fmt.Sprintf("rank of %+v", inputs), actual, rank(i))
	}
	for _, inputs := range []stateInputs{
		{health: up, drainedBy: new(Target)},
		{health: up, isRetired: true},
		{health: healthRecord{status: HealthUnknown}},
		{health: up, breaker: circuitBreaker{openedAt: now, retryAt: later}},
		{health: up, breaker: circuitBreaker{openedAt: now, trialLease: new(Lease)}},
	} {
		_, actual := inputs.computeState(now, false)
		expect.DeepEqual(t, fmt.Sprintf("rank of %+v", inputs), actual, rankIneligible)
	}
}

func TestClaimRetry_LimitedToOneFifthOfRequests(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a, b))
		retryCount := 0
		for range 1000 {
			req := f.acquireNew()
			if req.ClaimRetry() {
				retryCount++
			}
			req.respond(503)
		}
		if retryCount < 200 || retryCount > 220 {
			t.Fatalf("%d retries in 1000 requests, expected 200 and the reserve of 20", retryCount)
		}
	})
}

func TestClaimRetry_RequiresUntriedReadyUpstream(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a, b))
		req := f.acquireOn(a)
		expect.True(t, "ClaimRetry after the first attempt", req.ClaimRetry())
		req.respond(503)
		expect.DeepEqual(t, "second upstream", f.acquire(req).upstreamName(), b)
		expect.False(t, "ClaimRetry after both upstreams were tried", req.ClaimRetry())

		req.release(Unreachable)
		synctest.Sleep(time.Minute)
		expect.False(t, "ClaimRetry while the other upstream is unreachable", f.acquireOn(a).ClaimRetry())
	})
}

// newExchangeFunc returns a function that makes the pool calls of one request on a reused connection.
func newExchangeFunc(cfg config.Pool) func() {
	set := New(&config.Config{Pools: []config.Pool{cfg}}, Options{Log: hclog.NewNullLogger()})
	p, now := set.Pool(cfg.Name), time.Now()
	req, key := beginRequest(p), make([]byte, 20)
	run := func() {
		req.Begin(p, req)
		if cfg.Balance == config.ByHash {
			key = strconv.AppendUint(key[:0], p.requestCount, 10)
			req.PreferKey(key)
		}
		if err := req.Acquire(now); err != nil {
			panic(err)
		}
		idle := req.TakeIdle(now, time.Second)
		if idle == nil {
			idle = new(fakeConn)
		}
		req.RecordResponse(200)
		req.Release(now, Result{Conn: idle})
	}
	for range cfg.Upstreams {
		run()
	}
	return run
}

func TestLease_DoesNotAllocate(t *testing.T) {
	for _, balance := range []config.Balance{config.LeastRequests, config.RoundRobin, config.ByHash} {
		expect.Equal(t, "allocations with "+string(balance), testing.AllocsPerRun(1000, newExchangeFunc(withBalance(balance, newLargePoolConfig(3)))), 0)
	}
}

func BenchmarkExchange(b *testing.B) {
	for _, size := range []int{3, 5000} {
		for _, balance := range []config.Balance{config.LeastRequests, config.ByHash} {
			b.Run(fmt.Sprint(size, " upstreams by ", balance), func(b *testing.B) {
				run := newExchangeFunc(withBalance(balance, newLargePoolConfig(size)))
				for b.Loop() {
					run()
				}
			})
		}
	}
}
