package upstream

import (
	"slices"
	"time"
)

const (
	// maxRolloutDuration limits how long a roll affects asset misses. An upstream that entered service
	// longer ago is not treated as a separate release. Without a limit, one roll would make every
	// later miss cost a second request.
	maxRolloutDuration = 24 * time.Hour
	// maxClaims is the maximum number of successful ClaimOtherRelease calls for one request.
	maxClaims = 4
)

// releaseKey identifies the upstreams of a pool that are assumed to run the same release.
type releaseKey struct {
	role        deployRole
	enteredAt   int64 // serviceEntry.time in Unix nanoseconds; only for roleRegular, within maxRolloutDuration
	isUnordered bool  // see serviceEntry; false if enteredAt is zero
}

func (u *Upstream) getReleaseKey(now time.Time) releaseKey {
	key, entry := releaseKey{role: u.inputs.role}, &u.serviceEntry
	if key.role == roleRegular && now.Sub(entry.time) < maxRolloutDuration {
		key.enteredAt, key.isUnordered = entry.time.UnixNano(), entry.isUnordered
	}
	return key
}

// missHistory is the state of an asset request after a miss.
type missHistory struct {
	missedReleases   []releaseKey
	claimedUpstreams []*Upstream // the last one takes the next attempt
	claimedRank      rank        // the rank of the last claimed upstream when it was claimed
}

// ReleaseSelector directs one request to a release of its pool. The release is the one in the client's
// pin cookie, or another release after an asset miss.
type ReleaseSelector struct{ lease *Lease }

// Releases returns the selector for l's request.
func (l *Lease) Releases() ReleaseSelector { return ReleaseSelector{l} }

// ClaimOtherRelease reports whether the pool has another release that has not missed the requested
// asset yet. Call it before [Lease.Release] when the attempt's upstream does not have the asset. It
// uses no retry budget.
//
// If the result is true, an upstream of the other release is claimed: the next Acquire picks it. If
// the claimed upstream becomes unavailable or fails, Acquire picks an upstream as for any other retry.
func (s ReleaseSelector) ClaimOtherRelease() bool {
	l := s.lease
	p := GetRetryPool(l)
	if p.config.Assets == nil {
		return false
	}
	l.pool.mu.Lock()
	missedRelease := l.upstream.getReleaseKey(l.acquiredAt)
	l.pool.mu.Unlock()

	p.mu.Lock()
	defer p.mu.Unlock()
	var history missHistory
	if l.release != nil {
		history = l.release.misses
	}
	history.missedReleases = append(history.missedReleases, missedRelease)
	u := history.findOtherRelease(&p.balancer, p.balancer.canary.isNewSetVisibleTo(l), l.acquiredAt)
	if u == nil {
		return false
	}
	history.claimedUpstreams, history.claimedRank = append(history.claimedUpstreams, u), u.rank
	s.getOrCreateReleaseHint().misses = history
	// An earlier attempt on u may have failed, for example on a stale connection.
	l.triedUpstreams = slices.DeleteFunc(l.triedUpstreams, func(tried *Upstream) bool { return tried == u })
	return true
}

// HasMissed reports whether a call of [ReleaseSelector.ClaimOtherRelease] has succeeded for this request.
func (s ReleaseSelector) HasMissed() bool { return s.getClaimed() != nil }

// IsOnOtherRelease reports whether the attempt is on the upstream of the last successful claim.
func (s ReleaseSelector) IsOnOtherRelease() bool { return s.isClaimed(s.lease.upstream) }

func (s ReleaseSelector) isClaimed(u *Upstream) bool { return u != nil && u == s.getClaimed() }

// getClaimed returns the upstream of the last successful claim, or nil.
func (s ReleaseSelector) getClaimed() *Upstream {
	l := s.lease
	if l.release == nil || len(l.release.misses.claimedUpstreams) == 0 {
		return nil
	}
	claimed := l.release.misses.claimedUpstreams
	return claimed[len(claimed)-1]
}

// pickClaimed returns the upstream of the last claim. It returns nil if l has tried that upstream, or
// if the upstream's rank has changed.
func (s ReleaseSelector) pickClaimed() *Upstream {
	if u := s.getClaimed(); u != nil && u.rank == s.lease.release.misses.claimedRank && !slices.Contains(s.lease.triedUpstreams, u) {
		return u
	}
	return nil
}

// findOtherRelease returns the upstream for the next attempt, or nil. It searches in this order:
//
//  1. the new set of a deploy, if includesNewSet is set
//  2. the regular upstreams that are ordered (see serviceEntry.isUnordered)
//  3. the standby
//  4. the regular upstreams that are unordered
func (h *missHistory) findOtherRelease(b *balancer, includesNewSet bool, now time.Time) *Upstream {
	if len(h.claimedUpstreams) >= maxClaims {
		return nil
	}
	var newSet *Upstream
	if includesNewSet {
		newSet = b.heaps[b.canary.getRank()].findFirst(0, h.claimedUpstreams)
	}
	newest, oldest := h.findNewestAndOldest(b, false, now)
	standby := b.heaps[rankStandby].findFirst(0, h.claimedUpstreams)
	for _, u := range [...]*Upstream{newSet, newest, oldest, standby} {
		if u != nil && !slices.Contains(h.missedReleases, u.getReleaseKey(now)) {
			return u
		}
	}
	// Any unordered upstream may have the asset. For example, a roll without drains makes every
	// restarted upstream unordered. The claims alternate between the newest and the oldest upstream,
	// so that they reach both releases within maxClaims.
	newest, oldest = h.findNewestAndOldest(b, true, now)
	if len(h.claimedUpstreams)%2 == 0 {
		return newest
	}
	return oldest
}

// findNewestAndOldest returns the regular upstream that entered service most recently, and the one
// that has been in service longest. isUnordered selects whether it searches the unordered or the
// ordered upstreams. During a roll, the newest ordered upstream runs the new release, and the oldest
// runs the old release.
//
// An unordered upstream that has missed is skipped, because another unordered upstream may still have
// the asset. An upstream in StateLeaving is included, because it may be the last one with the old
// release.
func (h *missHistory) findNewestAndOldest(b *balancer, isUnordered bool, now time.Time) (newest, oldest *Upstream) {
	for _, r := range [...]rank{rankReady, rankLeaving} {
		for _, u := range b.heaps[r] {
			key := u.getReleaseKey(now)
			hasMissed := slices.Contains(h.missedReleases, key)
			// If u was claimed and did not miss, its attempt failed, so another upstream must replace
			// it.
			hasFailed := !hasMissed && slices.Contains(h.claimedUpstreams, u)
			if key.isUnordered != isUnordered || isUnordered && hasMissed || hasFailed || u.state == StateUnreachable {
				continue
			}
			// The comparisons are strict. Among equals, the first upstream in heap order is kept.
			if newest == nil || u.serviceEntry.time.After(newest.serviceEntry.time) {
				newest = u
			}
			if oldest == nil || u.serviceEntry.time.Before(oldest.serviceEntry.time) {
				oldest = u
			}
		}
	}
	return newest, oldest
}
