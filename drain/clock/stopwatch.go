package clock

import "time"

const (
	// maxPollGap is the maximum duration that a Stopwatch counts between two polls. During a longer
	// interval, the process was probably frozen.
	maxPollGap = 500 * time.Millisecond
	// pollInterval is how often AfterUnfrozenDuration polls its Stopwatch.
	pollInterval = 100 * time.Millisecond
)

// A Stopwatch measures elapsed time, excluding the time during which this process was frozen. The zero
// value starts at the first Poll. It is not safe for concurrent use.
type Stopwatch struct {
	lastPoll time.Time
	elapsed  time.Duration
}

// Poll returns the time since the first call, in which each interval between two
// calls counts as at most 500ms. Call it more often than that.
func (s *Stopwatch) Poll() time.Duration {
	now := time.Now()
	if !s.lastPoll.IsZero() {
		s.elapsed += min(now.Sub(s.lastPoll), maxPollGap)
	}
	s.lastPoll = now
	return s.elapsed
}

// AfterUnfrozenDuration is like [time.AfterFunc], but measures duration with a [Stopwatch]. It polls,
// so use it only for grace periods of a few seconds.
func AfterUnfrozenDuration(duration time.Duration, callback func()) {
	go func() {
		var stopwatch Stopwatch
		for elapsed := stopwatch.Poll(); elapsed < duration; elapsed = stopwatch.Poll() {
			time.Sleep(min(duration-elapsed, pollInterval))
		}
		callback()
	}()
}
