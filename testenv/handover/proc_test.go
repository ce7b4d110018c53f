//go:build linux

package handover

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func readProcFile(t testing.TB, pid int, name string) string {
	t.Helper()
	return strings.TrimSpace(fixture.ReadFile(t, fmt.Sprintf("/proc/%d/%s", pid, name)))
}

// readProcStatusField returns a numeric field of /proc/PID/status.
func readProcStatusField(t testing.TB, pid int, name string) int {
	t.Helper()
	_, rest, _ := strings.Cut(readProcFile(t, pid, "status"), "\n"+name+":")
	value, err := strconv.Atoi(strings.Fields(rest)[0])
	expect.NoError(t, err)
	return value
}

// listOpenFiles returns the link target of each of a process's file descriptors.
func listOpenFiles(pid int) (targets []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// expectExecutable expects that the process is running the file at binary.
func expectExecutable(t testing.TB, pid int, binary string) {
	t.Helper()
	link := fmt.Sprintf("/proc/%d/exe", pid)
	running, err := os.Stat(link)
	expect.NoError(t, err)
	file, err := os.Stat(binary)
	expect.NoError(t, err)
	if !os.SameFile(running, file) {
		target, _ := os.Readlink(link)
		t.Fatalf("process %d runs %s, expected %s", pid, target, binary)
	}
}

// killProcess sends SIGKILL, and returns when the process has closed its files. It does not wait for
// the process to be reaped, because the parent may be suspended.
func killProcess(t testing.TB, pid int) {
	t.Helper()
	expect.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	testenv.WaitUntil(t, "the process to exit", func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		return err != nil || strings.Contains(string(status), "State:\tZ") && strings.Contains(string(status), "Threads:\t1\n")
	})
}
