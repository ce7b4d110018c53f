package worker

import (
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/iobackend"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/migration"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/monitor"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/process"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/statedir"
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/drain/events"
	"github.com/ebbgate/ebbgate/drain/fleet/etcd"
	"github.com/ebbgate/ebbgate/proxy"
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/assets"
	"github.com/ebbgate/ebbgate/proxy/edgetls"
	"github.com/ebbgate/ebbgate/proxy/healthcheck"
	"github.com/ebbgate/ebbgate/proxy/stats"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/discovery"
)

// components are the long-lived parts of a generation. No field is reassigned after
// startGeneration returns, so any goroutine may read them.
type components struct {
	// Set by Run.
	supervisor *supervisorConn
	version    string
	startTime  time.Time
	cfg        *config.Config
	log        hclog.Logger

	// Set by build.
	binaryInfo    os.FileInfo // the binary's metadata at startup; nil if the file was missing
	io            drain.IOStatus
	upgrader      *upgrader
	accessLog     *accesslog.Logger
	tls           *edgetls.Manager
	fleet         *etcd.Connector // nil for a standalone gateway
	pools         *upstream.Set
	counters      stats.Registry // this generation's requests
	assets        *assets.Manager
	proxy         *proxy.Server
	sender        *migration.Sender
	limits        *sharedLimits
	cookieSecrets cookieSecrets

	// Set by startGeneration.
	controlServers *controlServers
	credentials    admin.Credentials
	addresses      admin.Addresses
	registry       *statedir.Registry

	// These are ready to use as zero values, and are safe for concurrent use.
	status     lifecycleStatus
	events     events.Log
	aggregator monitor.CounterAggregator // all generations' requests
}

// build creates the components that depend only on the config. It binds no address.
func (c *components) build() (err error) {
	if !statedir.IsCurrent(c.cfg.StateDir) {
		return fmt.Errorf("state_dir has changed to %s, which requires a restart", c.cfg.StateDir)
	}
	c.identifyBinary()
	if c.io, err = iobackend.Select(c.cfg.IO, c.log); err != nil {
		return err
	}
	if c.upgrader, err = newUpgrader(c.supervisor.helloResponse.BinaryPath, c.cfg.Upgrade.Timeout); err != nil {
		return err
	}
	if c.accessLog, err = accesslog.Open(c.cfg.Log, c.log); err != nil {
		return err
	}
	if c.tls, err = edgetls.Load(c.cfg, c.log); err != nil {
		return err
	}
	etcdTLS, err := etcd.LoadTLSConfig(c.cfg, c.tls.LoadClientConfig)
	if err != nil {
		return err
	}
	if err := discovery.CheckConfig(c.cfg); err != nil {
		return err
	}
	if err := c.buildFleetConnector(etcdTLS); err != nil {
		return err
	}
	if err := c.tls.Open(); err != nil {
		return err
	}
	c.pools = upstream.New(c.cfg, upstream.Options{
		Log: c.log, Prober: healthcheck.Prober{TLS: c.tls.GetUpstreamConfig}, OnEvent: c.recordUpstreamEvent, OnTLSChange: c.tls.ReplaceUpstreamConfig,
	})
	c.cookieSecrets.pools, c.cookieSecrets.log = c.pools, c.log
	c.counters = stats.NewRegistry(c.cfg)
	c.assets = assets.NewManager(c.cfg, c.pools, c.tls.GetUpstreamConfig, c.log)
	c.proxy, err = proxy.New(c.cfg, c.pools, proxy.Options{
		Log: c.log, AccessLog: c.accessLog, Counters: c.counters, TLS: c.tls, Assets: c.assets, OnFailure: c.recordRequestFailure,
	})
	if err != nil {
		return err
	}
	c.sender = migration.NewSender(c.proxy, c.log)
	c.limits = &sharedLimits{clients: c.proxy.NewLimitSharing(), slots: c.pools.Slots()}
	return nil
}

// identifyBinary sets binaryInfo. After a crash, the supervisor starts the generation
// from a descriptor, so the running binary may differ from the file at BinaryPath.
func (c *components) identifyBinary() {
	helloResponse := c.supervisor.helloResponse
	c.binaryInfo, _ = os.Stat(helloResponse.BinaryPath)
	if runningInfo, err := os.Stat(process.ExecutablePath); err == nil && helloResponse.RestartReason != "" {
		c.binaryInfo = runningInfo
		process.SetName(helloResponse.BinaryPath)
	}
}

// The remaining methods are part of the servers interface, which documents them.

func (c *components) disableKeepAlive() { c.proxy.DisableKeepAlive() }

func (c *components) shutDownProxy(deadline time.Time) { c.proxy.Shutdown(deadline) }

func (c *components) stopAccepting() (controlIdle <-chan struct{}) {
	c.proxy.StopAccepting()
	return c.controlServers.stopAccepting()
}

func (c *components) stopCertificateRenewal() { c.tls.StopMaintenance() }

func (c *components) startHandover() (initialTransferDone <-chan struct{}) { return c.sender.Start() }

func (c *components) getConnectionCounts() (movedCount int, remaining proxy.Stats) {
	remaining = c.proxy.Stats() // read first, so that a connection that is moving is counted at least once
	return c.sender.MovedCount(), remaining
}

func (c *components) reopenAccessLog() {
	if err := c.accessLog.Reopen(); err != nil {
		c.log.Error("could not reopen the access log", "error", err)
	} else {
		c.log.Info("reopened the access log")
	}
}
