package testenv

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/subprocess"
)

// An Option changes a command before it starts.
type Option func(*exec.Cmd)

// WithEnv adds NAME=value settings to the environment.
func WithEnv(settings ...string) Option {
	return func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, settings...) }
}

// WithArgs replaces the arguments.
func WithArgs(args ...string) Option {
	return func(cmd *exec.Cmd) { cmd.Args = append(cmd.Args[:1], args...) }
}

// WithAttributes sets the process's attributes, to give it a terminal or namespaces.
func WithAttributes(attributes syscall.SysProcAttr) Option {
	return func(cmd *exec.Cmd) { cmd.SysProcAttr = new(attributes) }
}

// Process is a program that a test started. When the test ends, the process and its descendants are
// killed.
type Process struct {
	t       testing.TB
	process *subprocess.Process
}

// Spawn starts cmd. It removes the inherited environment variables that could point ebbgate at a
// gateway or service outside the test. It keeps those of [ListMatrixSettings].
func Spawn(t testing.TB, cmd *exec.Cmd, options ...Option) *Process {
	t.Helper()
	cmd.Env = slices.Concat(slices.DeleteFunc(os.Environ(), affectsGateway), ListMatrixSettings(), cmd.Env)
	// The race detector otherwise sleeps for a second at exit.
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0")
	for _, option := range options {
		option(cmd)
	}
	process, err := subprocess.Start(cmd)
	failOnError(t, err)
	p := &Process{t: t, process: process}
	t.Cleanup(p.cleanUp)
	return p
}

func affectsGateway(setting string) bool {
	name, _, _ := strings.Cut(setting, "=")
	return strings.HasPrefix(name, "EBBGATE_") ||
		slices.Contains([]string{"STATE_DIRECTORY", "KUBERNETES_SERVICE_HOST", "NOTIFY_SOCKET"}, name)
}

func (p *Process) cleanUp() {
	p.Kill()
	if _, report, found := strings.Cut(p.Stderr(), "WARNING: DATA RACE"); found {
		p.t.Errorf("%v has a data race:%.8000s", p.process, report)
	}
	if !p.t.Failed() {
		return
	}
	if tail := p.process.Stderr.Tail(80); tail != "" {
		p.t.Logf("stderr of %v:\n%s", p.process, tail)
	}
	if tail := p.process.Stdout.Tail(15); tail != "" {
		p.t.Logf("stdout of %v:\n%s", p.process, tail)
	}
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.process.PID() }

// Stdout returns what has been written to standard output so far.
func (p *Process) Stdout() string { return p.process.Stdout.String() }

// Stderr returns what has been written to standard error so far.
func (p *Process) Stderr() string { return p.process.Stderr.String() }

// Signal sends sig to the process only.
func (p *Process) Signal(sig syscall.Signal) {
	p.t.Helper()
	failOnError(p.t, p.process.Signal(sig))
}

// SignalGroup sends sig to the process group.
func (p *Process) SignalGroup(sig syscall.Signal) {
	p.t.Helper()
	failOnError(p.t, p.process.SignalGroup(sig))
}

// Kill sends SIGKILL to the process and its descendants, and waits for them to exit.
func (p *Process) Kill() { p.process.Kill() }

// KillWithoutChildren sends SIGKILL to the process only, so its children become orphans.
func (p *Process) KillWithoutChildren() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	WaitUntil(p.t, "the process to exit", func() bool { return p.process.Signal(syscall.Signal(0)) != nil })
}

// HasExited reports whether the process and its descendants have exited.
func (p *Process) HasExited() bool { return p.process.HasExited() }

// Result is the output and exit code of a process.
type Result struct {
	Stdout, Stderr string
	ExitCode       int // -1 if a signal terminated the process
}

// String formats the result for a failure message.
func (r Result) String() string {
	return fmt.Sprintf("exit code %d\nstdout: %s\nstderr: %s", r.ExitCode, r.Stdout, r.Stderr)
}

// WaitForExit waits until the process and its descendants have exited.
func (p *Process) WaitForExit() Result {
	p.t.Helper()
	p.waitUntil("the process to exit", p.HasExited)
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), ExitCode: p.process.ExitCode()}
}

// ExpectExit is WaitForExit for a process that must end with that code.
func (p *Process) ExpectExit(code int) Result {
	p.t.Helper()
	result := p.WaitForExit()
	if result.ExitCode != code {
		p.t.Fatalf("%v exited with code %d, expected %d", p.process, result.ExitCode, code)
	}
	return result
}

// FindLogLines returns the lines on standard error that contain every substring.
func (p *Process) FindLogLines(substrings ...string) []string {
	return filterLines(&p.process.Stderr, substrings)
}

// WaitForLog waits for a line on standard error that contains every substring, and returns the first.
func (p *Process) WaitForLog(substrings ...string) string {
	p.t.Helper()
	return p.waitForLine(&p.process.Stderr, substrings)
}

// WaitForOutput is WaitForLog for standard output.
func (p *Process) WaitForOutput(substrings ...string) string {
	p.t.Helper()
	return p.waitForLine(&p.process.Stdout, substrings)
}

func (p *Process) waitForLine(output *subprocess.Output, substrings []string) string {
	p.t.Helper()
	p.waitUntil(fmt.Sprintf("a line with %q", substrings), func() bool { return len(filterLines(output, substrings)) > 0 })
	return filterLines(output, substrings)[0]
}

func filterLines(output *subprocess.Output, substrings []string) []string {
	return slices.DeleteFunc(output.Lines(), func(line string) bool {
		return slices.ContainsFunc(substrings, func(substring string) bool { return !strings.Contains(line, substring) })
	})
}

// waitUntil is [WaitUntil], but fails immediately if the process exits first.
func (p *Process) waitUntil(description string, condition func() bool) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	if err := p.process.WaitUntil(ctx, condition); err != nil {
		p.t.Fatalf("expected %s: %v", description, err)
	}
}
