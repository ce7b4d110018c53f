package upstream

import (
	"container/heap"
	"time"
)

// leaseState is the state of a [Lease]. All transitions are in this file, and each
// requires Pool.mu. [Lease.Begin] resets the state to leaseIdle.
//
//	idle, waitingForResources -> active               startAttempt
//	idle, waitingForResources -> queued               enterQueue
//	idle                      -> active               resumeAttempt
//	queued                    -> queued               enterQueue
//	queued                    -> granted              grant
//	queued                    -> idle                 leaveQueue
//	granted                   -> active               acceptGrant
//	granted                   -> idle                 revokeGrant
//	active                    -> idle                 endAttempt
//	active                    -> waitingForResources  endAttempt
type leaseState uint8

const (
	// leaseIdle means that the lease is neither queued nor counted on an upstream.
	leaseIdle leaseState = iota
	// leaseQueued means that the lease is in the pool's waitQueue.
	leaseQueued
	// leaseGranted means that the queue has counted the lease on Lease.grantedUpstream and has woken
	// the request. The request has not called Acquire again yet.
	leaseGranted
	// leaseActive means that an attempt is in progress on Lease.upstream.
	leaseActive
	// leaseWaitingForResources is leaseIdle after a ResourceExhausted outcome. The next
	// attempt does not start before Lease.retryAt.
	leaseWaitingForResources
)

// enterQueue adds l to one of the queue's lists, and removes it from any other.
func (l *Lease) enterQueue(list *leaseHeap) {
	l.leaveQueue()
	l.state, l.waitList = leaseQueued, list
	heap.Push(list, l)
	if q := &l.pool.queue; list != &q.leases {
		q.limiter.queuedCount++
	}
	l.pool.contention.updateQueueing(&l.pool.queue)
}

// leaveQueue does nothing unless l is queued.
func (l *Lease) leaveQueue() {
	if l.state != leaseQueued {
		return
	}
	l.state = leaseIdle
	heap.Remove(l.waitList, l.index)
	if q := &l.pool.queue; l.waitList != &q.leases {
		q.limiter.queuedCount--
	}
	l.pool.contention.updateQueueing(&l.pool.queue)
}

// grant moves l from the queue to u, and wakes the request.
func (l *Lease) grant(u *Upstream, slot backlogSlot) {
	l.leaveQueue()
	l.state, l.grantedUpstream, l.backlogSlot = leaseGranted, u, slot
	l.attachForDial(u)
	l.waker.Wake()
}

func (l *Lease) acceptGrant(now time.Time) {
	l.startAttempt(l.grantedUpstream, now)
	l.grantedUpstream, l.isInDispatchWindow = nil, true
}

func (l *Lease) revokeGrant() {
	u := l.grantedUpstream
	l.state, l.grantedUpstream = leaseIdle, nil
	l.detach(u)
}

// startAttempt starts an attempt on u. l must already be attached to u.
func (l *Lease) startAttempt(u *Upstream, now time.Time) {
	l.state, l.upstream, l.acquiredAt = leaseActive, u, now
	l.status, l.isInDispatchWindow, l.resourceErr = 0, false, nil
	if c := l.pool.balancer.canary; c != nil {
		c.recordStart(l)
	}
}

// resumeAttempt continues an attempt that another process started at acquiredAt.
func (l *Lease) resumeAttempt(u *Upstream, acquiredAt time.Time) {
	l.state, l.upstream, l.acquiredAt = leaseActive, u, acquiredAt
	l.attach(u)
}

// endAttempt sets l's state after an attempt. The caller must then call detach.
func (l *Lease) endAttempt(outcome Outcome) {
	l.state = leaseIdle
	if outcome == ResourceExhausted {
		l.state = leaseWaitingForResources
	}
}
