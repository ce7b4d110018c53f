package upstream

// BeginInternalRequest is [Lease.Begin] for a request that the gateway itself sends to u, after u has
// responded to a client. A canary's statistics exclude the request.
//
// The request goes to the front of the queue. Under max_requests, it therefore gets the slot that the
// client's request frees. If it went to the back of a long queue, a deploy could drain u before the
// request is sent.
func BeginInternalRequest(l *Lease, u *Upstream, w Waker) {
	l.Begin(u.pool, w)
	l.PreferUpstream(u)
	l.sequence, l.canary.isExcluded = 1, true
}
