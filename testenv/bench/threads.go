package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// threadTimes holds the CPU time of each thread of a process group, by the path of its schedstat file.
type threadTimes map[string]time.Duration

// readThreadTimes omits the threads that exit while it runs.
func readThreadTimes(processGroupID int) threadTimes {
	times := threadTimes{}
	processes, _ := readCPUTimes(processGroupID) // measureCPU reports this error
	for pid := range processes {
		paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid)) // fails only for an invalid pattern
		for _, path := range paths {
			var nanoseconds int64
			if text, err := os.ReadFile(path); err == nil {
				_, _ = fmt.Sscan(string(text), &nanoseconds)
				times[path] = time.Duration(nanoseconds)
			}
		}
	}
	return times
}

// countBusySince returns the number of threads that used over a fifth of totalCPU.
func (t threadTimes) countBusySince(before threadTimes, totalCPU time.Duration) (count int) {
	for path, used := range t {
		if used-before[path] > totalCPU/5 {
			count++
		}
	}
	return count
}
