package clientlimit

import (
	"cmp"
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/config"
)

// With these sizes, the table of a RateLimiter uses at most 1.75 MiB.
const (
	shardCount      = 16
	maxSetsPerShard = 1 << 10
	bucketsPerSet   = 7
)

// RateLimiter limits each client's request rate with a token bucket. A bucket is stored as the time at
// which it will be full again.
//
// The buckets are in a set-associative table: a hash of the client's address selects a small set of
// buckets. A full bucket needs no entry, so the table grows only with the number of recently active
// clients. When the table has its maximum size, a new client replaces the bucket in its set that is
// closest to full. A limited client's bucket is nearly empty, so it is replaced last. Requests from
// many addresses therefore neither block new clients nor reset that client's limit.
type RateLimiter struct {
	tokenInterval time.Duration // time to refill one token
	burstDuration time.Duration // time to refill an empty bucket
	epoch         time.Time
	seed          maphash.Seed
	shards        [shardCount]shard
}

type shard struct {
	mu         sync.Mutex
	sets       []bucketSet // the length is zero or a power of two
	unreported *changeLog  // nil in the leader; counts the tokens taken
	_          [24]byte    // padding to the size of a cache line
}

type bucketSet [bucketsPerSet]bucket

type bucket struct {
	client clientKey
	fullAt time.Duration // relative to RateLimiter.epoch
}

// NewRateLimiter returns a RateLimiter with an empty table.
func NewRateLimiter(limit config.RateLimit) *RateLimiter {
	const maxBurstDuration = 50 * 365 * 24 * time.Hour // keeps sums from overflowing
	interval := max(limit.Period/time.Duration(limit.Requests), 1)
	burst := min(cmp.Or(limit.Burst, limit.Requests), int(maxBurstDuration/interval))
	return &RateLimiter{tokenInterval: interval, burstDuration: time.Duration(burst) * interval, epoch: time.Now(), seed: maphash.MakeSeed()}
}

// TakeToken takes one token from the client's bucket and returns zero. If the bucket is empty, it
// returns the time until a token is available.
func (r *RateLimiter) TakeToken(addr netip.Addr, now time.Time) time.Duration {
	key, elapsed := getClientKey(addr), now.Sub(r.epoch)
	s, hash := r.findShard(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.getOrCreateBucket(key, hash, elapsed, r.seed)
	fullAt := max(b.fullAt, elapsed) + r.tokenInterval
	if delay := fullAt - elapsed - r.burstDuration; delay > 0 {
		return delay
	}
	b.fullAt = fullAt
	s.unreported.add(key, 1)
	return 0
}

func (r *RateLimiter) findShard(key clientKey) (s *shard, hash uint64) {
	hash = maphash.Comparable(r.seed, key)
	return &r.shards[hash%shardCount], hash
}

// getOrCreateBucket returns the client's bucket. A new bucket is full.
func (s *shard) getOrCreateBucket(key clientKey, hash uint64, elapsed time.Duration, seed maphash.Seed) *bucket {
	if s.sets == nil {
		s.sets = make([]bucketSet, 1)
	}
	b := s.findBucket(key, hash)
	for ; b.client != key && b.fullAt > elapsed && len(s.sets) < maxSetsPerShard; b = s.findBucket(key, hash) {
		s.grow(seed)
	}
	if b.client != key {
		*b = bucket{client: key}
	}
	return b
}

// findBucket returns the client's bucket from the set that hash selects. If the client has no bucket,
// it returns the bucket in the set that is closest to full.
func (s *shard) findBucket(key clientKey, hash uint64) *bucket {
	buckets := &s.sets[hash/shardCount&uint64(len(s.sets)-1)]
	fullest := &buckets[0]
	for i := range buckets {
		b := &buckets[i]
		if b.client == key {
			return b
		}
		if b.fullAt < fullest.fullAt {
			fullest = b
		}
	}
	return fullest
}

// grow doubles the number of sets. Each set splits into two, so no bucket is evicted.
func (s *shard) grow(seed maphash.Seed) {
	old := s.sets
	s.sets = make([]bucketSet, 2*len(old))
	for _, buckets := range old {
		for _, b := range buckets {
			if b.fullAt > 0 {
				*s.findBucket(b.client, maphash.Comparable(seed, b.client)) = b
			}
		}
	}
}
