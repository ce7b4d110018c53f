// Ebbgate is an edge reverse proxy that loses no requests during a deploy.
//
// This package defines the commands and their flags, with one file for each command, and prints their
// results. kong derives command and flag names from Go field names, so a renamed field needs a name
// tag.
package main

import (
	"fmt"
	"os"

	"github.com/alecthomas/kong"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/terminal"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/proxy/logsink"
)

type commands struct {
	Demo       demoCmd       `cmd:"" help:"Restart upstreams, kill one and upgrade a gateway under load, and report the clients' results."`
	Run        runCmd        `cmd:"" help:"Run the gateway."`
	Check      checkCmd      `cmd:"" help:"Validate the config, without using the network or a running gateway."`
	Status     statusCmd     `cmd:"" help:"Show the generations (worker processes), the upstreams and the active operations."`
	Drain      drainCmd      `cmd:"" help:"Stop sending requests to upstreams in every pool, and wait until they are safe to stop."`
	Undrain    undrainCmd    `cmd:"" help:"Cancel drains, and wait until the upstreams are ready."`
	Add        addCmd        `cmd:"" help:"Add upstreams to a pool, and wait until they are ready."`
	Remove     removeCmd     `cmd:"" help:"Remove upstreams from a pool, and wait until the pool's requests to them have finished."`
	Deploy     deployCmd     `cmd:"" help:"Replace a pool's upstreams once the new ones are healthy, and wait until the old ones are safe to stop."`
	Promote    promoteCmd    `cmd:"" help:"End the bake of a pool's canary now, send all requests to the new set, and wait as deploy does."`
	Rollback   rollbackCmd   `cmd:"" help:"Undo a pool's last deploy."`
	Roll       rollCmd       `cmd:"" help:"Drain, restart and undrain each of a pool's upstreams in turn."`
	Pause      pauseCmd      `cmd:"" help:"Queue a pool's new requests, and wait until its in-flight requests have finished."`
	Resume     resumeCmd     `cmd:"" help:"End a pool's pause, and forward its queued requests."`
	Upgrade    upgradeCmd    `cmd:"" aliases:"reload" help:"Switch to the binary and config on disk, without losing a request."`
	Stop       stopCmd       `cmd:"" help:"Shut the gateway down gracefully, and wait until its requests have finished."`
	Events     eventsCmd     `cmd:"" help:"Show recent operations, state changes and failed requests."`
	Fleet      fleetCmd      `cmd:"" help:"Manage the fleet: the gateways that share operations through etcd."`
	Version    versionCmd    `cmd:"" help:"Show this binary's version."`
	Completion completionCmd `cmd:"" help:"Print a shell completion script."`

	Complete     completeCmd     `cmd:"" hidden:""`
	Generation   generationCmd   `cmd:"" hidden:""`
	ProbeSeccomp probeSeccompCmd `cmd:"" hidden:""`
	DemoUpstream demoUpstreamCmd `cmd:"" hidden:""`
}

func main() {
	if err := runCommand(os.Args[1:]); err != nil {
		if !hasErrorType[printedError](err) {
			printError(err)
		}
		os.Exit(getExitCode(err))
	}
}

func printError(err error) {
	// A write to the sink blocks only for a limited time, so the gateway can exit even if nothing
	// reads its standard error.
	stderr := logsink.New(os.Stderr)
	fmt.Fprintln(stderr, "ebbgate:", terminal.EscapeLines(err.Error()))
	stderr.Close()
}

func runCommand(args []string) error {
	parser := kong.Must(new(commands),
		kong.Name("ebbgate"),
		kong.Description("An edge reverse proxy that loses no requests during a deploy."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Vars{
			"health_timeout": admin.HealthTimeout.String(), "pause_limit": admin.PauseLimit.String(),
			"latency_ratio": fmt.Sprint(drain.DefaultLatencyRatio), "latency_margin": drain.DefaultLatencyMargin.String(),
			"client_error_margin": fmt.Sprint(drain.DefaultClientErrorMargin),
		})
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		return usageError{fmt.Errorf("%w; see --help", err)}
	}
	return command.Run()
}
