package monotime

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestToTime_InvertsFromTime(t *testing.T) {
	now := time.Now()
	for _, expected := range []time.Time{now, now.Add(-1000 * time.Hour), now.Add(time.Nanosecond)} {
		actual := FromTime(expected).ToTime()
		expect.Equal(t, "the difference", actual.Sub(expected), 0)
		expect.NotEqual(t, "the result without its monotonic reading", actual.Round(0), actual)
	}
}

func TestFromTime_PreservesZero(t *testing.T) {
	expect.Equal(t, "the Instant", FromTime(time.Time{}), 0)
	expect.Equal(t, "the time", Instant(0).ToTime(), time.Time{})
}

func TestFromTime_DoesNotOverflow(t *testing.T) {
	now := time.Now()
	expect.Less(t, "the Instant of now", FromTime(now), FromTime(now.AddDate(1000, 0, 0)))
	expect.Less(t, "the Instant of a past time", FromTime(now.AddDate(-1000, 0, 0)), FromTime(now))
}

// Another process interprets an Instant correctly only if it is a reading of the system's clock.
func TestFromTime_MatchesSystemClock(t *testing.T) {
	const tolerance = Instant(10 * time.Millisecond)
	var reading unix.Timespec
	before := time.Now()
	expect.NoError(t, unix.ClockGettime(runtimeClockID, &reading))
	after := time.Now()
	expect.Less(t, "the Instant before the reading", FromTime(before)-tolerance, Instant(reading.Nano()))
	expect.Less(t, "the reading", Instant(reading.Nano()), FromTime(after)+tolerance)
	expect.Less(t, "the reading in seconds, which must not be a wall-clock time", reading.Nano()/1e9, before.Unix()/2)
}
