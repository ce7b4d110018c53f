package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/ebbgate/ebbgate/drain/admin"
)

// resourceUsage is a process's use of each resource.
type resourceUsage [len(resources)]int

const (
	resourceMemory = iota
	resourceGoroutines
	resourceDescriptors
)

// The allowances cover the normal variation of the heap and of idle connections.
var resources = [...]struct {
	name      string
	allowance int
}{
	resourceMemory:      {"KiB of memory", 6 << 10},
	resourceGoroutines:  {"goroutines", 20},
	resourceDescriptors: {"descriptors", 30},
}

const sampleInterval = 500 * time.Millisecond

// minSampleCount is the number of samples that a leak check needs. A process with fewer samples is
// still warming up.
const minSampleCount = int(30 * time.Second / sampleInterval)

// processSamples is the resource usage of one process over time.
type processSamples struct {
	role    string
	pid     int
	samples []resourceUsage
}

// getTrend returns the medians of the second quarter and the last quarter of the samples.
func (s *processSamples) getTrend() (early, late resourceUsage) {
	n := len(s.samples)
	return getMedian(s.samples[n/4 : n/2+1]), getMedian(s.samples[n*3/4:])
}

func getMedian(samples []resourceUsage) (median resourceUsage) {
	for r := range median {
		sorted := slices.SortedFunc(slices.Values(samples), func(a, b resourceUsage) int { return a[r] - b[r] })
		median[r] = sorted[len(sorted)/2][r]
	}
	return median
}

// leakChecker samples the resource usage of the supervisor and the serving generation.
type leakChecker struct {
	probe
	supervisors, generations []*processSamples
}

func newLeakChecker(binary string) (*leakChecker, error) {
	p, err := newProbe(binary)
	return &leakChecker{probe: p}, err
}

// start takes samples until stop is called. The samples must not be read until stop returns.
func (c *leakChecker) start(gateway *admin.Client) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for sleep(ctx, sampleInterval) == nil {
			if status, err := gateway.Status(ctx); err == nil {
				c.supervisors = c.addSample(c.supervisors, "supervisor", status.PID)
				c.generations = c.addSample(c.generations, "generation", getServingPID(status))
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func (c *leakChecker) addSample(processes []*processSamples, role string, pid int) []*processSamples {
	usage, err := c.measure(pid)
	if err != nil { // the process was just killed; checkGrowth fails if no sample succeeds
		return processes
	}
	if len(processes) == 0 || processes[len(processes)-1].pid != pid {
		processes = append(processes, &processSamples{role: role, pid: pid})
	}
	last := processes[len(processes)-1]
	last.samples = append(last.samples, usage)
	return processes
}

func (c *leakChecker) getLongLivedProcesses() []*processSamples {
	return slices.DeleteFunc(slices.Concat(c.supervisors, c.generations), func(process *processSamples) bool { return len(process.samples) < minSampleCount })
}

func (c *leakChecker) print(out io.Writer) {
	if len(c.getLongLivedProcesses()) == 0 {
		fmt.Fprintln(out, "\nNo process ran long enough for a leak check.")
		return
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintln(w, "\nGrowth from the second quarter of each process's lifetime to the last:")
	for _, process := range c.getLongLivedProcesses() {
		early, late := process.getTrend()
		fmt.Fprintf(w, "%s %d\t%v", process.role, process.pid, time.Duration(len(process.samples))*sampleInterval)
		for r, resource := range resources {
			fmt.Fprintf(w, "\t%d to %d %s", early[r], late[r], resource.name)
		}
		fmt.Fprintln(w)
	}
}

func (c *leakChecker) checkGrowth() (err error) {
	if len(c.supervisors) == 0 || len(c.generations) == 0 {
		return errors.New("the gateway's processes could not be measured")
	}
	for _, process := range c.getLongLivedProcesses() {
		early, late := process.getTrend()
		for r, resource := range resources {
			if late[r] > early[r]+resource.allowance {
				err = errors.Join(err, fmt.Errorf("%s %d grew from %d to %d %s", process.role, process.pid, early[r], late[r], resource.name))
			}
		}
	}
	return err
}
