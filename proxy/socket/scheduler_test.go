package socket

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

const testTimeout = 20 * time.Second

// funcTask is a Task that runs one function.
type funcTask struct {
	work func()
	done chan struct{}
}

func (t funcTask) Run() time.Time { t.work(); return time.Time{} }
func (t funcTask) OnFinish()      { close(t.done) }

func startTask(w *Waiter, work func()) (done <-chan struct{}) {
	task := funcTask{work, make(chan struct{})}
	w.Start(task)
	return task.done
}

func expectDone(t *testing.T, description string, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(testTimeout):
		t.Fatalf("%s did not finish within %v", description, testTimeout)
	}
}

// testBalancers has one balancer for each available back end. Their threads run until the tests end.
var testBalancers = sync.OnceValue(func() map[Backend]*balancer {
	balancers := map[Backend]*balancer{}
	for _, backend := range []Backend{readinessBackend, IOUring} {
		b := newBalancer(2)
		if _, err := b.selectBackend(backend); err == nil && b.schedulers[1].start() == nil {
			balancers[backend] = b
		}
	}
	return balancers
})

// runOnBackends runs test on each available back end.
func runOnBackends(t *testing.T, test func(*testing.T, *balancer)) {
	for backend, b := range testBalancers() {
		t.Run(string(backend), func(t *testing.T) { test(t, b) })
	}
}

// newWaiter returns a Waiter whose tasks stay on s.
func newWaiter(t *testing.T, s *scheduler) *Waiter {
	w := &Waiter{isPinned: true}
	w.scheduler.Store(s)
	t.Cleanup(w.Stop)
	return w
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting for %s", testTimeout, description)
		}
	}
}

// runWithProcessorCounts runs test on each back end with GOMAXPROCS 1 and 8, because a scheduler waits
// for events differently in each case.
func runWithProcessorCounts(t *testing.T, test func(*testing.T, *balancer)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for name, processorCount := range map[string]int{"GOMAXPROCS=1": 1, "GOMAXPROCS=8": 8} {
		runtime.GOMAXPROCS(processorCount)
		t.Run(name, func(t *testing.T) {
			runOnBackends(t, func(t *testing.T, b *balancer) {
				for _, s := range b.schedulers {
					<-startTask(newWaiter(t, s), func() { s.processorCount = processorCount })
				}
				test(t, b)
			})
		})
	}
}

func TestWait_EndsAtEachDeadlineAfterDistantTimer(t *testing.T) {
	runWithProcessorCounts(t, func(t *testing.T, b *balancer) {
		w := newWaiter(t, b.schedulers[0])
		expectDone(t, "the task", startTask(w, func() {
			w.Wake()
			w.Wait(time.Now().Add(time.Hour))
			for range 3 {
				deadline := time.Now().Add(5 * time.Millisecond)
				if w.Wait(deadline); w.Now().Before(deadline) {
					t.Errorf("Wait returned %v before its deadline", deadline.Sub(w.Now()))
				}
			}
		}))
	})
}

func TestWake_IsNeverLostBetweenTasksAndGoroutines(t *testing.T) {
	runWithProcessorCounts(t, func(t *testing.T, b *balancer) {
		const taskCount, roundCount = 16, 300
		// The tasks form a chain. Each task waits for its own counter to increase, and then increments
		// the next counter. The test's goroutine increments the first counter.
		var waiters [taskCount + 1]*Waiter
		for i := range waiters {
			waiters[i] = newWaiter(t, b.schedulers[i/2%min(runtime.GOMAXPROCS(0), 2)])
		}
		var counts [taskCount + 1]atomic.Int32
		var done <-chan struct{}
		for i := range taskCount {
			w := waiters[i]
			done = startTask(w, func() {
				for round := range int32(roundCount) {
					for counts[i].Load() <= round {
						w.Wait(w.Now().Add(time.Hour))
					}
					if round%100 == int32(i) {
						w.RunBlocking(func() {})
					}
					counts[i+1].Add(1)
					waiters[i+1].Wake()
				}
			})
		}
		for range roundCount {
			counts[0].Add(1)
			waiters[0].Wake()
			runtime.Gosched()
		}
		expectDone(t, "the last task", done)
	})
}

func TestRunBlocking_LetsOtherTasksRun(t *testing.T) {
	runWithProcessorCounts(t, func(t *testing.T, b *balancer) {
		var blocked sync.WaitGroup
		const taskCount = 12 // more than there are processors
		blocked.Add(taskCount)
		var done <-chan struct{}
		for range taskCount {
			w := newWaiter(t, b.schedulers[0])
			done = startTask(w, func() {
				w.RunBlocking(func() {
					blocked.Done()
					blocked.Wait()
				})
			})
		}
		expectDone(t, "a blocked task", done)
	})
}

