package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"
)

// idleResult is the cost of idle keep-alive connections.
type idleResult struct {
	kibPerConn float64 // the growth of resident memory
	cpuPercent float64 // of one core
}

// runIdle reports the resident memory that each idle or slow connection adds, and the CPU time that an idle proxy uses.
func (b *bench) runIdle(ctx context.Context, table io.Writer) error {
	slowReaders := workload{
		name: "HTTP/1.1, reading 8 MiB at 100 KiB/s", Method: http.MethodGet, Path: "/huge", ResponseSize: hugeSize, ClientSpeed: 100 * kib, Clients: b.Connections,
	}
	header, measured := []string{"Connections"}, append(b.getIdleWorkloads(), slowReaders)
	var memoryRows, cpuRows [][]string
	for _, w := range measured {
		memoryRows, cpuRows = append(memoryRows, []string{w.name}), append(cpuRows, []string{w.name})
	}
	for _, p := range b.getProxies(roleBuild, rolePeer) {
		header = append(header, p.title)
		for i, w := range measured {
			var memory, cpu []float64
			for range b.Rounds {
				r, err := b.measureIdle(ctx, p, w)
				if err != nil {
					return fmt.Errorf("%v, %v: %w", p, w, err)
				}
				memory, cpu = append(memory, r.kibPerConn), append(cpu, r.cpuPercent)
			}
			memoryRows[i] = append(memoryRows[i], formatNumber(computeMedian(memory))+" KiB")
			cpuRows[i] = append(cpuRows[i], formatMedian("%.3f%%", cpu))
		}
	}
	_, err := fmt.Fprintf(table, "Resident memory for each connection:\n\n%s\nCPU time, as a share of one core:\n\n%s\n"+
		"Medians of %d rounds. Memory was sampled %v after the last of %d connections, and CPU time over the next %v.\n",
		formatMarkdownTable(header, memoryRows), formatMarkdownTable(header, cpuRows[:len(measured)-1]), b.Rounds, b.Pause, b.ConnCount, b.Pause/2)
	return err
}

func (b *bench) measureIdle(ctx context.Context, p program, w workload) (r idleResult, err error) {
	proxy, err := b.start(ctx, p, b.ProxyCPU, w)
	if err != nil {
		return r, err
	}
	defer proxy.stop()
	// The first connections load code and fill buffer pools. That memory is not a per-connection cost.
	for end := time.Now().Add(initialWarmupFactor * b.Warmup); time.Now().Before(end); {
		warmupClients, err := connectAll(ctx, proxy, w, b.Connections)
		warmupClients.closeAll()
		if err != nil {
			return r, err
		}
	}
	before, err := readResidentBytes(proxy.PID())
	if err != nil {
		return r, err
	}
	idleClients, err := connectAll(ctx, proxy, w, w.Clients)
	defer idleClients.closeAll()
	if err != nil {
		return r, err
	}
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	if w.ClientSpeed > 0 {
		idleClients.startExchanges(interrupt)
	}
	if err := sleep(ctx, b.Pause); err != nil {
		return r, err
	}
	after, err := readResidentBytes(proxy.PID())
	if err != nil {
		return r, err
	}
	if r.kibPerConn = float64(after-before) / kib / float64(w.Clients); w.ClientSpeed > 0 {
		return r, nil
	}
	startTime := time.Now()
	cpu, err := proxy.measureCPU(func() error { return sleep(ctx, b.Pause/2) })
	r.cpuPercent = 100 * cpu.Seconds() / time.Since(startTime).Seconds()
	return r, errors.Join(err, idleClients.checkAll())
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// readResidentBytes returns the total resident memory of a process group.
func readResidentBytes(processGroupID int) (total int, err error) {
	members, err := readCPUTimes(processGroupID)
	if err != nil {
		return 0, err
	}
	for pid := range members {
		statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
		if err != nil {
			return 0, err
		}
		var size, resident int
		if _, err := fmt.Sscan(string(statm), &size, &resident); err != nil {
			return 0, err
		}
		total += resident * os.Getpagesize()
	}
	return total, nil
}
