package worker

import (
	"errors"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/process"
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// finalResponseTimeout bounds the wait for admin responses that are still being
// sent when their servers stop. It must be well below the supervisor's exitTimeout.
const finalResponseTimeout = 500 * time.Millisecond

// Run runs this process as a generation, until it has been replaced or stopped and
// its requests have finished. It reports errors to the supervisor, and returns an
// error only if it cannot connect to the supervisor.
//
// loadConfig receives the content of the config, or nil if it must read the file.
func Run(loadConfig func(content []byte) (*config.Config, error), version string) error {
	ignoreSignals()
	supervisor, err := connectToSupervisor(version)
	if err != nil {
		return err
	}
	// If the connection were garbage collected, the supervisor would treat its closure as this process's exit.
	defer runtime.KeepAlive(supervisor)
	c := &components{supervisor: supervisor, version: version, startTime: time.Now()}
	if c.cfg, err = loadConfig(supervisor.helloResponse.Config); err != nil {
		supervisor.reportFinished(0, err)
		return nil
	}
	log, flushLog := process.OpenLog(c.cfg.Log)
	defer flushLog()
	c.log = log.With("generation", supervisor.helloResponse.Generation)

	r := newRole(c)
	stopProfile, err := process.StartProfile()
	if err == nil {
		defer stopProfile()
		err = startGeneration(r)
	}
	switch {
	case errors.Is(err, errStoppedBeforeServing):
		supervisor.reportFinished(0, nil)
	case err != nil:
		supervisor.reportFinished(0, err)
	default:
		l := &lifecycle{
			cfg: c.cfg, binaryPath: supervisor.helloResponse.BinaryPath, log: c.log, status: &c.status,
			servers: c, role: r, upgrader: c.upgrader, sendToSupervisor: supervisor.send,
		}
		fatalErr := l.run(supervisor.commands, r.leadershipRequests, c.proxy.Done())
		finishGeneration(r, fatalErr)
	}
	return nil
}

// ignoreSignals leaves signal handling to the supervisor. It also ignores SIGPIPE,
// which would kill a Go process when the reader of standard output exits.
func ignoreSignals() {
	signal.Ignore(process.NonTerminatingSignals...)
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE)
}

// finishGeneration runs after the last client connection has closed. A leader keeps
// its controller and admin API until the supervisor permits it to exit, which is
// when the other generations have finished too.
func finishGeneration(r *role, fatalErr error) {
	r.assets.Close()
	r.pools.Close()
	r.tls.Close()
	socket.WaitUntilClosed()
	if r.follower != nil {
		r.follower.stopAfterFinalReport()
	}
	r.registry.Deregister()
	r.supervisor.reportFinished(r.proxy.Stats().AbortedCount, fatalErr)

	controlIdle := r.controlServers.stopAccepting()
	if r.isLeader() {
		r.leaveFleet()
		r.removeAdminSocket()
		r.stepDown()
	}
	done := make(chan struct{})
	go func() {
		// Without the Close message, a follower would drop its unacknowledged connections.
		r.followerSessions.Wait()
		<-controlIdle
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(finalResponseTimeout):
	}
	if err := r.accessLog.Close(); err != nil {
		r.log.Warn("could not flush the access log", "error", err)
	}
	r.log.Debug("exiting")
}
