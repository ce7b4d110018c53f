package upstream

import "time"

const (
	// unitStride is the stride for a weight of 1. It is divisible by every weight up to 16.
	unitStride = 720720
	// slowStartSteps is the number of steps in which an upstream reaches its full weight.
	slowStartSteps = 20
)

// slowStart gradually raises the effective weight of an upstream that has become ready.
type slowStart struct {
	startedAt time.Time // zero if slow start never began
	step      uint64    // from 1 to slowStartSteps
	// isExempt skips slow start for the upstreams that exist when the gateway starts.
	// Otherwise the first one to pass its health check would get most of the requests.
	isExempt bool
}

// recordState begins slow start if the upstream's new state is StateReady, unless isExempt is set.
func (s *slowStart) recordState(state State, now time.Time) {
	if state == StateReady && !s.isExempt {
		s.startedAt = now
	}
	s.isExempt = s.isExempt && state == StateChecking
}

// updateStep updates step. It returns the time of the next step, or zero after the last.
func (s *slowStart) updateStep(now time.Time, duration time.Duration) (next time.Time) {
	interval, elapsed := duration/(slowStartSteps-1), max(now.Sub(s.startedAt), 0)
	if elapsed >= interval*(slowStartSteps-1) {
		s.step = slowStartSteps
		return time.Time{}
	}
	s.step = uint64(elapsed/interval) + 1
	return s.startedAt.Add(elapsed.Truncate(interval) + interval)
}

// updateStride computes u's stride from its weight and slow start step. It returns the
// time of the next step, or zero.
func (u *Upstream) updateStride(now time.Time) (next time.Time) {
	next = u.slowStart.updateStep(now, u.pool.config.SlowStart)
	u.stride = unitStride * slowStartSteps / (uint64(u.weight) * u.slowStart.step)
	u.pool.balancer.updateLoad(u)
	return next
}
