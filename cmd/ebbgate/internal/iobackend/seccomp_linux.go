package iobackend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/process"
)

// probeTimeout bounds the probe if a filter suspends it, as SECCOMP_RET_USER_NOTIF can.
const probeTimeout = 10 * time.Second

// probedCalls are the system calls of the io_uring back end.
var probedCalls = []struct {
	name   string
	number uintptr
}{
	{"io_uring_setup", unix.SYS_IO_URING_SETUP},
	{"io_uring_register", unix.SYS_IO_URING_REGISTER},
	{"io_uring_enter", unix.SYS_IO_URING_ENTER},
}

// hasSeccompFilter does not use PR_GET_SECCOMP, because a filter may forbid prctl too.
func hasSeccompFilter() bool {
	status, _ := os.ReadFile("/proc/self/status")
	return bytes.Contains(status, fmt.Appendf(nil, "\nSeccomp:\t%d\n", unix.SECCOMP_MODE_FILTER))
}

// checkSeccompFilter returns nil if this process can make the io_uring system calls without being
// killed. The calls may still fail. A filter cannot be read without privileges, so a child process
// inherits the filter and makes the calls.
func checkSeccompFilter() error {
	if !hasSeccompFilter() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, process.ExecutablePath, ProbeCommand).Output()
	switch startedCalls := bytes.Fields(output); {
	case err == nil:
		return nil
	case len(startedCalls) > 0:
		return fmt.Errorf("the seccomp filter forbids %s", startedCalls[len(startedCalls)-1])
	default:
		return fmt.Errorf("could not test the seccomp filter: %w", err)
	}
}

// RunProbe makes each io_uring system call, after it has printed the call's name. If a seccomp filter
// kills or traps a call, RunProbe fails or the process terminates.
func RunProbe() error {
	// This prevents a core dump on SIGSYS, and the crash report that a system would create from it.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	threadID, done := make(chan int), make(chan struct{})
	go makeProbedCalls(threadID, done)
	// SECCOMP_RET_KILL_THREAD ends only the calling thread, and the Go runtime does not detect that.
	for id := <-threadID; isThreadAlive(id); {
		select {
		case <-done:
			return nil
		case <-time.After(time.Millisecond):
		}
	}
	return errors.New("the seccomp filter killed the calling thread")
}

func makeProbedCalls(threadID chan<- int, done chan<- struct{}) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread() // the thread would otherwise exit with this goroutine
	threadID <- unix.Gettid()
	for _, call := range probedCalls {
		fmt.Println(call.name)
		// The first argument is invalid both as an entry count and as a descriptor, so the call has no effect.
		_, _, _ = unix.Syscall6(call.number, ^uintptr(0), 0, 0, 0, 0, 0)
	}
	close(done)
}

// isThreadAlive also checks the state, because a main thread remains as a zombie until its process exits.
func isThreadAlive(id int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/self/task/%d/status", id))
	return err == nil && !bytes.Contains(status, []byte("\nState:\tZ"))
}
