package worker

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/failpoint"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/process"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/statedir"
	"github.com/ebbgate/ebbgate/drain/control"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/discovery"
)

const (
	// discoveryTimeout is how long a cold start waits for new discovery results. After this timeout,
	// the generation uses the cached results, although their addresses may now belong to other
	// servers.
	discoveryTimeout = time.Second
	// readyMargin covers the time from checkKillTime until the predecessor's
	// tableflip has received Ready.
	readyMargin = 50 * time.Millisecond
)

// A startup holds the state that a generation needs only until it serves.
type startup struct {
	*role
	listeners listenerSet
	killTime  time.Time // when the predecessor kills this process; zero if unknown
}

// startGeneration builds r's components, makes it the leader and starts to serve.
// Every step that can fail precedes the first accepted connection.
func startGeneration(r *role) error {
	if err := r.build(); err != nil {
		return err
	}
	s := &startup{role: r, listeners: listenerSet{inherited: r.supervisor.listeners, opened: ipc.Descriptors{}}}
	acquireLeadership := s.startCold
	if s.upgrader.hasPredecessor() {
		acquireLeadership = s.startAsSuccessor
	}
	if err := acquireLeadership(); err != nil {
		return err
	}
	s.pools.Start()
	s.limits.waitForPredecessor()
	if err := s.checkKillTime(); err != nil {
		return err
	}
	s.assets.Start()
	s.startServing()
	return nil
}

// startCold starts a generation that has no predecessor. It takes the journal lock before it binds the
// listeners, because a generation of a crashed supervisor may still be running. That generation closes
// its listeners before it releases the lock, so the addresses are free once the lock is taken.
func (s *startup) startCold() error {
	journalLock, err := statedir.ForceLockJournal()
	if err != nil {
		return err
	}
	if err := s.waitForEtcd(); err != nil {
		return err
	}
	if err := s.openListeners(); err != nil {
		return err
	}
	s.cookieSecrets.load("")
	leaderSnapshot := ipc.LeaderSnapshot{Pools: upstream.Snapshot{Discovery: discovery.LoadCache(s.cfg, s.log)}}
	if err := s.becomeLeader(journalLock, leaderSnapshot, true); err != nil {
		return err
	}
	s.leader.discovery.WaitForFirstResults(discoveryTimeout)
	for _, description := range s.leader.controller.DescribeActiveOperations() {
		s.log.Info("restored an operation from the journal", "order", description)
	}
	return nil
}

// startAsSuccessor is the successor's side of the upgrade described in lifecycle.go.
func (s *startup) startAsSuccessor() error {
	force := s.supervisor.helloResponse.Force
	if err := control.CheckJournal(s.cfg, force); err != nil {
		return err
	}
	if err := s.openListeners(); err != nil {
		return err
	}
	leaderSnapshot, err := s.requestLeadership()
	if err != nil {
		return err
	}
	journalLock, err := statedir.TryLockJournal()
	if err != nil {
		return err
	}
	s.cookieSecrets.load(leaderSnapshot.Pools.Secret)
	return s.becomeLeader(journalLock, *leaderSnapshot, force)
}

// requestLeadership asks the predecessor to release the journal lock, and sets killTime.
func (s *startup) requestLeadership() (*ipc.LeaderSnapshot, error) {
	conn, err := statedir.DialLeader()
	if err != nil {
		return nil, fmt.Errorf("connect to the serving generation: %w", err)
	}
	defer conn.Close()
	requestTime := time.Now()
	_ = conn.Send(ipc.LeaderMessage{LeadershipRequest: &struct{}{}}) // if this fails, so does Receive
	response, _ := conn.Receive()
	if response.LeaderSnapshot == nil {
		return nil, errors.New(cmp.Or(response.RefusalReason, "the serving generation closed the connection"))
	}
	if timeLeft := response.LeaderSnapshot.TimeLeft; timeLeft != 0 {
		s.killTime = requestTime.Add(timeLeft)
	}
	return response.LeaderSnapshot, nil
}

// checkKillTime fails if less than readyMargin of upgrade.timeout remains, for example because this
// process was suspended or a DNS lookup was slow. The predecessor is about to kill this process, so
// any connection that this process accepted would be lost.
func (s *startup) checkKillTime() error {
	if !s.killTime.IsZero() && time.Until(s.killTime) < readyMargin {
		return fmt.Errorf("%s was not ready within upgrade.timeout", s.supervisor.helloResponse.BinaryPath)
	}
	return nil
}

// startServing accepts connections before it sends Ready, because Ready cannot be
// undone. If this process exits before Ready, the predecessor keeps serving and can
// be upgraded again.
func (s *startup) startServing() {
	helloResponse := s.supervisor.helloResponse
	s.status.advanceTo(phaseServing)
	if helloResponse.RestartReason != "" {
		s.recordProcessEvent("restarted, because " + helloResponse.RestartReason)
	}
	s.recordProcessEvent(fmt.Sprintf("generation %d serves version %s", helloResponse.Generation, s.version))
	s.proxy.Start()
	if err := s.upgrader.notifyReady(); err != nil {
		s.log.Warn("could not notify the predecessor, which has probably exited", "error", err)
	}
	failpoint.Hit("ready")
	s.sendServingInfo()
	// The admin API starts after sendServingInfo. A response from the API therefore implies that the
	// supervisor can restart this generation.
	s.controlServers.start()
	s.leader.activate()
	s.log.Info("serving", "version", s.version, "pid", os.Getpid(), "io", s.io.Backend,
		"listeners", strings.Join(s.addresses.Listeners, ","), "admin", s.cfg.Admin.Socket)
}

// sendServingInfo sends the supervisor the data and descriptors for a restart of this generation.
func (s *startup) sendServingInfo() {
	descriptors := s.listeners.opened
	defer descriptors.Close()
	if executable, err := os.Open(process.ExecutablePath); err == nil {
		_ = descriptors.AddDuplicate(ipc.ExecutableFDName, executable) // without it, the supervisor uses the path
		executable.Close()
	}
	names, fds := descriptors.List()
	s.supervisor.send(ipc.SupervisorMessage{Serving: &ipc.ServingInfo{
		Limits: ipc.NewLimits(s.cfg), DescriptorNames: names, ExecStateFormat: ipc.ExecStateFormat,
		Args: os.Args[1:], Env: os.Environ(), Config: s.cfg.Content,
	}}, fds...)
}
