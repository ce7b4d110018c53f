package fleet_test

import (
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestMembership_CrashedMemberCountsUntilForgotten(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.startMember("two", shortLease)
	one.expectCommand(1, "fleet forget two", "still has an active lease")
	one.expectCommand(1, "fleet forget nobody", `no member "nobody"`)
	two.Kill()
	one.expectCommand(1, "drain "+f.a.Addr, "member two")
	one.expectCommand(0, "fleet forget two")
	one.expectCommand(0, "drain "+f.a.Addr)

	two.Start()
	two.expectNoTrafficTo(f.a)
	one.waitForMemberState("two", drain.MemberCurrent)
}

func TestStatus_ShowsBackendOfEachMember(t *testing.T) {
	f := newFleet(t)
	one := f.startMember("one")
	f.startMemberWithBinary(testenv.BuildReleasedBinary(t), "old", "")
	expected := map[string]drain.IOStatus{"one": one.GetStatus().Generations[0].IO, "old": {}}
	expect.NotEqual(t, "the back end", expected["one"].Backend, "")
	status := one.WaitForStatus("a report from each member", func(status admin.Status) bool {
		members := status.Fleet.Members
		return len(members) == 2 && members[0].Version != "" && members[1].Version != ""
	})
	for _, member := range status.Fleet.Members {
		expect.Equal(t, "the back end of "+member.Name, member.IO, expected[member.Name])
	}
}

func TestMembership_StoppedMemberMustRejoin(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.startMember("two")
	two.Stop()
	one.expectCommand(0, "drain "+f.a.Addr)

	two.relay.isPartitioned.Store(true)
	two.StartAsync()
	two.WaitForLog("cannot join fleet edge", "does not respond")
	two.relay.isPartitioned.Store(false)
	two.WaitForLog(`"serving"`)
	two.expectNoTrafficTo(f.a)
}

func TestMembership_RejectsDuplicateName(t *testing.T) {
	f := newFleet(t)
	f.startMember("one")
	duplicate := f.installMember("one")
	duplicate.StartAsync()
	fixture.ExpectExitWithOutput(t, duplicate.Process, 1, "another gateway has that name", "fleet.member")
}

func TestJoin_NeverCancelsLocalDrain(t *testing.T) {
	f := newFleet(t)
	first, late := f.installMember("first"), f.installMember("late")
	for m, drained := range map[*member]*fixture.App{first: f.a, late: f.b} {
		m.WriteConfig(testenv.FormatAppPool(f.a.Addr, f.b.Addr))
		m.Start()
		m.expectCommand(0, "drain --local "+drained.Addr)
	}
	first.expectCommand(1, "fleet forget late", "in no fleet")
	first.WriteConfig(f.formatConfig(first, "first"))
	first.Upgrade()
	late.WriteConfig(f.formatConfig(late, "late"))
	late.expectCommand(1, "upgrade", "would cancel this gateway's drain of "+f.b.Addr)
	first.expectCommand(0, "drain "+f.a.Addr) // does not wait for the gateway that failed to join

	late.expectCommand(0, "undrain "+f.b.Addr)
	late.Upgrade()
	late.expectNoTrafficTo(f.a)
}

func TestLocalDrain_PersistsAfterLeavingFleet(t *testing.T) {
	f := newFleet(t)
	one := f.startMember("one")
	one.expectCommand(0, "drain --local "+f.a.Addr)
	one.WriteConfig(testenv.FormatAppPool(f.a.Addr, f.b.Addr))
	one.Upgrade()
	one.WriteConfig(f.formatConfig(one, "one"))
	one.expectCommand(1, "upgrade", "would cancel this gateway's drain of "+f.a.Addr)
	one.expectNoTrafficTo(f.a)
}
