package interop

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/summerwind/h2spec/config"
	"github.com/summerwind/h2spec/generic"
	"github.com/summerwind/h2spec/hpack"
	"github.com/summerwind/h2spec/http2"
	"github.com/summerwind/h2spec/spec"
	"golang.org/x/sync/errgroup"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// allowedFailures maps each case that may fail to the reason.
var allowedFailures = map[transportMode]map[string]string{
	modeH2C: {
		"http2/3.5/2": "an invalid preface shows that the peer is not using HTTP/2 (RFC 9113 §3.4), " +
			"and this listener also accepts HTTP/1.1, so it responds with 400 before it closes",
	},
}

func TestH2Spec_AllCases(t *testing.T) {
	forEachMode(t, func(t *testing.T, mode transportMode) {
		mode.runH2Spec(t, mode.startH2SpecGateway(t).Addr, 1)
	})
}

// A case takes about a millisecond on loopback. The relay makes it last for several round trips, so
// that most upgrades move connections in the middle of their cases.
func TestH2Spec_AllCasesDuringContinuousUpgrades(t *testing.T) {
	const minUpgradeCount = 10
	forEachMode(t, func(t *testing.T, mode transportMode) {
		gateway := fixture.Wrap(t, mode.startH2SpecGateway(t).Gateway)
		delayedAddr := testenv.StartDelayRelay(t, gateway.Addr, 2*roundTripTime)
		var upgradeCount, movedCount atomic.Int64
		var isDone atomic.Bool
		var upgrader sync.WaitGroup
		defer upgrader.Wait()
		defer isDone.Store(true)
		upgrader.Go(func() {
			for ; !isDone.Load(); upgradeCount.Add(1) {
				upgraded, err := gateway.NewAdminClient().Upgrade(fixture.NewContext(t), false)
				if err != nil {
					t.Errorf("upgrade: %v", err)
					return
				}
				movedCount.Add(int64(upgraded.Moved))
			}
		})
		for upgradeCount.Load() < minUpgradeCount && !t.Failed() {
			mode.runH2Spec(t, delayedAddr, 16)
		}
		t.Logf("%d upgrades moved %d connections", upgradeCount.Load(), movedCount.Load())
		expect.Greater(t, "movedCount", movedCount.Load(), 0)
	})
}

func (mode transportMode) startH2SpecGateway(t *testing.T) interopGateway {
	origin := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, "a body long enough to exceed a small window")
	}))
	return mode.startGateway(t, testenv.FormatAppPool(origin.Addr))
}

// runH2Spec runs every case against addr, on at most concurrency connections at a time.
func (mode transportMode) runH2Spec(t *testing.T, addr string, concurrency int) {
	addrPort := netip.MustParseAddrPort(addr)
	var cases errgroup.Group
	cases.SetLimit(concurrency)
	var passedCount atomic.Int64
	forEachCase([]*spec.TestGroup{generic.Spec(), http2.Spec(), hpack.Spec()}, func(id string, c *spec.TestCase) {
		cases.Go(func() error {
			settings := &config.Config{
				Host: addrPort.Addr().String(), Port: int(addrPort.Port()), Path: "/", TLS: mode == modeTLS, Insecure: true,
				Strict: true, Timeout: testenv.DefaultTimeout, MaxHeaderLen: 4000,
			}
			conn, err := spec.Dial(settings)
			if err != nil {
				return fmt.Errorf("%s: %w", id, err)
			}
			defer conn.Close()
			reason := allowedFailures[mode][id]
			switch err := c.Run(settings, conn); {
			case errors.Is(err, spec.ErrSkipped):
				t.Errorf("%s (%s) was skipped", id, c.Desc)
			case err == nil:
				passedCount.Add(1)
			case reason != "":
				t.Logf("%s (%s) is allowed to fail: %s", id, c.Desc, reason)
			default:
				t.Errorf("%s: %s\n%s\nexpected and actual:\n%v", id, c.Desc, c.Requirement, err)
			}
			return nil
		})
	})
	expect.NoError(t, cases.Wait())
	t.Logf("%d cases passed", passedCount.Load())
}

// forEachCase replaces h2spec's own runner, which prints to stdout and may exit the process.
func forEachCase(groups []*spec.TestGroup, visit func(id string, c *spec.TestCase)) {
	for _, group := range groups {
		for i, c := range append(group.Tests, group.StrictTests...) {
			visit(fmt.Sprintf("%s/%d", group.ID(), i+1), c)
		}
		forEachCase(group.Groups, visit)
	}
}
