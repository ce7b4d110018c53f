package worker

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/monitor"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/drain/control"
	"github.com/ebbgate/ebbgate/drain/fleet/etcd"
)

const joinRetryInterval = 500 * time.Millisecond

// errStoppedBeforeServing ends the startup without being reported as a failure.
var errStoppedBeforeServing = errors.New("stopped while waiting for etcd")

// waitForEtcd returns when etcd is available, if the gateway must join a fleet before
// it serves. It runs before the listeners are bound. Clients are therefore refused and
// can use another gateway, instead of waiting in the listen backlog.
func (s *startup) waitForEtcd() error {
	if s.fleet == nil || s.fleet.IsJoinOptional || !control.MustJoinFleet(s.cfg) {
		return nil
	}
	err := s.runUnlessStopped(s.fleet.CheckAvailable)
	if !etcd.IsRetryable(err) {
		return err
	}
	var reason atomic.Pointer[string]
	reason.Store(new(err.Error()))
	stopServers, listenErr := s.serveWhileWaiting(func() string { return *reason.Load() })
	if listenErr != nil {
		return listenErr
	}
	defer stopServers()
	if err = s.retryJoin(err, s.fleet.CheckAvailable, func(text string) { reason.Store(&text) }); err != nil {
		s.removeAdminSocket()
	}
	return err
}

// serveWhileWaiting serves the admin socket and monitor.address until stop is called.
// Their sockets then stay bound, and openListeners reuses them.
func (s *startup) serveWhileWaiting(getReason func() string) (stop func(), err error) {
	temporaryServers := newControlServers(s.log)
	if address := s.cfg.Monitor.Address; address != "" {
		listeners, err := s.listeners.listenTCP("monitor.address", address)
		if err != nil {
			return nil, err
		}
		temporaryServers.add(monitor.NewStartingHandler(getReason), maxMonitorHeaderBytes, listeners...)
	}
	listener, err := s.openAdminSocket()
	if err != nil {
		return nil, err
	}
	temporaryServers.add(admin.NewStartingHandler(getReason, s.supervisor.requestStop), maxAdminHeaderBytes, listener)
	if err := s.publishAdminSocket(); err != nil {
		return nil, err
	}
	temporaryServers.start()
	return func() {
		select {
		case <-temporaryServers.stopAccepting():
		case <-time.After(finalResponseTimeout):
		}
		s.listeners.reuseOpened()
	}, nil
}

// retryJoin repeats attempt while its error is retryable. err is the result of the
// first attempt. onNewError is called each time the error's text changes.
func (c *components) retryJoin(err error, attempt func(context.Context) error, onNewError func(text string)) error {
	for lastText := ""; etcd.IsRetryable(err); {
		if text := err.Error(); text != lastText {
			lastText = text
			onNewError(text)
			c.log.Warn("waiting for etcd", "error", text)
		}
		c.supervisor.send(ipc.SupervisorMessage{WaitReason: lastText})
		err = c.runUnlessStopped(func(ctx context.Context) error {
			time.Sleep(joinRetryInterval)
			return attempt(ctx)
		})
	}
	return err
}

// runUnlessStopped handles the supervisor's commands while attempt runs. After a stop
// command it returns without waiting for attempt. The supervisor sends no upgrade
// commands to a generation that has not served.
func (c *components) runUnlessStopped(attempt func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- attempt(ctx) }()
	for {
		select {
		case err := <-result:
			return err
		case command, ok := <-c.supervisor.commands:
			if !ok || command.Stop != nil {
				return errStoppedBeforeServing
			}
			if command.ReopenLog != nil {
				c.reopenAccessLog()
			}
		}
	}
}
