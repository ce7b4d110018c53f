package upstream

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

// Waker represents the task that serves a request. Its methods must not block or call this package.
type Waker interface {
	// Wake wakes the task. Spurious calls are possible.
	Wake()
	// SchedulerIndex identifies the thread that runs the task, and selects its stack of idle connections.
	SchedulerIndex() int
}

// Outcome describes how an attempt ended.
type Outcome uint8

// The outcomes of an attempt.
const (
	Finished          Outcome = iota
	Unreachable               // the dial failed or timed out
	Broken                    // the connection failed or timed out during the exchange
	NotUpstreamError          // the attempt failed, but the upstream was not the cause
	StaleConn                 // a reused connection closed without a response, possibly from an idle timeout
	ResourceExhausted         // the gateway has no free file descriptor or local port
	Reconnected               // a stream was closed so that its client reconnects
	Aborted                   // the request was aborted at a deadline
	HandedOver                // the request continues in another process; see [Set.Adopt]
	ApplicationError          // the response has a server error that its HTTP status does not show
	Retried                   // the request left this upstream and continues on another one
)

// Result is the argument of [Lease.Release].
type Result struct {
	Outcome     Outcome
	Cause       error
	Conn        Conn          // a reusable connection, which the pool now owns; or nil
	IdleTimeout time.Duration // for Conn; zero selects defaultIdleTimeout
}

// Lease tracks one request in a pool across all its attempts. Call Begin once, and then
// Acquire and Release for each attempt. A Lease must not be copied or used concurrently.
// It can be reused after Release or CancelWait. See leaseState for its state machine.
type Lease struct {
	// The request writes these fields. The pool reads them while the lease is queued or attached to an upstream.
	pool           *Pool
	waker          Waker
	sequence       uint64 // arrival order in the pool; zero before the first Acquire
	triedUpstreams []*Upstream
	affinity       affinityHint

	preferredUpstream *Upstream    // see PreferUpstream
	release           *releaseHint // nil unless PreferRelease or ClaimOtherRelease has set it
	adoption          *adoption    // nil unless the request comes from another process

	// Only the request uses these fields.
	upstream           *Upstream // the upstream of the current or last attempt
	acquiredAt         time.Time
	status             int           // HTTP status of this attempt's response, or zero
	wasUnsent          bool          // the last attempt got no connection
	isInDispatchWindow bool          // the queue dispatched this attempt, and it has no response yet
	waitTime           time.Duration // time spent in the queue or in failed dials; limited by hold.timeout
	pacedTime          time.Duration // time spent waiting only for the dispatch window; see pacingClock
	pacingStart        time.Duration // the pacing clock's value at waitingSince
	waitingSince       time.Time     // zero unless the last Acquire returned ErrQueued
	waitDeadline       time.Time
	retryAt            time.Time // when leaseWaitingForResources ends
	resourceErr        error     // set from a ResourceExhausted result until the next attempt
	prefetchedConn     idleConn  // see prefetchIdle

	// Pool.mu guards these fields.
	state           leaseState
	isStreaming     bool
	contentionRole  contentionRole
	grantedUpstream *Upstream  // set in leaseGranted
	waitList        *leaseHeap // set in leaseQueued
	index           int        // index in waitList, or in Upstream.leases
	backlogSlot     backlogSlot
	breakerEpoch    uint32 // circuitBreaker.epoch when attach was called
	canary          canaryAttempt
}

// Begin resets l for a new request on p.
func (l *Lease) Begin(p *Pool, w Waker) {
	clear(l.triedUpstreams)
	triedUpstreams := l.triedUpstreams[:0]
	*l = Lease{} // zeroing in place is cheaper than copying a literal
	l.pool, l.waker, l.triedUpstreams = p, w, triedUpstreams
}

// Acquire picks an upstream and adds the request to its requests in flight. It prefers an upstream that
// the request has not tried.
//
// After [ErrQueued], wait for Wake or [Lease.WaitDeadline] and call Acquire again, or
// call [Lease.CancelWait]. Any other error is final. It wraps [ErrQueueFull] or
// [ErrQueueTimeout], and gives the reason why no upstream was available.
func (l *Lease) Acquire(now time.Time) error {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()

	if l.sequence != 0 {
		return l.acquireAgain(now)
	}
	p.requestCount++
	l.sequence = p.requestCount
	p.retryBudget.deposit()
	err := l.acquireOrEnqueue(now)
	if err == nil {
		l.prefetchIdle()
	}
	return err
}

