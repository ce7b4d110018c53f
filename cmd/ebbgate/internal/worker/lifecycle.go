package worker

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain/admin"
)

// A phase is the state of a generation. It only moves forward, and can skip phases:
//
//	phaseStarting -> phaseServing -> phaseLingering -> phaseStopping -> phaseOrphaned
type phase int32

const (
	phaseStarting  phase = iota
	phaseServing         // it accepts connections
	phaseLingering       // it has retired: a successor accepts, and its connections finish or move
	phaseStopping        // it is shutting down, and has a deadline
	phaseOrphaned        // it is shutting down because the supervisor has exited
)

// String returns the state that the admin API shows.
func (p phase) String() string {
	return [...]string{"starting", admin.Serving, admin.Lingering, admin.Stopping, admin.Orphaned}[p]
}

// An upgradeStep is the progress of an upgrade, as seen by the predecessor. It is
// separate from phase, because a shutdown can begin at any step.
//
//	step                 predecessor                              successor
//	upgradeStarted       startUpgrade        -- fork and exec ->  opens its listeners
//	                                         <- LeadershipRequest
//	upgradeTransferring  transferLeadership  - LeaderSnapshot ->  locks and reads the journal, accepts
//	upgradeNone          finishUpgrade       <- tableflip's Ready
//
// The predecessor accepts connections until Ready, and only then hands over its
// open connections. If the successor exits before Ready, the predecessor becomes
// the leader again and nothing has changed.
//
// The successor does not need to grow its descriptor table during the handover, which would stall it
// for tens of milliseconds. fork sizes the table for the predecessor's highest descriptor, and exec
// preserves that size.
type upgradeStep int

const (
	upgradeNone upgradeStep = iota
	upgradeStarted
	upgradeTransferring
)

// The last quarter of upgrade.timeout is reserved for the steps after LeadershipRequest.
// maxTransferMargin is the upper limit of that reserved time.
const maxTransferMargin = 2 * time.Second

// An upgradeAttempt is the state of one upgrade. The zero value means no upgrade.
type upgradeAttempt struct {
	step            upgradeStep
	result          chan error          // receives the result of startSuccessor
	requestDeadline time.Time           // a later LeadershipRequest is refused
	killTime        time.Time           // tableflip kills the successor no earlier than this
	leaderSnapshot  *ipc.LeaderSnapshot // set in upgradeTransferring
}

// lifecycleStatus is the part of the lifecycle that other goroutines read.
type lifecycleStatus struct {
	phase              atomic.Int32
	lastUpgradeFailure atomic.Pointer[admin.UpgradeFailure]
}

func (s *lifecycleStatus) getPhase() phase  { return phase(s.phase.Load()) }
func (s *lifecycleStatus) isStopping() bool { return s.getPhase() >= phaseStopping }

// advanceTo sets the phase to next, unless the current phase is later. Only the goroutine of [Run]
// calls it.
func (s *lifecycleStatus) advanceTo(next phase) { s.phase.Store(int32(max(s.getPhase(), next))) }

// A lifecycle is the state machine of a generation, from when it serves until its
// last connection has closed. It acts only through the interfaces in
// lifecycle_effects.go. Only the goroutine of [Run] uses it.
type lifecycle struct {
	cfg              *config.Config
	binaryPath       string
	log              hclog.Logger
	servers          servers
	role             roleSwitcher
	upgrader         successorStarter
	sendToSupervisor func(message ipc.SupervisorMessage, fds ...int)

	status           *lifecycleStatus
	upgrade          upgradeAttempt
	shutdownDeadline time.Time
	fatalErr         error

	// Each of these is nil unless run is waiting for it.
	delayTimer          <-chan time.Time // shutdown.delay has passed
	deadlineTimer       <-chan time.Time // shutdownDeadline has passed
	initialTransferDone <-chan struct{}  // after retiring, all connections that could move at once have moved
	controlIdle         <-chan struct{}  // after retiring, all admin and monitor requests have finished
}

