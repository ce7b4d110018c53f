package iobackend

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// addCause adds to an io_uring error the system setting that probably caused it, because the errno
// alone does not identify that setting.
func addCause(err error) error {
	isDenied := errors.Is(err, unix.EPERM)
	sysctl, _ := os.ReadFile("/proc/sys/kernel/io_uring_disabled") // the file exists since Linux 6.6
	var limit unix.Rlimit
	switch disabled := strings.TrimSpace(string(sysctl)); {
	case isDenied && disabled != "" && disabled != "0":
		return fmt.Errorf("%w (kernel.io_uring_disabled is %s)", err, disabled)
	case (isDenied || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EACCES)) && hasSeccompFilter():
		return fmt.Errorf("%w (the process has a seccomp filter)", err)
	case errors.Is(err, unix.ENOMEM) && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && limit.Cur != unix.RLIM_INFINITY:
		return fmt.Errorf("%w (the locked-memory limit is %d KiB)", err, limit.Cur>>10)
	}
	return err
}
