package main

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// A fault is a disruption that the run injects into an upstream or the gateway.
type fault string

// These are the faults of an upstream. The upstream serves again when the step ends.
const (
	drainRestart fault = "drain and restart"
	shortDrain   fault = "drain with a short deadline, and restart"
	kill         fault = "kill -9"
	freeze       fault = "freeze"
	freezeKill   fault = "freeze, then kill -9"
	killAll      fault = "kill -9 every upstream"
)

// These are the faults of the gateway.
const (
	noFault        fault = ""
	reload         fault = "upgrade to a new config"
	newBinary      fault = "upgrade to a new binary"
	badConfig      fault = "upgrade to a bad config"
	badBinary      fault = "upgrade to a binary that exits"
	killGeneration fault = "kill -9 the generation"
	killGateway    fault = "kill -9 the gateway"
	terminate      fault = "SIGTERM the gateway"
)

// A step is a fault of an upstream, with a fault of the gateway during it.
type step struct {
	startOffset          time.Duration // from the start of the run; a slow previous step delays it
	upstreamFault        fault
	upstreamIndex        int
	gatewayFault         fault
	downtime             time.Duration // how long the upstream is unavailable
	injectsDuringDrain   bool          // the gateway's fault is injected before the drain completes
	isolatesSlowRequests bool          // slow requests are running at the drain's deadline, and the next step waits until they end
}

func (s step) String() string {
	text := string(s.upstreamFault)
	if s.upstreamFault != killAll {
		text = fmt.Sprintf("upstream %d: %s", s.upstreamIndex, s.upstreamFault)
	}
	if s.gatewayFault != noFault {
		text += "; meanwhile " + string(s.gatewayFault)
	}
	return text
}

const (
	minStepDuration = 1700 * time.Millisecond
	maxPeriod       = 15 * time.Minute
)

// buildSchedule divides duration into periods, and each period into three equal parts:
//
//   - The first part injects every fault.
//   - The second part injects only upstream faults, so one generation runs throughout it.
//   - The third part adds config upgrades, so one supervisor runs throughout it.
//
// A leak is detectable only in a process that keeps running.
func buildSchedule(seed uint64, duration time.Duration) []step {
	p := planner{Rand: rand.New(rand.NewPCG(seed, 0))}
	periodCount := max(1, (duration+maxPeriod-1)/maxPeriod)
	for partDuration := duration / periodCount / 3; periodCount > 0; periodCount-- {
		start := p.nextOffset
		for p.addFaultPhase(); p.nextOffset < start+partDuration; {
			p.addFaultPhase()
		}
		p.addSteadyPhase(start+2*partDuration, noFault)
		p.addSteadyPhase(start+3*partDuration, reload, reload, badConfig, badBinary)
	}
	return p.steps
}

type planner struct {
	*rand.Rand
	steps      []step
	nextOffset time.Duration
}

// addFaultPhase combines each gateway fault with a drain that must survive the fault. Each phase
// crashes one generation and also replaces the supervisor, so no supervisor reaches its limit of three
// crashes.
func (p *planner) addFaultPhase() {
	var steps []step
	for _, gateway := range []fault{noFault, newBinary, pickOne(p.Rand, badConfig, badBinary), killGeneration, killGateway, terminate} {
		steps = append(steps, step{upstreamFault: drainRestart, gatewayFault: gateway})
	}
	for _, upstream := range []fault{shortDrain, shortDrain, kill, freeze, freezeKill, killAll} {
		steps = append(steps, step{upstreamFault: upstream, gatewayFault: pickOne(p.Rand, noFault, reload), isolatesSlowRequests: upstream == shortDrain})
	}
	p.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	for _, s := range steps {
		p.addStep(s, pickBetween(p.Rand, 200*time.Millisecond, 500*time.Millisecond))
	}
}

// addSteadyPhase adds random steps. Some last long enough for health checks to detect a frozen
// upstream.
func (p *planner) addSteadyPhase(endOffset time.Duration, gatewayFaults ...fault) {
	for p.nextOffset < endOffset {
		s := step{
			upstreamFault: pickOne(p.Rand, drainRestart, drainRestart, shortDrain, kill, freeze, freezeKill, killAll),
			gatewayFault:  pickOne(p.Rand, gatewayFaults...),
		}
		downtime := pickBetween(p.Rand, 50*time.Millisecond, time.Second)
		if p.IntN(8) == 0 && endOffset-p.nextOffset > 10*time.Second {
			downtime = pickBetween(p.Rand, 3*time.Second, 7*time.Second) // less than hold.timeout
		}
		p.addStep(s, downtime)
	}
}

func (p *planner) addStep(s step, downtime time.Duration) {
	s.startOffset, s.downtime = p.nextOffset, downtime
	s.upstreamIndex, s.injectsDuringDrain = p.IntN(upstreamCount), p.IntN(2) > 0
	p.steps = append(p.steps, s)
	p.nextOffset += max(minStepDuration, downtime+time.Second)
}

func pickOne[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func pickBetween[T ~int | ~int64](r *rand.Rand, minimum, maximum T) T {
	return minimum + r.N(maximum-minimum+1)
}
