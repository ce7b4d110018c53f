// Package backoff computes exponential retry delays and provides a cancelable sleep.
package backoff

import (
	"context"
	"time"
)

// Exponential is a retry delay that starts at Min and doubles up to Max.
type Exponential struct {
	Min, Max time.Duration
}

// Delay returns the delay after failureCount consecutive failures. It returns
// Min if failureCount is 1 or less.
func (e Exponential) Delay(failureCount int) time.Duration {
	delay := e.Min
	for ; failureCount > 1 && delay < e.Max; failureCount-- {
		delay *= 2
	}
	return min(delay, e.Max)
}

// Sleep blocks until duration has elapsed or ctx is done. It returns false if ctx is done.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
