//go:build linux

package handover

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// drainedPools are the pools that have open streams in a groupFixture. The remaining pool is paused.
var drainedPools = []string{fixture.EchoPoolH2C, fixture.EchoPoolHTTP1TLS, fixture.EchoPoolHTTP2TLS}

// A groupFixture is a gateway whose connections form one group, so that every failpoint of a handover
// applies to all of them. It has two HTTP/2 clients, one on TLS 1.2 and one on TLS 1.3. Each client
// has:
//
//   - gRPC calls on shared h2c and TLS upstream connections
//   - an upload to an HTTP/1 upstream with TLS
//   - a queued POST
//
// Drains wait for the calls and the uploads.
type groupFixture struct {
	*handoverFixture
	backend      *fixture.EchoBackend
	clients      []*http.ClientConn
	streams      []*fixture.EchoStream
	queuedPosts  map[string]chan error // by target
	drainCommand *testenv.Process
	senderPID    int
}

func startGroupFixture(t *testing.T) *groupFixture {
	f := &groupFixture{handoverFixture: installWithFailpoints(t), queuedPosts: map[string]chan error{}}
	f.backend = fixture.StartEchoBackend(t, f.CA)
	f.startWithConfig(f.backend.FormatConfig() + "pool_defaults: {stream_grace: 1h, drain_timeout: 2h, hold: {timeout: 1h}}\n")
	f.MustRun("pause", fixture.EchoPoolHTTP1, "--max", "10m")
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		client := f.backend.Dial(f.TLSAddr, "h2", version)
		f.clients = append(f.clients, client)
		for _, pool := range drainedPools {
			f.streams = append(f.streams, fixture.StartEchoStream(t, client, pool, pool != fixture.EchoPoolHTTP1TLS))
		}
		target, result := fixture.NewEchoTarget(fixture.EchoPoolHTTP1), make(chan error, 1)
		f.queuedPosts[target] = result
		go func() { result <- fixture.CallEcho(t.Context(), client, target, false) }()
	}
	f.WaitForStatus("the POSTs to be queued", func(status admin.Status) bool { return status.Pauses[0].Held == len(f.queuedPosts) })
	args := []string{"--timeout", "2h"}
	for _, pool := range drainedPools {
		args = append(args, f.backend.Addrs[pool])
	}
	f.drainCommand, f.senderPID = f.StartDrain(args...), f.GetServingPID()
	return f
}

// expectDrainsPending waits until each drain counts one stream for each client. No drain may complete.
func (f *groupFixture) expectDrainsPending() {
	f.T.Helper()
	f.WaitForStatus("the drains to count each stream once", func(status admin.Status) bool {
		expect.Len(f.T, "the drains", status.Orders, len(drainedPools))
		return !slices.ContainsFunc(status.Orders, func(progress drain.Progress) bool {
			expect.False(f.T, fmt.Sprint("Done of ", progress.Order), progress.Done)
			return progress.InFlight != len(f.clients)
		})
	})
}

// expectStreamsOpen expects that every stream is open, or that every stream has ended.
func (f *groupFixture) expectStreamsOpen(isOpen bool) {
	f.T.Helper()
	for _, stream := range f.streams {
		expect.Equal(f.T, "whether the stream to "+stream.Pool+" is open", stream.CheckOpen(), isOpen)
	}
}

// waitForPost returns the result of a queued POST.
func (f *groupFixture) waitForPost(target string) error {
	f.T.Helper()
	testenv.WaitUntil(f.T, "the result of POST "+target, func() bool { return len(f.queuedPosts[target]) > 0 })
	return <-f.queuedPosts[target]
}

