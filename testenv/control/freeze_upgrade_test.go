package control_test

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestFreeze_AcrossUpgradeTimeoutLosesNoRequest(t *testing.T) {
	t.Parallel()
	const settings = "upgrade: {timeout: 3s}\n"
	g, origin := fixture.StartWithOrigin(t, settings)
	// The successor waits 1s for this DNS server, after it becomes the leader and before it accepts
	// connections.
	nameServer := listenUnresponsiveDNS(t)
	g.WriteConfig(formatTwoPools(origin.Addr, "slow.test:80") + settings + fmt.Sprintf("dns: {servers: [%s]}", nameServer.LocalAddr()))
	barrier := g.InstallStartBarrier()
	barrier.Release()
	upgrade := g.StartCommand("upgrade")
	successorPID := barrier.WaitForSuccessor()
	waitForDNSQuery(t, nameServer)

	freezeAll(g, time.Second)
	client := g.Dial()
	client.SendRequest(http.MethodPost, "/", "order")
	// The successor resumes first. The predecessor's upgrade.timeout has expired, so the predecessor
	// will kill the successor.
	expect.NoError(t, syscall.Kill(successorPID, syscall.SIGCONT))
	time.Sleep(200 * time.Millisecond)
	g.SignalGroup(syscall.SIGCONT)

	upgrade.WaitForExit() // the request must succeed even if the upgrade fails
	fixture.PendingRequest{Request: origin.WaitForRequest(), Client: client}.Finish()
}
