package canary

import "math"

// computeFisherPValue performs the one-sided Fisher's exact test. Assume that all failures are
// distributed at random over both samples. The result is then the probability that the first sample
// has at least higher.count failures. The result is 1 if higher.rate() does not exceed lower.rate().
//
// Unlike a normal approximation, this test is valid for small counts.
func computeFisherPValue(higher, lower share) (pValue float64) {
	if higher.getFraction() <= lower.getFraction() {
		return 1
	}
	failureCount, totalCount := higher.count+lower.count, higher.total+lower.total
	for k := higher.count; k <= min(failureCount, higher.total); k++ {
		term := math.Exp(logChoose(higher.total, k) + logChoose(lower.total, failureCount-k) - logChoose(totalCount, failureCount))
		if pValue += term; term <= pValue*1e-9 { // all later terms are smaller
			break
		}
	}
	return pValue
}

func logChoose(n, k int) float64 { return logFactorial(n) - logFactorial(k) - logFactorial(n-k) }

func logFactorial(n int) float64 {
	value, _ := math.Lgamma(float64(n + 1))
	return value
}
