package control

import (
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/events"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	selfName    = "self"
	waitTimeout = 20 * time.Second
)

var (
	selfGeneration = Generation{Name: selfName, Number: 3, PID: 103}
	oldGeneration  = Generation{Name: "old", Number: 2, PID: 102}
)

// A fakeRegistry lists selfGeneration and otherGenerations. Kill removes a generation from the list.
type fakeRegistry struct {
	mu               sync.Mutex
	otherGenerations []Generation
	listFailureCount int // how many more calls of PruneAndListGenerations fail
	killError        error
	killCount        int
}

func (r *fakeRegistry) PruneAndListGenerations() ([]Generation, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listFailureCount > 0 {
		r.listFailureCount--
		return nil, syscall.EMFILE
	}
	return append([]Generation{selfGeneration}, r.otherGenerations...), nil
}

func (r *fakeRegistry) Kill(generation Generation) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.killCount++; r.killError == nil {
		r.otherGenerations = slices.DeleteFunc(r.otherGenerations, func(g Generation) bool { return g == generation })
	}
	return r.killError
}

func (r *fakeRegistry) getKillCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.killCount
}

// newTestConfig returns a config in which each pool has one upstream, unix:/<pool name>.
// No test connects to these upstreams.
func newTestConfig(t *testing.T, poolNames ...string) *config.Config {
	cfg := &config.Config{StateDir: t.TempDir()}
	for _, name := range poolNames {
		pool := config.NewDefaultPool(name)
		pool.Upstreams = []config.Address{{Path: "/" + name}}
		cfg.Pools = append(cfg.Pools, pool)
	}
	return cfg
}

// newTestController fills in the options that the test has not set, and closes the Controller when the test ends.
func newTestController(t *testing.T, options Options) *Controller {
	options.Self, options.Log, options.Events = selfName, hclog.NewNullLogger(), new(events.Log)
	options.Events.Open(nil)
	if options.Registry == nil {
		options.Registry = new(fakeRegistry)
	}
	if options.Pools == nil {
		options.Pools = upstream.New(options.Config, upstream.Options{Log: options.Log})
	}
	c, err := NewController(options)
	expect.NoError(t, err)
	t.Cleanup(func() {
		if !c.signals.isClosed() {
			c.Close()
		}
	})
	return c
}

// startDrain drains the upstream of pool "app".
func startDrain(t *testing.T, c *Controller, timeout time.Duration) drain.Progress {
	t.Helper()
	progress, err := c.Drain(t.Context(), drain.Request{Target: "unix:/app", Timeout: &timeout, Force: true})
	expect.NoError(t, err)
	return progress
}

// getDrain returns the progress of the drain that startDrain started, without waiting.
func getDrain(t *testing.T, c *Controller) drain.Progress {
	t.Helper()
	progress, err := c.getDrainProgress(drain.Subject{Target: "unix:/app"}, upstream.Target{Path: "/app"})
	expect.NoError(t, err)
	return progress
}

// newReport returns a report with progress for drain number 1.
func newReport(generation Generation, progress upstream.ProcessProgress) StatusReport {
	return StatusReport{GenerationName: generation.Name, Progress: map[uint64]upstream.ProcessProgress{1: progress}}
}

func countEvents(c *Controller, substring string) (count int) {
	recorded, _ := c.log.events.Select(drain.EventFilter{})
	for _, event := range recorded {
		if strings.Contains(event.Message, substring) {
			count++
		}
	}
	return count
}