// run handles events until the generation has no work left: proxyDone is closed, and no upgrade,
// initial transfer or admin request is in progress. If the commands channel closes, the supervisor has
// exited. If an error made the generation stop itself, run returns that error.
func (l *lifecycle) run(commands <-chan ipc.SupervisorMessage, leadershipRequests <-chan leadershipRequest, proxyDone <-chan struct{}) error {
	for proxyDone != nil || l.upgrade.step != upgradeNone || l.initialTransferDone != nil || l.controlIdle != nil {
		select {
		case command, ok := <-commands:
			if ok {
				l.handleCommand(command)
			} else {
				commands = nil
				l.handleSupervisorExit()
			}
		case respond := <-leadershipRequests:
			go respond(l.transferLeadership()) // a frozen successor must not block this loop
		case err := <-l.upgrade.result:
			l.finishUpgrade(err)
		case <-l.initialTransferDone:
			l.initialTransferDone = nil
			l.reportHandover()
		case <-l.delayTimer:
			l.shutDownProxy()
		case <-proxyDone:
			proxyDone = nil
		case <-l.controlIdle:
			l.controlIdle = nil
		case <-l.deadlineTimer:
			l.controlIdle = nil
		}
	}
	return l.fatalErr
}

func (l *lifecycle) handleCommand(command ipc.SupervisorMessage) {
	switch {
	case command.Upgrade != nil:
		l.startUpgrade()
	case command.UpgradeFailed != nil:
		l.recordUpgradeFailure(*command.UpgradeFailed)
	case command.Stop != nil:
		l.startShutdown(*command.Stop)
	case command.ReopenLog != nil:
		l.servers.reopenAccessLog()
	}
}

func (l *lifecycle) startUpgrade() {
	if !l.role.isLeader() || l.status.isStopping() {
		return // the supervisor has canceled this upgrade
	}
	// tableflip kills the successor at killTime, and any connection that the successor has accepted is
	// then lost. requestDeadline is earlier, so that a slow successor is refused before it accepts
	// connections.
	timeout, result := l.cfg.Upgrade.Timeout, make(chan error, 1)
	killTime := time.Now().Add(timeout)
	l.upgrade = upgradeAttempt{
		step: upgradeStarted, result: result, killTime: killTime, requestDeadline: killTime.Add(-min(timeout/4, maxTransferMargin)),
	}
	go func() {
		l.role.syncJournal()
		result <- l.upgrader.startSuccessor()
	}()
}

// transferLeadership handles the successor's LeadershipRequest and returns the response.
func (l *lifecycle) transferLeadership() ipc.LeaderMessage {
	switch {
	case l.upgrade.step != upgradeStarted || l.status.isStopping():
		return ipc.LeaderMessage{RefusalReason: "the serving generation no longer expects a successor"}
	case time.Now().After(l.upgrade.requestDeadline):
		return ipc.LeaderMessage{RefusalReason: newUpgradeTimeoutError(l.binaryPath, l.cfg.Upgrade.Timeout).Error()}
	}
	l.upgrade.step, l.upgrade.leaderSnapshot = upgradeTransferring, l.role.becomeFollower()
	l.upgrade.leaderSnapshot.TimeLeft = time.Until(l.upgrade.killTime)
	return ipc.LeaderMessage{LeaderSnapshot: l.upgrade.leaderSnapshot}
}

// finishUpgrade handles the result of startSuccessor, which is nil if the successor sent Ready.
func (l *lifecycle) finishUpgrade(err error) {
	attempt := l.upgrade
	l.upgrade = upgradeAttempt{}
	if err == nil && attempt.step == upgradeTransferring {
		l.retire()
		return
	}
	if err == nil {
		err = newReadyWithoutLeadershipError(l.binaryPath)
	}
	if l.status.isStopping() {
		l.upgrader.stop()
	}
	if attempt.step == upgradeTransferring && l.status.getPhase() != phaseOrphaned {
		if resumeErr := l.role.resumeLeadership(*attempt.leaderSnapshot); resumeErr != nil {
			l.fatalErr = fmt.Errorf("reopen the journal after a failed upgrade: %w", resumeErr)
			l.startShutdown(ipc.StopRequest{Timeout: l.cfg.Shutdown.Timeout})
		}
	}
	l.sendToSupervisor(ipc.SupervisorMessage{UpgradeFailed: &ipc.UpgradeFailure{Time: time.Now(), Reason: err.Error()}})
}

