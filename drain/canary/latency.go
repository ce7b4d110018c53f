package canary

import (
	"fmt"
	"math"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/upstream"
)

// slowMargin is the share of the new set's attempts that may be slower than the thresholds allow.
// It covers pauses such as those of a garbage collector.
const slowMargin = 0.03

func getWarmLatency(set upstream.Sample) upstream.Histogram {
	return set.Latency.Subtract(set.WarmUpLatency)
}

// checkLatencyEarly tests whether most attempts are slow. It runs the test twice: on all attempts, and
// on the attempts after the warm-up. Both runs must find the canary slower. A slow start, or a brief
// stall just after the warm-up, therefore cannot end the bake.
func (c comparison) checkLatencyEarly(thresholds drain.Thresholds) (reason string, isSlower bool) {
	if c.isWarmingUp {
		return "", false
	}
	test := latencyTest{c, thresholds, majorityMargin, earlyAlpha}
	if _, isSlower = test.run(c.New.Latency, c.Old.Latency); !isSlower {
		return "", false
	}
	return test.run(getWarmLatency(c.New), getWarmLatency(c.Old))
}

// checkLatencyFinal compares the attempts after the warm-up. If either set has fewer than
// minRequestCount of those, it compares all attempts.
func (c comparison) checkLatencyFinal(thresholds drain.Thresholds, margin, alpha float64) (reason string, isSlower bool) {
	newLatency, oldLatency := getWarmLatency(c.New), getWarmLatency(c.Old)
	if min(newLatency.Count(), oldLatency.Count()) < minRequestCount {
		newLatency, oldLatency = c.New.Latency, c.Old.Latency
	}
	return latencyTest{c, thresholds, margin, alpha}.run(newLatency, oldLatency)
}

// A latencyTest compares two distributions at every latency that occurs in the old set. Comparing
// fixed quantiles, such as p99, would not suffice. Long polls can determine the high quantiles of both
// sets, and so hide a slow tail in the new set.
type latencyTest struct {
	comparison
	thresholds    drain.Thresholds
	margin, alpha float64
}

// run compares two shares for each latency of the old set:
//
//   - the old set's attempts that took longer than latency
//   - the new set's attempts that took longer than computeLimit allows for latency
//
// reason describes the largest significant difference.
func (t latencyTest) run(newLatency, oldLatency upstream.Histogram) (reason string, isSlower bool) {
	// This check ends most evaluations cheaply. It tests one latency: the old set's quantile at
	// t.margin. Below that latency, oldShare is too close to 1 for a difference to exceed t.margin.
	// Above it, newShare is at most the share that is tested here.
	if getSlowShare(newLatency, computeLimit(t.thresholds, oldLatency.Quantile(t.margin))).getFraction() <= t.margin {
		return "", false
	}
	largestDifference := t.margin
	for _, latency := range oldLatency.ListLatencies() {
		limit := computeLimit(t.thresholds, latency)
		newShare, oldShare := getSlowShare(newLatency, limit), getSlowShare(oldLatency, latency)
		if newShare.getFraction() <= largestDifference {
			break // newShare only falls as limit rises
		}
		difference := newShare.getFraction() - oldShare.getFraction()
		if difference > largestDifference && t.computePValue(newShare, oldShare, measureSlow(limit)) < t.alpha {
			largestDifference = difference
			reason = fmt.Sprintf("the canary was slower than the old set: %.1f%% of its attempts took over %s, and %.1f%% of the old set's did",
				100*newShare.getFraction(), drain.FormatLatency(drain.Seconds(limit.Seconds())), 100*getSlowShare(oldLatency, limit).getFraction())
		}
	}
	return reason, reason != ""
}

// computeLimit returns the highest latency that the thresholds allow in the new set, given oldLatency
// in the old set.
func computeLimit(thresholds drain.Thresholds, oldLatency time.Duration) time.Duration {
	const maxLimitSeconds = math.MaxInt32 // above any latency, and within the range of a Duration
	seconds := max(oldLatency.Seconds()*thresholds.LatencyRatio, oldLatency.Seconds()+float64(thresholds.LatencyMargin))
	return drain.Seconds(min(seconds, maxLimitSeconds)).Duration()
}

func getSlowShare(latency upstream.Histogram, limit time.Duration) share {
	return share{latency.CountAbove(limit), latency.Count()}
}

func measureSlow(limit time.Duration) measure {
	return func(c upstream.AttemptCounts) share { return getSlowShare(c.Latency, limit) }
}
