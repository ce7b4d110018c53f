package socket

import (
	"syscall"
	_ "unsafe" // for go:linkname

	"golang.org/x/sys/unix"
)

// The Go runtime keeps these two functions available to other modules (go.dev/issue/67401).
//
// syscall.Syscall is no substitute, because it keeps the processor for up to 20 ms. Neither is a wait
// in Go's poller: a ring can notify that only through an eventfd, which the kernel may delay by as long.

//go:linkname enterBlockingSyscall runtime.entersyscallblock
func enterBlockingSyscall()

//go:linkname exitSyscall runtime.exitsyscall
func exitSyscall()

// callWaiting makes a system call that may wait. The stack must not grow while the processor is released.
//
//go:nosplit
//go:norace
func callWaiting(releasesProcessor bool, trap, a1, a2, a3, a4, a5, a6 uintptr) (result uintptr, errno unix.Errno) {
	if releasesProcessor {
		enterBlockingSyscall()
	}
	result, _, errno = syscall.RawSyscall6(trap, a1, a2, a3, a4, a5, a6)
	if releasesProcessor {
		exitSyscall()
	}
	return result, errno
}
