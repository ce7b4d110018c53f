package main

import (
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestLeakChecker_DetectsGrowthButNotSpikes(t *testing.T) {
	for r, resource := range resources {
		newProcesses := func(role string, level func(sample int) int) []*processSamples {
			process := &processSamples{role: role, samples: make([]resourceUsage, 2*minSampleCount)}
			for i := range process.samples {
				process.samples[i][r] = level(i)
			}
			return []*processSamples{process}
		}
		leak := func(i int) int { return 2 * i * resource.allowance / minSampleCount }
		spikes := func(i int) int { return i % 5 / 4 * i * resource.allowance }

		expect.NoError(t, (&leakChecker{supervisors: newProcesses("supervisor", spikes), generations: newProcesses("generation", spikes)}).checkGrowth())
		err := (&leakChecker{supervisors: newProcesses("supervisor", leak), generations: newProcesses("generation", leak)}).checkGrowth()
		expect.Contains(t, fmt.Sprint(err), "supervisor 0 grew", "generation 0 grew", resource.name)
	}
}
