package drain

import "time"

// Seconds is a duration that is encoded in JSON as a number of seconds.
type Seconds float64

// Since returns the time elapsed since start, with microsecond precision.
func Since(start time.Time) Seconds {
	return Seconds(float64(time.Since(start).Microseconds()) / 1e6)
}

// Duration converts s to a [time.Duration].
func (s Seconds) Duration() time.Duration { return time.Duration(s * Seconds(time.Second)) }

func (s Seconds) String() string { return s.Duration().Round(time.Millisecond).String() }