func (l *lifecycle) recordUpgradeFailure(failure ipc.UpgradeFailure) {
	l.status.lastUpgradeFailure.Store(&admin.UpgradeFailure{Time: failure.Time, Reason: failure.Reason})
	l.log.Error("the upgrade failed, and this generation still serves", "reason", failure.Reason)
	l.servers.recordProcessEvent("an upgrade failed: " + failure.Reason)
}

// retire stops accepting connections and starts to hand over the open ones.
func (l *lifecycle) retire() {
	controlIdle := l.servers.stopAccepting()
	l.servers.removeReplacedAdminSocket()
	if !l.status.isStopping() {
		l.controlIdle = controlIdle
	}
	l.sendToSupervisor(ipc.SupervisorMessage{Retired: &struct{}{}})
	l.initialTransferDone = l.servers.startHandover()
	l.status.advanceTo(phaseLingering) // after startHandover, so that every report in this phase says why connections remain
}

func (l *lifecycle) reportHandover() {
	movedCount, remaining := l.servers.getConnectionCounts()
	l.sendToSupervisor(ipc.SupervisorMessage{HandoverDone: &ipc.HandoverCounts{MovedCount: movedCount, RemainingCount: remaining.ConnectionCount}})
	l.log.Info("retired", "moved", movedCount, "connections", remaining.ConnectionCount, "requests", remaining.RequestCount, "tunnels", remaining.TunnelCount)
}

// startShutdown starts a graceful shutdown. A second call can only make the deadline earlier.
func (l *lifecycle) startShutdown(request ipc.StopRequest) {
	if !request.IsGenerationOnly {
		// One of the admin requests may be "ebbgate stop", which waits for this generation to finish.
		// Waiting for that request would deadlock.
		l.controlIdle = nil
	}
	deadline := time.Now().Add(request.Timeout)
	if l.status.isStopping() && !deadline.Before(l.shutdownDeadline) {
		return
	}
	l.status.advanceTo(phaseStopping)
	l.shutdownDeadline, l.deadlineTimer = deadline, time.After(request.Timeout)
	l.servers.stopCertificateRenewal() // an ACME server could no longer connect to validate an order
	// upgrader.stop kills a successor that is still starting. A successor that has become the leader
	// may already have accepted connections, so it is not killed; finishUpgrade waits for it instead.
	if l.upgrade.step != upgradeTransferring {
		l.upgrader.stop()
	}
	isAccepting := l.role.isLeader() || l.upgrade.step != upgradeNone
	if request.Delay > 0 && isAccepting {
		// The load balancer has not yet seen /readyz fail, so keep accepting.
		// Without keep-alive, clients reconnect and can reach another gateway.
		l.servers.disableKeepAlive()
		l.delayTimer = time.After(request.Delay)
		return
	}
	l.shutDownProxy()
}

// shutDownProxy cancels any remaining shutdown.delay and starts the proxy's shutdown.
func (l *lifecycle) shutDownProxy() {
	l.delayTimer = nil
	l.servers.shutDownProxy(l.shutdownDeadline)
}

// handleSupervisorExit releases the listeners and the journal lock, which a restarted
// gateway needs. The generation finishes its requests as a follower of that gateway.
func (l *lifecycle) handleSupervisorExit() {
	l.log.Error("the supervisor has exited; finishing the requests in flight")
	l.startShutdown(ipc.StopRequest{Timeout: l.cfg.Shutdown.Timeout})
	l.shutDownProxy() // an earlier shutdown may still be in its delay
	l.servers.stopAccepting()
	l.status.advanceTo(phaseOrphaned)
	if l.role.isLeader() {
		l.servers.removeAdminSocket()
		l.role.becomeFollower()
	}
}
