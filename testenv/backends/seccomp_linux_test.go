package backends

import (
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// filterEnv contains a seccompFilter in JSON. It makes the test binary install that filter and execute
// its arguments.
const filterEnv = "TESTENV_SECCOMP_FILTER"

func TestMain(m *testing.M) {
	if encoded := os.Getenv(filterEnv); encoded != "" {
		log.Fatal(execWithFilter(encoded, os.Args[1:]))
	}
	m.Run()
}

// A seccompFilter applies Action to the system calls in Numbers, and allows all others.
type seccompFilter struct {
	Action  uint32
	Numbers []uint32
}

const (
	returnEPERM  = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	returnENOSYS = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
)

var (
	allCalls     = []uint32{unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_REGISTER, unix.SYS_IO_URING_ENTER}
	registerCall = []uint32{unix.SYS_IO_URING_REGISTER}
	enterCall    = []uint32{unix.SYS_IO_URING_ENTER}
)

// withFilter runs a command and its descendants under filter.
func withFilter(t *testing.T, filter seccompFilter) testenv.Option {
	self, err := os.Executable()
	expect.NoError(t, err)
	encoded, err := json.Marshal(filter)
	expect.NoError(t, err)
	return func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = self, append([]string{self}, cmd.Args...)
		cmd.Env = append(cmd.Env, filterEnv+"="+string(encoded))
	}
}

func execWithFilter(encoded string, args []string) error {
	var filter seccompFilter
	if err := json.Unmarshal([]byte(encoded), &filter); err != nil {
		return err
	}
	instructions := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // loads the system call's number
	for _, number := range filter.Numbers {
		instructions = append(instructions,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: filter.Action})
	}
	instructions = append(instructions, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(instructions)), Filter: &instructions[0]}

	runtime.LockOSThread() // the filter applies only to this thread, which must therefore call exec
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return syscall.Exec(args[0], args, os.Environ())
}

func TestSeccomp_AutoFallsBackToEpoll(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		filter        seccompFilter
		expectedCause string
	}{
		"EPERM":             {seccompFilter{returnEPERM, allCalls}, "operation not permitted"},
		"ENOSYS":            {seccompFilter{returnENOSYS, allCalls}, "function not implemented (the process has a seccomp filter)"},
		"EPERM on register": {seccompFilter{returnEPERM, registerCall}, "operation not permitted (the process has a seccomp filter)"},
		"EPERM on enter":    {seccompFilter{returnEPERM, enterCall}, "operation not permitted (the process has a seccomp filter)"},
		"kill":              {seccompFilter{unix.SECCOMP_RET_KILL_PROCESS, allCalls}, "the seccomp filter forbids io_uring_setup"},
		"kill on register":  {seccompFilter{unix.SECCOMP_RET_KILL_PROCESS, registerCall}, "the seccomp filter forbids io_uring_register"},
		"kill on enter":     {seccompFilter{unix.SECCOMP_RET_KILL_PROCESS, enterCall}, "the seccomp filter forbids io_uring_enter"},
		"kill the thread":   {seccompFilter{unix.SECCOMP_RET_KILL_THREAD, allCalls}, "the seccomp filter forbids io_uring_setup"},
		"trap":              {seccompFilter{unix.SECCOMP_RET_TRAP, allCalls}, "the seccomp filter forbids io_uring_setup"},
	} {
		t.Run(name, func(t *testing.T) {
			if len(test.filter.Numbers) < len(allCalls) {
				testenv.RequireIOUring(t) // io_uring_setup would otherwise fail first
			}
			t.Parallel()
			g := startWithSample(t, config.IOAuto, withFilter(t, test.filter))
			g.expectServing()
			status := g.getServingIO()
			expect.Equal(t, "the back end", status.Backend, "epoll")
			expect.Contains(t, status.Reason, "io_uring is unavailable: ", test.expectedCause)
			g.Stop()
			expect.Len(t, "the log lines about the fallback", g.FindLogLines("using epoll", test.expectedCause), 1)
		})
	}
}

func TestSeccomp_UnrelatedFilterKeepsIOUring(t *testing.T) {
	testenv.RequireIOUring(t)
	t.Parallel()
	g := startWithSample(t, config.IOAuto, withFilter(t, seccompFilter{unix.SECCOMP_RET_KILL_PROCESS, []uint32{unix.SYS_ACCT}}))
	g.expectServing()
	expect.Equal(t, "the back end", g.getServingIO().Backend, "io_uring")
}

func TestSeccomp_RequiredIOUringFailsUpgradeAndStart(t *testing.T) {
	t.Parallel()
	for name, action := range map[string]uint32{"EPERM": returnEPERM, "kill": unix.SECCOMP_RET_KILL_PROCESS} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const message = "io: io_uring is unavailable: "
			filterOption := withFilter(t, seccompFilter{action, allCalls})
			g := startWithSample(t, config.IOEpoll, filterOption)
			socket := g.DialWebSocket("/socket")

			g.setIO(config.IOUring)
			g.ExpectCommandError(1, message, "upgrade")
			g.WaitForGenerations(1)
			socket.ExpectEcho("after the failed upgrade")
			g.expectServing()

			g.Kill()
			g.StartAsync(filterOption)
			expect.Contains(t, g.ExpectExit(1).Stderr, message, "io: auto")
		})
	}
}
