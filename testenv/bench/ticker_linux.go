package main

import (
	"context"
	"encoding/binary"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// runTicker calls tick total times, every interval after startDelay, and catches up if it is late. It
// uses a timerfd because Go's timers fire up to a millisecond late in an idle process, which exceeds
// the latency being measured.
func runTicker(ctx context.Context, interval time.Duration, total int, tick func(n int, due time.Time)) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()

	reader, err := newRawIO(timer)
	if err != nil {
		return err
	}
	schedule := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(startDelay)), Interval: unix.NsecToTimespec(int64(interval))}
	first := time.Now().Add(startDelay)
	if err := unix.TimerfdSettime(fd, 0, &schedule, nil); err != nil {
		return err
	}
	var expirations [8]byte
	for n := 0; n < total && ctx.Err() == nil; {
		if _, err := reader.Read(expirations[:]); err != nil {
			return err
		}
		for range min(int(binary.NativeEndian.Uint64(expirations[:])), total-n) {
			tick(n, first.Add(time.Duration(n)*interval))
			n++
		}
	}
	return ctx.Err()
}
