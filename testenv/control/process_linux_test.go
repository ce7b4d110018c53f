package control_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

// withPIDNamespace makes a process PID 1, as in a container.
func withPIDNamespace(t *testing.T) testenv.Option {
	return testenv.WithAttributes(testenv.RequireNamespaces(t, syscall.CLONE_NEWPID, exec.Command(testenv.BuildBinary(t), "version")))
}

// listChildren returns the /proc directories of a process's children, including zombies.
func listChildren(t *testing.T, parentPID int) (directories []string) {
	paths, err := filepath.Glob("/proc/[0-9]*/status")
	expect.NoError(t, err)
	for _, path := range paths {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), fmt.Sprintf("\nPPid:\t%d\n", parentPID)) {
			directories = append(directories, filepath.Dir(path))
		}
	}
	return directories
}

func TestSupervisor_RunsAsPID1(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "", withPIDNamespace(t))
	expect.Equal(t, "the supervisor's PID", g.GetStatus().PID, 1)

	// This wrapper also leaves an orphan process, which PID 1 must reap.
	g.SwapBinary(testenv.WriteScript(t, fmt.Sprintf(`(true &); exec %s "$@"`, testenv.BuildBinary(t))))
	for generation := 2; generation <= 4; generation++ {
		g.Signal(syscall.SIGHUP)
		g.WaitForGenerations(generation)
	}
	testenv.WaitUntil(t, "all but the serving generation to be reaped", func() bool { return len(listChildren(t, g.PID())) == 1 })

	request := g.StartGet(origin, "/")
	g.Signal(syscall.SIGTERM)
	waitUntilListenerClosed(g)
	request.Finish()
	g.ExpectExit(0)
}

// openTerminal returns the master side of a new pseudoterminal, and an option that makes it a
// process's controlling terminal.
func openTerminal(t *testing.T) (*os.File, testenv.Option) {
	// Without O_NONBLOCK, Close would block on the read below and the terminal would never hang up.
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	expect.NoError(t, err)
	master := os.NewFile(uintptr(fd), "ptmx")
	t.Cleanup(func() { master.Close() })
	expect.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	expect.NoError(t, err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	expect.NoError(t, err)
	t.Cleanup(func() { tty.Close() })
	go io.Copy(io.Discard, master) //nolint:errcheck // returns when the terminal closes
	return master, func(cmd *exec.Cmd) {
		cmd.Stdin, cmd.Stdout = tty, tty
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	}
}

func TestSupervisor_HandlesTerminalSignals(t *testing.T) {
	t.Parallel()
	for cause, interrupt := range map[string]func(master *os.File) error{
		"SIGINT":                  func(master *os.File) error { _, err := master.WriteString("\x03"); return err },
		"the terminal was closed": (*os.File).Close,
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			master, withTerminal := openTerminal(t)
			g, origin := fixture.StartWithOrigin(t, "", withTerminal)
			oldRequest := g.StartGet(origin, "/")
			g.SignalGroup(syscall.SIGHUP) // while the terminal is open, SIGHUP starts an upgrade
			g.WaitForLog(`"retired"`)
			newRequest := g.StartGet(origin, "/")

			expect.NoError(t, interrupt(master))
			g.WaitForLog("stopping", cause)
			oldRequest.Finish()
			newRequest.Finish()
			g.ExpectExit(0)
		})
	}
}

func TestJournal_WriteFailureRejectsOnlyOperations(t *testing.T) {
	t.Parallel()
	a, b, c := testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b"), testenv.ServeSample(t, "c")
	g := fixture.Start(t, testenv.FormatAppPool(a.Addr, b.Addr, c.Addr))
	g.MustRun("drain", c.Addr)
	// With RLIMIT_FSIZE at 0, neither this generation nor its successors can write to a file.
	expect.NoError(t, unix.Prlimit(g.GetServingPID(), unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil))

	g.ExpectCommandError(1, "nothing was changed, because the journal could not be written", "drain", a.Addr)
	expect.Equal(t, "the state", g.GetUpstream(a.Addr).State, upstream.StateReady)
	g.Upgrade()
	expectServedBy(g, "a", "b")
}

// O_NONBLOCK is shared by every copy of a descriptor, in every process.
func TestUpgrade_KeepsListenersNonBlocking(t *testing.T) {
	t.Parallel()
	g := fixture.Start(t, testenv.FormatAppPool(testenv.ReserveAddr(t)))
	g.Upgrade()
	g.SwapBinary(testenv.WriteScript(t, "exit 1"))
	g.ExpectCommandError(1, "exit status 1", "upgrade")

	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", g.GetServingPID()))
	expect.NoError(t, err)
	socketCount := 0
	for _, path := range paths {
		target, _ := os.Readlink(path)
		info, err := os.ReadFile(strings.Replace(path, "/fd/", "/fdinfo/", 1))
		if err != nil || !strings.HasPrefix(target, "socket:") {
			continue
		}
		var position, flags int
		_, err = fmt.Sscanf(string(info), "pos: %d\nflags: %o", &position, &flags)
		expect.NoError(t, err)
		if socketCount++; flags&unix.O_NONBLOCK == 0 {
			t.Errorf("%s is blocking", path)
		}
	}
	expect.Greater(t, "the socket count", socketCount, 0)
}
