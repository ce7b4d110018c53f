package interop

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
)

const (
	stepInterval  = 40 * time.Millisecond
	stepsPerPhase = 20
)

// A pacer makes transfers of a fixed size last for a whole test, however fast the machine is. Each
// transfer is divided into steps, and the test is divided into phases. Each phase allows stepsPerPhase
// more steps of each transfer.
type pacer struct {
	ctx        context.Context
	phaseCount int
	phase      atomic.Int64
	isFinished atomic.Bool
}

// getStepCount returns the number of steps in a transfer. The last steps are allowed only after the
// last phase.
func (p *pacer) getStepCount() int { return (p.phaseCount + 1) * stepsPerPhase }

// waitForStep waits for stepInterval, and then until the current phase allows the step. After the last
// phase, it returns at once.
func (p *pacer) waitForStep(step int) {
	for !p.isFinished.Load() && p.ctx.Err() == nil {
		time.Sleep(stepInterval)
		if step < int(p.phase.Load())*stepsPerPhase {
			return
		}
	}
}

// progressTracker has a counter for each transfer, so that a test detects a transfer that stalls after
// an upgrade. Without this check, the next upgrade could resume that transfer and hide the fault.
type progressTracker struct {
	mu     sync.Mutex
	counts map[string]int
}

// setCount sets the counter of id, and creates the counter if necessary.
func (p *progressTracker) setCount(id string, count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts[id] = max(p.counts[id], count)
}

func (p *progressTracker) incrementCount(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts[id]++
}

func (p *progressTracker) getCount(id string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[id]
}

func (p *progressTracker) getCounts() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.counts)
}

// newVerifier returns a verifier that reports its progress to p.
func (p *progressTracker) newVerifier(id string) *recordVerifier {
	p.setCount(id, 0)
	return &recordVerifier{id: id, onProgress: func(recordCount int) { p.setCount(id, recordCount) }}
}

// waitUntilAbove waits until every counter exceeds its value in previous, or until t has failed.
func (p *progressTracker) waitUntilAbove(t *testing.T, previous map[string]int) {
	t.Helper()
	defer func() {
		if len(previous) > 0 {
			t.Logf("transfers without progress: %v", slices.Sorted(maps.Keys(previous)))
		}
	}()
	testenv.WaitUntil(t, fmt.Sprintf("progress in %d transfers", len(previous)), func() bool {
		counts := p.getCounts()
		maps.DeleteFunc(previous, func(id string, count int) bool { return counts[id] > count })
		return len(previous) == 0 || t.Failed()
	})
}
