package canary

import (
	"math"

	"github.com/ebbgate/ebbgate/upstream"
)

// A share is the number of attempts that have some property, among a total.
type share struct{ count, total int }

func (s share) getFraction() float64 { return float64(s.count) / float64(max(s.total, 1)) }

// A measure returns the share of the attempts that have some property. Its argument has the counts of
// one set or of one client group (see upstream.Sample.ClientGroups).
type measure func(upstream.AttemptCounts) share

// A comparison tests whether a share is higher in the new set than in the old set.
type comparison struct {
	upstream.Samples
	// isWarmingUp is set during the bake, until the new set has minRequestCount attempts that started
	// after its warm-up.
	isWarmingUp bool
}

func newComparison(samples upstream.Samples, isFinal bool) comparison {
	return comparison{samples, !isFinal && samples.New.Latency.Count()-samples.New.WarmUpLatency.Count() < minRequestCount}
}

// isHigher reports whether the new set's share is more than margin above the old set's, with a
// p-value below alpha.
func (c comparison) isHigher(m measure, margin, alpha float64) bool {
	newShare, oldShare := m(c.New.AttemptCounts), m(c.Old.AttemptCounts)
	return newShare.getFraction() > oldShare.getFraction()+margin && c.computePValue(newShare, oldShare, m) < alpha
}

// computePValue applies Fisher's exact test to the effective sample sizes, which are the counts
// divided by the design effect of m (see estimateDesignEffect). Without that division, one client with
// 50 errors would be as significant as 50 clients with one error each.
//
// The new set's design effect is used for both sets, because identical releases have the same kinds of
// clients. If the old set had its own design effect, one busy client could reduce the old set's
// effective sample size so far that no difference is significant.
func (c comparison) computePValue(newShare, oldShare share, m measure) float64 {
	effect := c.estimateDesignEffect(m)
	return computeFisherPValue(newShare.divide(effect, math.Floor), oldShare.divide(effect, math.Round))
}

// divide returns s with its count and total divided by effect. A positive total stays at least 1.
func (s share) divide(effect float64, roundCount func(float64) float64) share {
	return share{int(roundCount(float64(s.count) / effect)), int(math.Ceil(float64(s.total) / effect))}
}

// estimateDesignEffect returns the design effect of m in the new set, which is at least 1. The
// attempts of one client have similar results, so a share varies more than it would with independent
// attempts. The design effect is the ratio of those two variances.
//
// The estimate is based on how much each client group's rate differs from the set's rate. If one
// client has sent nearly all attempts, its rate equals the set's rate. Its attempts then count as
// independent, and its errors can fail the canary.
//
// At the start of a bake, one client has often sent nearly all attempts. During the warm-up, the
// groups are therefore compared with a rate of zero, so that all attempts of this client count as one.
func (c comparison) estimateDesignEffect(m measure) float64 {
	if c.hasSharedAddress() {
		return 1
	}
	shares, sum := make(map[int]share, len(c.New.ClientGroups)), share{}
	for key, counts := range c.New.ClientGroups {
		s := m(counts)
		shares[key], sum = s, share{sum.count + s.count, sum.total + s.total}
	}
	rate := sum.getFraction()
	if c.isWarmingUp {
		rate = 0
	}
	variance, independentVariance := 0.0, float64(sum.count)*(1-rate)
	for key, s := range shares {
		count, total := float64(s.count), float64(s.total)
		if key == upstream.IndependentGroup {
			variance += count*(1-rate)*(1-rate) + (total-count)*rate*rate
		} else {
			variance += (count - rate*total) * (count - rate*total)
		}
	}
	if independentVariance == 0 {
		return 1
	}
	return max(variance/independentVariance, 1)
}

// hasSharedAddress reports whether the same client group has most of the pinned attempts in both sets.
// A pinned client sends all of its requests to one set. A group that is in both sets must therefore be
// many clients behind one address, such as an untrusted proxy. Counting the group as one client would
// hide a fault that affects all of its clients.
func (c comparison) hasSharedAddress() bool {
	group, isFound := findMajorityGroup(c.New)
	oldGroup, isOldFound := findMajorityGroup(c.Old)
	return isFound && isOldFound && group == oldGroup
}

// findMajorityGroup returns the client group that has over half of the pinned attempts. Those are the
// attempts outside [upstream.IndependentGroup].
func findMajorityGroup(set upstream.Sample) (group int, isFound bool) {
	pinnedCount := set.StartedCount - set.ClientGroups[upstream.IndependentGroup].StartedCount
	for key, counts := range set.ClientGroups {
		if key != upstream.IndependentGroup && 2*counts.StartedCount > pinnedCount {
			return key, true
		}
	}
	return 0, false
}
