package socket

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"
)

const (
	// maxRoundDuration is the time after which a round starts no more tasks. Queued output and new
	// events wait for the end of the round.
	maxRoundDuration = 200 * time.Microsecond
	// clockCheckInterval is the number of tasks that run between clock reads.
	clockCheckInterval = 8
	// yieldInterval is how often the schedulers yield to other goroutines, while they occupy every
	// processor. Each yield costs two thread switches.
	yieldInterval = 6 * time.Millisecond
	// maxShortWait bounds how long a scheduler waits for events without releasing its processor. Together
	// with yieldInterval it must be below 10 ms, after which Go preempts a goroutine.
	maxShortWait = 3 * time.Millisecond
)

// scheduler runs tasks on one thread, and polls their connections.
type scheduler struct {
	// Set once.
	balancer *balancer
	index    int

	startMu   sync.Mutex
	isStarted atomic.Bool

	// Only the scheduler's thread uses these fields.
	poller         poller
	queue          runQueue
	coroutines     coroutinePool
	coalescer      coalescer
	now            time.Time     // when the last poll ended
	processorCount int           // GOMAXPROCS, which changes with the container's CPU limit
	yieldedAt      time.Duration // an uptime
	mustYield      bool          // a task has started a goroutine, and waits for it
	hasTimedOut    bool          // the last poll waited for an event until its timeout
	rotationIndex  int           // see balancer.selectNext
	loads          []float64     // a buffer for balancer.rebalance
	plan           migrationPlan
	planNumber     uint16 // incremented for each plan

	// Other threads also use the remaining fields.
	meter loadMeter
	inbox inbox
	_     cpu.CacheLinePad
}

// YieldToGoroutines makes the schedulers yield to other goroutines before every poll, for the next
// 2*yieldInterval. Call it when goroutines exchange many messages through Go's poller. On a single
// processor, each message could otherwise wait for yieldInterval.
func YieldToGoroutines() {
	defaultBalancer.yieldUntil.Store(int64(toUptime(time.Now()) + 2*yieldInterval))
}

// start starts the scheduler's thread, unless it is already running.
func (s *scheduler) start() error {
	if s.isStarted.Load() {
		return nil
	}
	s.startMu.Lock()
	defer s.startMu.Unlock()
	if s.isStarted.Load() {
		return nil
	}
	opened := make(chan error)
	go s.run(opened)
	err := <-opened
	s.isStarted.Store(err == nil)
	return err
}

func (s *scheduler) run(opened chan<- error) {
	// Only one thread may use a ring, and the load is measured with the thread's CPU clock.
	runtime.LockOSThread()
	err := s.poller.open(s, s.balancer.usesRing)
	if opened <- err; err != nil {
		return
	}
	s.now, s.processorCount = time.Now(), runtime.GOMAXPROCS(0)
	s.balancer.awakeCount.Add(1)
	for {
		s.poll()
		s.runTasks()
	}
}

// runTasks runs tasks until none is ready or maxRoundDuration has passed.
func (s *scheduler) runTasks() {
	for taskCount := 1; ; taskCount++ {
		if s.queue.isEmpty() {
			if s.queue = s.inbox.takeWoken(); s.queue.isEmpty() {
				return
			}
		}
		if hasYielded := s.runTask(s.queue.pop()); hasYielded {
			return
		}
		if taskCount%clockCheckInterval == 0 && time.Since(s.now) > maxRoundDuration {
			return
		}
	}
}

// runTask runs the task of w until it pauses, or passes it to another scheduler.
func (s *scheduler) runTask(w *Waiter) (hasYielded bool) {
	if w.isInFlight {
		w.isInFlight = false
		s.coalescer.removeRequest(w.coalescerEpoch)
	}
	if w.coroutine == nil {
		if s.plan.share > 0 && s.tryMigrate(w) {
			return false
		}
		w.coroutine = s.coroutines.acquire(w)
	}
	co := w.coroutine
	reason := w.resumeTask(s.now)
	if reason == taskParked || reason == taskFinished {
		s.coroutines.release(co)
	}
	switch reason {
	case taskFinished, taskBlocked: // another goroutine may already own w
		return false
	case taskYielded:
		s.queue.push(w)
		return true
	}
	if w.isInFlight = w.isInFlight || reason == taskWaiting; w.isInFlight {
		w.coalescerEpoch = s.coalescer.addRequest()
	}
	if !w.state.CompareAndSwap(stateRunning, stateSleeping) {
		s.inbox.pushWoken(w) // behind the tasks that w has woken
	}
	return false
}

