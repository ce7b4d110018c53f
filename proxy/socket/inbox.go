package socket

import (
	"sync"
	"sync/atomic"
	"time"
)

// inbox holds the work that any thread has given to one scheduler.
type inbox struct {
	poller     *poller // set before the scheduler starts
	isSleeping atomic.Bool
	spareConns []*Conn // the previous result of takeAll; only the scheduler uses this field

	mu           sync.Mutex
	woken        runQueue
	afterPoll    runQueue // tasks that must see the events that have arrived so far
	changedConns []*Conn
	closingCount int             // connections whose Close has not completed
	onAllClosed  []chan struct{} // closed when closingCount becomes 0
}

func (in *inbox) pushWoken(w *Waiter) {
	in.mu.Lock()
	in.woken.push(w)
	in.mu.Unlock()
	in.wakeScheduler()
}

func (in *inbox) pushAfterPoll(w *Waiter) {
	in.mu.Lock()
	in.afterPoll.push(w)
	in.mu.Unlock()
	in.wakeScheduler()
}

func (in *inbox) pushChanged(c *Conn) {
	in.mu.Lock()
	in.changedConns = append(in.changedConns, c)
	in.mu.Unlock()
	in.wakeScheduler()
}

func (in *inbox) wakeScheduler() {
	if in.isSleeping.Load() && in.isSleeping.Swap(false) {
		in.poller.queue.interrupt()
	}
}

func (in *inbox) takeWoken() (woken runQueue) {
	in.mu.Lock()
	woken, in.woken = in.woken, runQueue{}
	in.mu.Unlock()
	return woken
}

// takeAll empties the inbox. conns is valid until the next call.
func (in *inbox) takeAll() (conns []*Conn, woken, afterPoll runQueue) {
	in.mu.Lock()
	conns, woken, afterPoll = in.changedConns, in.woken, in.afterPoll
	in.changedConns, in.woken, in.afterPoll = in.spareConns[:0], runQueue{}, runQueue{}
	in.mu.Unlock()
	in.spareConns = conns
	return conns, woken, afterPoll
}

// beginSleep reports whether the inbox is empty. If so, new work interrupts the poller until endSleep.
func (in *inbox) beginSleep() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	isEmpty := in.woken.isEmpty() && in.afterPoll.isEmpty() && len(in.changedConns) == 0
	if isEmpty {
		in.isSleeping.Store(true)
	}
	return isEmpty
}

func (in *inbox) endSleep() {
	if in.isSleeping.Load() {
		in.isSleeping.Store(false)
	}
}

// addClosing adds delta to the number of connections whose Close has not completed.
func (in *inbox) addClosing(delta int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closingCount += delta; in.closingCount == 0 {
		for _, allClosed := range in.onAllClosed {
			close(allClosed)
		}
		in.onAllClosed = nil
	}
}

// waitUntilClosed returns when every Close has completed, or at deadline.
func (in *inbox) waitUntilClosed(deadline time.Time) {
	in.mu.Lock()
	if in.closingCount == 0 {
		in.mu.Unlock()
		return
	}
	allClosed := make(chan struct{})
	in.onAllClosed = append(in.onAllClosed, allClosed)
	in.mu.Unlock()
	select {
	case <-allClosed:
	case <-time.After(time.Until(deadline)):
	}
}
