package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain/admin"
)

// handoverResult is the measurement of one upgrade with many connections under load.
type handoverResult struct {
	duration                      time.Duration // from the command until the old generation exited
	worstLatency, baselineLatency time.Duration // the slowest request during the upgrade, and during the warm-up
}

// handoverStreamWorkloads have an open stream on each connection. The gRPC streams share their upstream
// connections, so their client connections move in groups.
var handoverStreamWorkloads = []workload{
	{name: "HTTP/2 over TLS, each with an open event stream", Method: http.MethodGet, Path: "/small", ResponseSize: kib, TLS: true, HTTP2: true, HasEventStream: true},
	{name: "HTTP/2 over TLS, each with an open gRPC stream", TLS: true, HTTP2: true, GRPC: true, Echo: true, HasOneStream: true},
}

// runHandover measures only ebbgate, because no other proxy hands over connections.
func (b *bench) runHandover(ctx context.Context, table io.Writer) error {
	for _, p := range b.getProxies(roleBuild) {
		fmt.Fprintf(table, "%s:\n\n%s", p.title, formatMarkdownTable([]string{
			"Connections", "Whole upgrade", "Slowest request of a round", "Slowest request of all rounds", "Slowest request without an upgrade",
		}, nil))
		for _, w := range append(b.getIdleWorkloads(), handoverStreamWorkloads...) {
			if err := b.writeHandoverRow(ctx, table, p, w); err != nil {
				return fmt.Errorf("%v, %v: %w", p, w, err)
			}
		}
		fmt.Fprintln(table)
	}
	_, err := fmt.Fprintf(table, "Medians of %d rounds with %d connections, on which %d clients send up to %d requests a second. "+
		"Both generations share CPU %v of %s.\n", b.Rounds, b.ConnCount, b.Connections, b.Connections*int(time.Second/requestInterval), b.ProxyCPU, getProcessorName())
	return err
}

func (b *bench) writeHandoverRow(ctx context.Context, table io.Writer, p program, w workload) error {
	var durations, worst, baseline []float64
	for range b.Rounds {
		m, err := b.measureHandover(ctx, p, w)
		if err != nil {
			return err
		}
		durations, worst, baseline = append(durations, m.duration.Seconds()*1000), append(worst, m.worstLatency.Seconds()*1000), append(baseline, m.baselineLatency.Seconds()*1000)
	}
	_, err := fmt.Fprintf(table, "| %v | %.0f ms | %.0f ms | %.0f ms | %.1f ms |\n", w, computeMedian(durations), computeMedian(worst), slices.Max(worst), computeMedian(baseline))
	return err
}

func (b *bench) measureHandover(ctx context.Context, p program, w workload) (m handoverResult, err error) {
	gateway, err := b.start(ctx, p, b.ProxyCPU, w)
	if err != nil {
		return m, err
	}
	defer gateway.stop()
	clients, err := connectAll(ctx, gateway, w, b.ConnCount)
	defer clients.closeAll()
	if err != nil {
		return m, err
	}
	if m.baselineLatency, err = b.measureMaxLatency(clients, func() error { time.Sleep(initialWarmupFactor * b.Warmup); return nil }); err != nil {
		return m, err
	}
	m.worstLatency, err = b.measureMaxLatency(clients, func() error {
		defer func(startTime time.Time) { m.duration = time.Since(startTime) }(time.Now())
		return upgradeAndWait(ctx, gateway)
	})
	return m, errors.Join(err, clients.checkAll())
}

func upgradeAndWait(ctx context.Context, gateway *server) error {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	initialProcesses, err := readCPUTimes(gateway.PID())
	if err != nil {
		return err
	}
	if _, err := admin.NewClient(filepath.Join(gateway.dir, "state", config.AdminSocketName), "").Upgrade(ctx, false); err != nil {
		return err
	}
	// Polling the admin API instead would use the gateway's CPU time.
	return gateway.WaitUntil(ctx, func() bool {
		processes, err := readCPUTimes(gateway.PID())
		return err == nil && len(processes) == len(initialProcesses)
	})
}

// requestInterval leaves most of the proxy's core idle, as on a typical production server.
const requestInterval = 10 * time.Millisecond

// measureMaxLatency sends requests on each connection in rotation while work runs. Some of the
// requests therefore use a connection that is being handed over.
func (b *bench) measureMaxLatency(c clientPool, work func() error) (time.Duration, error) {
	done := make(chan struct{})
	groups := slices.Collect(slices.Chunk(c, (len(c)+b.Connections-1)/b.Connections))
	slowest, errs := make([]time.Duration, len(groups)), make([]error, len(groups))
	var clients sync.WaitGroup
	for i, group := range groups {
		clients.Go(func() {
			for index := 0; errs[i] == nil; index++ {
				startTime := time.Now()
				errs[i] = group[index%len(group)].exchange()
				slowest[i] = max(slowest[i], time.Since(startTime))
				select {
				case <-time.After(requestInterval):
				case <-done:
					return
				}
			}
		})
	}
	err := work()
	close(done)
	clients.Wait()
	return slices.Max(slowest), errors.Join(append(errs, err)...)
}
