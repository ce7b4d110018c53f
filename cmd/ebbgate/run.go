// Each upstream of a deploy is a query parameter, and net/url accepts only 10,000 by default.
//go:debug urlmaxqueryparams=100000

package main

import (
	"cmp"
	"errors"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/iobackend"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/supervisor"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/worker"
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/drain/fleet/etcd"
	"github.com/ebbgate/ebbgate/proxy/edgetls"
	"github.com/ebbgate/ebbgate/upstream/discovery"
)

// configSourceFlags select the source of the config: a file, or flags.
type configSourceFlags struct {
	Config         string   `short:"c" placeholder:"FILE" help:"The config file. The default is ./ebbgate.yaml, then /etc/ebbgate/ebbgate.yaml."`
	Listen         []string `placeholder:"ADDR" sep:"none" help:"Without a file: an address to listen on, such as :8080."`
	Upstream       []string `placeholder:"ADDR" sep:"none" help:"Without a file: an upstream of the pool \"default\"."`
	ExtraUpstreams []string `arg:"" optional:"" name:"addr" help:"More upstreams, after --upstream."`
}

func (f configSourceFlags) loadConfig() (*config.Config, error) {
	switch hasInlineConfig := len(f.Listen)+len(f.Upstream) > 0; {
	case len(f.ExtraUpstreams) > 0 && len(f.Upstream) == 0:
		return nil, errors.New("unexpected argument " + f.ExtraUpstreams[0] + "; name a file with --config, or upstreams with --upstream")
	case hasInlineConfig && f.Config != "":
		return nil, errors.New("pass either --config, or --listen and --upstream")
	case hasInlineConfig:
		return config.FromFlags(f.Listen, append(f.Upstream, f.ExtraUpstreams...))
	}
	path := cmp.Or(f.Config, findDefaultConfig())
	if path == "" {
		return nil, errors.New("there is no ebbgate.yaml in the current directory; pass --config FILE, or try --listen :8080 --upstream 127.0.0.1:3000")
	}
	return config.Load(path)
}

// loadAndCheckConfig loads the config, and also validates the files that it refers to.
func (f configSourceFlags) loadAndCheckConfig() (*config.Config, error) {
	cfg, err := f.loadConfig()
	if err == nil {
		_, err = admin.LoadCredentials(cfg.Admin)
	}
	if err == nil {
		err = checkTLSFiles(cfg)
	}
	if err == nil {
		err = discovery.CheckConfig(cfg)
	}
	if err != nil {
		return nil, usageError{err}
	}
	return cfg, nil
}

func checkTLSFiles(cfg *config.Config) error {
	manager, err := edgetls.Load(cfg, hclog.NewNullLogger())
	if err == nil {
		_, err = etcd.LoadTLSConfig(cfg, manager.LoadClientConfig)
	}
	return err
}

type runCmd struct {
	configSourceFlags
	WithoutEtcd bool `help:"In a fleet, serve from the journal if etcd is unavailable, and join later. Drains may have completed without this gateway."`
}

func (c runCmd) Run() error {
	if supervisor.IsReexec() {
		return supervisor.ResumeAfterReexec()
	}
	cfg, err := c.loadAndCheckConfig()
	if err != nil {
		return err
	}
	if err := worker.SetJoinOptional(cfg, c.WithoutEtcd); err != nil {
		return err
	}
	return supervisor.Run(cfg, buildGenerationArgs(cfg))
}

// generationCmd is the hidden command that runs a generation. The supervisor uses it to start the
// first generation, and each generation uses it to start its successor. Every later ebbgate version
// must therefore accept the arguments from buildGenerationArgs.
type generationCmd struct{ configSourceFlags }

func (c generationCmd) Run() error { return worker.Run(c.loadOrParseConfig, getVersion()) }

func (c generationCmd) loadOrParseConfig(content []byte) (*config.Config, error) {
	if content == nil {
		return c.loadConfig()
	}
	return config.Parse(c.Config, content)
}

// probeSeccompCmd is the hidden command [iobackend.ProbeCommand].
type probeSeccompCmd struct{}

func (probeSeccompCmd) Run() error { return iobackend.RunProbe() }

// buildGenerationArgs returns the arguments that make a generation load cfg. Paths are
// absolute, because a generation's working directory is state_dir.
func buildGenerationArgs(cfg *config.Config) []string {
	args := []string{"generation"}
	if cfg.Path != "" {
		return append(args, "--config", cfg.Path)
	}
	for _, l := range cfg.Listeners {
		args = append(args, "--listen="+l.Address)
	}
	for _, address := range cfg.Pools[0].Upstreams {
		args = append(args, "--upstream="+address.String())
	}
	return args
}
