package worker

import (
	"context"
	"crypto/tls"
	"errors"
	"os"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain/control"
	"github.com/ebbgate/ebbgate/drain/fleet/etcd"
)

// withoutEtcdEnv is set to fleet.name if the gateway may serve before it has joined that fleet. It is
// an environment variable so that every generation inherits it. A flag would not work, because an
// earlier ebbgate version rejects unknown flags.
const withoutEtcdEnv = "EBBGATE_WITHOUT_ETCD"

// SetJoinOptional must be called in the supervisor before it starts a generation.
// If isOptional is true, the gateway serves from its journal while it cannot join
// the fleet in cfg.
func SetJoinOptional(cfg *config.Config, isOptional bool) error {
	if isOptional {
		return os.Setenv(withoutEtcdEnv, cfg.Fleet.Name)
	}
	return os.Unsetenv(withoutEtcdEnv)
}

// buildFleetConnector sets c.fleet if the config has a fleet.
func (c *components) buildFleetConnector(etcdTLS *tls.Config) (err error) {
	if !c.cfg.Fleet.IsEnabled() {
		return nil
	}
	c.fleet, err = etcd.NewConnector(etcd.Options{
		Config: c.cfg, TLS: etcdTLS, Version: c.version, Generation: c.supervisor.helloResponse.Generation, IO: c.io, Log: c.log,
		CookieSecrets: &c.cookieSecrets, IsJoinOptional: os.Getenv(withoutEtcdEnv) == c.cfg.Fleet.Name,
	})
	if err == nil {
		c.tls.WrapStorage(c.fleet.ShareStorage)
	}
	return err
}

// openController creates the controller and connects it to the fleet, if any. It waits for etcd only
// at a cold start. After an upgrade or a crash, a wait would delay clients, and the journal is recent
// enough to serve from.
func (c *components) openController(options control.Options) (*control.Controller, error) {
	if c.fleet == nil {
		return control.NewController(options)
	}
	options.Fleet = c.fleet
	controller, err := control.NewController(options)
	if err != nil {
		return nil, err
	}
	isColdStart := options.Reports == nil && c.supervisor.helloResponse.RestartReason == ""
	join := func(context.Context) error { return c.fleet.Start(controller.Replica(), isColdStart) }
	if err = join(context.Background()); isColdStart { // etcd may have failed again since waitForEtcd
		err = c.retryJoin(err, join, func(string) {})
	}
	if err == nil && !controller.IsRegistered() {
		c.log.Warn("serving from the journal without having joined the fleet; the fleet's drains do not wait for this gateway until it joins")
	}
	return controller, err
}

// leaveFleet is called by the leader, after the other generations have finished.
func (r *role) leaveFleet() {
	if r.fleet == nil {
		return
	}
	others, err := r.registry.PruneAndListGenerations()
	if err == nil && len(others) > 0 {
		err = errors.New("another generation is still running")
	}
	if err == nil {
		err = r.fleet.Leave(r.leader.controller.Replica())
	}
	if err != nil {
		r.log.Warn(`could not leave the fleet; its drains will list this member until it restarts or is removed with "ebbgate fleet forget"`, "error", err)
	}
}
