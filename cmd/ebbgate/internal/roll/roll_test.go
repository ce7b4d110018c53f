package roll

import (
	"cmp"
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func newOptions(batchSize int) Options {
	return Options{Pool: testPool, BatchSize: batchSize, HealthTimeout: 2 * time.Minute, MaxPause: time.Minute}
}

func formatHosts(addresses []config.Address) string {
	var hosts []string
	for _, address := range addresses {
		hosts = append(hosts, address.Host)
	}
	return strings.Join(hosts, " ")
}

func TestRun_CallsAndResult(t *testing.T) {
	for name, test := range map[string]struct {
		hosts     string
		batchSize int                               // defaults to 1
		setUp     func(g *fakeGateway)              // may be nil
		onRestart func(g *fakeGateway, host string) // may be nil
		failHost  string                            // the host whose restart fails

		// The expected values.
		calls, err                      string
		restarted, skipped, leftDrained string
		poolWithExpiredPause            string
	}{
		"one at a time": {
			hosts:     "a b",
			calls:     "drain a, restart a, undrain a, drain b, restart b, undrain b",
			restarted: "a b",
		},
		"batches": {
			hosts: "a b c", batchSize: 2,
			calls:     "drain a, drain b, restart a, restart b, undrain a, undrain b, drain c, restart c, undrain c",
			restarted: "a b c",
		},
		"pool with one upstream is paused": {
			hosts:     "a",
			calls:     "pause, force-drain a, restart a, undrain a, resume",
			restarted: "a",
		},
		"pause expires": {
			hosts:     "a",
			onRestart: func(*fakeGateway, string) { time.Sleep(61 * time.Second) },
			calls:     "pause, force-drain a, restart a, undrain a, resume",
			restarted: "a", poolWithExpiredPause: testPool,
		},
		"operator paused before the roll": {
			hosts:     "a",
			setUp:     func(g *fakeGateway) { g.pauses = newPause(drain.OwnerOperator, time.Hour) },
			calls:     "force-drain a, restart a, undrain a",
			restarted: "a",
		},
		"operator pauses during restart": {
			hosts:     "a",
			onRestart: func(g *fakeGateway, _ string) { g.pauses = newPause(drain.OwnerOperator, time.Hour) },
			calls:     "pause, force-drain a, restart a, undrain a",
			restarted: "a",
		},
		"operator drained before the roll": {
			hosts:     "a b c",
			setUp:     func(g *fakeGateway) { g.drains["b"] = drain.OwnerOperator },
			calls:     "drain a, restart a, undrain a, drain c, restart c, undrain c",
			restarted: "a c", skipped: "b",
		},
		"operator drains during restart": {
			hosts: "a b c d",
			onRestart: func(g *fakeGateway, _ string) {
				g.drains["a"], g.drains["b"] = drain.OwnerOperator, drain.OwnerOperator
			},
			calls:     "drain a, restart a, drain c, restart c, undrain c, drain d, restart d, undrain d",
			restarted: "c d", skipped: "a b",
		},
		"member left drained by earlier roll is first": {
			hosts:     "a b",
			setUp:     func(g *fakeGateway) { g.drains["b"] = drain.OwnerRoll },
			calls:     "drain b, restart b, undrain b, drain a, restart a, undrain a",
			restarted: "b a",
		},
		"restart fails": {
			hosts: "a b c", batchSize: 2, failHost: "a",
			calls:     "drain a, drain b, restart a, restart b, undrain b",
			err:       errRestart.Error(),
			restarted: "b", leftDrained: "a",
		},
		"restart fails while paused": {
			hosts: "a", failHost: "a",
			calls:       "pause, force-drain a, restart a, resume",
			err:         errRestart.Error(),
			leftDrained: "a",
		},
		"unhealthy member is drained again": {
			hosts:       "a b",
			setUp:       func(g *fakeGateway) { g.unhealthyHosts = []string{"a"} },
			calls:       "drain a, restart a, undrain a, force-drain a",
			err:         "not healthy after 2m0s: connection refused",
			leftDrained: "a",
		},
		"server still in use is not restarted": {
			hosts:       "a b",
			setUp:       func(g *fakeGateway) { g.usedBy = []drain.Usage{{Pool: "web", Upstream: newAddress("alias")}} },
			calls:       "drain a",
			err:         "drain alias:80 too",
			leftDrained: "a",
		},
		"lease is lost": {
			hosts:       "a",
			onRestart:   func(g *fakeGateway, _ string) { g.setClaimError(errLeaseHeld) },
			calls:       "pause, force-drain a, restart a",
			err:         errLeaseHeld.Error(),
			leftDrained: "a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newFakeGateway(strings.Fields(test.hosts)...)
				if test.setUp != nil {
					test.setUp(g)
				}
				g.onRestart = func(host string) error {
					if test.onRestart != nil {
						test.onRestart(g, host)
					}
					if host == test.failHost {
						return errRestart
					}
					return nil
				}

				result, err := Run(t.Context(), g, g, newOptions(cmp.Or(test.batchSize, 1)))

				if test.err == "" {
					expect.NoError(t, err)
				} else {
					expect.ErrorContains(t, err, test.err)
				}
				var restarted []config.Address
				for _, progress := range result.Restarted {
					restarted = append(restarted, config.Address(progress.Target))
				}
				expect.Equal(t, "the calls", strings.Join(g.calls, ", "), test.calls+", release")
				expect.Equal(t, "Restarted", formatHosts(restarted), test.restarted)
				expect.Equal(t, "Skipped", formatHosts(result.Skipped), test.skipped)
				expect.Equal(t, "LeftDrained", formatHosts(result.LeftDrained), test.leftDrained)
				expect.Equal(t, "PoolWithExpiredPause", result.PoolWithExpiredPause, test.poolWithExpiredPause)
			})
		})
	}
}

