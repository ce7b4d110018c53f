package socket

import (
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// Waiter suspends a Task until one of its connections has an event, Wake is called or
// a deadline passes. It does not report which of these happened. The task checks its
// state again after every wait, so a spurious wake-up is harmless.
type Waiter struct {
	scheduler atomic.Pointer[scheduler] // nil before the first task
	state     atomic.Uint32             // a waiterState

	// The goroutine that changes state from stateSleeping owns these fields until it queues the task.
	// After that, the scheduler owns the fields.
	coalescerEpoch uint32  // set while isInFlight is set
	planNumber     uint16  // the last migrationPlan that has considered the task
	isInFlight     bool    // the coalescer counts the current wait
	isPinned       bool    // the task must stay on its scheduler
	isBlocked      bool    // the task is in RunBlocking
	hasEvent       bool    // the last poll has woken the task
	next           *Waiter // the next entry in a runQueue
	task           Task
	coroutine      *coroutine // nil while the task is parked
	timer          *time.Timer
	timerDeadline  time.Time
	now            time.Time
}

type waiterState = uint32

const (
	stateRunning  waiterState = iota // the task is running or queued, or there is no task
	stateNotified                    // like stateRunning, but with a wake-up pending
	stateSleeping                    // the task is in Wait, or parked
)

// Now returns the time at which the last wait ended. It is cheaper than time.Now.
func (w *Waiter) Now() time.Time { return w.now }

// Start runs task on w, which must be a zero Waiter or have finished its previous task. The task stays
// on the scheduler of that previous task.
//
// The task first runs after a poll, so it sees the input that its connections have already received.
// It could otherwise report a timeout for a peer that has responded in time.
func (w *Waiter) Start(task Task) {
	s := w.mustGetScheduler()
	w.setTask(task, s)
	s.inbox.pushAfterPoll(w)
}

// SelectScheduler makes the next Start use one of the active schedulers, in rotation. Only the task of
// parent may call it.
func (w *Waiter) SelectScheduler(parent *Waiter) {
	caller := parent.scheduler.Load()
	w.scheduler.Store(caller.balancer.selectNext(caller))
}

// StartPinned is like Start, but the task runs on the scheduler of parent and stays there. It does not
// wait for a poll.
func (w *Waiter) StartPinned(parent *Waiter, task Task) {
	s := parent.mustGetScheduler()
	w.isPinned = true
	w.setTask(task, s)
	s.inbox.pushWoken(w)
}

func (w *Waiter) setTask(task Task, s *scheduler) {
	if w.task, w.isInFlight = task, false; w.scheduler.Load() != s {
		w.scheduler.Store(s)
	}
}

// getScheduler returns the scheduler of w. If w is nil or has not had a task, that is the first one.
func (w *Waiter) getScheduler() (*scheduler, error) {
	if w != nil {
		if s := w.scheduler.Load(); s != nil {
			return s, nil
		}
	}
	return defaultBalancer.getFirstScheduler()
}

func (w *Waiter) mustGetScheduler() *scheduler {
	s, err := w.getScheduler()
	if err != nil {
		panic(err) // unreachable if the process has a socket, because opening a socket starts a scheduler
	}
	return s
}

// SchedulerIndex returns the index of the task's scheduler, which is below SchedulerCount. It does not
// change during a call of Task.Run.
func (w *Waiter) SchedulerIndex() int {
	if s := w.scheduler.Load(); s != nil {
		return s.index
	}
	return 0
}

// Wake ends the current wait, or the next wait if the task is not waiting. Any
// goroutine may call it. It never blocks.
func (w *Waiter) Wake() {
	if w.markRunnable() {
		w.scheduler.Load().inbox.pushWoken(w)
	}
}

// wakeAfterPoll is like Wake, but the task first sees the events that arrived before its timeout.
func (w *Waiter) wakeAfterPoll() {
	if w.markRunnable() {
		w.scheduler.Load().inbox.pushAfterPoll(w)
	}
}

// markRunnable records a wake-up, and reports whether the task was sleeping. If so, the
// caller must queue it.
func (w *Waiter) markRunnable() bool {
	for {
		switch w.state.Load() {
		case stateRunning:
			if w.state.CompareAndSwap(stateRunning, stateNotified) {
				return false
			}
		case stateSleeping:
			if w.state.CompareAndSwap(stateSleeping, stateRunning) {
				return true
			}
		default:
			return false
		}
	}
}

// resumeTask runs the task until it pauses. pollTime is when the last poll ended. It becomes the result
// of Now if a poll has woken the task, so that one clock read serves a batch of events.
func (w *Waiter) resumeTask(pollTime time.Time) pauseReason {
	switch {
	case w.isBlocked: // a pending wake-up is for the next wait
		w.isBlocked, w.now = false, time.Now()
	case w.state.Load() == stateNotified: // the timer may have fired, and w.now must then be past the deadline
		w.state.Store(stateRunning)
		w.now = time.Now()
	case w.hasEvent:
		w.now = pollTime
	default:
		w.now = time.Now()
	}
	w.hasEvent = false
	reason, _ := w.coroutine.resume()
	return reason
}

// Wait suspends the task until a wake-up or deadline. Only the task may call it.
func (w *Waiter) Wait(deadline time.Time) {
	w.setTimer(deadline)
	w.coroutine.pause(taskWaiting)
}

// WakeAt makes the task's next wait end no later than deadline. Only the task may call it.
func (w *Waiter) WakeAt(deadline time.Time) { w.setTimer(deadline) }

// Yield lets other tasks run, and makes the next wait end immediately. A task that
// never has to wait must call it periodically.
func (w *Waiter) Yield() {
	w.coroutine.pause(taskYielded)
	w.state.Store(stateNotified)
}

// MarkInFlight says that the task expects a response when it next parks, as it does in every Wait. See
// coalescer. Only the task may call it.
func (w *Waiter) MarkInFlight() { w.isInFlight = true }

// RunBlocking calls operation on another goroutine, and suspends the task until it returns. A panic in
// operation is raised again in the task. A wake-up during the call ends the task's next wait. The
// call itself does not, because a task that retries a failed operation after each wait would never sleep.
//
// Only the task may call it, and the task must hold no mutex. Another task that locked that mutex
// would block the thread on which the first task has to continue.
func (w *Waiter) RunBlocking(operation func()) {
	s := w.scheduler.Load()
	var panicMessage string
	go func() {
		defer func() {
			if value := recover(); value != nil {
				panicMessage = fmt.Sprintf("%v\n%s", value, debug.Stack())
			}
			s.inbox.pushWoken(w) // s cannot resume the task before it has paused
		}()
		operation()
	}()
	s.mustYield, w.isBlocked = true, true
	if w.coroutine.pause(taskBlocked); panicMessage != "" {
		panic(panicMessage)
	}
}

// setTimer makes the timer fire no later than deadline. A pending timer that fires earlier is kept,
// which costs one spurious wake-up. The deadlines of a busy connection only move later, so the timer
// is rarely reset.
func (w *Waiter) setTimer(deadline time.Time) {
	if !deadline.Before(w.timerDeadline) && w.timerDeadline.After(w.now) {
		return
	}
	// Convert to the monotonic clock, which a deadline from another process lacks.
	w.timerDeadline = w.now.Add(deadline.Sub(w.now))
	if w.timer == nil {
		w.timer = time.AfterFunc(time.Until(w.timerDeadline), w.wakeAfterPoll)
	} else {
		w.timer.Reset(time.Until(w.timerDeadline))
	}
}

// maxRetainedTimeout decides whether a finished task's timer is stopped. A timer that fires within
// this time stays pending, so that the Waiter's next task can reuse it. Any other timer is stopped,
// because a pending timer keeps the Waiter in memory.
const maxRetainedTimeout = 2 * time.Minute

func (w *Waiter) stopDistantTimer() {
	if w.timer != nil && w.timerDeadline.Sub(w.now) > maxRetainedTimeout {
		w.timer.Stop()
		w.timerDeadline = time.Time{}
	}
}

// Stop releases the timer.
func (w *Waiter) Stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}
