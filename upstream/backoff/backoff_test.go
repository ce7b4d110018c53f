package backoff

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelay_DoublesUpToMax(t *testing.T) {
	policy := Exponential{Min: time.Second, Max: 5 * time.Second}
	for failureCount, expected := range map[int]time.Duration{
		0: time.Second, 1: time.Second, 2: 2 * time.Second, 3: 4 * time.Second, 4: 5 * time.Second, math.MaxInt: 5 * time.Second,
	} {
		if actual := policy.Delay(failureCount); actual != expected {
			t.Errorf("Delay(%d) = %v, expected %v", failureCount, actual, expected)
		}
	}
}

func TestSleep_EndsAtDurationOrCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		start := time.Now()
		if result := Sleep(ctx, time.Second); !result || time.Since(start) != time.Second {
			t.Errorf("Sleep returned %t at %v, expected true at 1s", result, time.Since(start))
		}
		if result := Sleep(ctx, time.Hour); result || time.Since(start) != 3*time.Second {
			t.Errorf("Sleep returned %t at %v, expected false at 3s", result, time.Since(start))
		}
	})
}
