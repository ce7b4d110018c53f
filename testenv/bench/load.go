package main

import (
	"context"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// runClosedLoop makes each client send its next request as soon as it has a response. Each
// sends at least one.
func (c clientPool) runClosedLoop(ctx context.Context, d time.Duration) (summary, error) {
	end, hasStarted := time.Now().Add(d), make([]bool, len(c))
	return c.runClients(ctx, func(i int) (time.Time, bool) {
		now, isFirst := time.Now(), !hasStarted[i]
		hasStarted[i] = true
		return now, isFirst || now.Before(end)
	})
}

// startDelay is the delay before the first request at a fixed rate. It gives thousands of clients time
// to start.
const startDelay = 30 * time.Millisecond

// runOpenLoop schedules requests at even intervals, on each client in rotation. Latency is measured
// from a request's scheduled start, so a stall adds to the latency of every request that it delays.
func (c clientPool) runOpenLoop(ctx context.Context, rate int, d time.Duration) (summary, error) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // GC pauses here would be measured as proxy latency

	interval := time.Second / time.Duration(rate)
	requestCount := max(1, int(d/interval))
	queues := make([]chan time.Time, len(c))
	for i := range queues {
		queues[i] = make(chan time.Time, requestCount/len(c)+1) // never full
	}
	var s summary
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		s, err = c.runClients(ctx, func(i int) (time.Time, bool) {
			due, more := <-queues[i]
			return due, more
		})
		return err
	})
	group.Go(func() error {
		defer func() {
			for _, queue := range queues {
				close(queue)
			}
		}()
		return runTicker(ctx, interval, requestCount, func(n int, due time.Time) { queues[n%len(c)] <- due })
	})
	err := group.Wait()
	s.Duration -= startDelay
	return s, err
}

// runClients makes each client perform exchanges for as long as getNextStart returns a start time.
func (c clientPool) runClients(ctx context.Context, getNextStart func(client int) (time.Time, bool)) (summary, error) {
	startTime := time.Now()
	latencies := make([][]time.Duration, len(c))
	clients, ctx := errgroup.WithContext(ctx)
	for i, client := range c {
		clients.Go(func() error {
			for due, more := getNextStart(i); more && ctx.Err() == nil; due, more = getNextStart(i) {
				if err := client.exchange(); err != nil {
					return err
				}
				latencies[i] = append(latencies[i], time.Since(due))
			}
			return ctx.Err()
		})
	}
	err := clients.Wait()
	return summarize(slices.Concat(latencies...), time.Since(startTime)), err
}
