package subprocess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/ebbgate/ebbgate/upstream/notify"
)

// Process is a running program. It has its own process group, which its descendants share.
type Process struct {
	Stdout, Stderr Output // empty if the exec.Cmd had its own writers

	cmd  *exec.Cmd
	done chan struct{}
}

// Start runs cmd as the leader of a new process group.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.Stderr
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Setpgid = !cmd.SysProcAttr.Setsid // Setsid already creates a new process group
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	cleanup, err := startCleanupProcess(`kill -s KILL -- "-$1"`, strconv.Itoa(p.PID()))
	if err != nil {
		return nil, errors.Join(err, p.SignalGroup(syscall.SIGKILL), cmd.Wait())
	}
	go p.reap(cleanup)
	return p, nil
}

func (p *Process) reap(cleanup *cleanupProcess) {
	_ = p.cmd.Wait()                   // ExitCode reports the result
	_ = p.SignalGroup(syscall.SIGKILL) // kills any remaining descendants
	close(p.done)
	cleanup.cancel()
}

// String returns the command line, without the program's directory.
func (p *Process) String() string {
	return strings.Join(append([]string{filepath.Base(p.cmd.Path)}, p.cmd.Args[1:]...), " ")
}

// PID returns the ID of the process, which is also the ID of its process group.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done returns a channel that is closed when the process, and every descendant that shares its output,
// has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// HasExited reports whether Done is closed.
func (p *Process) HasExited() bool { return notify.IsClosed(p.done) }

// ExitCode waits for Done. It returns -1 if a signal ended the process.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends sig to the process only, not to its group.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// SignalGroup sends sig to the whole group, as a terminal does.
func (p *Process) SignalGroup(sig syscall.Signal) error {
	if p.HasExited() {
		return os.ErrProcessDone // the PID may have been reused
	}
	return syscall.Kill(-p.PID(), sig)
}

// Kill sends SIGKILL to the whole group and waits for Done.
func (p *Process) Kill() {
	_ = p.SignalGroup(syscall.SIGKILL) // fails only if the group has already exited
	<-p.done
}

// WaitUntil polls condition until it returns true. It fails if the process exits or ctx is done first.
func (p *Process) WaitUntil(ctx context.Context, condition func() bool) error {
	for {
		hasExited := p.HasExited() // read first, so that condition sees the final output
		switch {
		case condition():
			return nil
		case hasExited:
			return fmt.Errorf("%v exited with code %d: %s", p, p.ExitCode(), p.Stderr.Tail(10))
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %v: %w", p, context.Cause(ctx))
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// WaitUntilListening waits until the TCP address accepts a connection.
func (p *Process) WaitUntilListening(ctx context.Context, addr string) error {
	return p.WaitUntil(ctx, func() bool {
		conn, err := net.DialTimeout("tcp", addr, time.Second)
		return err == nil && conn.Close() == nil
	})
}

// Output is a buffer for a process's output. It is safe for concurrent use.
type Output struct {
	mu   sync.Mutex
	text []byte
}

// Write implements [io.Writer].
func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text = append(o.text, p...)
	return len(p), nil
}

// String returns all of the output.
func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.text)
}

// Lines returns the lines that are complete.
func (o *Output) Lines() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	completeLines, _, found := bytes.CutLast(o.text, []byte("\n"))
	if !found {
		return nil
	}
	return strings.Split(string(completeLines), "\n")
}

// Tail returns the last lineCount complete lines.
func (o *Output) Tail(lineCount int) string {
	lines := o.Lines()
	return strings.Join(lines[max(0, len(lines)-lineCount):], "\n")
}