func TestRun_FailsBeforeFirstDrain(t *testing.T) {
	for name, test := range map[string]struct {
		setUp      func(g *fakeGateway, options *Options)
		calls, err string
	}{
		"lease is taken": {func(g *fakeGateway, _ *Options) { g.claimErr = errLeaseHeld }, "", errLeaseHeld.Error()},
		"unknown pool":   {func(_ *fakeGateway, options *Options) { options.Pool = "other" }, "release", `"other"`},
		"all drained":    {func(g *fakeGateway, _ *Options) { g.drains["a"] = drain.OwnerOperator }, "release", "no upstream that is not drained"},
		"check fails":    {func(g *fakeGateway, _ *Options) { g.checkErr = errRestart }, "release", errRestart.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			g, options := newFakeGateway("a"), newOptions(1)
			test.setUp(g, &options)
			result, err := Run(t.Context(), g, g, options)
			expect.ErrorContains(t, err, test.err)
			expect.Equal(t, "the result", result, nil)
			expect.Equal(t, "the calls", strings.Join(g.calls, ", "), test.calls)
		})
	}
}

func TestRun_CancellationDrainsAgainAndResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newFakeGateway("a")
		g.unhealthyHosts = []string{"a"}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		result, err := Run(ctx, g, g, newOptions(1))
		expect.ErrorIs(t, err, errInterrupted)
		expect.Equal(t, "the calls", strings.Join(g.calls, ", "), "pause, force-drain a, restart a, undrain a, force-drain a, resume, release")
		expect.Equal(t, "LeftDrained", formatHosts(result.LeftDrained), "a")
	})
}

func TestRun_RenewsLeaseOnlyUntilItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newFakeGateway("a", "b")
		g.onRestart = func(string) error { time.Sleep(4 * drain.RollLease); return nil }
		_, err := Run(t.Context(), g, g, newOptions(1))
		expect.NoError(t, err)
		claimCount := len(g.claimTimes)
		for i := 1; i < claimCount; i++ {
			expect.Less(t, "the time between renewals", g.claimTimes[i].Sub(g.claimTimes[i-1]), drain.RollLease/2)
		}
		time.Sleep(drain.RollLease)
		expect.Len(t, "the renewals after Run returned", g.claimTimes[claimCount:], 0)
	})
}