// acquireAgain handles every call of Acquire after the first.
func (l *Lease) acquireAgain(now time.Time) (err error) {
	if l.adoption != nil && l.adoption.retryPoolName != "" {
		l.pool.runUnlocked(func() { err = acquireInRetryPool(l, now) })
		return err
	}
	prepareNextAttempt(l, now)
	if l.state == leaseGranted {
		if !l.grantedUpstream.inputs.isDisabled() {
			l.acceptGrant(now)
			return nil
		}
		l.revokeGrant() // the upstream was drained before the request woke
	}
	switch {
	case l.isTimedOut(now) && (l.state == leaseQueued || l.wasUnsent):
		return l.acquireAfterTimeout(now)
	case l.state == leaseQueued:
		return l.startWait(now, l.computeQueueDeadline(now))
	case l.state == leaseWaitingForResources && now.Before(l.retryAt):
		return l.startWait(now, earliestNonZero(l.retryAt, l.computeQueueDeadline(now)))
	}
	return l.acquireOrEnqueue(now)
}

// prepareNextAttempt records the upstream of l's last attempt as tried, and ends l's current wait.
func prepareNextAttempt(l *Lease, now time.Time) {
	// A temporary pool may create a new Upstream value for each attempt, so its upstreams are compared
	// by identity.
	isLastUpstream := func(u *Upstream) bool {
		return u == l.upstream || l.adoption.isInTemporaryPool() && u.identity == l.upstream.identity
	}
	if l.upstream != nil && !slices.ContainsFunc(l.triedUpstreams, isLastUpstream) {
		l.triedUpstreams = append(l.triedUpstreams, l.upstream)
	}
	if !l.waitingSince.IsZero() {
		waitTime, pacedTime := splitWaitTime(l, now)
		l.waitTime, l.pacedTime, l.waitingSince = l.waitTime+waitTime, l.pacedTime+pacedTime, time.Time{}
	}
}

func (l *Lease) acquireOrEnqueue(now time.Time) error {
	p := l.pool
	list := &p.queue.leases
	// A request never bypasses a queued request that needs the same upstreams.
	if (p.queue.isEmpty() || l.Releases().isForPreviewOrStandby()) && !p.queue.pause.isActive {
		var u *Upstream
		if u, list = p.queue.pickUpstream(l); u != nil {
			l.attachForDial(u)
			l.startAttempt(u, now)
			return nil
		}
	}
	if err := p.queue.enqueue(l, list, now); err != nil {
		return err
	}
	return l.startWait(now, l.computeQueueDeadline(now))
}

// acquireAfterTimeout handles a request that has exceeded hold.timeout. The request can still go to an
// untried upstream, so that one slow dial does not fail it when hold.timeout is short. No such attempt
// starts after the request has waited for hold.timeout + 2 * connect_timeout.
func (l *Lease) acquireAfterTimeout(now time.Time) error {
	p := l.pool
	if l.state == leaseQueued || l.waitTime >= p.config.Hold.Timeout+2*p.config.ConnectTimeout {
		l.leaveQueue()
		return p.queue.newTimeoutError(l)
	}
	u := p.balancer.pickUntried(l)
	if u != nil && u.isFull() {
		u, _ = p.queue.limiter.findAlternative(l, u)
	}
	if u == nil {
		return p.queue.newTimeoutError(l)
	}
	l.attachForDial(u)
	l.startAttempt(u, now)
	return nil
}

// startWait records the start and the deadline of a wait in the queue. It always returns ErrQueued.
func (l *Lease) startWait(now, deadline time.Time) error {
	l.waitingSince, l.waitDeadline, l.pacingStart = now, deadline, l.pool.queue.pacing.read(now)
	return ErrQueued
}

// WaitDeadline returns the time at which a queued request must call Acquire again, even without a call
// of Wake.
func (l *Lease) WaitDeadline() time.Time { return l.waitDeadline }

// CancelWait removes the request from the queue. It does nothing unless the last
// Acquire returned [ErrQueued].
func (l *Lease) CancelWait() {
	if l.waitingSince.IsZero() {
		return
	}
	l.waitingSince = time.Time{}

	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.leaveQueue()
	if l.state == leaseGranted {
		l.revokeGrant()
	}
}

// Upstream returns the upstream of the current or last attempt.
func (l *Lease) Upstream() *Upstream { return l.upstream }

// DrainDeadline returns nil unless the attempt's upstream is being drained with a
// deadline. Wake is called whenever the result changes.
func (l *Lease) DrainDeadline() *DrainDeadline { return l.upstream.drainDeadline.Load() }

