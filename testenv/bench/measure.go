package main

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// defaultTimeout bounds each wait for a proxy.
const defaultTimeout = 20 * time.Second

// measurement is the result of one round of one proxy and workload.
type measurement struct {
	cpu  time.Duration // per unit of work
	rate float64       // units per second
	p99  time.Duration

	busyThreadCount int     // measured only if the proxy has several cores
	loadUtilization float64 // the cores that the clients and the origin used
}

// A session is a running proxy with connected clients. It can be measured repeatedly, so a round
// includes no process start and no handshake.
type session struct {
	*bench
	workload workload
	proxy    *server
	clients  clientPool
}

// initialWarmupFactor lengthens the first warm-up, in which a proxy fills its pools and grows its heap.
const initialWarmupFactor = 3

// startSession returns a session that is warmed up. The caller must call stop.
func (b *bench) startSession(ctx context.Context, p program, w workload) (*session, error) {
	proxy, err := b.start(ctx, p, b.ProxyCPU, w)
	if err != nil {
		return nil, err
	}
	s := &session{bench: b, workload: w, proxy: proxy}
	if s.clients, err = connectAll(ctx, proxy, w, b.getConnCount(w)); err == nil {
		err = s.warmUp(ctx)
	}
	if err != nil {
		defer s.stop()
		return nil, fmt.Errorf("warming up: %w\n%s", err, proxy.getLogTail())
	}
	return s, nil
}

func (s *session) stop() {
	s.clients.closeAll()
	s.proxy.stop()
}

func (b *bench) getConnCount(w workload) int {
	if w.HTTP2 {
		return http2Concurrency
	}
	return cmp.Or(w.Clients, b.Connections)
}

// warmUp runs until each client has its steady-state idle time, and each upstream has had a request.
func (s *session) warmUp(ctx context.Context) error {
	if s.workload.ClientSpeed > 0 {
		return nil // each connection has had one request at full speed
	}
	for remainingCount := max(len(s.clients), s.workload.Pool); remainingCount > 0; {
		duration := initialWarmupFactor * s.Warmup
		if rate := s.workload.Rate; rate > 0 {
			duration = max(duration, time.Duration(remainingCount+1)*time.Second/time.Duration(rate))
		}
		load, err := s.runLoad(ctx, duration)
		if err != nil {
			return err
		}
		remainingCount -= load.Requests
	}
	return nil
}

func (s *session) runLoad(ctx context.Context, duration time.Duration) (summary, error) {
	if s.workload.Rate > 0 {
		return s.clients.runOpenLoop(ctx, s.workload.Rate, duration)
	}
	return s.clients.runClosedLoop(ctx, duration)
}

// measure runs one round. A short warm-up precedes it, because the proxy was idle while the others ran.
func (s *session) measure(ctx context.Context) (measurement, error) {
	if !s.workload.hasLongRounds() {
		if _, err := s.runLoad(ctx, s.Warmup); err != nil {
			return measurement{}, fmt.Errorf("%w\n%s", err, s.proxy.getLogTail())
		}
	}
	threadsBefore := s.readThreadTimes()
	var load summary
	var cpu time.Duration
	loadCPU, err := s.measureLoadCPU(func() (err error) {
		cpu, err = s.proxy.measureCPU(func() (err error) {
			load, err = s.runLoad(ctx, s.Duration)
			return err
		})
		return err
	})
	if err != nil {
		return measurement{}, fmt.Errorf("%w\n%s", err, s.proxy.getLogTail())
	}
	return measurement{
		cpu:             cpu / time.Duration(load.Requests),
		rate:            float64(load.Requests) / load.Duration.Seconds(),
		p99:             load.P99,
		busyThreadCount: s.readThreadTimes().countBusySince(threadsBefore, cpu),
		loadUtilization: loadCPU.Seconds() / load.Duration.Seconds(),
	}, nil
}

func (s *session) readThreadTimes() threadTimes {
	if len(s.ProxyCPU) == 1 || s.proxy.Process == nil {
		return nil
	}
	return readThreadTimes(s.proxy.PID())
}

// measureLoadCPU returns the CPU time that this process and the nginx origin use while work runs.
func (b *bench) measureLoadCPU(work func() error) (time.Duration, error) {
	before := readOwnCPUTime()
	originCPU, err := b.origin.measureCPU(work)
	return originCPU + readOwnCPUTime() - before, err
}

// checkAccessLog waits, because a proxy may buffer its log.
func (s *session) checkAccessLog(ctx context.Context) error {
	if !s.workload.AccessLog {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	if err := s.proxy.WaitUntil(ctx, s.proxy.hasLogged); err != nil {
		return fmt.Errorf("nothing was written to %s: %w", accessLog, err)
	}
	return nil
}
