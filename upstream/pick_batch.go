package upstream

const (
	// minBatchPoolSize is the number of upstreams that a rank must have before picks are batched; see
	// pickBatch.
	minBatchPoolSize = 128
	// maxBatchSize is large enough to make the cost of one dial per batch negligible.
	maxBatchSize = 256
	// maxBatchSweeps is the number of calls of Pool.sweep after which a batch ends, regardless of its
	// pick count. That takes 1s to 2s.
	maxBatchSweeps = 2
)

// pickBatch makes least_requests pick the same upstream several times in a row when loads are equal.
//
// In a pool with far more upstreams than requests in flight, strict rotation would keep a connection
// open to every upstream, and rarely reuse one before it expired. A batch affects only ties: the
// upstream must still be among the least loaded.
type pickBatch struct {
	pickCount  uint16
	startSweep uint16 // balancer.sweepCount at the first pick
}

// continueBatch counts a pick of u, and reports whether u's batch continues.
func (b *balancer) continueBatch(u *Upstream) bool {
	size := len(b.heaps[u.rank])
	if size < minBatchPoolSize || b.isRoundRobin {
		return false
	}
	batch := &u.batch
	if batch.pickCount == 0 {
		batch.startSweep = b.sweepCount
		u.pool.requestSweeps()
	}
	batch.pickCount++
	if int(batch.pickCount) < min(size/16, maxBatchSize) && b.sweepCount-batch.startSweep < maxBatchSweeps {
		return true
	}
	batch.pickCount = 0
	return false
}

// endBatch ends u's batch after a failed request. The caller must then call updateLoad.
func (b *balancer) endBatch(u *Upstream) {
	if u.batch.pickCount > 0 {
		u.batch.pickCount = 0
		b.advanceSchedule(u)
	}
}
