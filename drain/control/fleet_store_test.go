package control

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/clock"
	"github.com/ebbgate/ebbgate/drain/fleet"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

// A fakeFleet is an in-memory [fleet.Connector] and [fleet.Session] that all members share.
// States and reports reach the other members only when the test calls syncMember.
type fakeFleet struct {
	fleet.Session // nil; the tests call only the methods below

	mu       sync.Mutex
	encoded  []byte
	revision int64
	members  map[string]fleet.Member
}

func (f *fakeFleet) GetSession() (fleet.Session, error) { return f, nil }

func (f *fakeFleet) ReadState() ([]byte, int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.encoded, f.revision, nil
}

func (f *fakeFleet) CompareAndSwapState(encoded []byte, revision int64, _ bool) (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if revision != f.revision {
		return false, nil
	}
	f.encoded, f.revision = encoded, revision+1
	return true, nil
}

func (f *fakeFleet) ListMembers() ([]fleet.Member, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(maps.Values(f.members), func(a, b fleet.Member) int { return strings.Compare(a.Name, b.Name) }), nil
}

func (f *fakeFleet) ListCachedMembers() ([]fleet.Member, bool) {
	members, _ := f.ListMembers()
	return members, true
}

// joinMember returns a new member that has published its first report.
func (f *fakeFleet) joinMember(t *testing.T, name string, otherGenerations ...Generation) *Controller {
	cfg := newTestConfig(t, "app")
	cfg.Fleet = config.Fleet{Name: "edge", Member: name, Etcd: []string{"unused"}}
	c := newTestController(t, Options{Config: cfg, Fleet: f, Registry: &fakeRegistry{otherGenerations: otherGenerations}})
	f.syncMember(t, c)
	return c
}

// syncMember applies the shared state to a member, completes its drains and publishes its report.
func (f *fakeFleet) syncMember(t *testing.T, c *Controller) {
	expect.NoError(t, c.Replica().SyncState(f))
	_, err := c.completeDrains()
	expect.NoError(t, err)
	report, _, err := c.Replica().BuildReport()
	expect.NoError(t, err)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.members[c.config.Fleet.Member] = fleet.Member{Name: c.config.Fleet.Member, Report: report}
}

func newFakeFleet() *fakeFleet { return &fakeFleet{members: map[string]fleet.Member{}} }

func TestFleetDrain_WaitsForEveryGenerationOfEveryMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := newFakeFleet()
		memberOne, memberTwo := shared.joinMember(t, "one"), shared.joinMember(t, "two", oldGeneration)
		go memberOne.Run()
		reportOldGeneration := func(progress upstream.ProcessProgress) {
			update, _ := memberTwo.tracker.GetStateUpdate()
			report := newReport(oldGeneration, progress)
			report.Round = update.Round
			memberTwo.tracker.AddReport(report)
			shared.syncMember(t, memberTwo)
		}
		for _, step := range []struct {
			name            string
			run             func()
			expectedWaiting []string
		}{
			{"the drain starts", func() { startDrain(t, memberOne, time.Hour) }, []string{"member one", "member two"}},
			{"member one reports", func() { shared.syncMember(t, memberOne) }, []string{"member two"}},
			{"member two applies the drain", func() { shared.syncMember(t, memberTwo) }, []string{"member two"}},
			{"its old generation has a request", func() { reportOldGeneration(upstream.ProcessProgress{InFlight: 1}) }, []string{"member two"}},
			{"that request finishes", func() { reportOldGeneration(upstream.ProcessProgress{Finished: 1}) }, nil},
		} {
			expect.Equal(t, `the "is drained" events before `+step.name, countEvents(memberOne, "is drained"), 0)
			step.run()
			memberOne.Replica().NotifyFleetChanged()
			synctest.Wait()
			expect.EqualSlices(t, "Waiting after "+step.name, getDrain(t, memberOne).Waiting, step.expectedWaiting)
		}
		final := getDrain(t, memberOne)
		expect.True(t, "SafeToStop", final.SafeToStop)
		expect.Equal(t, "the finished requests", final.Finished, 1)
		expect.Equal(t, `the "is drained" events`, countEvents(memberOne, "is drained"), 1)
	})
}

