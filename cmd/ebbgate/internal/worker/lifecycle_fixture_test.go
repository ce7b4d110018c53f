package worker

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy"
	"github.com/ebbgate/ebbgate/upstream/notify"
)

const (
	testUpgradeTimeout  = time.Minute
	testShutdownTimeout = 30 * time.Second
)

// A lifecycleFixture runs lifecycle.run in a synctest bubble. It implements every
// interface that the lifecycle uses, and records the calls in actions.
type lifecycleFixture struct {
	status lifecycleStatus

	commands            chan ipc.SupervisorMessage
	leadershipRequests  chan leadershipRequest
	successorResult     chan error
	proxyDone           chan struct{}
	controlIdle         chan struct{}
	initialTransferDone chan struct{}

	mu            sync.Mutex
	actions       []string
	hasLeadership bool
	resumeErr     error
}

// startLifecycleFixture returns a fixture whose generation is serving as the leader.
func startLifecycleFixture(t *testing.T) *lifecycleFixture {
	f := &lifecycleFixture{
		hasLeadership: true,
		commands:      make(chan ipc.SupervisorMessage), leadershipRequests: make(chan leadershipRequest), successorResult: make(chan error),
		proxyDone: make(chan struct{}), controlIdle: make(chan struct{}), initialTransferDone: make(chan struct{}),
	}
	cfg := new(config.Config)
	cfg.Upgrade.Timeout, cfg.Shutdown.Timeout = testUpgradeTimeout, testShutdownTimeout
	l := &lifecycle{
		cfg: cfg, binaryPath: "/bin/ebbgate", log: hclog.NewNullLogger(), status: &f.status,
		servers: f, role: f, upgrader: f, sendToSupervisor: f.recordMessage,
	}
	f.status.advanceTo(phaseServing)
	go func() { f.recordAction("run returns %v", l.run(f.commands, f.leadershipRequests, f.proxyDone)) }()
	t.Cleanup(func() { // lets run return
		close(f.successorResult)
		for _, channel := range []chan struct{}{f.proxyDone, f.controlIdle, f.initialTransferDone} {
			if !notify.IsClosed(channel) {
				close(channel)
			}
		}
	})
	return f
}

func (f *lifecycleFixture) recordAction(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.actions = append(f.actions, fmt.Sprintf(format, args...))
}

func (f *lifecycleFixture) recordMessage(message ipc.SupervisorMessage, _ ...int) {
	switch {
	case message.Retired != nil:
		f.recordAction("send Retired")
	case message.HandoverDone != nil:
		f.recordAction("send HandoverDone %+v", *message.HandoverDone)
	case message.UpgradeFailed != nil:
		f.recordAction("send UpgradeFailed: %s", message.UpgradeFailed.Reason)
	default:
		f.recordAction("send %+v", message)
	}
}

// takeActions waits until the lifecycle is blocked, and returns the new actions.
func (f *lifecycleFixture) takeActions() string {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	actions := strings.Join(f.actions, "; ")
	f.actions = nil
	return actions
}

func (f *lifecycleFixture) disableKeepAlive()          { f.recordAction("disableKeepAlive") }
func (f *lifecycleFixture) stopCertificateRenewal()    { f.recordAction("stopCertificateRenewal") }
func (f *lifecycleFixture) removeAdminSocket()         { f.recordAction("removeAdminSocket") }
func (f *lifecycleFixture) removeReplacedAdminSocket() { f.recordAction("removeReplacedAdminSocket") }
func (f *lifecycleFixture) reopenAccessLog()           { f.recordAction("reopenAccessLog") }
func (f *lifecycleFixture) syncJournal()               { f.recordAction("syncJournal") }
func (f *lifecycleFixture) stop()                      { f.recordAction("stop upgrader") }
func (f *lifecycleFixture) isLeader() bool             { return f.hasLeadership }

func (f *lifecycleFixture) recordProcessEvent(message string) { f.recordAction("event: %s", message) }

func (f *lifecycleFixture) shutDownProxy(deadline time.Time) {
	f.recordAction("shutDownProxy in %v", time.Until(deadline))
}

func (f *lifecycleFixture) stopAccepting() <-chan struct{} {
	f.recordAction("stopAccepting")
	return f.controlIdle
}

func (f *lifecycleFixture) startHandover() <-chan struct{} {
	f.recordAction("startHandover")
	return f.initialTransferDone
}

func (f *lifecycleFixture) getConnectionCounts() (int, proxy.Stats) {
	return 7, proxy.Stats{ConnectionCount: 2}
}

func (f *lifecycleFixture) becomeFollower() *ipc.LeaderSnapshot {
	f.recordAction("becomeFollower")
	f.hasLeadership = false
	return new(ipc.LeaderSnapshot)
}

func (f *lifecycleFixture) resumeLeadership(ipc.LeaderSnapshot) error {
	f.recordAction("resumeLeadership")
	f.hasLeadership = f.resumeErr == nil
	return f.resumeErr
}

func (f *lifecycleFixture) startSuccessor() error {
	f.recordAction("startSuccessor")
	return <-f.successorResult
}

// An event is an input to the lifecycle.
type event func(f *lifecycleFixture)

func sendUpgrade(f *lifecycleFixture) {
	f.commands <- ipc.SupervisorMessage{Upgrade: &ipc.UpgradeRequest{}}
}

func requestLeadership(f *lifecycleFixture) {
	f.leadershipRequests <- func(response ipc.LeaderMessage) {
		if response.LeaderSnapshot != nil {
			f.recordAction("LeaderSnapshot with %v left", response.LeaderSnapshot.TimeLeft)
		} else {
			f.recordAction("refusal: %s", response.RefusalReason)
		}
	}
}

func sendReady(f *lifecycleFixture)             { f.successorResult <- nil }
func crashSuccessor(f *lifecycleFixture)        { f.successorResult <- errors.New("crashed") }
func crashSupervisor(f *lifecycleFixture)       { close(f.commands) }
func finishProxy(f *lifecycleFixture)           { close(f.proxyDone) }
func finishAdminRequests(f *lifecycleFixture)   { close(f.controlIdle) }
func finishInitialTransfer(f *lifecycleFixture) { close(f.initialTransferDone) }
func corruptJournal(f *lifecycleFixture)        { f.resumeErr = errors.New("invalid journal") }

func sendStop(request ipc.StopRequest) event {
	return func(f *lifecycleFixture) { f.commands <- ipc.SupervisorMessage{Stop: &request} }
}

func advanceTime(duration time.Duration) event {
	return func(*lifecycleFixture) { time.Sleep(duration) }
}
