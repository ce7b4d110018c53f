//go:build linux

package handover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const (
	// maxUnacknowledged is the maximum number of connections that a sender transfers before it waits
	// for an acknowledgement.
	maxUnacknowledged = 128
	// faultTunnelCount exceeds maxUnacknowledged, so a handover needs several batches.
	faultTunnelCount = 200
)

// A faultFixture is a gateway that is about to hand over tunnels, while a drain waits for those
// tunnels to close.
type faultFixture struct {
	*handoverFixture
	drainedAddr  string
	sockets      []*testenv.WebSocket
	drainCommand *testenv.Process
	senderPID    int
}

func startFaultFixture(t *testing.T, tunnelCount int) *faultFixture {
	a := testenv.ServeSample(t, "a")
	f := &faultFixture{handoverFixture: installWithFailpoints(t), drainedAddr: a.Addr}
	f.startWithConfig(testenv.FormatAppPool(a.Addr) + longStreamGrace + longHeadTimeout)
	f.sockets, f.senderPID = f.dialWebSockets(tunnelCount, "/"), f.GetServingPID()
	f.MustRun("add", "app", testenv.ServeSample(t, "b").Addr)
	f.drainCommand = f.startLongDrain(a.Addr)
	return f
}

// findOpenTunnels returns the tunnels that still echo. Every other tunnel must report a closed
// connection on its first message. A timeout or corrupt data fails the test.
func (f *faultFixture) findOpenTunnels() []*testenv.WebSocket {
	ctx := fixture.NewContext(f.T)
	return slices.DeleteFunc(slices.Clone(f.sockets), func(socket *testenv.WebSocket) bool {
		for i := range 3 {
			err := loadgen.CheckEcho(ctx, socket.Conn, fmt.Sprint("message ", i))
			if err != nil && (i > 0 || errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), "tls: ") ||
				errors.Is(err, loadgen.ErrEchoMismatch)) {
				f.T.Fatalf("a tunnel is stalled or corrupt: %v", err)
			}
			if err != nil {
				return true
			}
		}
		return false
	})
}

// verifyAndCountTunnels checks that the gateway serves requests, that one process owns each open
// tunnel, and that the drain completes only when those tunnels close. It returns the number of tunnels
// that were open.
func (f *faultFixture) verifyAndCountTunnels() int {
	t := f.T
	t.Helper()
	_, upstream := sendPost(t, f.dial())
	expect.Equal(t, "the upstream", upstream, "b")
	f.waitForOldGenerationsToExit()
	openTunnels := f.findOpenTunnels()
	if len(openTunnels) > 0 {
		testenv.WaitUntil(t, "the drain to count the open tunnels", func() bool { return f.ExpectDrainPending(f.drainedAddr).InFlight == len(openTunnels) })
	}
	for _, socket := range openTunnels {
		socket.Conn.CloseNow()
	}
	result := f.drainCommand.WaitForExit()
	if result.ExitCode != 0 && result.ExitCode != 3 || !expect.DecodeJSON[[]drain.Progress](t, result.Stdout)[0].Done {
		t.Fatalf("the drain ended with %v", result)
	}
	f.Upgrade()
	return len(openTunnels)
}

// handoverSteps lists the failpoints of a handover in order. "packed", "sent" and "acknowledged" are
// in the sender, and the others are in the receiver.
var handoverSteps = []string{"ready", "packed", "sent", "received", "adopted", "confirmed", "acknowledged"}

// isSentAtStep reports whether the first batch has been sent at step.
func isSentAtStep(step string) bool {
	return slices.Index(handoverSteps, step) >= slices.Index(handoverSteps, "sent")
}

// crashAtStep upgrades the gateway, and waits until a process stops at step. It then kills killedSide,
// which is "sender" or "receiver". The other process continues.
func (f *handoverFixture) crashAtStep(step, killedSide string, senderPID int) (wasStoppedProcessKilled bool) {
	activeFailpoint := f.enableFailpoint(step)
	f.Signal(syscall.SIGHUP)
	stoppedPID, killedPID := activeFailpoint.waitForProcess(), senderPID
	if killedSide == "receiver" {
		if killedPID = stoppedPID; stoppedPID == senderPID {
			killedPID = f.readSuccessorPID()
		}
	}
	killProcess(f.T, killedPID)
	if stoppedPID != killedPID {
		activeFailpoint.release(stoppedPID)
	}
	return stoppedPID == killedPID
}

// waitForOldGenerationsToExit is WaitForOneGeneration for use after a crash.
func (f *handoverFixture) waitForOldGenerationsToExit() {
	f.T.Helper()
	testenv.WaitUntil(f.T, "the old generation to exit", func() bool {
		status, err := f.NewAdminClient().Status(fixture.NewContext(f.T)) // fails if it reaches a process that is being killed
		return err == nil && len(status.Generations) == 1
	})
}

func TestHandover_ToleratesCrashAtEachStep(t *testing.T) {
	t.Parallel()
	for _, step := range handoverSteps {
		for _, killedSide := range []string{"sender", "receiver"} {
			t.Run(step+"/"+killedSide, func(t *testing.T) {
				f := startFaultFixture(t, faultTunnelCount)
				wasStoppedProcessKilled := f.crashAtStep(step, killedSide, f.senderPID)
				openCount := f.verifyAndCountTunnels()
				t.Logf("%d of %d tunnels stayed open", openCount, faultTunnelCount)

				switch wasSent := isSentAtStep(step); {
				case killedSide == "receiver" && !wasSent:
					expect.Equal(t, "the open tunnel count", openCount, faultTunnelCount)
				case killedSide == "receiver" && wasStoppedProcessKilled && openCount < faultTunnelCount-f.readAcknowledgedCount()-maxUnacknowledged:
					t.Fatalf("%d tunnels were lost, more than had been sent", faultTunnelCount-openCount)
				case killedSide == "sender" && wasSent && openCount == 0:
					t.Fatal("the tunnels that had been sent were lost")
				}
			})
		}
	}
}

