package upstream

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// startTemporaryPoolFixtures returns an old generation with pool, and a successor that has dropped it.
func startTemporaryPoolFixtures(t *testing.T, pool config.Pool) (old, next *fixture) {
	old, next = startFixture(t, pool), startFixture(t, newNamedPoolConfig("another", d))
	old.Mirror(Overrides{}, next.View())
	return old, next
}

func TestTemporaryPool_RetriesEachUpstreamAcrossMoves(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		cfg := newPoolConfig(a, b, c)
		cfg.ResponseTimeout = time.Hour
		f, next := startTemporaryPoolFixtures(t, cfg)
		req, seen := f.beginRequest(), map[string]bool{}
		for range 3 {
			req, f, next = f.handOver(req, next), next, startFixture(t, newNamedPoolConfig("another", d))
			seen[f.acquire(req).upstreamName()] = true
			expect.Equal(t, "response_timeout", req.Upstream().PoolConfig().ResponseTimeout, time.Hour)
			expect.Equal(t, "ClaimRetry", req.ClaimRetry(), len(seen) < 3)
			req.release(Broken)
			expect.Len(t, "pools between attempts", f.Status(), 1)
		}
		expect.DeepEqual(t, "upstreams", seen, map[string]bool{a: true, b: true, c: true})
	})
}

func TestTemporaryPool_AppliesDrains(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startTemporaryPoolFixtures(t, newPoolConfig(a, b))
		req := old.handOver(old.beginRequest(), next)
		next.Apply(newDrainOverrides(a, b))
		next.expectQueued(req)
		next.Apply(newDrainOverrides(a))
		expect.Equal(t, "upstream", next.acquire(req).upstreamName(), b)
		next.Apply(newDrainOverrides(a, b))
		expect.DeepEqual(t, "progress", next.Progress(), map[uint64]ProcessProgress{1: {}, 2: {InFlight: 1}})
	})
}

func TestTemporaryPool_AppliesMaxRequests(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, withMaxRequests(1, newPoolConfig(a)))
		running, queued := f.acquireNew(), f.enqueueRequest()
		for range 2 {
			next := f.startSharingSuccessor(newNamedPoolConfig("another", d))
			f.Mirror(Overrides{}, next.View())
			f.reportSlots(next)
			queued = f.handOver(queued, next)
			next.expectQueued(queued)
			running = f.handOver(running, next)
			f.reportSlots(next)
			next.expectQueued(queued)
			f = next
		}
		running.respond(200)
		expect.NoError(t, queued.waitForUpstream())
	})
}

func TestTemporaryPool_DialsWithBackoffUntilHoldTimeout(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		cfg := newPoolConfig(a)
		cfg.Hold.Timeout = time.Second
		old, next := startTemporaryPoolFixtures(t, cfg)
		dialCount, start := 0, time.Now()
		err := old.handOver(old.beginRequest(), next).connect(func(string) error {
			dialCount++
			return errRefused
		})
		expect.ErrorContains(t, err, "hold.timeout is 1s", "no longer in the config")
		expect.Equal(t, "the wait", time.Since(start), time.Second)
		expect.Equal(t, "dials", dialCount, int(time.Second/temporaryPoolRetryInterval))
	})
}

func TestTemporaryPool_LoadsTLSSettings(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		cfg := newPoolConfig("https://" + a)
		cfg.TLS.CA = "ca.pem"
		old, next := startTemporaryPoolFixtures(t, cfg)
		loaded := map[string]config.UpstreamTLS{}
		next.options.OnTLSChange = func(pool string, settings config.UpstreamTLS) { loaded[pool] = settings }
		synctest.Wait()
		old.handOver(old.beginRequest(), next)
		expect.DeepEqual(t, "settings", loaded, map[string]config.UpstreamTLS{"app": cfg.TLS})
	})
}

func TestTemporaryPool_SkipsUpstreamThatIsSafeToStop(t *testing.T) {
	for name, c := range map[string]struct {
		nextPools []config.Pool
		expected  string
	}{
		"removed from its last pool": {[]config.Pool{newNamedPoolConfig("another", a, d)}, b},
		"still in a third pool":      {[]config.Pool{newNamedPoolConfig("another", a, d), newNamedPoolConfig("third", a)}, a},
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				old, next := startFixture(t, newPoolConfig(a, b)), startFixture(t, c.nextPools...)
				old.Mirror(Overrides{}, next.View())
				req := old.beginRequest()
				req.PreferUpstream(old.pools[0].upstreams[0])
				req = old.handOver(req, next)
				next.Apply(Overrides{Pools: map[string]PoolOverrides{"another": {Removed: []RemovedMember{{newDrainTiming(1), parseAddress(a)}}}}})
				expect.Equal(t, "upstream", next.acquire(req).upstreamName(), c.expected)
			})
		})
	}
}

func TestTemporaryPool_UpstreamsExpireAcrossMoves(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startTemporaryPoolFixtures(t, newPoolConfig(a, b))
		req := old.handOver(old.acquireNew(), next)
		synctest.Sleep(poolSnapshotLifetime - time.Second)
		req = next.handOver(req, startFixture(t, newNamedPoolConfig("another", d)))
		expect.True(t, "ClaimRetry before the expiry", req.ClaimRetry())
		synctest.Sleep(time.Second)
		expect.False(t, "ClaimRetry after the expiry", req.ClaimRetry())
	})
}

func TestTemporaryPool_SkipsDiscoveredUpstreamAfterItsDrainExpires(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startFixture(t, newDiscoveredPoolConfig()), startFixture(t, newNamedPoolConfig("another", d))
		old.SetDiscoveredEntries("app", newServingEntries(a))
		old.Mirror(newDrainOverrides(a), next.View())
		next.expectQueued(old.handOver(old.enqueueRequest(), next))
	})
}
