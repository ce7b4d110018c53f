package socket

import (
	"iter"
	"slices"
	"time"
)

// Task is a unit of work that has a stack only during Run. Between runs it is parked,
// and uses no memory beyond its own fields.
//
// Many tasks share one thread, so a task must use Waiter.RunBlocking for a blocking
// operation, such as a file write.
type Task interface {
	// Run does the work that is possible now, and may call Waiter.Wait. It returns the time of the
	// next run, or the zero time if the task is complete. Waiter.Wake starts the next run earlier.
	Run() (until time.Time)
	// OnFinish is called after the last Run. The Waiter can then start another task.
	OnFinish()
}

// pauseReason is the reason why a task returned control to its scheduler.
type pauseReason uint8

const (
	taskWaiting  pauseReason = iota // in Waiter.Wait; the task keeps its coroutine
	taskYielded                     // in Waiter.Yield; the task keeps its coroutine
	taskBlocked                     // in Waiter.RunBlocking, whose goroutine queues the task; the task keeps its coroutine
	taskParked                      // Run returned the time of the next run
	taskFinished                    // Run returned the zero time
)

// coroutine runs one task after another on its own stack. A switch to a coroutine
// bypasses Go's scheduler, which would wake an idle thread for each runnable goroutine.
type coroutine struct {
	resume func() (pauseReason, bool)
	stop   func()

	waiter *Waiter // the Waiter whose task runs at the next resume
	pause  func(pauseReason) bool
}

func newCoroutine() *coroutine {
	co := new(coroutine)
	co.resume, co.stop = iter.Pull(co.runTasks)
	return co
}

func (co *coroutine) runTasks(yield func(pauseReason) bool) {
	co.pause = yield
	for isResumed := true; isResumed; {
		isResumed = yield(co.runTask())
	}
}

func (co *coroutine) runTask() pauseReason {
	w, task := co.waiter, co.waiter.task
	co.waiter = nil
	until := task.Run()
	if w.coroutine = nil; until.IsZero() {
		w.task = nil
		w.stopDistantTimer()
		task.OnFinish()
		return taskFinished
	}
	w.setTimer(until)
	return taskParked
}

// minIdleCoroutines is the number of idle coroutines that are never stopped. Growing the stack of
// a new coroutine costs more than serving a small request.
const minIdleCoroutines = 32

// coroutinePool holds the idle coroutines of one thread.
type coroutinePool struct {
	idle []*coroutine // least recently used first
}

// acquire returns a coroutine that runs the task of w at its next resume.
func (p *coroutinePool) acquire(w *Waiter) (co *coroutine) {
	if last := len(p.idle) - 1; last >= 0 {
		co, p.idle[last], p.idle = p.idle[last], nil, p.idle[:last]
	} else {
		co = newCoroutine()
	}
	co.waiter = w
	return co
}

func (p *coroutinePool) release(co *coroutine) { p.idle = append(p.idle, co) }

func (p *coroutinePool) hasSurplus() bool { return len(p.idle) > minIdleCoroutines }

// shrink stops 2% of the idle coroutines above minIdleCoroutines, rounded up.
func (p *coroutinePool) shrink() {
	const divisor = 50
	stopCount := (max(len(p.idle)-minIdleCoroutines, 0) + divisor - 1) / divisor
	for _, co := range p.idle[:stopCount] {
		co.stop()
	}
	p.idle = slices.Delete(p.idle, 0, stopCount)
}
