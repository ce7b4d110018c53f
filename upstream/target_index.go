package upstream

import (
	"net/netip"
	"slices"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/dnscache"
)

// targetIndex finds the targets that cover an upstream, in a time that does not depend on the number
// of targets. It uses the IP addresses that were cached when it was built.
type targetIndex struct {
	byLiteral map[Target][]int
	byAddr    map[netip.AddrPort][]int // port zero means all ports
}

// newTargetIndex resolves targets with the addresses in dns. The caller holds Set.mu.
func newTargetIndex(dns *dnscache.Cache, targets ...Target) targetIndex {
	index := targetIndex{make(map[Target][]int), make(map[netip.AddrPort][]int)}
	for i, t := range targets {
		index.byLiteral[t] = append(index.byLiteral[t], i)
		for _, ip := range dns.GetAddrs(t.Host) {
			addr := netip.AddrPortFrom(ip, t.Port)
			index.byAddr[addr] = append(index.byAddr[addr], i)
		}
	}
	return index
}

// findLiteral returns the indexes of the targets that match member literally.
func (index targetIndex) findLiteral(member config.Address) (matches []int) {
	for _, t := range ListMatchingTargets(member) {
		matches = append(matches, index.byLiteral[t]...)
	}
	return matches
}

// findMatching returns the sorted indexes of the targets that match one of u's members
// literally, or resolve to one of u's addresses.
func (index targetIndex) findMatching(u *Upstream) (matches []int) {
	for _, member := range u.members {
		matches = append(matches, index.findLiteral(member)...)
	}
	for _, addr := range u.endpoint.Addrs {
		matches = append(matches, index.byAddr[addr]...)
		matches = append(matches, index.byAddr[netip.AddrPortFrom(addr.Addr(), 0)]...)
	}
	slices.Sort(matches)
	return slices.Compact(matches)
}

func (index targetIndex) hasMatch(u *Upstream) bool { return len(index.findMatching(u)) > 0 }

// FindCoveredPools returns the pools, in config order, that have an upstream or a member that target
// covers. It does not look up a host name that is not already cached.
func (s *Set) FindCoveredPools(target Target) (pools []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	index := newTargetIndex(s.dns, target)
	for _, p := range s.listAllPools() {
		p.mu.Lock()
		if slices.ContainsFunc(p.members, target.MatchesLiterally) || slices.ContainsFunc(p.upstreams, index.hasMatch) {
			pools = append(pools, p.config.Name)
		}
		p.mu.Unlock()
	}
	return pools
}

// FindPoolsLeftEmpty returns the pools in which a drain of targets would disable every ready upstream.
// If a pool has no ready upstream, the check uses the usable upstreams of its best rank instead. A
// pool is never returned if a usable backup upstream would remain.
func (s *Set) FindPoolsLeftEmpty(targets ...Target) (pools []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	index := newTargetIndex(s.dns, targets...)
	isRemaining := func(u *Upstream) bool { return !index.hasMatch(u) }
	for _, p := range s.pools {
		if p.isLeftEmpty(isRemaining) {
			pools = append(pools, p.config.Name)
		}
	}
	return pools
}

func (p *Pool) isLeftEmpty(isRemaining func(*Upstream) bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.ContainsFunc(p.balancer.heaps[rankBackup], func(u *Upstream) bool { return u.isUsable() && isRemaining(u) }) {
		return false
	}
	for _, upstreams := range p.balancer.heaps {
		usable := slices.DeleteFunc(slices.Clone(upstreams), func(u *Upstream) bool { return !u.isUsable() })
		if len(usable) > 0 {
			return !slices.ContainsFunc(usable, isRemaining)
		}
	}
	return false
}