// tryMigrate passes w to another scheduler if s.plan selects it. w must have no coroutine, because a
// coroutine can run only on the thread that created it. The connections of w follow at their next event.
func (s *scheduler) tryMigrate(w *Waiter) bool {
	if w.isPinned || w.planNumber == s.planNumber && s.plan.share < 1 {
		return false
	}
	if w.planNumber = s.planNumber; !s.plan.shouldMigrate() {
		return false
	}
	target := s.balancer.schedulers[s.plan.targetIndex]
	w.scheduler.Store(target)
	target.inbox.pushWoken(w)
	return true
}

// poll applies the changes of connections, and queues the tasks that have events. It waits for an event
// if no task is ready.
func (s *scheduler) poll() {
	conns, woken, afterPoll := s.inbox.takeAll()
	s.queue.pushAll(woken)
	s.poller.updateAll(conns)

	uptime := toUptime(s.now)
	usesAllProcessors := int(s.balancer.awakeCount.Load()) >= s.processorCount
	mustYield := usesAllProcessors &&
		(s.mustYield || uptime-s.yieldedAt >= yieldInterval || uptime < time.Duration(s.balancer.yieldUntil.Load()))
	wait := s.selectWait(!afterPoll.isEmpty(), mustYield)
	s.mustYield = false
	if wait.releasesProcessor {
		s.balancer.awakeCount.Add(-1)
	}
	s.hasTimedOut = s.poller.poll(wait) && wait.minEventCount == 1
	if !afterPoll.isEmpty() {
		s.poller.pollRemaining()
		s.queue.pushAll(afterPoll)
	}
	if wait.releasesProcessor {
		s.balancer.awakeCount.Add(1)
	} else if mustYield {
		runtime.Gosched()
	}
	s.finishPoll(mustYield || wait.releasesProcessor)
}

// selectWait returns how the next poll waits. New work interrupts every wait except a coalescing one.
func (s *scheduler) selectWait(hasTasksAfterPoll, mustYield bool) waitOptions {
	switch batchSize := s.coalescer.getBatchSize(); {
	case !s.queue.isEmpty():
		return waitOptions{}
	case batchSize > 0 && !s.mustYield:
		return waitOptions{minEventCount: batchSize, timeout: maxCoalescingDelay}
	case hasTasksAfterPoll || !s.inbox.beginSleep():
		return waitOptions{}
	case !mustYield && !s.hasTimedOut:
		return waitOptions{minEventCount: 1, timeout: maxShortWait}
	case s.coroutines.hasSurplus():
		return waitOptions{minEventCount: 1, timeout: loadInterval, releasesProcessor: true}
	default:
		return waitOptions{minEventCount: 1, timeout: time.Hour, releasesProcessor: true}
	}
}

// finishPoll reads the clock, and does the periodic work.
func (s *scheduler) finishPoll(hasYielded bool) {
	s.now = time.Now()
	uptime := toUptime(s.now)
	if hasYielded {
		s.yieldedAt = uptime
	}
	s.coalescer.recordPoll(s.poller.takeEventCount(), uptime)
	if s.meter.isDue(uptime) {
		s.meter.measure(uptime)
		s.processorCount = runtime.GOMAXPROCS(0)
		s.plan = s.balancer.rebalance(s, uptime, s.processorCount)
		s.planNumber++
		s.coroutines.shrink()
	}
}

// wakeForEvent queues the task of w, if it is sleeping. Only the thread of s may call it.
func (s *scheduler) wakeForEvent(w *Waiter) {
	if !w.markRunnable() {
		return
	}
	if owner := w.scheduler.Load(); owner != s {
		owner.inbox.pushWoken(w)
		return
	}
	w.hasEvent = true
	s.queue.push(w)
}
