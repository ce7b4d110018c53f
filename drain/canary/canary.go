// Package canary decides whether the new set of a deploy performs worse than the old set. It
// compares the shares of failed, unanswered, 4xx and slow attempts.
//
// A share is worse only if the difference exceeds a margin and is statistically significant. If both
// sets run the same release, at most 2% of the canaries fail. A simulation in the tests checks this.
package canary

import (
	"fmt"
	"math"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	// minRequestCount is the number of requests that each set needs for a result.
	minRequestCount = 20

	// Each margin is the amount by which a share of the new set may exceed that of the old set.
	errorMargin      = 0.001
	unansweredMargin = 0.1
	// majorityMargin is a large difference in the share of 4xx or slow attempts. A canary with a larger
	// difference never passes, and may fail before the bake ends. A smaller difference is evaluated only
	// at the end of the bake, because both shares vary with the traffic.
	majorityMargin = 0.5

	// A difference is significant if its p-value is below alpha. A canary is evaluated
	// many times before its bake time ends, so an early result needs a smaller alpha.
	earlyAlpha = 1e-6
	// These alphas apply at the end of the bake. Each is the highest probability that one test fails a
	// canary whose release is identical to the old set's. The probabilities of all tests add up, so
	// only the tests of failed and unanswered attempts use the larger errorAlpha.
	errorAlpha = 0.01
	otherAlpha = 0.001

	// anyAlpha accepts every p-value, so that only the margin applies.
	anyAlpha = math.MaxFloat64

	// The new set's error rate is suspect in either of two cases:
	//
	//   - It is over suspectErrorRatio times the old set's rate, and also exceeds that rate by
	//     minSuspectErrorMargin.
	//   - It exceeds the old set's rate by maxSuspectErrorMargin.
	//
	// Weaker conditions would fail many identical releases that have a few errors.
	suspectErrorRatio     = 10
	minSuspectErrorMargin = 0.01
	maxSuspectErrorMargin = 0.2
	suspectErrorAlpha     = 0.06
)

// Evaluate compares the two sets. isFinal means that the bake time has ended. Before that, result is
// empty if the canary should continue. reason explains every verdict other than [drain.Passed].
func Evaluate(samples upstream.Samples, thresholds drain.Thresholds, isFinal bool) (result drain.Verdict, reason string) {
	c := newComparison(samples, isFinal)
	thresholds = thresholds.WithDefaults()
	if isFinal {
		return c.evaluateFinal(thresholds)
	}
	return c.evaluateEarly(thresholds)
}

const (
	errorReason       = "the canary failed more often than the old set"
	clientErrorReason = "the canary answered with 4xx more often than the old set"
)

func (c comparison) evaluateEarly(thresholds drain.Thresholds) (drain.Verdict, string) {
	switch {
	case c.isHigher(measureErrors, errorMargin, earlyAlpha):
		return drain.Worse, errorReason
	case c.hasMostlyClientErrors(thresholds, earlyAlpha):
		return drain.Worse, clientErrorReason
	}
	if reason, isSlower := c.checkLatencyEarly(thresholds); isSlower {
		return drain.Worse, reason
	}
	return "", ""
}

func (c comparison) evaluateFinal(thresholds drain.Thresholds) (drain.Verdict, string) {
	switch {
	case c.isHigher(measureErrors, errorMargin, errorAlpha):
		return drain.Worse, errorReason
	case c.isHigher(measureClientErrors, thresholds.ClientErrorMargin/100, otherAlpha), c.hasMostlyClientErrors(thresholds, otherAlpha):
		return drain.Worse, clientErrorReason
	case c.isHigher(measureUnanswered(computeLimit(thresholds, c.Old.Latency.Quantile(0.5))), unansweredMargin, errorAlpha):
		return drain.Worse, "the canary left more requests unanswered than the old set"
	}
	if reason, isSlower := c.checkLatencyFinal(thresholds, slowMargin, otherAlpha); isSlower {
		return drain.Worse, reason
	}
	if reason := c.explainInsufficientSamples(thresholds); reason != "" {
		return drain.TooFew, reason
	}
	return drain.Passed, ""
}

