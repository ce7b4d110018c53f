package upstream

import (
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func withPause(duration time.Duration, overrides Overrides) Overrides {
	overrides.Pools = map[string]PoolOverrides{"app": {Pause: PauseTiming{9, time.Now().Add(duration)}}}
	return overrides
}

func TestPause_SuspendsHoldTimeoutAndExpires(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		for _, timeout := range []time.Duration{0, 10 * time.Second} {
			cfg := newPoolConfig(a)
			cfg.Hold.Timeout = timeout
			f, start := startFixture(t, cfg), time.Now()
			f.Apply(withPause(time.Minute, Overrides{}))
			expect.NoError(t, f.enqueueRequest().waitForUpstream())
			expect.DeepEqual(t, "the wait", time.Since(start), time.Minute)
		}
	})
}

func TestPause_HoldTimeoutRunsAfterResume(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f, start := startFixture(t, newPoolConfig(a)), time.Now()
		f.Apply(withPause(time.Hour, newDrainOverrides(a)))
		time.AfterFunc(time.Minute, func() { f.Apply(newDrainOverrides(a)) })
		expect.ErrorContains(t, f.enqueueRequest().waitForUpstream(), ErrQueueTimeout.Error())
		expect.DeepEqual(t, "the wait", time.Since(start), time.Minute+resumeGrace+f.pools[0].config.Hold.Timeout)
	})
}

func TestPause_ProgressExcludesStreamsAndRetries(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a, b))
		stream, failing := f.acquireNew(), f.acquireNew()
		f.Apply(withPause(time.Minute, Overrides{}))
		expect.DeepEqual(t, "progress", f.Progress()[9], ProcessProgress{InFlight: 2})
		stream.MarkStreaming()
		failing.release(Broken)
		expect.DeepEqual(t, "a retry's error", failing.Acquire(time.Now()), ErrQueued)
		expect.DeepEqual(t, "progress", f.Progress()[9], ProcessProgress{Queued: 1})
	})
}
