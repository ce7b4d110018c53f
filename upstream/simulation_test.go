package upstream

import (
	"cmp"
	"container/heap"
	"errors"
	"sync"
	"testing/synctest"
	"time"
)

// simulatedDialTime is the time that a simulated TCP handshake takes.
const simulatedDialTime = 100 * time.Microsecond

// simulation is a discrete-event model of clients and of one server that has a
// listen backlog and a fixed number of workers. It runs inside synctest.
//
// All events run on the test's goroutine, ordered by time and then by insertion.
// With one goroutine per request, the results would depend on scheduling: requests
// could enter the backlog in one order and call RecordConnection in another.
type simulation struct {
	backlogSize     int
	idleWorkerCount int
	workTime        time.Duration
	isUnixSocket    bool // a full backlog fails the dial immediately

	droppedSYNCount int
	failureCount    int

	backlog      []*simulatedRequest
	pendingCount int // requests that have neither finished nor failed

	mu         sync.Mutex // guards events, because the pool's timers call Wake
	events     eventHeap
	eventCount int
	eventAdded chan struct{}
}

type simulationEvent struct {
	at       time.Time
	sequence int
	handle   func()
}

type eventHeap []simulationEvent

func (h eventHeap) Len() int      { return len(h) }
func (h eventHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *eventHeap) Push(x any)   { *h = append(*h, x.(simulationEvent)) }

func (h eventHeap) Less(i, j int) bool {
	return cmp.Or(h[i].at.Compare(h[j].at), h[i].sequence-h[j].sequence) < 0
}

func (h *eventHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

type simulatedRequest struct {
	Lease
	simulation *simulation
	isWaiting  bool // the last Acquire returned ErrQueued
}

// run starts requestCount requests on p and returns when all have ended.
func (s *simulation) run(p *Pool, requestCount int) {
	s.pendingCount, s.eventAdded = requestCount, make(chan struct{}, 1)
	for range requestCount {
		req := &simulatedRequest{simulation: s}
		req.Begin(p, req)
		req.acquire()
	}
	for s.pendingCount > 0 {
		s.waitForEvent().handle()
	}
}

func (s *simulation) schedule(delay time.Duration, handle func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.eventCount++
	heap.Push(&s.events, simulationEvent{time.Now().Add(delay), s.eventCount, handle})
	select {
	case s.eventAdded <- struct{}{}:
	default:
	}
}

// waitForEvent advances the clock to the next event, removes it and returns it.
// The pool's timers run before an event that is due at the same time.
func (s *simulation) waitForEvent() simulationEvent {
	for {
		synctest.Wait()
		s.mu.Lock()
		next := s.events[0]
		isDue := !next.at.After(time.Now())
		if isDue {
			heap.Pop(&s.events)
		}
		s.mu.Unlock()
		if isDue {
			return next
		}
		select {
		case <-time.After(time.Until(next.at)):
		case <-s.eventAdded:
		}
	}
}

// tryConnect adds req to the backlog. It returns false if the backlog is full.
func (s *simulation) tryConnect(req *simulatedRequest) bool {
	if len(s.backlog) == s.backlogSize {
		return false
	}
	s.backlog = append(s.backlog, req)
	req.RecordConnection()
	s.acceptNext()
	return true
}

// acceptNext assigns the oldest connection in the backlog to an idle worker, if both exist.
func (s *simulation) acceptNext() {
	if s.idleWorkerCount == 0 || len(s.backlog) == 0 {
		return
	}
	req := s.backlog[0]
	s.backlog = s.backlog[1:]
	s.idleWorkerCount--
	s.schedule(s.workTime, func() {
		s.idleWorkerCount++
		s.acceptNext()
		req.RecordResponse(200)
		req.Release(time.Now(), Result{Outcome: Finished})
		s.pendingCount--
	})
}

func (*simulatedRequest) SchedulerIndex() int { return 0 }

func (r *simulatedRequest) Wake() {
	r.simulation.schedule(0, func() {
		if r.isWaiting {
			r.acquire()
		}
	})
}

func (r *simulatedRequest) acquire() {
	s, err := r.simulation, r.Acquire(time.Now())
	r.isWaiting = errors.Is(err, ErrQueued)
	switch {
	case r.isWaiting:
		s.schedule(time.Until(r.WaitDeadline()), func() {
			if r.isWaiting && !r.WaitDeadline().After(time.Now()) {
				r.acquire()
			}
		})
	case err != nil:
		s.failureCount++
		s.pendingCount--
	case s.isUnixSocket:
		if !s.tryConnect(r) {
			r.retry(ResourceExhausted)
		}
	default:
		s.schedule(simulatedDialTime, func() { r.sendSYN(2) })
	}
}

// sendSYN dials as TCP does. The dial times out after remainingCount dropped SYNs.
func (r *simulatedRequest) sendSYN(remainingCount int) {
	switch s := r.simulation; {
	case remainingCount == 0:
		r.retry(Unreachable)
	case !s.tryConnect(r):
		s.droppedSYNCount++
		s.schedule(synRetransmitTime, func() { r.sendSYN(remainingCount - 1) })
	}
}

func (r *simulatedRequest) retry(outcome Outcome) {
	r.Release(time.Now(), Result{Outcome: outcome})
	r.simulation.schedule(0, r.acquire)
}
