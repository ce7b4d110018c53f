package clientlimit

import (
	"cmp"
	"slices"
	"time"
)

// This file shares a RateLimiter's buckets between generations during an upgrade. See [Sharing].

// usedTokens is one client's entry in RateReport.Tokens.
type usedTokens struct {
	Client clientKey
	Count  float32
}

// listUsed returns the number of tokens that each client has used from its bucket at now. If there are
// more than maxCount clients, it returns those that have used the most. It also starts to record later
// requests, in logs that newLog creates.
func (r *RateLimiter) listUsed(now time.Time, maxCount int, newLog func() *changeLog) (used []usedTokens) {
	elapsed := now.Sub(r.epoch)
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		s.unreported = newLog()
		for j := range s.sets {
			for _, b := range &s.sets[j] {
				if b.fullAt > elapsed {
					used = append(used, usedTokens{b.client, float32(float64(b.fullAt-elapsed) / float64(r.tokenInterval))})
				}
			}
		}
		s.mu.Unlock()
	}
	if len(used) > maxCount {
		slices.SortFunc(used, func(a, b usedTokens) int { return cmp.Compare(b.Count, a.Count) })
		used = used[:maxCount]
	}
	return used
}

// takeChanges returns the tokens that have been taken since the last call, or since listUsed.
func (r *RateLimiter) takeChanges() (used []usedTokens) {
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		for key, count := range s.unreported.take() {
			used = append(used, usedTokens{key, float32(count)})
		}
		s.mu.Unlock()
	}
	return used
}

func (r *RateLimiter) stopSharing() {
	for i := range r.shards {
		s := &r.shards[i]
		s.mu.Lock()
		s.unreported = nil
		s.mu.Unlock()
	}
}

// restore lowers each client's bucket to the level that it had in the previous generation at takenAt.
// It never adds tokens. If a client has used more tokens than the new burst size, its bucket counts as
// empty at takenAt.
func (r *RateLimiter) restore(used []usedTokens, takenAt, now time.Time) {
	for _, u := range used {
		r.updateBucket(u.Client, now, func(_ *shard, b *bucket) {
			b.fullAt = max(b.fullAt, takenAt.Sub(r.epoch)+r.computeRefillTime(u.Count))
		})
	}
}

// subtractUsedTokens applies the tokens that clients have used in another generation. Both generations may have
// granted the same tokens, so a bucket can go below zero by up to one burst. The client's next request
// must then wait longer.
func (r *RateLimiter) subtractUsedTokens(used []usedTokens, now time.Time) {
	elapsed := now.Sub(r.epoch)
	for _, u := range used {
		r.updateBucket(u.Client, now, func(s *shard, b *bucket) {
			b.fullAt = elapsed + min(max(b.fullAt-elapsed, 0)+r.computeRefillTime(u.Count), 2*r.burstDuration)
			s.unreported.add(u.Client, uint32(u.Count))
		})
	}
}

// computeRefillTime returns the time to refill tokenCount tokens. The result is at most burstDuration.
func (r *RateLimiter) computeRefillTime(tokenCount float32) time.Duration {
	if tokenCount > 0 { // false for NaN
		return time.Duration(min(float64(tokenCount)*float64(r.tokenInterval), float64(r.burstDuration)))
	}
	return 0
}

func (r *RateLimiter) updateBucket(key clientKey, now time.Time, update func(*shard, *bucket)) {
	s, hash := r.findShard(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	update(s, s.getOrCreateBucket(key, hash, now.Sub(r.epoch), r.seed))
}
