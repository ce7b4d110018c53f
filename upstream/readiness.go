package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/backoff"
)

// WaitUntilReady blocks until every upstream covered by target is ready. It is typically called after
// an undrain or an add. If pool is "", it considers all pools. If ctx is done first, the error
// describes an upstream that is not ready. It fails immediately if target covers no upstream, or only
// drained ones.
//
// A host name is ready when all its IPv4 addresses or all its IPv6 addresses are ready. One family is
// sufficient, because many servers have both A and AAAA records but listen on only one family.
func (s *Set) WaitUntilReady(ctx context.Context, pool string, target Target) error {
	unready, _ := s.WaitUntilAllReady(ctx, pool, []Target{target})
	return errors.Join(unready...)
}

// batchDelayPerTarget is multiplied by the number of targets to give the delay between two scans. The
// delay lets one scan handle many state changes.
const batchDelayPerTarget = 20 * time.Microsecond

// WaitUntilAllReady is [Set.WaitUntilReady] for several targets. It returns an error for each target
// that is not ready. isUnrecoverable means that a target is drained or covers no upstream, so a longer
// wait would not help.
func (s *Set) WaitUntilAllReady(ctx context.Context, pool string, targets []Target) (unready []error, isUnrecoverable bool) {
	s.visitPools(pool, targets, (*Pool).recheckUnreachable)
	for {
		changed, scan := s.Changed(), make(readinessScan, len(targets))
		s.visitPools(pool, targets, scan.scanPool)
		if unready, isUnrecoverable = scan.listErrors(targets); len(unready) == 0 || isUnrecoverable || ctx.Err() != nil {
			return unready, isUnrecoverable
		}
		select {
		case <-changed:
			backoff.Sleep(ctx, time.Duration(len(targets)-1)*batchDelayPerTarget)
		case <-ctx.Done(): // scan once more, because a reason can change without a state change
		}
	}
}

// visitPools calls visit, with Pool.mu held, for the named pool or for all pools if pool is empty.
func (s *Set) visitPools(pool string, targets []Target, visit func(*Pool, targetIndex)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	index := newTargetIndex(s.dns, targets...)
	for _, p := range s.pools {
		if pool == "" || pool == p.config.Name {
			p.mu.Lock()
			visit(p, index)
			p.mu.Unlock()
		}
	}
}

// recheckUnreachable starts a readiness check of the covered upstreams that are unreachable. In a pool
// without traffic or health checks, nothing else would detect their recovery.
func (p *Pool) recheckUnreachable(index targetIndex) {
	for _, u := range p.upstreams {
		if p.config.Health == nil && u.state == StateUnreachable && index.hasMatch(u) {
			u.inputs.health = healthRecord{status: HealthUnknown}
			u.recomputeState()
		}
	}
	p.finishUpdate()
}

// readinessScan has one element for each target.
type readinessScan []struct {
	hasReady   bool
	pendingErr error // describes one upstream or member that can still become ready
	drainedErr error // describes one drained upstream
}

func (scan readinessScan) scanPool(p *Pool, index targetIndex) {
	for _, m := range p.unresolvedMembers {
		for _, i := range index.findLiteral(m.member) {
			scan[i].pendingErr = errors.New(m.String())
		}
	}

	type family struct {
		target int
		member config.Address
		isIPv6 bool
	}
	unreadyByFamily := make(map[family]*Upstream) // nil if the whole family is ready
	for _, u := range p.upstreams {
		if u.inputs.isRetired || !u.inputs.unlistedAt.IsZero() || u.isSecondary() {
			continue
		}
		for _, i := range index.findMatching(u) {
			f := family{i, u.members[0], slices.ContainsFunc(u.endpoint.Addrs, isIPv6)}
			switch _, exists := unreadyByFamily[f]; {
			case u.inputs.drainedBy != nil:
				scan[i].drainedErr = errors.New(u.describe())
			case u.state != StateReady && u.state != StateStandby:
				unreadyByFamily[f] = u
			case !exists:
				unreadyByFamily[f] = nil
			}
		}
	}
	for f, unready := range unreadyByFamily {
		other, hasOther := unreadyByFamily[family{f.target, f.member, !f.isIPv6}]
		if unready == nil || (hasOther && other == nil) {
			scan[f.target].hasReady = true
		} else {
			scan[f.target].pendingErr = errors.New(unready.describe())
		}
	}
}

func (scan readinessScan) listErrors(targets []Target) (unready []error, isUnrecoverable bool) {
	for i, result := range scan {
		switch {
		case result.pendingErr != nil:
			unready = append(unready, result.pendingErr)
		case !result.hasReady:
			unready, isUnrecoverable = append(unready, cmp.Or(result.drainedErr, fmt.Errorf("%s is not an upstream", targets[i]))), true
		}
	}
	return unready, isUnrecoverable
}

func isIPv6(addr netip.AddrPort) bool { return addr.Addr().Is6() }
