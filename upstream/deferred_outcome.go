package upstream

import (
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// failoverConfirmationTimeout is how long a drain waits for a [DeferredOutcome] after the drain's
// deadline. It must expire before the generation may be killed, which is after 2 s. It must also
// expire before a fleet stops waiting for this gateway.
const failoverConfirmationTimeout = 1500 * time.Millisecond

// minAdoptedTimeout is the shortest timeout of an adopted DeferredOutcome. If the import of the
// connection fails, this process must discard the outcome before the timeout counts it. Otherwise both
// processes would count the outcome.
const minAdoptedTimeout = 100 * time.Millisecond

// DeferredOutcome is the pending outcome of an attempt that ended at a drain's deadline. The outcome
// depends on whether the request can continue on another upstream. The drain is not complete until the
// outcome is resolved.
type DeferredOutcome struct {
	set           *Set
	pool          *Pool // the pool of the request's next attempt; nil if it is not in the config
	counters      []*outcomeCounter
	needsResponse bool
	deadline      time.Time
	timer         *time.Timer // nil if another process has counted the outcome

	once    sync.Once
	outcome Outcome // set by once
}

// DeferredOutcomeSnapshot is the state of a [DeferredOutcome] that is handed over. It is part of the
// handover format, so its field names must not change.
type DeferredOutcomeSnapshot struct {
	Pool          string   // the pool's name in the serving generation
	Numbers       []uint64 // the drains and removals that wait for the outcome
	NeedsResponse bool
	Deadline      monotime.Instant

	// At most one of these is set. It means that the deadline has passed, and the outcome has been counted.
	IsRetried, IsAborted bool

	origin snapshotOrigin
}

// DeferOutcome postpones the counting of the current attempt. Call it before Release, and pass Release
// an outcome that drains do not count.
//
// If Resolve is not called within failoverConfirmationTimeout, the outcome is normally [Aborted]. It is
// [Retried] if both of these conditions hold:
//
//   - needsResponse is false.
//   - The request is waiting only for the end of a pause or for a connection. It is assumed to be
//     waiting for a connection if the pool has a usable upstream below max_requests.
func (l *Lease) DeferOutcome(needsResponse bool) *DeferredOutcome {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	d := &DeferredOutcome{
		set: p.set, pool: GetRetryPool(l), counters: l.upstream.outcomeCounters,
		needsResponse: needsResponse, deadline: time.Now().Add(failoverConfirmationTimeout),
	}
	d.start(failoverConfirmationTimeout)
	return d
}

func (d *DeferredOutcome) start(timeout time.Duration) {
	for _, counter := range d.counters {
		counter.deferredCount.Add(1)
	}
	d.timer = time.AfterFunc(timeout, d.handleTimeout)
}

func (d *DeferredOutcome) handleTimeout() {
	if !d.needsResponse && d.pool != nil && d.pool.isPausedOrAvailable() {
		d.countOnce(Retried)
	} else {
		d.countOnce(Aborted)
	}
}

// Export stops d's timeout, and returns its state for [AdoptDeferredOutcome]. The drains keep waiting
// for d until Resolve is called with [HandedOver], which counts nothing.
func (d *DeferredOutcome) Export() DeferredOutcomeSnapshot {
	if d.timer == nil || !d.timer.Stop() {
		d.handleTimeout() // returns only when the outcome has been counted
		return DeferredOutcomeSnapshot{IsRetried: d.outcome == Retried, IsAborted: d.outcome != Retried}
	}
	snapshot := DeferredOutcomeSnapshot{NeedsResponse: d.needsResponse, Deadline: monotime.FromTime(d.deadline)}
	for _, counter := range d.counters {
		snapshot.Numbers = append(snapshot.Numbers, counter.number)
	}
	if p := d.pool; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		snapshot.Pool, snapshot.origin = p.getSourceName(), snapshotOrigin{set: d.set, pool: p.config.Name}
	}
	return snapshot
}

// AdoptDeferredOutcome makes the drains in s wait for an outcome that another process has deferred.
func AdoptDeferredOutcome(s *Set, snapshot DeferredOutcomeSnapshot) *DeferredOutcome {
	d := &DeferredOutcome{set: s, pool: s.byName[snapshot.Pool], needsResponse: snapshot.NeedsResponse, deadline: snapshot.Deadline.ToTime()}
	if snapshot.origin.set == s {
		d.pool = s.byName[snapshot.origin.pool]
	}
	switch {
	case snapshot.IsRetried:
		d.countOnce(Retried)
	case snapshot.IsAborted:
		d.countOnce(Aborted)
	default:
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, number := range snapshot.Numbers {
			if counter := s.outcomeCounters[number]; counter != nil { // an undrain removes the counter
				d.counters = append(d.counters, counter)
			}
		}
		d.start(max(time.Until(d.deadline), minAdoptedTimeout))
	}
	return d
}

// Resolve counts outcome, unless the timeout has expired. It returns the outcome that was counted.
func (d *DeferredOutcome) Resolve(outcome Outcome) Outcome {
	if d.timer != nil {
		d.timer.Stop()
	}
	d.countOnce(outcome)
	return d.outcome
}

func (d *DeferredOutcome) countOnce(outcome Outcome) {
	d.once.Do(func() {
		d.outcome = outcome
		for _, counter := range d.counters {
			counter.add(outcome) // must come first, because Set.Progress treats the counts as final when deferredCount is zero
			counter.deferredCount.Add(-1)
		}
		d.set.changes.Notify()
	})
}

func (p *Pool) isPausedOrAvailable() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queue.pause.isActive || p.balancer.hasCandidate(func(u *Upstream) bool { return u.isUsable() && !u.isFull() })
}