// RecordConnection reports a successful dial.
func (l *Lease) RecordConnection() {
	p, u := l.pool, l.upstream
	if u.isKnownReachable.Load() && l.prefetchedConn.conn == nil && !l.isInDispatchWindow {
		return // no state would change; skipping Pool.mu matters, because this runs for every HTTP/2 response
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.returnPrefetched()
	u.isVerified = true
	if l.isInDispatchWindow {
		p.queue.window.recordConnection()
		l.backlogSlot.recordConnection(time.Now())
	}
	if u.inputs.breaker.isOpen() {
		u.resetBreaker()
		p.updateUpstream(u)
	}
	u.publishReachability()
}

// RecordResponse reports the HTTP status of the final response.
func (l *Lease) RecordResponse(status int) {
	l.status = status
	if l.contentionRole == roleInBacklog {
		l.Contention().leaveBacklog()
	}
	if l.canary.isCounting {
		latency := time.Since(l.acquiredAt)
		l.pool.mu.Lock()
		l.canary.recordResponse(status, latency)
		l.pool.mu.Unlock()
	}
	if !l.isInDispatchWindow {
		return
	}
	l.isInDispatchWindow = false
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	l.backlogSlot.recordResponse(time.Now())
	if status != http.StatusServiceUnavailable { // a 503 indicates overload, so it adds no credits
		p.queue.window.recordResponse()
	}
	p.queue.dispatch()
}

// Release ends the attempt. The caller must already have closed its connection or put it in r.Conn,
// because a drain can complete during this call. To retry, call Acquire again.
func (l *Lease) Release(now time.Time, r Result) {
	p, u := l.pool, l.upstream
	l.wasUnsent = r.Outcome == Unreachable || r.Outcome == ResourceExhausted

	p.mu.Lock()
	defer p.mu.Unlock()
	l.returnPrefetched()
	if r.Conn != nil {
		l.putIdle(idleConn{r.Conn, now, cmp.Or(r.IdleTimeout, defaultIdleTimeout)})
	}
	switch r.Outcome {
	case Unreachable:
		dialTime := now.Sub(l.acquiredAt)
		l.waitTime += dialTime
		l.backlogSlot.shrinkIfDropped(now)
		u.recordDialFailure(l, dialTime, r.Cause)
	case ResourceExhausted:
		p.queue.slowDispatch(l, now)
		l.recordResourceExhaustion(now, r.Cause)
	case Broken, ApplicationError:
		p.recordResult(u, true)
	case HandedOver:
		if l.canary.stats != nil {
			l.canary.recordHandover()
			p.set.changes.Notify()
		}
		p.queue.limiter.recordHandover(u)
	case Finished:
		u.hasFinishedRequest = true
		fallthrough
	default:
		if l.status != 0 {
			p.recordResult(u, isFailureStatus(l.status))
		}
	}
	if l.canary.isCounting {
		l.canary.recordOutcome(r.Outcome, l.status, now.Sub(l.acquiredAt))
	}
	for _, counter := range u.outcomeCounters {
		counter.add(r.Outcome)
	}
	l.endAttempt(r.Outcome)
	l.detach(u)
}

// attach adds l to u's requests in flight, so that a drain of u waits for l.
func (l *Lease) attach(u *Upstream) {
	l.index, l.isStreaming = len(u.leases), false
	u.leases = append(u.leases, l)
	l.pool.balancer.updateLoad(u)
	l.breakerEpoch = u.inputs.breaker.epoch
}

// attachForDial calls attach for a new attempt. If u's circuit breaker is open, the attempt becomes
// the breaker's trial.
func (l *Lease) attachForDial(u *Upstream) {
	l.attach(u)
	if u.inputs.breaker.isOpen() {
		u.inputs.breaker.trialLease = l
		u.recomputeState()
	}
}

// detach reverses attach.
func (l *Lease) detach(u *Upstream) {
	p, last := l.pool, len(u.leases)-1
	moved := u.leases[last]
	u.leases[l.index], moved.index = moved, l.index
	u.leases[last] = nil
	u.leases = u.leases[:last]
	l.backlogSlot.free()
	if l.contentionRole != roleUncounted {
		l.Contention().clearContentionRole(u)
	}
	p.balancer.updateLoad(u)

	if u.inputs.breaker.trialLease == l { // the trial ended without a dial result
		u.inputs.breaker.trialLease = nil
		p.updateUpstream(u)
	}
	if u.inputs.isDisabled() || p.queue.pause.isActive {
		u.recomputeState()
		p.set.changes.Notify()
	}
	if limiter := p.queue.limiter; limiter != nil {
		limiter.grantFreedSlot(u)
		if limiter.share != nil {
			p.set.slots.changes.Notify()
		}
	}
}
