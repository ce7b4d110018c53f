package socket

import (
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestCoalescer_WaitsOnlyForManyRecentRequests(t *testing.T) {
	const frequent = minEventsPerDelay * int(samplingInterval/maxCoalescingDelay)
	for name, c := range map[string]struct {
		requestCount, answeredCount int
		eventCounts                 []int // in each following samplingInterval
		expected                    int
	}{
		"many requests":     {64, 0, []int{frequent}, 32},
		"few requests":      {minInFlightCount - 1, 0, []int{frequent}, 0},
		"answered requests": {64, 60, []int{frequent}, 0},
		"rare events":       {64, 0, []int{frequent - 1}, 0},
		"long polls":        {64, 0, []int{frequent, frequent}, 0},
	} {
		var coalescer coalescer
		var epoch uint32
		for range c.requestCount {
			epoch = coalescer.addRequest()
		}
		for _, eventCount := range c.eventCounts {
			coalescer.recordPoll(eventCount, coalescer.epochStart+samplingInterval)
		}
		for range c.answeredCount {
			coalescer.removeRequest(epoch)
		}
		expect.Equal(t, "the batch size for "+name, coalescer.getBatchSize(), c.expected)
	}
}
