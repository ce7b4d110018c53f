package socket

import "time"

const (
	// samplingInterval is the period over which a coalescer counts events and requests.
	samplingInterval = 2 * time.Millisecond
	// minInFlightCount is the lowest number of requests in flight for which events are coalesced. With
	// fewer, the peers would be idle during the delay, and throughput would fall.
	minInFlightCount = 16
	// maxCoalescingDelay is the longest time for which an event waits for others.
	maxCoalescingDelay = 100 * time.Microsecond
	// minEventsPerDelay is the number of events that a delay must be expected to collect.
	minEventsPerDelay = 2
)

// coalescer decides when a scheduler waits for several events instead of one. Sleeping and waking cost
// more CPU time than a request, so a batch is much cheaper than its events one by one.
//
// It coalesces only while events are frequent and many requests are in flight. Those requests already
// wait much longer for their upstreams than the delay adds.
type coalescer struct {
	epoch      uint32        // incremented every samplingInterval
	epochStart time.Duration // an uptime
	// The requests that began to wait in this epoch and in the previous one, and are still waiting. Older
	// requests, such as long polls, are not expected to cause an event soon.
	inFlightCount, previousInFlightCount int
	eventCount                           int // in this epoch
	areEventsFrequent                    bool
}

// recordPoll counts the events of a poll that ended at uptime.
func (c *coalescer) recordPoll(eventCount int, uptime time.Duration) {
	c.eventCount += eventCount
	elapsed := uptime - c.epochStart
	if elapsed < samplingInterval {
		return
	}
	c.areEventsFrequent = time.Duration(c.eventCount)*maxCoalescingDelay >= minEventsPerDelay*elapsed
	c.previousInFlightCount, c.inFlightCount = c.inFlightCount, 0
	c.epoch, c.epochStart, c.eventCount = c.epoch+1, uptime, 0
}

// addRequest counts a request that begins to wait. Pass the result to removeRequest when the wait ends.
func (c *coalescer) addRequest() (epoch uint32) {
	c.inFlightCount++
	return c.epoch
}

func (c *coalescer) removeRequest(epoch uint32) {
	switch c.epoch - epoch {
	case 0:
		c.inFlightCount--
	case 1:
		c.previousInFlightCount--
	}
}

// getBatchSize returns the number of events to wait for, for at most maxCoalescingDelay. It returns 0
// if events must not be delayed.
func (c *coalescer) getBatchSize() int {
	if count := c.inFlightCount + c.previousInFlightCount; c.areEventsFrequent && count >= minInFlightCount {
		return count / 2
	}
	return 0
}
