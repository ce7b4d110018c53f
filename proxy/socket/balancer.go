package socket

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A scheduler's load is the fraction of the time in which its thread used a CPU.
const (
	// loadInterval is the period over which the load is measured.
	loadInterval = 20 * time.Millisecond
	// highLoad is the mean load above which more schedulers become active. It is also the load above
	// which a scheduler passes tasks to another one.
	highLoad = 0.85
	// lowLoad is the highest mean load that may result when fewer schedulers become active. The gap to
	// highLoad keeps their number stable.
	lowLoad = 0.6
	// minLoadDifference is the smallest difference between two loads for which tasks are moved.
	minLoadDifference = 0.2
)

// SchedulerCount is the number of schedulers. Each starts its thread on first use, and at most
// GOMAXPROCS are active.
var SchedulerCount = max(runtime.NumCPU(), runtime.GOMAXPROCS(0))

// defaultBalancer has the schedulers of this process.
var defaultBalancer = newBalancer(SchedulerCount)

// balancer spreads tasks over as few schedulers as the load allows, because waking a thread costs more
// than serving a request.
type balancer struct {
	schedulers []*scheduler
	selectOnce sync.Once
	usesRing   bool // set by selectOnce

	activeCount atomic.Int32 // the first activeCount schedulers are active; the others get no new tasks
	resizedAt   atomic.Int64 // the uptime at which activeCount last changed
	awakeCount  atomic.Int32 // the schedulers that occupy a processor, including inactive ones with pinned tasks
	yieldUntil  atomic.Int64 // an uptime; see YieldToGoroutines
}

// newBalancer opens no descriptor and starts no goroutine.
func newBalancer(schedulerCount int) *balancer {
	b := &balancer{schedulers: make([]*scheduler, schedulerCount)}
	for index := range b.schedulers {
		s := &scheduler{balancer: b, index: index}
		s.inbox.poller, b.schedulers[index] = &s.poller, s
	}
	b.activeCount.Store(1)
	return b
}

var processStartTime = time.Now()

// toUptime converts t to a value that fits in an atomic integer.
func toUptime(t time.Time) time.Duration { return t.Sub(processStartTime) }

// getFirstScheduler returns the scheduler that is always active, and starts it if necessary.
func (b *balancer) getFirstScheduler() (*scheduler, error) {
	_, err := b.selectBackend(Auto)
	return b.schedulers[0], err
}

// selectNext returns the active schedulers in rotation. Only the thread of caller may call it.
func (b *balancer) selectNext(caller *scheduler) *scheduler {
	if caller.rotationIndex++; caller.rotationIndex >= int(b.activeCount.Load()) {
		caller.rotationIndex = 0
	}
	return b.schedulers[caller.rotationIndex]
}

// rebalance adjusts the number of active schedulers, and returns the tasks that s must pass on.
func (b *balancer) rebalance(s *scheduler, uptime time.Duration, processorCount int) migrationPlan {
	loads, totalLoad := s.loads[:0], 0.0
	for _, other := range b.schedulers {
		load := other.meter.getLoad(uptime)
		loads, totalLoad = append(loads, load), totalLoad+load
	}
	s.loads = loads
	activeCount := int(b.activeCount.Load())
	// After a change, the tasks need one interval to move, and their new load another to be measured.
	if resizedAt := b.resizedAt.Load(); uptime-time.Duration(resizedAt) >= 2*loadInterval {
		count := computeActiveCount(activeCount, min(processorCount, len(loads)), totalLoad)
		if count != activeCount && b.resizedAt.CompareAndSwap(resizedAt, int64(uptime)) {
			activeCount = b.resize(count)
		}
	}
	return planMigration(s.index, loads, activeCount)
}

// resize makes count schedulers active, or as many as can start. It returns their number.
func (b *balancer) resize(count int) int {
	for index, s := range b.schedulers[:count] {
		if s.start() != nil {
			count = index
			break
		}
	}
	b.activeCount.Store(int32(count))
	return count
}

// computeActiveCount returns how many schedulers should be active, from 1 to maxCount.
func computeActiveCount(activeCount, maxCount int, totalLoad float64) int {
	if totalLoad > highLoad*float64(activeCount) {
		return min(2*activeCount, maxCount) // saturated schedulers do not show how much more is needed
	}
	return max(min(int(math.Ceil(totalLoad/lowLoad)), activeCount, maxCount), 1)
}

// migrationPlan says which share of its tasks a scheduler passes to another one during one loadInterval.
type migrationPlan struct {
	targetIndex int
	share       float64 // from 0 to 1
	credit      float64 // see shouldMigrate
}

// planMigration returns the plan of the scheduler with the given index. loads has the load of each
// scheduler.
func planMigration(index int, loads []float64, activeCount int) migrationPlan {
	if index >= activeCount {
		return migrationPlan{targetIndex: index % activeCount, share: 1}
	}
	// The search starts after index, so that busy schedulers select different idle ones.
	target := index
	for offset := activeCount / 2; offset < activeCount+activeCount/2; offset++ {
		if other := (index + offset) % activeCount; loads[other] < loads[target] {
			target = other
		}
	}
	if difference := loads[index] - loads[target]; loads[index] > highLoad && difference >= minLoadDifference {
		return migrationPlan{targetIndex: target, share: difference / 2 / loads[index]}
	}
	return migrationPlan{}
}

// shouldMigrate is called once for each task, and returns true for p.share of them. A task that causes
// the whole load therefore stays.
func (p *migrationPlan) shouldMigrate() bool {
	if p.credit += p.share; p.credit < 1 {
		return false
	}
	p.credit--
	return true
}

// loadMeter measures the load of one thread.
type loadMeter struct {
	cpuTime    time.Duration // the thread's CPU time at measuredAt; only that thread uses this field
	measuredAt atomic.Int64  // an uptime
	loadBits   atomic.Uint64 // a float64
}

// isDue reports whether loadInterval has passed since the last measurement.
func (m *loadMeter) isDue(uptime time.Duration) bool {
	return uptime-time.Duration(m.measuredAt.Load()) >= loadInterval
}

// measure records the load of the calling thread since the last call.
func (m *loadMeter) measure(uptime time.Duration) {
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &clock) // fails only for an invalid argument
	cpuTime, elapsed := time.Duration(clock.Nano()), uptime-time.Duration(m.measuredAt.Swap(int64(uptime)))
	m.loadBits.Store(math.Float64bits(float64(cpuTime-m.cpuTime) / float64(elapsed)))
	m.cpuTime = cpuTime
}

// getLoad returns 0 if the last measurement is old, because a sleeping thread does not measure.
func (m *loadMeter) getLoad(uptime time.Duration) float64 {
	if uptime-time.Duration(m.measuredAt.Load()) > 3*loadInterval {
		return 0
	}
	return math.Float64frombits(m.loadBits.Load())
}
