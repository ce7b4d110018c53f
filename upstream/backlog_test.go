package upstream

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func newPauseOverrides(duration time.Duration) Overrides {
	return Overrides{Pools: map[string]PoolOverrides{"app": {Pause: PauseTiming{Number: 1, Until: time.Now().Add(duration)}}}}
}

func TestBacklogWindow_MatchesUpstreamAcceptRate(t *testing.T) {
	for name, c := range map[string]struct {
		requestCount, backlog, workerCount int
		workTime                           time.Duration
	}{
		"one fast worker":       {2500, 128, 1, 3 * time.Millisecond},
		"a backlog of 5":        {2500, 5, 1, 3 * time.Millisecond},
		"four slow workers":     {1000, 128, 4, 100 * time.Millisecond},
		"very slow workers":     {400, 128, 8, time.Second},
		"thousands of requests": {5000, 128, 2000, 500 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				f := startFixture(t, newPoolConfig(a))
				f.Apply(newPauseOverrides(time.Second))
				start := time.Now().Add(time.Second)
				s := &simulation{backlogSize: c.backlog, idleWorkerCount: c.workerCount, workTime: c.workTime}
				s.run(f.pools[0], c.requestCount)
				elapsed, ideal := time.Since(start), c.workTime*time.Duration(c.requestCount)/time.Duration(c.workerCount)
				droppedCount := s.droppedSYNCount
				t.Logf("took %v (ideal %v), with %d dropped SYNs", elapsed, ideal, droppedCount)
				expect.DeepEqual(t, "failed requests", s.failureCount, 0)
				// Before the first response, only a dropped SYN reveals the backlog's size.
				const maxDropped = 200
				if elapsed > ideal+2*time.Second || droppedCount > maxDropped {
					t.Errorf("expected at most %v and %d dropped SYNs", ideal+2*time.Second, maxDropped)
				}
			})
		})
	}
}

func TestPacing_HoldTimeoutResumesWhenUpstreamBecomesUnusable(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a))
		f.Apply(newDrainOverrides(a))
		for range initialWindowSize {
			f.enqueueRequest() // these never connect, so the window stays full
		}
		result := make(chan error, 1)
		go func() { result <- f.beginRequest().waitForUpstream() }()
		synctest.Wait()
		f.Apply(Overrides{})
		synctest.Sleep(30 * time.Second)
		expect.DeepEqual(t, "queued requests", f.Status()[0].Held, 1)

		f.Apply(newDrainOverrides(a))
		start := time.Now()
		expect.ErrorContains(t, <-result, "hold.timeout is 10s")
		expect.DeepEqual(t, "wait", time.Since(start), 10*time.Second)
	})
}

func TestPacing_WaitIsLimitedByResponseTimeout(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a))
		f.Apply(newDrainOverrides(a))
		for range initialWindowSize {
			f.enqueueRequest()
		}
		last, start := f.enqueueRequest(), time.Now()
		f.Apply(Overrides{})
		expect.ErrorContains(t, last.waitForUpstream(), "earlier requests in the queue are still being dispatched")
		expect.DeepEqual(t, "wait", time.Since(start), 70*time.Second)
	})
}

func TestBacklogWindow_MatchesUnixUpstreamAcceptRate(t *testing.T) {
	for _, backlog := range []int{1, 5, 128} {
		t.Run(fmt.Sprint("a backlog of ", backlog), func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				f := startFixture(t, newPoolConfig(a))
				f.Apply(newPauseOverrides(time.Second))
				s := &simulation{backlogSize: backlog, idleWorkerCount: 1, workTime: 20 * time.Millisecond, isUnixSocket: true}
				s.run(f.pools[0], 1500)
				expect.DeepEqual(t, "failed requests", s.failureCount, 0)
			})
		})
	}
}
