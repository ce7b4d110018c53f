package control

import (
	"encoding/json"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/clock"
	"github.com/ebbgate/ebbgate/drain/state"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

const operationTimeout = 10 * time.Minute

// A clockFixture is a gateway's state directory, with a wall clock that the test steps.
type clockFixture struct {
	t      *testing.T
	cfg    *config.Config
	offset atomic.Int64
	step   time.Duration
}

func runWithClockSteps(t *testing.T, test func(*clockFixture)) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			test(&clockFixture{t: t, cfg: newTestConfig(t, "app", "rolled"), step: step})
		})
	}
}

func (f *clockFixture) stepClock() { f.offset.Add(int64(f.step)) }

func (f *clockFixture) getClock() clock.Clock {
	return clock.Clock{Offset: func() time.Duration { return time.Duration(f.offset.Load()) }}
}

func (f *clockFixture) openController() *Controller {
	return newTestController(f.t, Options{Config: f.cfg, Reports: map[string]StatusReport{}, Clock: f.getClock()})
}

// openWithOperations starts one operation of each kind that has a deadline.
func (f *clockFixture) openWithOperations() *Controller {
	c, ctx := f.openController(), f.t.Context()
	_, err := c.Drain(ctx, drain.Request{Target: "unix:/app", Timeout: new(operationTimeout), For: operationTimeout, Force: true})
	expect.NoError(f.t, err)
	_, err = c.Pause(ctx, drain.PauseRequest{Pool: "app", Max: operationTimeout})
	expect.NoError(f.t, err)
	_, err = c.Deploy(ctx, drain.Release{Pool: "app", HealthTimeout: operationTimeout, Upstreams: []string{"unix:/next"}})
	expect.NoError(f.t, err)
	_, err = c.ClaimRoll(ctx, "rolled", "id")
	expect.NoError(f.t, err)
	return c
}

func (f *clockFixture) expectRemaining(label string, deadline time.Time, expected time.Duration) {
	f.t.Helper()
	expect.Equal(f.t, "the time until "+label, time.Until(deadline).Round(operationTimeout), expected)
}

func (f *clockFixture) expectDeadlines(s *state.Desired) {
	f.t.Helper()
	f.expectRemaining("the drain's deadline", s.Drains[0].Deadline, operationTimeout)
	f.expectRemaining("the drain's expiry", s.Drains[0].Until, operationTimeout)
	f.expectRemaining("the pause's expiry", s.Pauses[0].Until, operationTimeout)
	f.expectRemaining("the health timeout", s.Deploys[0].Until, operationTimeout)
	f.expectRemaining("the roll claim's expiry", s.Rolls[0].Until, 0)
}

func TestJournal_DeadlinesSurviveClockSteps(t *testing.T) {
	runWithClockSteps(t, func(f *clockFixture) {
		c := f.openWithOperations()
		for range 2 {
			f.stepClock() // before the journal is written
			c.SyncJournal()
			c.Close()
			f.stepClock() // before the journal is read
			c = f.openController()
			f.expectDeadlines(c.store.getState())
		}
	})
}

func TestStateUpdate_DeadlinesSurviveClockSteps(t *testing.T) {
	runWithClockSteps(t, func(f *clockFixture) {
		c := f.openWithOperations()
		f.stepClock()
		update, _ := c.tracker.GetStateUpdate()
		f.stepClock()
		update.restoreDeadlines(f.getClock())
		f.expectRemaining("the drain's deadline", update.Overrides.Drains[0].Deadline, operationTimeout)
		f.expectRemaining("the pause's expiry", update.Overrides.Pools["app"].Pause.Until, operationTimeout)
	})
}

func TestStateUpdate_DecodedDeadlinesAreMonotonic(t *testing.T) {
	update := expect.DecodeJSON[StateUpdate](t, fmt.Sprintf(`{"orders": {"drains": [{"deadline": %q, "target": "a:80"}]}}`, time.Now().Format(time.RFC3339)))
	expect.Contains(t, update.Overrides.Drains[0].Deadline.String(), " m=")
}

func TestTimeline_RepeatedFleetTimestampsSurviveClockSteps(t *testing.T) {
	runWithClockSteps(t, func(f *clockFixture) {
		c := f.openWithOperations()
		published, err := json.Marshal(c.store.getState())
		expect.NoError(f.t, err)
		for range 3 {
			received := expect.DecodeJSON[state.Desired](f.t, string(published))
			c.journal.timeline.ConvertTimestamps(received.Timestamps())
			f.expectDeadlines(&received)
			f.stepClock()
			c.SyncJournal()
			c.Close()
			c = f.openController()
		}
	})
}
