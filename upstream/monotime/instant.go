// Package monotime converts times to readings of the system's monotonic clock, which all processes in
// one time namespace share. Handover state uses these readings in place of [time.Time], for two reasons:
//
//   - An encoded time.Time has only its wall-clock reading, so a change of the system time would move
//     every deadline that has been handed over.
//   - An integer is much cheaper to encode and decode.
package monotime

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// An Instant is a reading of the system's monotonic clock, in nanoseconds. The zero value corresponds
// to the zero [time.Time].
type Instant int64

// maxOffset limits the distance of an Instant from processStart, so that adding the two cannot overflow.
const maxOffset = time.Duration(math.MaxInt64 / 2)

// FromTime returns the Instant of t. t should be derived from [time.Now]. Otherwise the result is
// wrong by any change of the system time since this process started.
func FromTime(t time.Time) Instant {
	if t.IsZero() {
		return 0
	}
	return processStart.instant + Instant(min(max(t.Sub(processStart.time), -maxOffset), maxOffset))
}

// ToTime is the inverse of [FromTime]. A nonzero result has a monotonic reading.
func (i Instant) ToTime() time.Time {
	if i == 0 {
		return time.Time{}
	}
	return processStart.time.Add(time.Duration(i - processStart.instant))
}

// A reference is one moment as both a time.Time and an Instant.
type reference struct {
	time    time.Time
	instant Instant
}

var processStart = measureReference()

// measureReference takes several samples and keeps the one that took the least time, because the
// thread may be preempted between two clock reads.
func measureReference() (best reference) {
	const sampleCount = 5
	minElapsed := maxOffset
	for range sampleCount {
		var reading unix.Timespec
		start := time.Now()
		_ = unix.ClockGettime(runtimeClockID, &reading) // fails only for an unknown clock
		if elapsed := time.Since(start); elapsed < minElapsed {
			best, minElapsed = reference{start, Instant(reading.Nano())}, elapsed
		}
	}
	return best
}
