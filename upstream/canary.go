package upstream

import (
	"math"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/rendezvous"
)

// Staging lists the members that a deploy adds. They are health checked like other
// members, but get only Percent of the pool's requests.
type Staging struct {
	Number  uint64           `json:"number"`            // the deploy's key in the result of [Set.Progress]
	Members []config.Address `json:"members"`           // without scheme
	Percent float64          `json:"percent,omitempty"` // zero sends them no requests, unless PreviewToken is set

	// PreviewToken is the secret in the preview link. Clients that present it are sent to the new set.
	// It applies only while Percent is zero. It must be valid in a URL and in a cookie, and must not
	// be logged.
	PreviewToken string `json:"preview_token,omitempty"`

	// WarmUp is a period that starts at a set's first attempt. The set's latency during this period is
	// counted separately.
	WarmUp time.Duration `json:"warm_up_ns,omitempty"`
}

// PreviewParameter is the query parameter of a preview link. Its value is Staging.PreviewToken.
const PreviewParameter = "ebbgate-preview"

func (s *Staging) isPreview() bool    { return s.Percent == 0 && s.PreviewToken != "" }
func (s *Staging) getsRequests() bool { return s.Percent > 0 || s.isPreview() }

// deployRole is an upstream's role in a deploy.
type deployRole uint8

const (
	roleRegular deployRole = iota
	roleStaged             // in the new set, and gets no requests yet
	roleCanary             // in the new set, and gets Staging.Percent of the requests
	rolePreview            // in the new set, and gets only the requests with Staging.PreviewToken
	roleStandby            // in PoolOverrides.Standby
)

func (role deployRole) isNewSet() bool { return role == roleCanary || role == rolePreview }

// restrictRank adjusts the rank r for an upstream with this role. An unhealthy canary is never a
// fallback: its requests go to the old upstreams.
func (role deployRole) restrictRank(r rank) rank {
	switch {
	case role == roleRegular:
		return r
	case r != rankReady:
		return rankIneligible
	case role == roleCanary:
		return rankCanary
	case role == rolePreview:
		return rankPreview
	case role == roleStandby:
		return rankStandby
	}
	return rankIneligible
}

// assignRole sets the role of an upstream that is in the pool's plan. The upstream belongs to the new
// set only if staged contains every member that resolves to it.
func (u *Upstream) assignRole(staged map[config.Address]bool) {
	if u.identity.isStandby {
		u.inputs.role = roleStandby
		return
	}
	if slices.ContainsFunc(u.members, func(member config.Address) bool { return !staged[member.WithoutScheme()] }) {
		u.inputs.role = roleRegular
		return
	}
	if u.inputs.role == roleRegular { // a newly staged upstream must pass a health check, even if it is in the config
		u.inputs.health = healthRecord{status: HealthUnknown}
	}
	switch c := u.pool.balancer.canary; {
	case c == nil:
		u.inputs.role = roleStaged
	case c.isPreview():
		u.inputs.role = rolePreview
	default:
		u.inputs.role = roleCanary
	}
}

// canary is the state of a deploy while its new set gets requests. Pool.mu guards it.
type canary struct {
	Staging
	hashTable          hashTable // the staged upstreams, for "balance: hash"
	oldStats, newStats attemptStats
	pageLoadCount      uint64 // page loads that arrived without a pin
}

// setCanary starts, keeps or ends the canary.
func (b *balancer) setCanary(staging Staging) {
	switch {
	case !staging.getsRequests():
		b.canary = nil
	case b.canary == nil || b.canary.Number != staging.Number:
		b.canary = &canary{Staging: staging}
	default:
		b.canary.Staging = staging
	}
}

// getRank returns the rank of the new set's ready upstreams.
func (c *canary) getRank() rank {
	if c.isPreview() {
		return rankPreview
	}
	return rankCanary
}

// isNewSetVisibleTo reports whether l may use the new set at all. It returns false if c is nil.
func (c *canary) isNewSetVisibleTo(l *Lease) bool {
	return c != nil && (!c.isPreview() || l.release != nil && l.release.PreviewNumber == c.Number)
}

// selectsNewSet reports whether the first attempt of l goes to the new set. tokenOwner is the upstream
// that l's affinity cookie names, or nil.
func (c *canary) selectsNewSet(l *Lease, tokenOwner *Upstream) bool {
	hint := l.release
	switch {
	case c.isPreview():
		return c.isNewSetVisibleTo(l)
	case hint != nil && hint.Pin.Number == c.Number:
		return hint.Pin.IsNewSet
	case tokenOwner != nil && (tokenOwner.rank == rankCanary || tokenOwner.rank == rankReady):
		return tokenOwner.rank == rankCanary
	// Most clients first load one of a few paths, so a hash of the path would pin nearly all clients
	// to one set.
	case hint != nil && hint.IsPageLoad && (!l.affinity.hasKey || l.pool.config.Hash.Source == config.HashPath):
		return c.drawForPageLoad(hint)
	case l.affinity.hasKey:
		return c.isHashSelected(rendezvous.Mix(l.affinity.key))
	default:
		return c.isHashSelected(l.sequence * goldenRatioStep)
	}
}

// drawForPageLoad assigns a page load to a set. Repeated calls for one request return the same set.
// Page loads are numbered separately from other requests. Otherwise the number of assets on a page
// would affect the canary's share of the page loads.
func (c *canary) drawForPageLoad(hint *releaseHint) (isNewSet bool) {
	if hint.drawnPin.Number != c.Number {
		c.pageLoadCount++
		hint.drawnPin = ReleasePin{Number: c.Number, IsNewSet: c.isHashSelected(c.pageLoadCount * goldenRatioStep)}
	}
	return hint.drawnPin.IsNewSet
}

// pickCanary returns an upstream of the new set, or nil if l goes to the old upstreams. A retry
// always goes to the old upstreams, so that a faulty release does not fail the request.
func (b *balancer) pickCanary(l *Lease) *Upstream {
	rank, tokenOwner := b.canary.getRank(), b.tokens[string(l.affinity.token)]
	next := b.heaps[rank].findFirst(0, nil)
	switch {
	case next == nil || len(l.triedUpstreams) > 0 || !b.canary.selectsNewSet(l, tokenOwner):
		return nil
	case l.preferredUpstream != nil && l.preferredUpstream.pool == l.pool && l.preferredUpstream.rank == rank:
		return l.preferredUpstream
	case tokenOwner != nil && tokenOwner.rank == rank:
		return tokenOwner
	case l.affinity.hasKey:
		return pickByKey(&b.canary.hashTable, l.affinity.key, rank, nil)
	}
	// virtualTime does not advance, because that would distort the old upstreams' weights.
	b.pickSequence++
	next.pass, next.pickSequence = b.virtualTime+next.stride, b.pickSequence
	return next
}

// goldenRatioStep is 2⁶⁴ divided by the golden ratio. Its multiples are evenly
// distributed and have no short period. So if a client alternates between two kinds of
// request, the canary gets both kinds.
const goldenRatioStep = 0x9e3779b97f4a7c15

// isHashSelected reports whether hash is in the canary's percentage of the uint64 range.
func (c *canary) isHashSelected(hash uint64) bool {
	return float64(hash) < c.Percent/100*math.MaxUint64
}
