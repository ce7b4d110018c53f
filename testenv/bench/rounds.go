package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"
)

// roundsByProxy holds the measurements of one workload, by proxy name and then by round.
type roundsByProxy map[string][]measurement

// results holds the measurements by workload name.
type results map[string]roundsByProxy

const (
	// minRoundCount is the number of rounds after which a slow peer, or a workload with long rounds, ends.
	minRoundCount = 3
	// slowPeerFactor is the multiple of the best peer's CPU time that a slow peer exceeds in every round.
	slowPeerFactor = 1.5
)

func (b *bench) runWorkloads(ctx context.Context, progress io.Writer) (results, error) {
	measurements := results{}
	for _, w := range b.getWorkloads() {
		r := workloadRun{bench: b, workload: w, progress: progress, sessions: map[string]*session{}, rounds: roundsByProxy{}}
		if err := r.runRounds(ctx); err != nil {
			return measurements, err
		}
		measurements[w.name] = r.rounds
	}
	return measurements, nil
}

// workloadRun measures all proxies on one workload.
type workloadRun struct {
	*bench
	workload workload
	progress io.Writer
	sessions map[string]*session // by proxy name
	rounds   roundsByProxy
}

// runRounds interleaves the proxies, so that a slow period of the machine affects all of them. It also
// rotates their order.
func (r *workloadRun) runRounds(ctx context.Context) error {
	defer r.stopSessions()
	order := slices.DeleteFunc(slices.Clone(r.selectedProxies), func(p program) bool { return !p.supports(r.workload) })
	roundCount := r.Rounds
	if r.workload.hasLongRounds() {
		roundCount = min(roundCount, minRoundCount)
	}
	for round := 1; round <= roundCount && len(order) > 0; round++ {
		for _, p := range order {
			m, err := r.measure(ctx, p)
			if err != nil {
				return fmt.Errorf("%v on %v: %w", p, r.workload, err)
			}
			fmt.Fprintf(r.progress, "%-14v %2d/%d  %-9v  %8.2f µs each  %7.0f/s  p99 %-9v  cores: proxy %.2f, load %.2f\n", r.workload, round, roundCount,
				p, getCPUMetric(m), m.rate, m.p99.Round(time.Microsecond), getUtilizationMetric(m), m.loadUtilization)
			r.rounds[p.name] = append(r.rounds[p.name], m)
		}
		if order = slices.Concat(order[1:], order[:1]); round == minRoundCount {
			order = slices.DeleteFunc(order, r.isSlowPeer)
		}
	}
	return nil
}

func (r *workloadRun) measure(ctx context.Context, p program) (m measurement, err error) {
	if r.workload.runsAlone() {
		defer r.stopSessions()
	}
	s := r.sessions[p.name]
	if s == nil {
		if s, err = r.startSession(ctx, p, r.workload); err != nil {
			return m, err
		}
		r.sessions[p.name] = s
	}
	if m, err = s.measure(ctx); err != nil {
		return m, err
	}
	return m, s.checkAccessLog(ctx)
}

func (r *workloadRun) stopSessions() {
	for _, s := range r.sessions {
		s.stop()
	}
	clear(r.sessions)
}

// isSlowPeer reports whether more rounds of p could not affect any ratio.
func (r *workloadRun) isSlowPeer(p program) bool {
	if p.role != rolePeer || p.name == referencePeer {
		return false
	}
	ratios := computeRatios(getCPUMetric, r.rounds[p.name], r.rounds[r.findBestPeer(r.rounds).name])
	return slices.Min(ratios) > slowPeerFactor
}
