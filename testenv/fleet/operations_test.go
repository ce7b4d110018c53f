package fleet_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestDrainAndDeploy_LoseNoRequestDuringMemberUpgrade(t *testing.T) {
	f := newFleet(t)
	one, two, three := f.startMember("one"), f.startMember("two"), f.startMember("three")
	blockedClient := three.startBlockedPost(f.a, f.b)
	load := startFleetLoad(one, two, three)

	// The upgrade hands over the request that blocks the drain. Both generations may count it for a moment.
	drainCommand := one.StartCommand("drain", f.a.Addr)
	drainCommand.WaitForLog("1 in flight, waiting for member three")
	three.Upgrade()
	one.WaitForStatus("the new generation's report", func(status admin.Status) bool { return status.Fleet.Members[1].Generation == 2 })
	testenv.WaitUntil(t, "one request in flight", func() bool {
		return strings.Contains(two.MustRun("status").Stdout, "1 in flight, waiting for member three")
	})
	two.expectCommand(0, "status", "two (this gateway)")
	f.a.Unblock()
	blockedClient.ExpectStatus(http.StatusOK)
	fixture.ExpectExitWithOutput(t, drainCommand, 0, "0 aborted")
	servedCount := f.a.ServedCount.Load()
	load.waitForRequests(5)
	expect.Equal(t, "the count of requests to the drained upstream", f.a.ServedCount.Load()-servedCount, 0)
	two.expectCommand(0, "undrain "+f.a.Addr)

	f.d.HealthStatus.Store(http.StatusInternalServerError)
	deployCommand := one.StartCommand("deploy", "app", f.c.Addr, f.d.Addr)
	three.WaitForDeployPhase(drain.Checking)
	one.Upgrade()
	upgradeCommand := two.StartCommand("upgrade")
	f.d.HealthStatus.Store(http.StatusOK)
	fixture.ExpectExitWithOutput(t, deployCommand, 0, "0 aborted")
	servedCount = f.a.ServedCount.Load() + f.b.ServedCount.Load()
	upgradeCommand.ExpectExit(0)
	load.waitForRequests(5)
	load.expectNoFailures()
	expect.Equal(t, "the count of requests to the old set", f.a.ServedCount.Load()+f.b.ServedCount.Load()-servedCount, 0)
	three.expectCommand(0, "rollback app")
	one.expectNoTrafficTo(f.c)
}

func TestPartition_CommandsReportUnconfirmedMember(t *testing.T) {
	f := newFleet(t)
	one, two, three := f.startMember("one"), f.startMember("two"), f.startMember("three", shortLease)
	load := startFleetLoad(one, two, three)
	three.relay.isPartitioned.Store(true)

	one.expectCommand(1, "drain "+f.a.Addr, "not confirmed by member three", "fleet forget")
	two.expectCommand(1, "drain "+f.a.Addr, "not confirmed by member three")
	two.expectCommand(1, "pause app", "not confirmed by member three")
	two.expectCommand(0, "resume app")
	two.waitForMemberState("three", drain.MemberSilent)
	three.waitForTrafficTo(f.a) // the partitioned member has not applied the drain
	one.expectCommand(4, "deploy app "+f.c.Addr, "is served by "+f.c.Addr, "is unconfirmed: member three")

	three.relay.isPartitioned.Store(false)
	one.waitForMemberState("three", drain.MemberCurrent)
	one.expectCommand(0, "drain "+f.a.Addr)
	load.expectNoFailures()
	three.expectNoTrafficTo(f.a)
	three.expectNoTrafficTo(f.b)
}

func TestDeploy_FailsOverWhenCoordinatorCrashes(t *testing.T) {
	f := newFleet(t)
	one, two, three := f.startMember("one", shortLease), f.startMember("two"), f.startMember("three")
	load := startFleetLoad(two, three)
	f.c.HealthStatus.Store(http.StatusInternalServerError)
	one.expectCommand(0, "deploy app --no-wait "+f.c.Addr)
	one.Kill()
	f.c.HealthStatus.Store(http.StatusOK)

	two.WaitForDeployPhase(drain.Done)
	three.WaitForDeployPhase(drain.Done)
	three.expectCommand(0, "events", "took over deploy 1 of app from member one")
	three.expectCommand(0, "status", "is unconfirmed: member one")
	load.expectNoFailures()
	two.expectNoTrafficTo(f.a)

	one.Start()
	one.expectNoTrafficTo(f.a)
	one.expectNoTrafficTo(f.b)
}

func TestCanary_CountsRequestsOfEveryMember(t *testing.T) {
	f := newFleet(t)
	idle, busy := f.startMember("idle"), f.startMember("busy")
	f.c.SetResponseStatus(http.StatusInternalServerError)
	deployCommand := idle.StartCommand("deploy", "app", f.c.Addr, "--canary", "50", "--bake", "1m")
	testenv.WaitUntil(t, "the canary's result", func() bool {
		busy.Get("/")
		return deployCommand.HasExited()
	})
	fixture.ExpectExitWithOutput(t, deployCommand, 1, "the canary failed more often")
}

func TestPause_WaitsForEveryMember(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.startMember("two")
	two.startBlockedPost(f.a, f.b)
	pauseCommand := one.StartCommand("pause", "app")
	pauseCommand.WaitForLog("1 in flight, waiting for member two")
	f.a.Unblock()
	pauseCommand.ExpectExit(0)
	queuedClient := two.Dial()
	queuedClient.SendRequest(http.MethodGet, "/", "")
	queuedClient.ExpectIdle(100 * time.Millisecond)
	one.expectCommand(0, "resume app")
	queuedClient.ExpectStatus(http.StatusOK)
}

func TestDrain_CountsRequestsAbortedAtOtherMember(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.startMember("two")
	two.expectCommand(0, "drain --local "+f.b.Addr)
	two.StartBlockedPost(f.a)
	two.expectCommand(0, "undrain --local "+f.b.Addr)
	one.expectCommand(3, "drain --timeout 100ms "+f.a.Addr, "1 aborted")
}

func TestConcurrentOperations_AreSerialized(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.startMember("two")
	first, second := one.StartCommand("drain", f.a.Addr), two.StartCommand("drain", f.b.Addr)
	if exitCodeSum := first.WaitForExit().ExitCode + second.WaitForExit().ExitCode; exitCodeSum != 1 {
		t.Fatalf("expected exactly one drain to be rejected, as that of the pool's last upstream:\n%s%s", first.Stderr(), second.Stderr())
	}
	first, second = one.StartCommand("add", "app", f.c.Addr), two.StartCommand("add", "app", f.d.Addr)
	first.ExpectExit(0)
	second.ExpectExit(0)
	one.waitForTrafficTo(f.d)
	two.waitForTrafficTo(f.c)
}
