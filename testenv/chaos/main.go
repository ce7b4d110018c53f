// Chaos injects faults into a gateway under a mixed load. It checks the clients' results and the
// upstreams' logs against the guarantees:
//
//	go run ./testenv/chaos --seed 7 --duration 2m
//
// A run has these properties:
//
//   - The seed and the duration determine the faults, their order, and each client's requests.
//     They do not determine how those interleave.
//   - No client sends a request twice, and every byte of a response is checked.
//   - A request may fail only if a documented exception applies to it.
//   - The run fails if a guarantee was violated or never exercised, or if a process leaked.
//
// It needs Linux and iproute2's ss, and uses only loopback.
package main

import (
	"context"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/subprocess"
	"github.com/ebbgate/ebbgate/testenv/gobuild"
)

type options struct {
	Seed     uint64        `default:"${seed}" help:"Determines the faults and the requests. The default is a random one."`
	Duration time.Duration `default:"2m" help:"How long to run. Injecting every fault once takes about 30s."`
	Ebbgate  string        `type:"existingfile" placeholder:"FILE" help:"Test this binary instead of building one. It must not be stripped."`
	Log      string        `type:"path" placeholder:"FILE" help:"Write the gateway's own log to this file."`
	IO       string        `default:"${io}" enum:"alternate,auto,io_uring,epoll" help:"The back end for socket I/O. With alternate, each upgrade switches between io_uring and epoll. The default is $$EBBGATE_IO, or else alternate if io_uring is available."`
}

func main() {
	serveIfUpstream()
	var o options
	parser := kong.Parse(&o, kong.Name("chaos"), kong.Vars{"seed": strconv.Itoa(rand.IntN(1e6)), "io": getDefaultIO()})
	parser.FatalIfErrorf(o.run())
}

func (o options) run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if o.Ebbgate == "" {
		dir, err := subprocess.MakeTempDir()
		if err != nil {
			return err
		}
		defer dir.Close()
		o.Ebbgate = filepath.Join(dir.Path, "ebbgate")
		if err := gobuild.BuildGateway(o.Ebbgate); err != nil {
			return err
		}
	}
	return runChaos(ctx, o, os.Stdout)
}