// explainInsufficientSamples returns the reason why the samples are too small for the canary to pass. It returns ""
// if they are large enough.
func (c comparison) explainInsufficientSamples(thresholds drain.Thresholds) string {
	const format = "too few requests or clients to determine whether the canary's higher %s is significant; increase --bake"
	switch {
	case min(c.New.ResultCount, c.Old.ResultCount) < minRequestCount:
		return fmt.Sprintf("too few requests to evaluate the canary: each set needs %d; increase --bake, or change --canary", minRequestCount)
	case countOwnResults(c.New.AttemptCounts) < minRequestCount:
		return fmt.Sprintf("too few requests to evaluate the canary: it needs %d that are not for assets that it lacks; increase --bake", minRequestCount)
	case c.hasInconclusiveErrorRate():
		return fmt.Sprintf(format, "error rate")
	case c.hasMostlyClientErrors(thresholds, anyAlpha):
		return fmt.Sprintf(format, "share of 4xx")
	}
	if _, isSlower := c.checkLatencyFinal(thresholds, majorityMargin, anyAlpha); isSlower {
		return fmt.Sprintf(format, "latency")
	}
	return ""
}

// hasMostlyClientErrors omits resolved asset misses from the totals. Suppose that a canary responds to
// everything with 404, and that most requests are for assets. Those misses are resolved and do not
// count as 4xx, so including them in the total would make the canary's share of 4xx low.
func (c comparison) hasMostlyClientErrors(thresholds drain.Thresholds, alpha float64) bool {
	measureOwn := func(counts upstream.AttemptCounts) share {
		return share{counts.ClientErrorCount, countOwnResults(counts)}
	}
	return c.isHigher(measureOwn, max(thresholds.ClientErrorMargin/100, majorityMargin), alpha)
}

// hasInconclusiveErrorRate treats the attempts as independent, so the errors of a single client can make
// the rate suspect. This is intended: if the old set has almost no errors, the new release is a likely
// cause of that client's errors.
func (c comparison) hasInconclusiveErrorRate() bool {
	newErrors, oldErrors := measureErrors(c.New.AttemptCounts), measureErrors(c.Old.AttemptCounts)
	oldRate := oldErrors.getFraction()
	limit := min(max(suspectErrorRatio*oldRate, oldRate+minSuspectErrorMargin), oldRate+maxSuspectErrorMargin)
	return newErrors.count > 1 && newErrors.getFraction() > limit && computeFisherPValue(newErrors, oldErrors) < suspectErrorAlpha
}

// countOwnResults returns the number of results, excluding resolved asset misses.
func countOwnResults(c upstream.AttemptCounts) int {
	return c.ResultCount - c.Assets.FromCopy - c.Assets.FromOtherRelease
}

func measureErrors(c upstream.AttemptCounts) share { return share{c.FailureCount, c.ResultCount} }

func measureClientErrors(c upstream.AttemptCounts) share {
	return share{c.ClientErrorCount, c.ResultCount}
}

// measureUnanswered omits the attempts that are still waiting and have not exceeded latencyLimit,
// because they may still get a response in time.
func measureUnanswered(latencyLimit time.Duration) measure {
	return func(c upstream.AttemptCounts) share {
		total := c.StartedCount - (c.WaitingLatency.Count() - c.WaitingLatency.CountAbove(latencyLimit))
		return share{total - c.ResultCount, total}
	}
}

// AddSamples returns the sum of two sets of samples. other may be nil.
func AddSamples(sum upstream.Samples, other *upstream.Samples) upstream.Samples {
	if other != nil {
		sum.Old.Add(other.Old)
		sum.New.Add(other.New)
	}
	return sum
}

// Summarize computes the statistics of one set from its sample.
func Summarize(sample upstream.Sample) drain.Figures {
	return drain.Figures{
		Requests: sample.ResultCount, Failed: sample.FailureCount, ClientErrors: sample.ClientErrorCount,
		Unanswered: sample.StartedCount - sample.ResultCount, Assets: sample.Assets,
		P50: drain.Seconds(sample.Latency.Quantile(0.5).Seconds()), P99: drain.Seconds(sample.Latency.Quantile(0.99).Seconds()),
	}
}
