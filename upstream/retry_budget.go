package upstream

import "slices"

// ClaimRetry reports whether a request can be retried after a 503, or when its upstream is
// unresponsive. A retry requires an empty queue, a ready upstream that the request has not tried, and
// enough retry budget. If the result is true, one retry has been withdrawn from the budget or from
// Pool.failoverLimiter.
func (l *Lease) ClaimRetry() bool {
	if l.adoption.isInTemporaryPool() {
		return hasUntriedSnapshotUpstream(l)
	}
	p := GetRetryPool(l)
	p.mu.Lock()
	defer p.mu.Unlock()
	isReadyAndUntried := func(u *Upstream) bool {
		return u.state == StateReady && u != l.upstream && !slices.Contains(l.triedUpstreams, u)
	}
	return p.queue.isEmpty() && p.balancer.hasCandidate(isReadyAndUntried) &&
		(l.IsUpstreamUnresponsive() && p.failoverLimiter.Allow() || p.retryBudget.tryWithdraw())
}

// Only new requests refill retryBudget, so an empty budget could keep requests on an unresponsive
// upstream. Pool.failoverLimiter gives those requests a minimum failover rate. They call ClaimRetry
// every 500 ms, so failoverBurst is the number of failovers in 500 ms.
const (
	minFailoversPerSecond = 200
	failoverBurst         = minFailoversPerSecond / 2
)

// retryBudget is a token bucket that limits the retries of ClaimRetry to 20% of all requests,
// so that retries do not add much load to an overloaded pool.
type retryBudget int

const (
	retryCost retryBudget = 5 // each request deposits one token
	// maxRetryBudget allows 20 retries, which is more than the 11 consecutive failures that eject an
	// upstream.
	maxRetryBudget = 20 * retryCost
)

func (b *retryBudget) deposit() { *b = min(*b+1, maxRetryBudget) }

func (b *retryBudget) tryWithdraw() bool {
	if *b < retryCost {
		return false
	}
	*b -= retryCost
	return true
}