// readAcknowledgedCount returns the number of connections that generation 1 logged as handed over.
func (f *handoverFixture) readAcknowledgedCount() int {
	return expect.DecodeJSON[struct{ Moved int }](f.T, f.WaitForLog(`"retired"`, `"generation":1`)).Moved
}

// readSuccessorPID reads the PID from the log, because a stopped process would block a status request.
func (f *handoverFixture) readSuccessorPID() int {
	return expect.DecodeJSON[struct{ PID int }](f.T, f.WaitForLog(`"serving"`, `"generation":2`)).PID
}

func TestHandover_ToleratesFreezeAtEachStep(t *testing.T) {
	t.Parallel()
	for _, step := range handoverSteps {
		t.Run(step, func(t *testing.T) {
			f := startFaultFixture(t, faultTunnelCount)
			activeFailpoint := f.enableFailpoint(step)
			f.Signal(syscall.SIGHUP)
			stoppedPID := activeFailpoint.waitForProcess()
			if stoppedPID == f.senderPID {
				f.ExpectDrainPending(f.drainedAddr)
			}
			activeFailpoint.release(stoppedPID)
			expect.Equal(t, "the open tunnel count", f.verifyAndCountTunnels(), faultTunnelCount)
		})
	}
}

func TestHandover_FrozenReceiverStallsOnlySentConnections(t *testing.T) {
	f := startFaultFixture(t, faultTunnelCount)
	activeFailpoint := f.enableFailpoint("received")
	f.Signal(syscall.SIGHUP)
	receiverPID := activeFailpoint.waitForProcess()
	ctx, echoResults := fixture.NewContext(f.T), make(chan error, faultTunnelCount)
	for _, socket := range f.sockets {
		go func() { echoResults <- loadgen.CheckEcho(ctx, socket.Conn, "ping") }()
	}
	for i := range faultTunnelCount {
		if i == faultTunnelCount-maxUnacknowledged {
			activeFailpoint.release(receiverPID)
		}
		expect.NoError(t, <-echoResults)
	}
	expect.Equal(t, "the open tunnel count", f.verifyAndCountTunnels(), faultTunnelCount)
}

func TestDrain_WaitsForConnectionsInTransitFromCrashedSender(t *testing.T) {
	f := startFaultFixture(t, 1)
	activeFailpoint := f.enableFailpoint("received")
	f.Signal(syscall.SIGHUP)
	receiverPID := activeFailpoint.waitForProcess()
	killProcess(t, f.senderPID)
	activeFailpoint.resumeProcess(receiverPID)
	f.ExpectDrainPending(f.drainedAddr)
	activeFailpoint.release(receiverPID)
	expect.Equal(t, "the open tunnel count", f.verifyAndCountTunnels(), 1)
}

func TestHandover_BatchInTransitReachesNextGeneration(t *testing.T) {
	f := startFaultFixture(t, faultTunnelCount)
	activeFailpoint := f.enableFailpoint("received")
	upgrade := f.StartCommand("upgrade")
	receiverPID := activeFailpoint.waitForProcess()
	activeFailpoint.resumeProcess(receiverPID)
	upgrade.ExpectExit(0)
	handshake := f.startTLSHandshake() // keeps the receiver running
	f.callUpgrade()
	f.WaitForRemaining("tls_handshake", 1)
	activeFailpoint.release(receiverPID)
	f.WaitForGenerations(2, 3)
	handshake.Close()
	expect.Equal(t, "the open tunnel count", f.verifyAndCountTunnels(), faultTunnelCount)
}

// limitDescriptors lowers the soft RLIMIT_NOFILE of a process.
func limitDescriptors(t *testing.T, pid, fdCount int) (restore func()) {
	var limit unix.Rlimit
	expect.NoError(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit))
	expect.NoError(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(fdCount), Max: limit.Max}, nil))
	return func() { expect.NoError(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil)) }
}

func TestHandover_ReceiverWithoutDescriptorsRejectsConnections(t *testing.T) {
	f := startFaultFixture(t, faultTunnelCount)
	activeFailpoint := f.enableFailpoint("packed")
	f.Signal(syscall.SIGHUP)
	activeFailpoint.waitForProcess()
	restoreLimit := limitDescriptors(t, f.readSuccessorPID(), 101)
	activeFailpoint.release(f.senderPID)
	f.WaitForLog("some connections remain in an older generation", "too many open files")
	expectEchoes(f.sockets)

	restoreLimit()
	f.callUpgrade()
	expect.Equal(t, "the open tunnel count", f.verifyAndCountTunnels(), faultTunnelCount)
}

func TestHandover_PreallocatesDescriptorTable(t *testing.T) {
	f := startFaultFixture(t, faultTunnelCount)
	activeFailpoint := f.enableFailpoint("ready")
	f.Signal(syscall.SIGHUP)
	successorPID := activeFailpoint.waitForProcess()
	expect.AtLeast(t, "the successor's FDSize", readProcStatusField(t, successorPID, "FDSize"), 2*faultTunnelCount)
	expect.AtMost(t, "the successor's open file count", len(listOpenFiles(successorPID)), 50)
}
