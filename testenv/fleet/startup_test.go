package fleet_test

import (
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func (f *fleetFixture) exceedQuota() {
	f.t.Helper()
	client := dialEtcd(f.t, f.etcd)
	testenv.WaitUntil(f.t, "etcd to exceed its quota", func() bool {
		_, err := client.Put(f.t.Context(), "/filler", strings.Repeat("x", 256<<10))
		return errors.Is(err, rpctypes.ErrNoSpace)
	})
}

func TestRun_RestartsWhileEtcdExceedsQuota(t *testing.T) {
	runOnEachEtcd(t, []string{"--quota-backend-bytes=2000000"}, func(_ *testing.T, f *fleetFixture) {
		one, two, crashed := f.startMember("one"), f.startMember("two"), f.startMember("crashed")
		crashed.Kill()
		one.expectCommand(0, "drain --no-wait "+f.a.Addr)
		one.waitForMemberState("two", drain.MemberCurrent)
		f.exceedQuota()
		for _, m := range []*member{one, two} {
			m.Stop()
			m.Start()
			m.expectNoTrafficTo(f.a)
		}
		crashed.Start() // reads the drain that it missed
		crashed.expectNoTrafficTo(f.a)

		newMember := f.installMember("newcomer")
		newMember.StartAsync()
		newMember.WaitForLog("waiting for etcd", "database space exceeded")
	})
}

func TestRun_WaitsForEtcdAndReportsCause(t *testing.T) {
	f := newFleet(t)
	f.startMember("one").expectCommand(0, "drain "+f.a.Addr)
	monitorAddr := testenv.ReserveAddr(t)
	two := f.installMemberWithBinary(testenv.BuildBinary(t), "two", fixture.FormatMonitor(monitorAddr))
	systemd, withNotifySocket := fixture.ListenNotifySocket(t)
	f.etcd.Stop()

	two.StartAsync(withNotifySocket)
	two.WaitForLog("waiting for etcd", "does not respond", "--without-etcd")
	systemd.ExpectMessage("STATUS=cannot join fleet edge", "\nEXTEND_TIMEOUT_USEC=")
	two.expectCommand(1, "status", "not serving yet", "does not respond")
	expect.Contains(t, fixture.Get(t, monitorAddr, "/livez").StartLine(), "200")
	readiness := fixture.Get(t, monitorAddr, "/readyz")
	expect.Contains(t, readiness.StartLine()+readiness.Body, "503", "cannot join fleet edge")
	_, err := net.Dial("tcp", two.Addr)
	expect.ErrorIs(t, err, syscall.ECONNREFUSED)

	f.etcd.Start()
	for !strings.Contains(systemd.ReadMessage(), "READY=1") {
		continue
	}
	two.expectNoTrafficTo(f.a)
	expect.Contains(t, fixture.Get(t, monitorAddr, "/readyz").StartLine(), "200")
	two.Upgrade() // inherits the sockets that were bound during the wait
	expect.Contains(t, fixture.Get(t, monitorAddr, "/readyz").StartLine(), "200")
	two.Stop()
}

func TestRun_StopsWhileWaitingForEtcd(t *testing.T) {
	f := newFleet(t)
	f.etcd.Stop()
	terminated, interrupted, stopped, orphaned := f.installMember("a"), f.installMember("b"), f.installMember("c"), f.installMember("d")
	members := []*member{terminated, interrupted, stopped, orphaned}
	for _, m := range members {
		m.StartAsync()
	}
	for _, m := range members {
		m.WaitForLog("waiting for etcd")
	}
	terminated.Signal(syscall.SIGHUP)
	terminated.Signal(syscall.SIGTERM)
	terminated.ExpectExit(0)
	interrupted.SignalGroup(syscall.SIGINT)
	interrupted.ExpectExit(0)
	stopped.Stop()
	orphaned.KillWithoutChildren()
	orphaned.WaitForExit()
}

func TestRun_WithoutEtcdServesFromJournalAndJoinsLater(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.startMember("two")
	one.expectCommand(0, "drain "+f.a.Addr)
	two.Stop()
	two.relay.isPartitioned.Store(true)
	one.expectCommand(0, "add app "+f.c.Addr)

	two.Start(testenv.WithArgs("run", "--config", two.ConfigPath, "--without-etcd"))
	two.WaitForLog("without having joined the fleet")
	two.expectNoTrafficTo(f.a)
	two.Upgrade()
	expect.NoError(t, syscall.Kill(two.GetServingPID(), syscall.SIGKILL))
	two.WaitForLog(`"serving"`, `"generation":3`)
	two.expectNoTrafficTo(f.a)

	two.relay.isPartitioned.Store(false)
	one.waitForMemberState("two", drain.MemberCurrent)
	two.waitForTrafficTo(f.c)
}
