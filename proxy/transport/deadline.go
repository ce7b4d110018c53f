package transport

import "time"

// Earliest returns the earlier of two deadlines. The zero time has no special
// meaning: it is earlier than every other time.
func Earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
