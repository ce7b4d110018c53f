// Bench compares ebbgate with nginx, HAProxy, Caddy and Traefik (its peers):
//
//	go run ./testenv/bench
//
// The proxy has one core. The clients and the origin server share another, which can saturate
// first, so the benchmark measures the proxy's CPU time for each request. The clients run in this
// process. They keep their connections between rounds, so a round can be short.
//
// The tables on standard output show the medians. One failed request fails the run.
// docs/benchmarks.md describes the method.
//
// BenchmarkFleet, which "go test" runs, measures a drain in a fleet.
//
// Bench needs Linux, two cores, and taskset, openssl and the peers on PATH.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

type options struct {
	Suite       string        `default:"requests" enum:"requests,latency,idle,handover,reload" help:"What to measure: CPU per request, latency, the cost of idle connections, the duration of an upgrade of ebbgate, or what reloads cost clients."`
	ConnCount   int           `name:"idle-connections" default:"8000" help:"Open connections, in the suites idle and handover."`
	Proxies     []string      `default:"${default_proxies}" enum:"${proxies}" help:"Which to measure, out of ${enum}. io_uring and epoll are ebbgate on that back end, one-core is ebbgate on the first of --proxy-cpu, and direct is no proxy."`
	Workloads   []string      `enum:"${workloads}" placeholder:"NAME" help:"Which to run instead of those of the suite, out of ${enum}."`
	Rounds      int           `default:"9" help:"Measurements of each proxy on each workload."`
	Duration    time.Duration `default:"200ms" help:"Length of a measurement."`
	Warmup      time.Duration `default:"50ms" help:"Load before each measurement."`
	Pause       time.Duration `default:"2s" help:"The wait after the last connection in the suite idle, and after each reload in the suite reload."`
	Connections int           `default:"64" help:"Concurrent client connections over HTTP/1.1."`
	ProxyCPU    cores         `default:"0" help:"The proxy's cores. It gets a worker or a thread for each."`
	LoadCPU     cores         `default:"1" help:"The cores of the clients and the origin. They may overlap with --proxy-cpu."`
	Ebbgate     []string      `type:"existingfile" placeholder:"FILE" help:"Measure this binary instead of building one. Given again, it adds the baselines ebbgate-2 and so on."`
	BaselineIO  string        `name:"baseline-io" enum:",io_uring,epoll" default:"" placeholder:"BACKEND" help:"The back end of those baselines, and of one-core. By default their config has no io key."`
	Relay       string        `placeholder:"COMMAND" help:"Also measure a TCP relay on 127.0.0.1. The command is split at spaces, and {listen} and {upstream} are replaced with port numbers."`
	Profile     string        `type:"path" placeholder:"DIR" help:"Write ebbgate's CPU profile of each workload to DIR/WORKLOAD.PROXY.prof."`
}

// Validate is called by kong.
func (o *options) Validate() error {
	switch {
	case o.Rounds < 1 || o.Connections < 1 || o.ConnCount < 1:
		return errors.New("--rounds, --connections and --idle-connections must be at least 1")
	case o.Duration <= 0:
		return errors.New("--duration must be positive")
	case (o.Suite == "handover" || len(o.Ebbgate) > 0) && len(filterByName(variants, o.Proxies)) == 0:
		return fmt.Errorf("the suite handover and --ebbgate need one of %s in --proxies", strings.Join(getNames(variants), ", "))
	case o.Relay != "" && (!strings.Contains(o.Relay, listenPlaceholder) || !strings.Contains(o.Relay, upstreamPlaceholder)):
		return fmt.Errorf("--relay must contain %s and %s", listenPlaceholder, upstreamPlaceholder)
	}
	return nil
}

// getWorkloads returns the workloads of --workloads, or else those of the suite.
func (o *options) getWorkloads() []workload {
	if len(o.Workloads) > 0 {
		return filterByName(workloads, o.Workloads)
	}
	return slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return w.MeasuresLatency != (o.Suite == "latency") })
}

func main() {
	var o options
	cli := kong.Parse(&o, kong.Description("Measures ebbgate's CPU time per request beside its peers'."), kong.Vars{
		"proxies":         strings.Join(getNames(proxies), ","),
		"default_proxies": strings.Join(getNames(slices.Concat([]program{ebbgate}, peers, []program{direct})), ","),
		"workloads":       strings.Join(getNames(workloads), ","),
	})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cli.FatalIfErrorf(run(ctx, o, os.Stdout, os.Stderr))
}

func getNames[T fmt.Stringer](items []T) (names []string) {
	for _, item := range items {
		names = append(names, item.String())
	}
	return names
}

func filterByName[T fmt.Stringer](items []T, selected []string) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !slices.Contains(selected, item.String()) })
}
