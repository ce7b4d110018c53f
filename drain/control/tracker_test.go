package control

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/fleet"
	"github.com/ebbgate/ebbgate/drain/journal"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

func TestCompleteDrains_SeveralGenerations(t *testing.T) {
	oldest := Generation{Name: "oldest", Number: 1, PID: 101}
	idle, busy := upstream.ProcessProgress{Finished: 2}, upstream.ProcessProgress{InFlight: 3, Finished: 1}
	waitingForOld := []string{oldGeneration.String()}
	for name, test := range map[string]struct {
		running  []Generation // after the drain has started
		reports  []StatusReport
		isLinked bool // oldGeneration has an open link
		expected drain.Progress
	}{
		"all generations are idle": {
			running:  []Generation{oldest, oldGeneration},
			reports:  []StatusReport{newReport(oldest, upstream.ProcessProgress{Reconnected: 1, Aborted: 4}), newReport(oldGeneration, idle)},
			expected: drain.Progress{Done: true, SafeToStop: true, Finished: 2, Reconnected: 1, Cut: 4},
		},
		"one generation has requests": {
			running: []Generation{oldest, oldGeneration}, reports: []StatusReport{newReport(oldest, idle), newReport(oldGeneration, busy)},
			expected: drain.Progress{Finished: 3, InFlight: 3, Waiting: waitingForOld},
		},
		"one generation has not reported": {
			running: []Generation{oldest, oldGeneration}, reports: []StatusReport{newReport(oldest, idle)},
			expected: drain.Progress{Finished: 2, Waiting: waitingForOld},
		},
		"a report is older than the drain": {
			running: []Generation{oldGeneration}, reports: []StatusReport{{GenerationName: oldGeneration.Name}},
			expected: drain.Progress{Waiting: waitingForOld},
		},
		"a dial is pending": {
			running: []Generation{oldGeneration}, reports: []StatusReport{newReport(oldGeneration, upstream.ProcessProgress{Pending: 1})},
			expected: drain.Progress{Waiting: waitingForOld},
		},
		"a generation exited cleanly": {
			reports:  []StatusReport{newReport(oldGeneration, idle)},
			expected: drain.Progress{Done: true, SafeToStop: true, Finished: 2},
		},
		"a generation crashed with requests": {
			reports:  []StatusReport{newReport(oldGeneration, busy)},
			expected: drain.Progress{Done: true, SafeToStop: true, Finished: 1, Cut: 3},
		},
		"an exited generation's link is still open": {
			reports: []StatusReport{newReport(oldGeneration, busy)}, isLinked: true,
			expected: drain.Progress{Finished: 1, InFlight: 3, Waiting: []string{Generation{}.String()}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			registry := &fakeRegistry{otherGenerations: []Generation{oldGeneration}}
			c := newTestController(t, Options{Config: newTestConfig(t, "app"), Registry: registry})
			startDrain(t, c, time.Hour)
			registry.otherGenerations = test.running
			for _, report := range test.reports {
				c.tracker.AddReport(report)
			}
			if test.isLinked {
				c.tracker.AddLink(oldGeneration.Name)
			}
			c.runCompletionPass()

			actual := getDrain(t, c)
			actual.Order, actual.Took = drain.Order{}, 0
			expect.DeepEqual(t, "the progress", actual, test.expected)
		})
	}
}

func TestDrain_IdleUpstreamCompletesImmediately(t *testing.T) {
	c := newTestController(t, Options{Config: newTestConfig(t, "app")})
	expect.True(t, "Done", startDrain(t, c, time.Hour).Done)
	expect.Equal(t, `the count of "is drained" events`, countEvents(c, "is drained"), 1)
}

func TestGetStatus_DoesNotCompleteDrains(t *testing.T) {
	registry := &fakeRegistry{otherGenerations: []Generation{oldGeneration}}
	c := newTestController(t, Options{Config: newTestConfig(t, "app"), Registry: registry})
	startDrain(t, c, time.Hour)
	c.tracker.AddReport(newReport(oldGeneration, upstream.ProcessProgress{Finished: 2}))
	registry.otherGenerations = nil

	status, err := c.GetStatus(t.Context(), true)
	expect.NoError(t, err)
	expect.False(t, "Done after GetStatus", status.Drains[0].Done)
	expect.Equal(t, "the completion events after GetStatus", countEvents(c, "completed the"), 0)

	c.Close()
	expect.Equal(t, "the completion events after Close", countEvents(c, "completed the"), 1)
	contents, err := journal.Read(c.config.StateDir)
	expect.NoError(t, err)
	expect.Equal(t, "the finished requests in the journal", contents.Outcomes[1].Finished, 2)
}

