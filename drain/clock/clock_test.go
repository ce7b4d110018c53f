package clock

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestClock_DeadlineSurvivesStepsAroundSerialization(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		var offset time.Duration
		clock := Clock{Offset: func() time.Duration { return offset }}
		deadline := time.Now().Add(10 * time.Minute)

		offset += step
		serialized, reading := clock.ToWall(deadline), clock.Read()
		expect.Equal(t, "the correction", serialized.Sub(deadline).Round(time.Minute), step)

		offset += step
		restored := clock.ToMonotonic(serialized.Add(clock.MeasureStep(reading)))
		expect.Equal(t, "the restored deadline's error", restored.Sub(deadline).Round(time.Minute), 0)
		expect.Contains(t, restored.String(), " m=") // a monotonic reading
	}
}

func TestMeasureStep_ReadingFromAnotherBoot(t *testing.T) {
	reading := Clock{}.Read()
	reading.ClockID, reading.Monotonic = "another boot", reading.Monotonic+time.Hour
	expect.Equal(t, "the step", Clock{}.MeasureStep(reading), 0)
}

func TestStopwatch_ExcludesFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stopwatch Stopwatch
		stopwatch.Poll()
		time.Sleep(pollInterval)
		expect.Equal(t, "the time after one interval", stopwatch.Poll(), pollInterval)
		time.Sleep(time.Hour)
		expect.Equal(t, "the time after a freeze", stopwatch.Poll(), pollInterval+maxPollGap)
	})
}

func TestAfterUnfrozenDuration_WaitsForDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, elapsed := time.Now(), make(chan time.Duration)
		AfterUnfrozenDuration(2050*time.Millisecond, func() { elapsed <- time.Since(start) })
		expect.Equal(t, "the delay", <-elapsed, 2050*time.Millisecond)
	})
}
