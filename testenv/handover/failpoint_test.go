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

// A failpoint suspends the first process that reaches a named step. Only a binary built with
// -tags=faults has failpoints.
type failpoint struct {
	gateway *handoverFixture
	step    string
}

// installWithFailpoints is installFixture with a binary that has failpoints.
func installWithFailpoints(t *testing.T) *handoverFixture {
	f := installFixture(t)
	f.SwapBinary(buildWithFailpoints(t))
	return f
}

func buildWithFailpoints(t *testing.T) string { return testenv.BuildBinary(t, "-tags=faults") }

func (f *handoverFixture) enableFailpoint(step string) failpoint {
	fixture.WriteFile(f.T, filepath.Join(f.StateDir, "freeze-"+step), "")
	return failpoint{f, step}
}

// waitForProcess returns the PID of the process that has stopped at the failpoint.
func (f failpoint) waitForProcess() (pid int) {
	t, prefix := f.gateway.T, filepath.Join(f.gateway.StateDir, "frozen-"+f.step+"-")
	t.Helper()
	testenv.WaitUntil(t, "a process to freeze at "+f.step, func() bool {
		paths, _ := filepath.Glob(prefix + "*")
		if len(paths) == 0 {
			return false
		}
		pid, _ = strconv.Atoi(strings.TrimPrefix(paths[0], prefix))
		return strings.Contains(readProcFile(t, pid, "status"), "State:\tT")
	})
	return pid
}

// resumeProcess sends SIGCONT. The goroutine that reached the failpoint stays blocked until
// [failpoint.release] is called.
func (f failpoint) resumeProcess(pid int) {
	expect.NoError(f.gateway.T, syscall.Kill(pid, syscall.SIGCONT))
}

func (f failpoint) release(pid int) {
	f.resumeProcess(pid)
	expect.NoError(f.gateway.T, os.Remove(filepath.Join(f.gateway.StateDir, fmt.Sprintf("frozen-%s-%d", f.step, pid))))
}
