package main

import (
	"errors"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// measureCPU returns the CPU time, user and system, that a process group uses
// while work runs.
func measureCPU(processGroupID int, work func() error) (time.Duration, error) {
	before, err := readCPUTimes(processGroupID)
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := readCPUTimes(processGroupID)
	if err != nil {
		return 0, err
	}
	for pid := range before {
		if _, isAlive := after[pid]; !isAlive {
			return 0, errors.New("a process of the proxy exited, so its CPU time is unknown")
		}
	}
	var cpuTime time.Duration
	for pid, total := range after {
		cpuTime += total - before[pid]
	}
	return cpuTime, nil
}

// readCPUTimes reads the CPU clock of each process in the process group. That clock counts
// nanoseconds, unlike /proc/PID/stat, and includes exited threads, unlike schedstat.
func readCPUTimes(processGroupID int) (map[int]time.Duration, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	times := map[int]time.Duration{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		var clock unix.Timespec
		if processGroup, _ := unix.Getpgid(pid); processGroup == processGroupID && unix.ClockGettime(getCPUClockID(pid), &clock) == nil {
			times[pid] = time.Duration(clock.Nano())
		}
	}
	return times, nil
}

// getCPUClockID implements Linux's clock_getcpuclockid(3).
func getCPUClockID(pid int) int32 {
	const cpuClockSched = 2
	return int32(^pid<<3 | cpuClockSched)
}

// readOwnCPUTime returns the CPU time of this process.
func readOwnCPUTime() time.Duration {
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &clock) // fails only for an invalid clock
	return time.Duration(clock.Nano())
}
