package upstream

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

// The upstream is usable only around the times at which the request reads the pacing clock.
func TestPacing_FlappingUpstreamDoesNotExtendTimeouts(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		const usableTime = 100 * time.Millisecond
		f := startFixture(t, newPoolConfig(a))
		f.Apply(newDrainOverrides(a))
		for range 1000 {
			f.enqueueRequest() // these never connect, so the window stays full
		}
		last, start := f.enqueueRequest(), time.Now()
		result := make(chan error, 1)
		go func() { result <- last.waitForUpstream() }()
		for synctest.Sleep(usableTime / 2); len(result) == 0; {
			synctest.Sleep(pacedRecheckInterval - usableTime)
			f.Apply(Overrides{})
			synctest.Sleep(usableTime)
			f.Apply(newDrainOverrides(a))
			if elapsed := time.Since(start); elapsed > 72*time.Second {
				t.Errorf("still queued after %v, expected at most hold.timeout plus response_timeout", elapsed)
				break
			}
		}
		expect.ErrorContains(t, <-result, "hold.timeout is 10s")
	})
}
