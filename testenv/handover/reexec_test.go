//go:build linux

package handover

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const reexecMessage = "the supervisor runs the new binary"

func TestReexec_RunsNewBinaryWithSamePID(t *testing.T) {
	f := installFixture(t)
	f.startWithConfig(testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr))
	sockets := f.dialWebSockets(2, "/")
	f.handOverTwice()
	fileCount := len(listOpenFiles(f.PID()))
	expect.Len(t, "the re-exec log lines after a reload of the same binary", f.FindLogLines(reexecMessage), 0)

	var binary string
	for range 3 {
		binary = f.installCopy(testenv.BuildBinary(t))
		f.Upgrade()
		expectExecutable(t, f.PID(), binary)
	}
	expectEchoes(sockets)
	expect.Equal(t, "the supervisor's process name", readProcFile(t, f.PID(), "comm"), "ebbgate")
	expect.Contains(t, f.StartCommand("run").ExpectExit(1).Stderr, "is already running")
	testenv.WaitUntil(t, "the supervisor's descriptor count to return to its initial value", func() bool { return len(listOpenFiles(f.PID())) <= fileCount })

	f.SwapBinary(testenv.BuildBinary(t))
	f.crashServingGeneration()
	expectExecutable(t, f.GetServingPID(), binary)
	f.Signal(syscall.SIGTERM)
	f.ExpectExit(0)
}

func TestReexec_StillStopsAndReapsLingeringGeneration(t *testing.T) {
	f := installFixture(t)
	client := f.startWithImmovableRequest("upgrade: {linger: 1s}\nshutdown: {timeout: 100ms}").Client
	oldPID := f.GetServingPID()
	f.installCopy(testenv.BuildBinary(t))
	f.Upgrade()
	f.WaitForLog(reexecMessage)
	f.WaitForLog("stopping a lingering generation", "upgrade.linger")
	expect.AtLeast(t, "the status of the aborted request", client.ReadResponse().Status, 500)
	fixture.WaitUntilReaped(t, oldPID)
}

// interruptReexec calls interrupt just before the supervisor's exec.
func interruptReexec(t *testing.T, interrupt func(*handoverFixture)) *handoverFixture {
	return interruptReexecAt(t, "before-reexec", interrupt)
}

func interruptReexecAt(t *testing.T, step string, interrupt func(*handoverFixture)) *handoverFixture {
	f := installWithFailpoints(t)
	f.startWithOrigin("")
	f.installCopy(buildWithFailpoints(t))
	activeFailpoint := f.enableFailpoint(step)
	upgrade := f.StartCommand("upgrade")
	activeFailpoint.resumeProcess(activeFailpoint.waitForProcess())
	interrupt(f)
	testenv.WaitUntil(t, "the supervisor to receive its pending signals", func() bool { return readProcStatusField(t, f.PID(), "ShdPnd") == 0 })
	activeFailpoint.release(f.PID())
	upgrade.ExpectExit(0)
	f.WaitForLog(reexecMessage)
	return f
}

func TestReexec_PreservesPendingSIGTERM(t *testing.T) {
	interruptReexec(t, func(f *handoverFixture) { f.Signal(syscall.SIGTERM) }).ExpectExit(0)
}

func TestReexec_PreservesPendingSIGHUP(t *testing.T) {
	interruptReexec(t, func(f *handoverFixture) { f.Signal(syscall.SIGHUP) }).WaitForLog(`"serving"`, `"generation":3`)
}

func TestReexec_PreservesPendingUpgradeCommand(t *testing.T) {
	var second *testenv.Process
	interruptReexec(t, func(f *handoverFixture) { second = f.StartCommand("upgrade") })
	expect.Contains(t, second.ExpectExit(0).Stdout, "generation 3 serves")
}

func TestReexec_RestartsGenerationThatCrashedMeanwhile(t *testing.T) {
	interruptReexec(t, func(f *handoverFixture) { expect.NoError(t, syscall.Kill(f.readSuccessorPID(), syscall.SIGKILL)) }).WaitForLog(`"serving"`, `"generation":3`)
}

func TestReexec_SIGUSR1DuringExecReopensLog(t *testing.T) {
	interruptReexecAt(t, "signals-suspended", func(f *handoverFixture) { f.Signal(syscall.SIGUSR1) }).WaitForLog("reopened the access log", `"generation":2`)
}

func TestReexec_SIGTERMDuringExecLosesNoRequest(t *testing.T) {
	f := installWithFailpoints(t)
	origin := f.startWithOrigin("")
	f.installCopy(buildWithFailpoints(t))
	activeFailpoint := f.enableFailpoint("signals-suspended")
	f.StartCommand("upgrade")
	activeFailpoint.resumeProcess(activeFailpoint.waitForProcess())
	client, request := f.startGet(origin, "/slow")
	f.Signal(syscall.SIGTERM)
	f.WaitForLog("the supervisor has exited", `"generation":2`)
	request.Respond(http.StatusOK, "done")
	client.ExpectStatus(http.StatusOK)
	f.WaitForExit()
}
