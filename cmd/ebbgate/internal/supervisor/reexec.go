package supervisor

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/failpoint"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/process"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/statedir"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/supervisor/earlysignal"
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain/clock"
)

// reexec replaces the supervisor's code with the current generation's binary. It
// returns only if the supervisor already runs that binary, or the exec is not possible.
func (s *Supervisor) reexec(finishedUpgrade *upgrade) {
	path, ok := s.spec.getExecutablePath()
	if !ok || process.IsSameFile(path, process.ExecutablePath) {
		return
	}
	err := fmt.Errorf("the new release reads supervisor state format %d, and this one writes format %d", s.spec.ExecStateFormat, ipc.ExecStateFormat)
	if s.spec.ExecStateFormat == ipc.ExecStateFormat {
		err = s.execBinary(path, newExecState(s, finishedUpgrade))
	}
	s.log.Warn("the supervisor runs its old code until the gateway is restarted", "error", err)
}

// execBinary returns only on failure, after it has undone its preparations.
func (s *Supervisor) execBinary(path string, state *execState) error {
	file, err := createInheritableMemoryFile()
	if err != nil {
		return err
	}
	defer file.Close()
	s.flushLog()
	defer s.openLog()
	state.setDescriptorFlags(0)
	defer state.setDescriptorFlags(unix.FD_CLOEXEC)
	env := append(os.Environ(), earlysignal.ExecStateEnv+"="+strconv.Itoa(ipc.GetFD(file)))

	// JSON drops monotonic clock readings, and the wall clock may have been stepped.
	state.convertTimes(clock.Clock{}.ToWall)
	defer state.convertTimes(clock.Clock{}.ToMonotonic)

	failpoint.Hit("before-reexec")
	state.Signals = earlysignal.Suspend()
	defer earlysignal.Resume(state.Signals)
	if err := json.NewEncoder(file).Encode(state); err != nil {
		return err
	}
	failpoint.Hit("signals-suspended")
	return syscall.Exec(path, os.Args, env)
}

// IsReexec reports whether this process is a supervisor that has just re-executed
// itself. If so, the caller must call [ResumeAfterReexec] instead of [Run].
func IsReexec() bool { return os.Getenv(earlysignal.ExecStateEnv) != "" }

// ResumeAfterReexec restores the supervisor's state and continues [Run].
func ResumeAfterReexec() error {
	signal.Ignore(syscall.SIGPIPE)
	state, err := readExecState()
	if err != nil {
		return fmt.Errorf("read the supervisor's state after exec: %w", err)
	}
	s, err := restoreSupervisor(state)
	if err != nil {
		return fmt.Errorf("restore the supervisor's state after exec: %w", err)
	}
	process.SetName(s.binaryPath)
	s.openLog()
	s.log.Info("the supervisor runs the new binary", "version", s.currentChild.Version)
	for _, c := range s.children {
		s.restartTimers(c)
	}
	s.reapChildren()
	s.sendUpgradeResponses(state.FinishedUpgrade)
	// A SIGUSR1 may have been ignored during the exec. Reopening a log twice is harmless.
	earlysignal.Resume(append(state.Signals, syscall.SIGUSR1))
	s.permitExits()
	s.startPendingUpgrade()
	return s.runEventLoop()
}

// restartTimers replaces the timers for c that the exec destroyed.
func (s *Supervisor) restartTimers(c *child) {
	if !c.evictTime.IsZero() {
		s.startEvictTimer(c)
	}
	if c.wasAskedToStop() {
		s.startKillTimer(c)
	}
	if c.exitState == exitPermitted {
		s.startExitTimer(c)
	}
}

func newExecState(s *Supervisor, finishedUpgrade *upgrade) *execState {
	state := &execState{
		ID: s.id, BinaryPath: s.binaryPath, LogLevel: s.logConfig.Level, LogFormat: s.logConfig.Format, Terminal: s.terminalFDs,
		LockFD: ipc.GetFD(s.lockFile), ListenerFD: ipc.GetFD(s.listener), Activated: s.activatedListeners, Spec: s.spec,
		Children: s.children, CurrentIndex: slices.Index(s.children, s.currentChild), CrashTimes: s.crashTimes,
		FinishedUpgrade: finishedUpgrade, PendingUpgrade: s.upgrades.pending,
	}
	for _, c := range s.children {
		state.ChildFDs = append(state.ChildFDs, ipc.GetFD(c.conn))
	}
	return state
}

func readExecState() (*execState, error) {
	fd, err := strconv.Atoi(os.Getenv(earlysignal.ExecStateEnv))
	if err != nil {
		return nil, err
	}
	os.Unsetenv(earlysignal.ExecStateEnv)
	file := os.NewFile(uintptr(fd), "exec-state")
	defer file.Close()
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	state := new(execState)
	return state, json.NewDecoder(file).Decode(state)
}

// restoreSupervisor is the inverse of newExecState. It also starts watchChild for each child.
func restoreSupervisor(state *execState) (s *Supervisor, err error) {
	state.setDescriptorFlags(unix.FD_CLOEXEC)
	state.convertTimes(clock.Clock{}.ToMonotonic)
	s = newSupervisor(config.Log{Level: state.LogLevel, Format: state.LogFormat})
	s.id, s.binaryPath, s.terminalFDs, s.activatedListeners = state.ID, state.BinaryPath, state.Terminal, state.Activated
	s.children, s.currentChild, s.spec = state.Children, state.Children[state.CurrentIndex], state.Spec
	s.crashTimes, s.upgrades.pending = state.CrashTimes, state.PendingUpgrade
	if s.lockFile, err = statedir.RestoreLock(state.LockFD); err != nil {
		return nil, err
	}
	listener, err := ipc.OpenSocket(state.ListenerFD, net.FileListener)
	if err != nil {
		return nil, err
	}
	s.listener = listener.(*net.UnixListener)
	for i, c := range s.children {
		netConn, err := ipc.OpenSocket(state.ChildFDs[i], net.FileConn)
		if err != nil {
			return nil, err
		}
		conn := &ipc.SupervisorConn{UnixConn: netConn.(*net.UnixConn)}
		osProcess, _ := os.FindProcess(c.PID) // fails only on Windows
		c.conn, c.process = conn, osProcess
		go s.watchChild(c, conn, osProcess)
	}
	return s, nil
}

// convertTimes applies convert to every deadline and crash time.
func (e *execState) convertTimes(convert func(time.Time) time.Time) {
	for _, c := range e.Children {
		c.killTime, c.evictTime = convert(c.killTime), convert(c.evictTime)
	}
	for i, crashTime := range e.CrashTimes {
		e.CrashTimes[i] = convert(crashTime)
	}
}

// setDescriptorFlags sets or clears FD_CLOEXEC on every descriptor in e. It does not
// use duplicates, because closing a duplicate of LockFD would release the lock.
func (e *execState) setDescriptorFlags(flags int) {
	_, activatedFDs := e.Activated.List()
	_, specFDs := e.Spec.Files.List()
	for _, fd := range slices.Concat([]int{e.LockFD, e.ListenerFD}, e.ChildFDs, activatedFDs, specFDs) {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFD, flags) // fails only if fd is not open
	}
}