// verifyOutcome expects that the whole group has survived, or that the whole group is lost. The backend
// checks that no POST runs twice, and that no TLS record is repeated.
func (f *groupFixture) verifyOutcome(isSurvivalExpected bool) {
	t := f.T
	f.waitForOldGenerationsToExit()
	f.expectStreamsOpen(isSurvivalExpected)
	if isSurvivalExpected {
		f.expectDrainsPending()
		for _, stream := range f.streams {
			stream.Finish()
		}
	}
	result := f.drainCommand.WaitForExit()
	if result.ExitCode != 0 && result.ExitCode != 3 {
		t.Fatalf("the drain ended with %v", result)
	}
	f.MustRun("resume", fixture.EchoPoolHTTP1)
	for target := range f.queuedPosts {
		if err := f.waitForPost(target); isSurvivalExpected {
			expect.NoError(t, err)
		} else {
			expect.Equal(t, "the executions of a POST whose client was disconnected", f.backend.GetExecutionCount(target), 0)
		}
	}
}

// expectExactDrainCounts expects that each drain has counted each of its streams as finished, once.
func (f *groupFixture) expectExactDrainCounts() {
	f.T.Helper()
	drains := expect.DecodeJSON[[]drain.Progress](f.T, f.drainCommand.ExpectExit(0).Stdout)
	expect.Len(f.T, "the drains", drains, len(drainedPools))
	for _, progress := range drains {
		expect.Equal(f.T, fmt.Sprint("the outcome of ", progress.Order), progress.Outcome, drain.Outcome{Finished: len(f.clients), Took: progress.Took})
	}
}

func TestHandover_GroupSurvivesCrashOnlyInOneProcess(t *testing.T) {
	t.Parallel()
	for _, step := range handoverSteps {
		for _, killedSide := range []string{"sender", "receiver"} {
			t.Run(step+"/"+killedSide, func(t *testing.T) {
				f := startGroupFixture(t)
				f.crashAtStep(step, killedSide, f.senderPID)
				f.verifyOutcome(isSentAtStep(step) == (killedSide == "sender"))
			})
		}
	}
}

// The sender still has the state from before the transfer. If it resumed the group, it would reuse the
// receiver's nonces and send the POSTs again.
func TestHandover_SenderDropsGroupThatCrashedReceiverHasServed(t *testing.T) {
	f := startGroupFixture(t)
	activeFailpoint := f.enableFailpoint("adopted")
	f.Signal(syscall.SIGHUP)
	receiverPID := activeFailpoint.waitForProcess()
	activeFailpoint.resumeProcess(receiverPID) // the acknowledgement stays blocked
	f.expectStreamsOpen(true)
	f.StartCommand("resume", fixture.EchoPoolHTTP1) // may wait for the sender's report, which is blocked too
	for target := range f.queuedPosts {
		expect.NoError(t, f.waitForPost(target))
	}

	killProcess(t, receiverPID)
	f.waitForOldGenerationsToExit()
	f.expectStreamsOpen(false)
}

func TestHandover_GroupSurvivesFreezeAtEachStep(t *testing.T) {
	t.Parallel()
	for _, step := range handoverSteps {
		t.Run(step, func(t *testing.T) {
			f := startGroupFixture(t)
			activeFailpoint := f.enableFailpoint(step)
			f.Signal(syscall.SIGHUP)
			stoppedPID := activeFailpoint.waitForProcess()
			if stoppedPID == f.senderPID {
				f.ExpectDrainPending(f.backend.Addrs[fixture.EchoPoolH2C])
				activeFailpoint.resumeProcess(stoppedPID) // the sender now reports its counts at this step
				f.ExpectDrainPending(f.backend.Addrs[fixture.EchoPoolH2C])
			}
			activeFailpoint.release(stoppedPID)
			f.verifyOutcome(true)
			f.expectExactDrainCounts()
		})
	}
}

func TestHandover_RetriesGroupAfterDescriptorShortage(t *testing.T) {
	f := startGroupFixture(t)
	activeFailpoint := f.enableFailpoint("packed")
	f.Signal(syscall.SIGHUP)
	activeFailpoint.waitForProcess()
	receiverPID := f.readSuccessorPID()
	restoreLimit := limitDescriptors(t, receiverPID, len(listOpenFiles(receiverPID))+8)
	activeFailpoint.release(f.senderPID)
	f.WaitForLog("some connections remain in an older generation", "too many open files")
	f.expectStreamsOpen(true)
	f.WaitForRemaining("refused_transfer", len(f.clients))

	restoreLimit()
	f.verifyOutcome(true)
	f.expectExactDrainCounts()
}