func TestKillOverdueGenerations(t *testing.T) {
	const drainTimeout, margin = 10 * time.Second, 100 * time.Millisecond
	for name, test := range map[string]struct {
		progress          upstream.ProcessProgress
		isResponsive      bool // the generation responds to every StateUpdate
		killError         error
		expectedKillCount int
		expected          drain.Progress
	}{
		"unresponsive with requests": {
			progress: upstream.ProcessProgress{InFlight: 2}, expectedKillCount: 1,
			expected: drain.Progress{Done: true, Cut: 2, Killed: 1},
		},
		"responsive with requests": {
			progress: upstream.ProcessProgress{InFlight: 2}, isResponsive: true, expectedKillCount: 1,
			expected: drain.Progress{Done: true, Cut: 2, Killed: 1},
		},
		"unresponsive with a pending lookup": {
			progress: upstream.ProcessProgress{Pending: 1}, expectedKillCount: 1,
			expected: drain.Progress{Done: true, Killed: 1},
		},
		"responsive with a pending lookup": {progress: upstream.ProcessProgress{Pending: 1}, isResponsive: true},
		"unresponsive after finishing":     {expected: drain.Progress{Done: true}},
		"the kill fails":                   {progress: upstream.ProcessProgress{InFlight: 2}, killError: errors.New("not permitted"), expectedKillCount: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				registry := &fakeRegistry{otherGenerations: []Generation{oldGeneration}, killError: test.killError}
				c := newTestController(t, Options{Config: newTestConfig(t, "app"), Registry: registry})
				startDrain(t, c, drainTimeout)
				report := newReport(oldGeneration, test.progress)
				c.tracker.AddReport(report)
				go c.Run()
				if test.isResponsive {
					go respondToUpdates(c, report)
				}

				time.Sleep(drainTimeout + drain.KillGrace - margin)
				expect.Equal(t, "the kill count before KillGrace has passed", registry.getKillCount(), 0)
				time.Sleep(2 * margin)
				expect.Equal(t, "the kill count after KillGrace", registry.getKillCount(), test.expectedKillCount)
				time.Sleep(3 * drain.KillGrace)
				expect.Equal(t, "the final kill count", registry.getKillCount(), test.expectedKillCount)

				actual := getDrain(t, c)
				actual.Took = 0
				expect.Equal(t, "Done", actual.Done, test.expected.Done)
				expect.Equal(t, "the outcome", actual.Outcome, test.expected.Outcome)
			})
		})
	}
}

// respondToUpdates sends report after each StateUpdate, until c is closed.
func respondToUpdates(c *Controller, report StatusReport) {
	for {
		update, updateAvailable := c.tracker.GetStateUpdate()
		report.Round = update.Round
		c.tracker.AddReport(report)
		select {
		case <-updateAvailable:
		case <-c.Closed():
			return
		}
	}
}

func TestKillOverdueGenerations_OwnFreezeDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := &fakeRegistry{otherGenerations: []Generation{oldGeneration}}
		c := newTestController(t, Options{Config: newTestConfig(t, "app"), Registry: registry})
		startDrain(t, c, 0)
		c.runCompletionPass()
		time.Sleep(time.Hour) // no completion pass runs, as if this process were suspended
		c.runCompletionPass()
		expect.Equal(t, "the kill count", registry.getKillCount(), 0)
	})
}

func TestRun_CompletesDrainsWhileJournalWriteBlocks(t *testing.T) {
	c := newTestController(t, Options{Config: newTestConfig(t, "app"), Registry: &fakeRegistry{otherGenerations: []Generation{oldGeneration}}})
	startDrain(t, c, time.Hour)
	c.journal.writeMu.Lock()
	defer c.journal.writeMu.Unlock()
	go c.Run()
	c.tracker.AddReport(newReport(oldGeneration, upstream.ProcessProgress{Finished: 1}))

	progress, err := c.AwaitDrained(t.Context(), drain.Subject{Target: "unix:/app"}, time.Now().Add(waitTimeout))
	expect.NoError(t, err)
	expect.True(t, "Done", progress.Done)
}

// countingPools counts the calls of Progress, each of which reads every upstream.
type countingPools struct {
	localPools
	progressCallCount int
}

func (p *countingPools) Progress() map[uint64]upstream.ProcessProgress {
	p.progressCallCount++
	return p.localPools.Progress()
}

func TestDeployView_ReadsPoolsOnceForAllCanaries(t *testing.T) {
	c := newTestController(t, Options{Config: newTestConfig(t, "app")})
	pools := &countingPools{localPools: c.tracker.pools}
	c.tracker.pools = pools
	view := c.progress.newDeployView(nil, fleet.LocalView{})
	for id := range uint64(10) {
		view.getProgress(drain.Deploy{ID: id, Phase: drain.Baking})
	}
	expect.Equal(t, "the calls of Progress", pools.progressCallCount, 1)
}

func TestClose_ReportsAdoptedRequestAfterRegistryError(t *testing.T) {
	registry := &fakeRegistry{otherGenerations: []Generation{oldGeneration}}
	cfg := newTestConfig(t, "app")
	pools := upstream.New(cfg, upstream.Options{Log: hclog.NewNullLogger()})
	c := newTestController(t, Options{Config: cfg, Registry: registry, Pools: pools})
	startDrain(t, c, time.Hour)
	c.runCompletionPass()

	address := cfg.Pools[0].Upstreams[0]
	pools.Adopt(new(upstream.Lease), upstream.LeaseSnapshot{Pool: "app", Address: address, Member: address}, nil, time.Now())
	registry.listFailureCount = 1
	expect.Equal(t, "requests in the final report", c.Close()[selfName].Progress[1].InFlight, 1)
}