func TestRunBlocking_KeepsWakeUpAndRaisesPanic(t *testing.T) {
	w := new(Waiter)
	defer w.Stop()
	var message string
	expectDone(t, "the task", startTask(w, func() {
		defer func() { message, _ = recover().(string) }()
		w.RunBlocking(w.Wake)
		w.Wait(w.Now().Add(time.Hour))
		w.RunBlocking(func() { panic("disk failure") })
	}))
	expect.Contains(t, message, "disk failure")
}

func TestRunBlocking_DoesNotEndNextWait(t *testing.T) {
	w := new(Waiter)
	defer w.Stop()
	var deadline time.Time
	expectDone(t, "the task", startTask(w, func() {
		w.RunBlocking(func() {})
		deadline = w.Now().Add(20 * time.Millisecond)
		w.Wait(deadline)
	}))
	expect.False(t, "the wait ended before its deadline", w.Now().Before(deadline))
}

func TestYield_AllowsEventDelivery(t *testing.T) {
	runWithProcessorCounts(t, func(t *testing.T, b *balancer) {
		conn, w, peer := newConnPair(t, b, nil)
		done := startTask(w, func() {
			for !conn.IsReadable() {
				w.Yield()
			}
		})
		_, err := peer.Write([]byte("x"))
		expect.NoError(t, err)
		expectDone(t, "the task", done)
	})
}

func TestScheduler_ReleasesCoroutinesAfterBurst(t *testing.T) {
	const taskCount = 4 * minIdleCoroutines
	initialGoroutineCount := runtime.NumGoroutine()
	var waiters [taskCount]Waiter
	var startedCount atomic.Int32
	var doneChannels []<-chan struct{}
	for i := range waiters {
		w := &waiters[i]
		defer w.Stop()
		doneChannels = append(doneChannels, startTask(w, func() {
			if startedCount.Add(1) == taskCount {
				for other := range waiters {
					waiters[other].Wake()
				}
			}
			for startedCount.Load() < taskCount {
				w.Wait(w.Now().Add(time.Hour))
			}
		}))
	}
	for _, done := range doneChannels {
		expectDone(t, "a task", done)
	}
	const maxThreadCount = 1 // the default scheduler may have started
	waitUntil(t, "the surplus coroutines to stop", func() bool {
		return runtime.NumGoroutine() <= initialGoroutineCount+minIdleCoroutines+maxThreadCount
	})
}

func TestScheduler_SleepsWhenIdleAndWakesForEvent(t *testing.T) {
	runWithProcessorCounts(t, func(t *testing.T, b *balancer) {
		conn, w, peer := newConnPair(t, b, nil)
		useBuffers(t, conn, w, peer)
		done := startTask(w, func() {
			for !conn.IsReadable() {
				w.Wait(w.Now().Add(time.Hour))
			}
		})
		s := b.schedulers[0]
		waitUntil(t, "the scheduler to stop polling", func() bool {
			return b.awakeCount.Load() == 0 && toUptime(time.Now())-time.Duration(s.meter.measuredAt.Load()) > 5*loadInterval
		})
		_, err := peer.Write([]byte("x"))
		expect.NoError(t, err)
		expectDone(t, "the task", done)
	})
}

func TestFinishedTask_StopsDistantTimer(t *testing.T) {
	w := new(Waiter)
	expectDone(t, "the task", startTask(w, func() {
		w.Wake()
		w.Wait(w.Now().Add(24 * time.Hour))
	}))
	if w.timer.Stop() {
		t.Error("the 24h timer is still pending, which keeps the Waiter in memory")
	}
}

// parkingTask parks after every run, until its test ends.
type parkingTask struct {
	t      *testing.T
	waiter *Waiter
}

func (p parkingTask) Run() time.Time {
	if p.t.Context().Err() != nil {
		return time.Time{}
	}
	return p.waiter.Now().Add(time.Millisecond)
}

func (parkingTask) OnFinish() {}

func TestScheduler_InactiveOnePassesOnItsTasks(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		pinned, unpinned := new(Waiter), new(Waiter)
		pinned.StartPinned(newWaiter(t, b.schedulers[1]), parkingTask{t, pinned})
		unpinned.scheduler.Store(b.schedulers[1])
		unpinned.Start(parkingTask{t, unpinned})
		waitUntil(t, "the unpinned task to move", func() bool { return unpinned.SchedulerIndex() == 0 })
		expect.Equal(t, "the scheduler of the pinned task", pinned.SchedulerIndex(), 1)
	})
}