func TestFleetDrain_UnconfirmedAfterConfirmationTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := newFakeFleet()
		memberOne := shared.joinMember(t, "one")
		shared.joinMember(t, "two")
		progress := startDrain(t, memberOne, time.Minute)
		shared.syncMember(t, memberOne)

		_, err := memberOne.AwaitDrained(t.Context(), drain.Subject{Target: "unix:/app"}, time.Now().Add(time.Hour))
		expect.ErrorIs(t, err, drain.ErrUnconfirmed)
		expect.ErrorContains(t, err, "not confirmed by member two")
		expect.Between(t, "the wait after the deadline", time.Since(progress.Deadline), fleet.ConfirmationTimeout, fleet.ConfirmationTimeout+2*pollInterval)
	})
}

func TestFleetStore_RestoresStateThatEtcdLost(t *testing.T) {
	shared := newFakeFleet()
	memberOne := shared.joinMember(t, "one")
	backup := shared.encoded
	startDrain(t, memberOne, time.Hour)
	shared.encoded = backup

	shared.syncMember(t, memberOne)
	expect.Len(t, "the drains of a new member", shared.joinMember(t, "two").store.getState().Drains, 1)
}

// A standalone gateway has completed drain 1, whose target is unix:/app. In the fleet that it joins,
// drain 1 has the target unix:/api, to which the gateway's old generation may still have requests.
func TestFleetJoin_ReusedDrainNumberWaitsForNewReports(t *testing.T) {
	for name, isDuringWrite := range map[string]bool{"report during the journal write": true, "report after the journal write": false} {
		t.Run(name, func(t *testing.T) {
			shared, apiSubject := newFakeFleet(), drain.Subject{Target: "unix:/api"}
			memberOne := shared.joinMember(t, "one")
			_, err := memberOne.Drain(t.Context(), drain.Request{Subject: apiSubject, Force: true})
			expect.NoError(t, err)
			startDrain(t, memberOne, time.Hour)

			cfg := newTestConfig(t, "app", "api")
			standalone := newTestController(t, Options{Config: cfg})
			startDrain(t, standalone, time.Hour)
			standalone.Close()

			var memberTwo *Controller
			reportDrainOne := func(round uint64) {
				report := newReport(oldGeneration, upstream.ProcessProgress{})
				report.Round = round
				memberTwo.tracker.AddReport(report)
				_, _ = memberTwo.completeDrains() // fakeRegistry returns no error
			}
			var isHookEnabled atomic.Bool
			journalWriteHook := func() time.Duration { // each write reads the clock
				if isHookEnabled.Load() {
					reportDrainOne(0)
				}
				return 0
			}
			cfg.Fleet = config.Fleet{Name: "edge", Member: "two", Etcd: []string{"unused"}}
			memberTwo = newTestController(t, Options{
				Config: cfg, Fleet: shared, Clock: clock.Clock{Offset: journalWriteHook},
				Registry: &fakeRegistry{otherGenerations: []Generation{oldGeneration}},
			})
			isHookEnabled.Store(isDuringWrite)
			expect.NoError(t, memberTwo.Replica().SyncState(shared))
			isHookEnabled.Store(false)
			if !isDuringWrite {
				reportDrainOne(0)
			}
			apiDrain := *memberTwo.store.getState().FindDrain("", upstream.Target{Path: "/api"})
			expect.False(t, "isComplete before the old generation has the fleet's state", memberTwo.tracker.isComplete(apiDrain))

			update, _ := memberTwo.tracker.GetStateUpdate()
			reportDrainOne(update.Round)
			expect.True(t, "isComplete after its response", memberTwo.tracker.isComplete(apiDrain))
		})
	}
}
