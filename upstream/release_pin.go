package upstream

import (
	"crypto/sha256"
	"encoding/hex"
	"time"
)

const (
	// PinLifetime is how long a client keeps its [ReleasePin] after a page load.
	PinLifetime = 10 * time.Minute
	// canaryIndexRetention is how long a pool stays in the CanaryIndex after its canary has ended. The
	// extra minute allows for generations and fleet members that end the canary later.
	canaryIndexRetention = PinLifetime + time.Minute
)

// ReleasePin keeps a client on the old or the new set of one canary. The zero value means no pin.
type ReleasePin struct {
	Number   uint64 // Staging.Number
	IsNewSet bool
}

// ReleaseRequest has the request attributes that select a set during a canary or a preview.
type ReleaseRequest struct {
	// Pin selects a set while that set has a ready upstream. It is ignored if it is from another
	// canary, and it never selects a preview.
	Pin ReleasePin
	// IsPageLoad means that the response sets the client's pin.
	IsPageLoad bool
	// PreviewNumber is the Staging.Number whose preview token the client has presented, or zero.
	PreviewNumber uint64
}

// releaseHint is the state of a Lease that depends on releases. Most leases have none.
type releaseHint struct {
	ReleaseRequest
	drawnPin ReleasePin // the set that drawForPageLoad chose for a page load without a valid Pin
	misses   missHistory
}

// PreferRelease passes the client's cookies to the balancer. Call it after Begin.
func (s ReleaseSelector) PreferRelease(request ReleaseRequest) {
	s.getOrCreateReleaseHint().ReleaseRequest = request
}

func (s ReleaseSelector) getOrCreateReleaseHint() *releaseHint {
	l := s.lease
	if l.release == nil {
		l.release = new(releaseHint)
	}
	return l.release
}

// isPinnedToRelease reports whether l must wait for its set if that set has reached max_requests. A
// page load may use the other set, because its response pins the client again. The caller holds
// Pool.mu.
func (s ReleaseSelector) isPinnedToRelease() bool {
	c, hint := s.lease.pool.balancer.canary, s.lease.release
	return c != nil && hint != nil && hint.Pin.Number == c.Number && !hint.IsPageLoad
}

// GetReleasePin returns the pin for the set of the attempt's upstream. It returns zero if the pool
// has no canary, or only a preview.
func (s ReleaseSelector) GetReleasePin() ReleasePin {
	l := s.lease
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	c := l.pool.balancer.canary
	if c == nil || c.isPreview() {
		return ReleasePin{}
	}
	return ReleasePin{Number: c.Number, IsNewSet: l.upstream.inputs.role == roleCanary}
}

// IsPreview reports whether the attempt is on an upstream that only the holders of a preview link can
// reach. Its response must not be served to another client.
func (s ReleaseSelector) IsPreview() bool {
	l := s.lease
	if l.release == nil || l.release.PreviewNumber == 0 {
		return false
	}
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	return l.upstream.inputs.role == rolePreview
}

// pickByRelease returns the upstream that ClaimOtherRelease or l's preview token has selected, or nil. Both take
// precedence over a pinned connection.
func (b *balancer) pickByRelease(l *Lease) *Upstream {
	if u := l.Releases().pickClaimed(); u != nil {
		return u
	}
	if b.canary != nil && b.canary.isPreview() {
		return b.pickCanary(l)
	}
	return nil
}

// isForPreviewOrStandby reports whether the next pick for l is an upstream that ordinary requests cannot
// use. The caller holds Pool.mu.
func (s ReleaseSelector) isForPreviewOrStandby() bool {
	l := s.lease
	if u := s.pickClaimed(); u != nil {
		return u.rank == rankPreview || u.rank == rankStandby
	}
	b := &l.pool.balancer
	return len(b.heaps[rankPreview]) > 0 && len(l.triedUpstreams) == 0 && b.canary.isNewSetVisibleTo(l)
}

// CanaryIndex lists the pools whose clients may have a pin cookie or a preview cookie. It is keyed by
// pool name, and is immutable.
type CanaryIndex map[string]CanaryInfo

// CanaryInfo is the current canary or preview of one pool.
type CanaryInfo struct {
	// PoolID is the same in every generation and fleet member, is valid in a cookie's name, and does
	// not show the pool's name.
	PoolID       string
	Number       uint64 // zero if the canary or preview has ended
	PinsPages    bool
	PreviewToken string // empty unless the deploy is a preview
}

// GetCanaryIndex returns the pools that have a canary or a preview, or had one within
// canaryIndexRetention. If there is no such pool, it returns nil, and requests are not scanned for
// pins and previews.
func (s *Set) GetCanaryIndex() CanaryIndex {
	if index := s.canaryIndex.Load(); index != nil {
		return *index
	}
	return nil
}

// expireCanaryIndex removes the pools whose canaryIndexRetention has passed.
func (s *Set) expireCanaryIndex() {
	if s.GetCanaryIndex() == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publishCanaryIndex()
}

// publishCanaryIndex updates the result of GetCanaryIndex. The caller holds s.mu.
func (s *Set) publishCanaryIndex() {
	var index CanaryIndex
	for _, p := range s.pools {
		overrides := p.getOverrides()
		staging := overrides.Staging
		if !staging.getsRequests() && time.Since(overrides.CanaryEndedAt) >= canaryIndexRetention {
			continue
		}
		digest := sha256.Sum256([]byte(p.getSourceName()))
		info := CanaryInfo{PoolID: hex.EncodeToString(digest[:4])}
		switch {
		case staging.isPreview():
			info.Number, info.PreviewToken = staging.Number, staging.PreviewToken
		case staging.getsRequests():
			info.Number, info.PinsPages = staging.Number, p.config.Assets != nil
		}
		if index == nil {
			index = make(CanaryIndex)
		}
		index[p.config.Name] = info
	}
	s.canaryIndex.Store(&index)
	if index != nil {
		s.wakeSweeper() // for expireCanaryIndex
	}
}
