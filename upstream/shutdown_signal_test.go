package upstream

import (
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func (f *fixture) signalShutdownInChecks(upstream string) {
	f.setCheckHandler(upstream, func(context.Context) error { return ShutdownSignalError("signal in a health check") })
}

func (f *fixture) signalShutdownInResponse(upstream string) {
	req := f.acquireOn(upstream)
	req.RecordShutdownSignal("signal in a response")
	req.respond(200)
	synctest.Sleep(0)
}

func runWithAndWithoutChecks(t *testing.T, test func(*testing.T, config.Pool)) {
	t.Run("unchecked", func(t *testing.T) { runSynctest(t, func(t *testing.T) { test(t, newPoolConfig(a, b)) }) })
	t.Run("checked", func(t *testing.T) {
		runSynctest(t, func(t *testing.T) { test(t, withHealthCheck(newPoolConfig(a, b))) })
	})
}

func TestShutdownSignal_UpstreamIsFallbackUntilRestart(t *testing.T) {
	runWithAndWithoutChecks(t, func(t *testing.T, p config.Pool) {
		f := startFixture(t, p)
		running := f.acquireOn(a)
		idle := f.acquireOn(a).releaseWithConn(0)
		f.signalShutdownInChecks(a)
		f.signalShutdownInResponse(a)
		expect.True(t, "idle connection closed", idle.isClosed.Load())
		expect.True(t, "busy connection closed", running.releaseWithConn(0).isClosed.Load())

		synctest.Sleep(6 * time.Second)
		f.expectState(a, StateLeaving)
		expect.DeepEqual(t, "reason", f.getStatus(a).Reason, "signal in a response")
		expect.DeepEqual(t, "distribution", f.distributeRequests(4), map[string]int{b: 4})
		f.Apply(newDrainOverrides(b))
		expect.DeepEqual(t, "distribution without a ready upstream", f.distributeRequests(4), map[string]int{a: 4})

		f.failChecks(a)
		synctest.Sleep(time.Second)
		f.passChecks(a)
		synctest.Sleep(fastCheckInterval + time.Second) // rise requires a second pass in the checked pool
		f.expectState(a, StateReady)

		checkCount := len(f.getChecks(a))
		synctest.Sleep(time.Minute)
		if p.Health != nil {
			expect.Greater(t, "checks after one minute", len(f.getChecks(a)), checkCount)
		} else {
			expect.Equal(t, "checks after one minute", len(f.getChecks(a)), checkCount)
		}
	})
}

func TestShutdownSignal_ExpiresIfUnconfirmed(t *testing.T) {
	runWithAndWithoutChecks(t, func(t *testing.T, p config.Pool) {
		f := startFixture(t, p)
		f.signalShutdownInResponse(a)
		synctest.Sleep(unconfirmedSignalTTL - time.Millisecond)
		f.expectState(a, StateLeaving)
		synctest.Sleep(fastCheckInterval + time.Millisecond)
		f.expectState(a, StateReady)
	})
}

func TestShutdownSignal_IgnoredFromRequestBeforeRestart(t *testing.T) {
	runWithAndWithoutChecks(t, func(t *testing.T, p config.Pool) {
		f := startFixture(t, p)
		slow := f.acquireOn(a)
		f.signalShutdownInChecks(a)
		f.signalShutdownInResponse(a)
		f.passChecks(a)
		synctest.Sleep(fastCheckInterval)
		slow.RecordShutdownSignal("late")
		f.expectState(a, StateReady)
	})
}

func TestShutdownSignal_StreamsReconnectOnlyIfPeerIsReady(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, withHealthCheck(newPoolConfig(a, b)))
		stream := f.acquireOn(a)
		expectReconnect := func(expected bool) {
			t.Helper()
			synctest.Sleep(time.Second)
			expect.DeepEqual(t, "[woken, ReconnectSince is set]", [2]bool{stream.consumeWake(), !stream.ReconnectSince().IsZero()}, [2]bool{true, expected})
			expect.DeepEqual(t, "drain deadline", stream.DrainDeadline(), nil)
		}
		f.signalShutdownInChecks(a)
		expectReconnect(true)
		f.signalShutdownInChecks(b)
		expectReconnect(false)
		f.passChecks(b)
		expectReconnect(true)
		f.passChecks(a)
		expectReconnect(false)
	})
}

func TestShutdownSignal_DoesNotOverrideCheckingOrDrain(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := newFixture(t, withHealthCheck(newPoolConfig(a, b)))
		f.signalShutdownInChecks(a)
		f.start()
		f.expectState(a, StateChecking)
		expect.DeepEqual(t, "reason", f.getStatus(a).Reason, "signal in a health check")

		f.signalShutdownInResponse(b)
		f.Apply(newDrainOverrides(b))
		synctest.Sleep(time.Second)
		f.expectState(b, StateDrained)
		f.Apply(Overrides{})
		synctest.Sleep(0)
		f.expectState(b, StateReady)
	})
}

func TestShutdownSignal_PreservedAcrossUpgrade(t *testing.T) {
	runWithAndWithoutChecks(t, func(t *testing.T, p config.Pool) {
		old := startFixture(t, p)
		old.signalShutdownInChecks(a)
		old.signalShutdownInResponse(a)
		var snapshot Snapshot
		expect.NoError(t, json.Unmarshal(must(json.Marshal(old.Snapshot())), &snapshot))

		f := newFixture(t, p)
		f.Restore(snapshot)
		f.expectState(a, StateLeaving)
		f.start()
		f.expectState(a, StateReady)
	})
}
