package main

import (
	"slices"
	"time"
)

// summary is the result of one period of load. The clients stop at the first wrong response, so it has no error counts.
type summary struct {
	Requests      int
	Duration, P99 time.Duration
}

// summarize returns the summary of a run from its request latencies and its total duration.
func summarize(latencies []time.Duration, totalDuration time.Duration) summary {
	s := summary{Requests: len(latencies), Duration: totalDuration}
	if len(latencies) > 0 {
		slices.Sort(latencies)
		s.P99 = latencies[len(latencies)*99/100]
	}
	return s
}
