package upstream

import (
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
)

// markUnlisted updates an upstream that is no longer in the pool's plan. If its members
// were removed explicitly, it is retired immediately. If DNS or service discovery dropped
// its address, it remains a fallback until retireUnlisted retires it.
func (u *Upstream) markUnlisted(isMember map[memberKey]bool, now time.Time) {
	switch {
	case u.pool.registry == nil && !slices.ContainsFunc(u.members, func(m config.Address) bool { return isMember[memberKey{m, u.identity.isStandby}] }):
		u.inputs.isRetired = true
	case u.inputs.isTerminating: // the removal was announced, and another pod may soon get the address
		u.inputs.isRetired = true
	case u.inputs.unlistedAt.IsZero():
		u.inputs.unlistedAt = now
	}
}

// isAwaitingRetirement reports whether u is unlisted, and still serves as a fallback.
func (u *Upstream) isAwaitingRetirement() bool {
	return !u.inputs.isRetired && !u.inputs.unlistedAt.IsZero()
}

// retireUnlisted stops new requests to unlisted upstreams once another upstream is ready
// or drain_timeout has passed. Running requests get no deadline, because a DNS answer
// can be incomplete. Only a drain or a removal sets a deadline.
func (p *Pool) retireUnlisted(now time.Time) {
	var unlisted []*Upstream
	for _, u := range p.upstreams {
		if u.isAwaitingRetirement() {
			unlisted = append(unlisted, u)
		}
	}
	hasReady := len(unlisted) > 0 && p.balancer.hasReady()
	for i, u := range unlisted {
		if u.isAwaitingRetirement() && (hasReady || now.Sub(u.inputs.unlistedAt) >= p.config.DrainTimeout) {
			u.inputs.isRetired = true
			p.updateUpstream(u)
		}
		p.yieldLock(i)
	}
}
