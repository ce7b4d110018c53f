//go:build !linux

package main

import (
	"context"
	"errors"
	"time"
)

func runTicker(context.Context, time.Duration, int, func(int, time.Time)) error {
	return errors.New("a fixed rate needs Linux's timerfd")
}
