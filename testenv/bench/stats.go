package main

import (
	"slices"
	"time"
)

// computeQuantile interpolates linearly between the two nearest values.
func computeQuantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	position := q * float64(len(sorted)-1)
	below := int(position)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (position-float64(below))*(sorted[above]-sorted[below])
}

func computeMedian(values []float64) float64 { return computeQuantile(values, 0.5) }

// A metric returns one value of a measurement, in the unit of the report.
type metric func(measurement) float64

func getCPUMetric(m measurement) float64         { return toMicroseconds(m.cpu) }
func getP99Metric(m measurement) float64         { return m.p99.Seconds() * 1000 }
func getRateMetric(m measurement) float64        { return m.rate }
func getUtilizationMetric(m measurement) float64 { return m.cpu.Seconds() * m.rate }
func getBusyThreadMetric(m measurement) float64  { return float64(m.busyThreadCount) }

// getEfficiencyMetric returns the work per CPU second.
func getEfficiencyMetric(m measurement) float64 { return 1 / m.cpu.Seconds() }

func toMicroseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func getMedianMetric(f metric, rounds []measurement) float64 {
	var values []float64
	for _, m := range rounds {
		values = append(values, f(m))
	}
	return computeMedian(values)
}

// compareRounds applies compare to the values of own and other in each round that both ran, so that a
// slow period of the machine affects both proxies.
func compareRounds(f metric, own, other []measurement, compare func(own, other float64) float64) (values []float64) {
	for i := range min(len(own), len(other)) {
		values = append(values, compare(f(own[i]), f(other[i])))
	}
	return values
}

func computeRatios(f metric, own, other []measurement) []float64 {
	return compareRounds(f, own, other, func(own, other float64) float64 { return own / other })
}

func computeDifferences(f metric, own, other []measurement) []float64 {
	return compareRounds(f, own, other, func(own, other float64) float64 { return own - other })
}
