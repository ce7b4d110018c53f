package upstream

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream/dnscache"
)

// minLookupInterval is the minimum time between two lookups of a name in package dnscache.
const minLookupInterval = 500 * time.Millisecond

func startDNSFixture(t *testing.T, p config.Pool, ips ...string) *fixture {
	f := newFixture(t, p)
	f.setDNSRecords("app.test", ips...)
	f.start()
	return f
}

func TestDNS_RemovedAddressIsDrained(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startDNSFixture(t, newPoolConfig("app.test:80"), "::ffff:10.0.0.1", "10.0.0.2")
		running := f.acquireOn(a)
		idle := f.acquireOn(a).releaseWithConn(0)

		f.setDNSRecords("app.test", "10.0.0.3", "10.0.0.2")
		synctest.Sleep(5 * time.Second)
		expect.DeepEqual(t, "distribution", f.distributeRequests(4), map[string]int{b: 2, c: 2})
		synctest.Sleep(sweepInterval)
		f.expectState(a, StateDraining)
		expect.True(t, "idle connection closed", idle.isClosed.Load())
		expect.DeepEqual(t, "drain deadline", running.DrainDeadline(), nil)
		running.respond(200)
		f.expectState(a, "")
	})
}

func TestDNS_OldAddressServesUntilNewOneIsReady(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startDNSFixture(t, withHealthCheck(newPoolConfig("app.test:80")), "10.0.0.1")
		f.failChecks(b)
		f.setDNSRecords("app.test", "10.0.0.2")
		synctest.Sleep(30 * time.Second)
		f.expectState(a, StateLeaving)
		expect.DeepEqual(t, "distribution", f.distributeRequests(2), map[string]int{a: 2})
		synctest.Sleep(10 * time.Second) // exceeds drain_timeout, after which the old address is retired because it may be reassigned
		f.enqueueRequest()
	})
}

func TestDNS_FailedDialTriggersEarlyLookup(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startDNSFixture(t, newPoolConfig("app.test:80"), "10.0.0.1")
		f.setDNSRecords("app.test", "10.0.0.2")
		req, start := f.beginRequest(), time.Now()
		expect.DeepEqual(t, "error", req.connect(func(upstream string) error {
			if upstream == a {
				return errRefused
			}
			return nil
		}), nil)
		expect.DeepEqual(t, "wait", time.Since(start), minLookupInterval)
		f.runLocked(func() { expect.DeepEqual(t, "lookups", f.lookupCount, 2) })
	})
}

func TestDNS_ResolverFailureKeepsAddresses(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startDNSFixture(t, newPoolConfig("app.test:80"), "10.0.0.1")
		f.setDNSRecords("app.test")
		synctest.Sleep(time.Hour)
		f.expectState(a, StateReady)
		expect.DeepEqual(t, "warnings", f.countLogLines("does not resolve"), 1)
	})
}

func TestDNS_UnresolvedNameAffectsOnlyItsPool(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig("app.test:80"), newNamedPoolConfig("other", b))
		f.acquire(beginRequest(f.Pool("other")))
		f.expectState("app.test:80", StateUnresolved)
		expect.ErrorContains(t, f.beginRequest().waitForUpstream(), "app.test:80 has no address: no such host")

		req := f.enqueueRequest()
		f.setDNSRecords("app.test", "10.0.0.1")
		synctest.Sleep(minLookupInterval)
		expect.DeepEqual(t, "upstream", f.acquire(req).upstreamName(), a)
	})
}

type blockingResolver struct{ dnscache.Resolver }

func (blockingResolver) LookupNetIP(ctx context.Context, _, _ string) ([]netip.Addr, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestStart_WaitsOneSecondForBlockedResolver(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		cfg := &config.Config{Pools: []config.Pool{newPoolConfig("app.test:80")}}
		s := New(cfg, Options{Log: hclog.NewNullLogger(), Resolver: blockingResolver{}})
		defer s.Close()
		start := time.Now()
		s.Start()
		expect.DeepEqual(t, "delay", time.Since(start), time.Second)
	})
}

func TestDrain_NameCoversFutureAddresses(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startDNSFixture(t, withHealthCheck(newPoolConfig("app.test:80")), "10.0.0.1")
		f.acquireNew()
		f.Apply(newDrainOverrides("app.test"))
		f.setDNSRecords("app.test", "10.0.0.2")
		synctest.Sleep(time.Minute)
		f.expectState(b, StateDrained)
		expect.DeepEqual(t, "checks", len(f.getChecks(b)), 0)
		expect.DeepEqual(t, "progress", f.Progress()[1], ProcessProgress{InFlight: 1})
	})
}

func TestWaitUntilReady_OneAddressFamilySuffices(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := newFixture(t, withHealthCheck(newPoolConfig("app.test:80")))
		f.setDNSRecords("app.test", "10.0.0.1", "10.0.0.2", "2001:db8::1")
		f.failChecks("[2001:db8::1]:80")
		f.failChecks(b)
		f.start()
		waitUntilReady := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return f.WaitUntilReady(ctx, "", parseTarget("app.test"))
		}
		expect.ErrorContains(t, waitUntilReady(), "is checking")
		f.passChecks(b)
		expect.NoError(t, waitUntilReady())
	})
}

// deletableResolver resolves every name to 10.0.0.1, until isDeleted is set.
type deletableResolver struct {
	dnscache.Resolver
	isDeleted atomic.Bool
}

func (r *deletableResolver) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	if r.isDeleted.Load() {
		return nil, &net.DNSError{Err: "no such host", IsNotFound: true}
	}
	return []netip.Addr{netip.MustParseAddr("10.0.0.1")}, nil
}

func TestDNS_DeletedNameExpiresUnlessDrained(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		resolver := new(deletableResolver)
		cfg := &config.Config{Pools: []config.Pool{newPoolConfig("app.test:80")}}
		cfg.DNS.Refresh = time.Second
		s := New(cfg, Options{Log: hclog.NewNullLogger(), Resolver: resolver})
		defer s.Close()
		s.Apply(newDrainOverrides("drained.test"))
		s.Start()
		countAddresses := func(host string) int { return len(s.GetResolvedAddresses(parseTarget(host))) }

		resolver.isDeleted.Store(true)
		synctest.Sleep(config.DefaultEmptyGrace)
		expect.DeepEqual(t, "addresses within empty_grace", countAddresses("app.test"), 1)
		synctest.Sleep(2 * time.Second)
		expect.DeepEqual(t, "addresses after empty_grace", countAddresses("app.test"), 0)
		expect.DeepEqual(t, "addresses of the drained name", countAddresses("drained.test"), 1)
	})
}
