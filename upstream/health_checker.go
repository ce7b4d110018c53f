package upstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/ebbgate/ebbgate/upstream/backoff"
)

// fastCheckInterval is the check interval of an upstream that has not passed a check yet or has
// signaled a shutdown. It is short because a deploy or a queued request may be waiting for the
// upstream. If the upstream stays in its state, the interval gradually grows to the configured
// interval.
const fastCheckInterval = 200 * time.Millisecond

// healthChecker runs the health checks of one upstream. Pool.mu guards it.
type healthChecker struct {
	upstream   *Upstream
	cancel     context.CancelFunc // nil while it is stopped
	probeCount int                // probes in progress, including canceled ones
}

// startOrStop makes the checker run if and only if its upstream needs checks.
func (c *healthChecker) startOrStop() {
	u, p := c.upstream, c.upstream.pool
	shouldRun := p.isStarted && !p.isClosed && !p.generation.mirrorsHealth && !u.inputs.isDisabled() &&
		(p.config.Health != nil || u.inputs.needsPassingCheck())
	switch {
	case shouldRun && c.cancel == nil:
		ctx, cancel := context.WithCancel(p.set.ctx)
		c.cancel = cancel
		check := newCheck(u)
		p.set.workers.Go(func() { c.run(ctx, check) })
	case !shouldRun:
		c.stop()
	}
}

func (c *healthChecker) stop() {
	if c.cancel != nil {
		c.cancel()
		c.cancel = nil
	}
}

func (c *healthChecker) run(ctx context.Context, check Check) {
	set := c.upstream.pool.set
	for set.checkThrottle.waitForSlot(ctx) && c.beginProbe(ctx) {
		err := set.options.Prober.Probe(ctx, check)
		delay := c.endProbe(ctx, err)
		// The jitter spreads out the checks, which all begin together at startup.
		backoff.Sleep(ctx, delay-rand.N(delay/10+1))
	}
}

// beginProbe increments probeCount and returns true, or returns false if ctx is done. It holds
// Pool.mu, as the caller of stop does, so a drain either waits for the probe or prevents it.
func (c *healthChecker) beginProbe(ctx context.Context) bool {
	c.upstream.pool.mu.Lock()
	defer c.upstream.pool.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	c.probeCount++
	return true
}

// endProbe records a probe's result, and returns the delay before the next probe.
func (c *healthChecker) endProbe(ctx context.Context, err error) time.Duration {
	u, p := c.upstream, c.upstream.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	c.probeCount--
	if ctx.Err() == nil {
		c.recordResult(err)
	} else {
		p.set.changes.Notify() // a drain may be waiting only for this probe
	}
	p.updateUpstream(u)
	interval := getCheckConfig(p.config).Interval
	if u.inputs.needsPassingCheck() {
		return min(interval, max(fastCheckInterval, time.Since(u.stateSince)/30))
	}
	return interval
}

// recordResult updates the upstream's health, shutdown signal and circuit breaker.
func (c *healthChecker) recordResult(err error) {
	u, p, now := c.upstream, c.upstream.pool, time.Now()
	inputs := &u.inputs
	isUnknown := inputs.health.status == HealthUnknown
	if errors.Is(err, ErrResourceExhausted) {
		p.logResourceExhaustion(err)
		if isUnknown {
			inputs.health.cause = err.Error() // WaitUntilReady reports it
		}
		return
	}
	_, isShutdownSignal := errors.AsType[ShutdownSignalError](err)
	if isShutdownSignal {
		inputs.shutdownSignal.recordReason(err.Error(), now)
	}
	if inputs.shutdownSignal.isActive() {
		u.updateShutdownSignal(err == nil, now)
	}
	u.isVerified = u.isVerified || err == nil
	if err == nil && (isUnknown || inputs.breaker.isOpen()) {
		u.resetBreaker()
	}
	// Every result counts until the upstream first passes a check. After that, a shutdown signal does
	// not count as a failed check. A pool without a health section ignores all later results, because
	// it runs no periodic check that could reverse a failure.
	if isUnknown || !isShutdownSignal && p.config.Health != nil {
		inputs.health.recordResult(err, getCheckConfig(p.config))
	}
	_, isUnanswered := errors.AsType[NoResponseError](err)
	inputs.health.recordResponsiveness(!isUnanswered, u.hasFinishedRequest)
	u.hasFinishedRequest = false
}
