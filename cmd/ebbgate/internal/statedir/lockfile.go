package statedir

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/drain/clock"
)

// The locks are POSIX record locks rather than flock(2) locks, because the kernel
// reports the PID that holds a record lock. A PID written into a file may have
// been reused, or may belong to another PID namespace.
//
// Closing any descriptor of a file releases the process's record lock on it. A
// process must therefore never call getLockOwner for a lock that it holds.

// lockPollInterval is how often lockFile retries. F_SETLKW would avoid polling,
// but it has no timeout.
const lockPollInterval = 5 * time.Millisecond

var errLocked = errors.New("is locked by another process")

// lockFile locks path, waiting up to timeout for another process to release it.
// Closing the file releases the lock.
func lockFile(path string, timeout time.Duration) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for stopwatch := new(clock.Stopwatch); ; time.Sleep(lockPollInterval) {
		err = tryLock(file)
		if err == nil {
			return file, nil
		}
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			if stopwatch.Poll() < timeout {
				continue
			}
			err = errLocked
		}
		file.Close()
		return nil, fmt.Errorf("%s %w", path, err)
	}
}

func tryLock(file *os.File) error {
	return unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

// getLockOwner reports whether path is locked, and by which process. pid is 0 if
// that process is in another PID namespace.
func getLockOwner(path string) (pid int, isLocked bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, false, err
	}
	defer file.Close()
	query := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &query); err != nil {
		return 0, false, fmt.Errorf("query the lock on %s: %w", path, err)
	}
	return max(int(query.Pid), 0), query.Type != unix.F_UNLCK, nil
}

// killLockOwner kills the process that holds the lock on path, if there is one.
func killLockOwner(path string) error {
	pid, isLocked, err := getLockOwner(path)
	if err != nil || !isLocked {
		return err
	}
	if pid == 0 {
		return fmt.Errorf("the process that holds %s is in another PID namespace", path)
	}
	// FindProcess opens a pidfd. If pid still holds the lock afterwards, the pidfd
	// refers to the lock's owner and not to a later process with the same PID.
	owner, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer owner.Release() //nolint:errcheck // fails only on Windows
	if currentPID, isLocked, err := getLockOwner(path); err != nil || !isLocked || currentPID != pid {
		return err
	}
	return owner.Kill()
}
