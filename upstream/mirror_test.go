package upstream

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestMirror_DoesNotAbortRequestsOnRemovedMember(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		older, serving := startFixture(t, newPoolConfig(a)), startFixture(t, newPoolConfig(b))
		running := older.acquireNew()
		older.Mirror(Overrides{}, serving.View())
		synctest.Sleep(time.Hour)
		expect.DeepEqual(t, "drain deadline", running.DrainDeadline(), nil)
		expect.DeepEqual(t, "distribution", older.distributeRequests(2), map[string]int{b: 2})

		older.Mirror(newDrainOverrides(a), serving.View())
		expect.DeepEqual(t, "in flight under a drain", older.Progress()[1].InFlight, 1)
	})
}

func TestMirror_RemovalAppliesBeforeViewUpdate(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		older, serving := startFixture(t, newPoolConfig(a)), startFixture(t, newPoolConfig(b, c))
		older.Mirror(Overrides{Pools: map[string]PoolOverrides{"app": {Removed: []RemovedMember{{newDrainTiming(1), parseAddress(b)}}}}}, serving.View())
		expect.DeepEqual(t, "distribution", older.distributeRequests(2), map[string]int{c: 2})
	})
}

func TestMirror_RenamedPoolAppliesPauseOfNewName(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		older, serving := startFixture(t, newNamedPoolConfig("shop", a)), startFixture(t, newPoolConfig(b))
		older.routes, serving.routes = map[string]string{"/": "shop"}, map[string]string{"/": "app"}
		older.acquireNew()
		older.Mirror(newPauseOverrides(time.Minute), serving.View())
		older.enqueueRequest()
		expect.DeepEqual(t, "progress", older.Progress()[1], ProcessProgress{InFlight: 1, Queued: 1})
	})
}

func TestMatchPools_OmitsSplitPool(t *testing.T) {
	view := &View{Routes: map[string]string{"/a": "x", "/b": "y", "/c": "z"}}
	sources := matchPools(map[string]string{"/a": "split", "/b": "split", "/c": "renamed", "/d": "dropped"}, view)
	expect.DeepEqual(t, "sources", sources, map[string]string{"renamed": "z"})
}

func TestMirror_ChecksResumeWithoutServingGeneration(t *testing.T) {
	for name, resumeChecks := range map[string]func(older, serving *fixture){
		"a release without views": func(older, _ *fixture) { older.Mirror(Overrides{}, nil) },
		"a shutdown": func(older, serving *fixture) {
			serving.Close()
			older.Mirror(Overrides{}, serving.View())
		},
		"a failed upgrade": func(older, _ *fixture) {
			older.StopMirroring()
			older.Apply(Overrides{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				older, serving := startFixture(t, withHealthCheck(newPoolConfig(a))), startFixture(t, withHealthCheck(newPoolConfig(a)))
				older.Mirror(Overrides{}, serving.View())
				synctest.Sleep(time.Minute)
				expect.DeepEqual(t, "checks while mirroring", len(older.getChecks(a)), 1)
				resumeChecks(older, serving)
				synctest.Wait()
				expect.DeepEqual(t, "checks afterwards", len(older.getChecks(a)), 2)
			})
		})
	}
}

func TestMirror_ShutdownSignalEndsWithoutChecks(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		older, serving := startFixture(t, newPoolConfig(a)), startFixture(t, newPoolConfig(a))
		older.Mirror(Overrides{}, serving.View())
		older.acquireNew().RecordShutdownSignal("Ebbgate-Drain header")
		older.expectState(a, StateLeaving)
		synctest.Sleep(unconfirmedSignalTTL + sweepInterval)
		older.expectState(a, StateReady)

		serving.failChecks(a)
		changed := serving.ViewChanged()
		serving.acquireNew().RecordShutdownSignal("Ebbgate-Drain header")
		<-changed
		older.Mirror(Overrides{}, serving.View())
		synctest.Sleep(time.Minute)
		older.expectState(a, StateLeaving)

		changed = serving.ViewChanged()
		serving.passChecks(a)
		<-changed
		older.Mirror(Overrides{}, serving.View())
		older.expectState(a, StateReady)
	})
}

func TestMirror_DrainOfNameUsesAddressesFromView(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		older, serving := startFixture(t, newPoolConfig(a)), startFixture(t, newPoolConfig(b, c))
		older.Mirror(Overrides{}, serving.View())
		older.acquireOn(b)

		overrides := newDrainOverrides("green.test")
		older.Mirror(overrides, serving.View())
		expect.DeepEqual(t, "progress before the lookup", older.Progress()[1], ProcessProgress{Pending: 1})

		serving.setDNSRecords("green.test", "10.0.0.2")
		serving.Apply(overrides)
		synctest.Wait()
		older.Mirror(overrides, serving.View())
		expect.DeepEqual(t, "progress after the lookup", older.Progress()[1], ProcessProgress{InFlight: 1})
		expect.DeepEqual(t, "distribution", older.distributeRequests(2), map[string]int{c: 2})
	})
}

func TestLeaseSnapshot_UsesRenamedPool(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		older, serving := startFixture(t, newNamedPoolConfig("shop", a, b)), startFixture(t, newPoolConfig(a))
		older.routes, serving.routes = map[string]string{"/": "shop"}, map[string]string{"/": "app"}
		onKeptMember, onRemovedMember := older.acquireOn(a), older.acquireOn(b)
		older.Mirror(Overrides{}, serving.View())
		expect.DeepEqual(t, "the pool for a member of both generations", onKeptMember.Snapshot().Pool, "app")
		expect.DeepEqual(t, "the pool for a removed member", onRemovedMember.Snapshot().Pool, "shop")
	})
}
