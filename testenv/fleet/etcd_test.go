package fleet_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestEtcdOutage_AllowsTrafficUpgradesAndLocalDrains(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.startMember("two")
	one.expectCommand(0, "add app "+f.c.Addr)
	one.expectCommand(0, "drain "+f.a.Addr)
	load := startFleetLoad(one)
	f.etcd.Stop()

	one.Upgrade()
	stoppingProcess := two.Process
	two.MustRun("stop")
	two.Start() // the previous process is still trying to deregister from etcd
	stoppingProcess.ExpectExit(0)
	one.expectCommand(1, "drain "+f.b.Addr, "does not respond", "nothing was changed", "drain --local")
	one.expectCommand(0, "drain --local "+f.b.Addr, "on this gateway only")
	one.Upgrade()
	one.expectCommand(0, "status", "Fleet edge is unreachable", "local drain of "+f.b.Addr)
	load.expectNoFailures()
	one.expectNoTrafficTo(f.a)
	two.expectNoTrafficTo(f.a)

	f.etcd.Start()
	one.waitForMemberState("two", drain.MemberCurrent)
	two.waitForMemberState("one", drain.MemberCurrent)
	two.expectCommand(0, "undrain "+f.a.Addr)
	one.waitForTrafficTo(f.a)
	one.expectNoTrafficTo(f.b)
	two.waitForTrafficTo(f.b)
	one.expectCommand(0, "undrain "+f.b.Addr)
	one.waitForTrafficTo(f.b)
}

func TestEtcdDataLoss_MemberRestoresState(t *testing.T) {
	f := newFleet(t)
	one := f.startMember("one")
	one.expectCommand(0, "drain "+f.a.Addr)
	f.runEtcdctl("del --prefix /ebbgate/")
	one.waitForMemberState("one", drain.MemberCurrent)
	f.startMember("two").expectNoTrafficTo(f.a)
}

// The backup contains the members' leases, so a member can detect the restore only through its etcd
// watch.
func TestEtcdRestore_DrainsStillPropagate(t *testing.T) {
	dataDirectory, backupDirectory := testenv.TempDir(t), testenv.TempDir(t)
	f := newFleet(t, "--data-dir="+dataDirectory)
	one, two := f.startMember("one", "lease: 60s"), f.startMember("two", "lease: 60s")
	one.waitForMemberState("two", drain.MemberCurrent)
	f.etcd.Signal(syscall.SIGSTOP)
	expect.NoError(t, os.CopyFS(backupDirectory, os.DirFS(dataDirectory)))
	f.etcd.Signal(syscall.SIGCONT)
	for range 5 {
		one.expectCommand(0, "drain "+f.b.Addr)
		one.expectCommand(0, "undrain "+f.b.Addr)
	}

	f.etcd.Stop()
	expect.NoError(t, os.RemoveAll(dataDirectory+"/member"))
	expect.NoError(t, os.Rename(backupDirectory+"/member", dataDirectory+"/member"))
	f.etcd.Start()
	one.retryUntilSuccess("drain", f.a.Addr, "--no-wait")
	two.WaitForStatus("the drain to reach member two", func(status admin.Status) bool { return len(status.Orders) == 1 })
	two.expectNoTrafficTo(f.a)
}

func TestEtcdAuth_TLSAndPassword(t *testing.T) {
	ca := testenv.NewCA(t)
	server, client := ca.Issue("127.0.0.1"), ca.Issue("gateway")
	f := newFleet(t, "--cert-file="+server.CertPath, "--key-file="+server.KeyPath, "--trusted-ca-file="+ca.Path, "--client-cert-auth", "--bcrypt-cost=4", "--auth-token-ttl=2")
	f.enableEtcdAuth("--cacert="+ca.Path, "--cert="+client.CertPath, "--key="+client.KeyPath)
	tlsKeys := fmt.Sprintf("tls: {ca: %q, %s}", ca.Path, client.FormatYAML())
	rejectedByError := map[string]*member{
		"authentication failed": f.installMember("x", tlsKeys, "user: edge, password: wrong"),
		"etcdserver: ":          f.installMember("x", tlsKeys),
		"unknown authority":     f.installMember("x", "tls: {"+client.FormatYAML()+"}", "user: edge, password: s3cret"),
	}
	for _, m := range rejectedByError {
		m.StartAsync()
	}
	one, two := f.startMember("one", tlsKeys, "user: edge, password: s3cret"), f.startMember("two", tlsKeys, "user: edge, password: s3cret")
	one.expectCommand(0, "drain "+f.a.Addr)
	two.expectNoTrafficTo(f.a)
	for cause, m := range rejectedByError {
		fixture.ExpectExitWithOutput(t, m.Process, 1, cause)
	}

	testenv.WaitUntil(t, "the members' tokens to expire", func() bool {
		return len(f.etcd.FindLogLines("deleted a simple token", `"edge"`)) >= 2
	})
	two.expectCommand(0, "add app "+f.c.Addr)
	two.expectCommand(0, "drain "+f.b.Addr)
	expectNoLostSession(one, two)

	f.etcd.Stop() // a restart invalidates every token
	one.Upgrade()
	f.etcd.Start()
	one.retryUntilSuccess("undrain", f.a.Addr)
	two.waitForTrafficTo(f.a)
	expect.AtMost(t, "the count of requests with a stale token", len(f.etcd.FindLogLines("invalid auth token")), 20)
	expect.Len(t, "the log lines with the password", one.FindLogLines("s3cret"), 0)
}
