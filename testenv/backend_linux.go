package testenv

import (
	"encoding/binary"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CheckIOUring returns why this process cannot create the kind of ring that the gateway needs, or nil.
// It shares no code with the gateway's detection, so a fault in that detection fails tests instead of
// skipping them.
func CheckIOUring() error {
	// These are from struct io_uring_params in linux/io_uring.h.
	const paramsSize, flagsOffset, singleIssuer, deferTaskRun = 120, 8, 1 << 12, 1 << 13
	params := new([paramsSize]byte)
	binary.NativeEndian.PutUint32(params[flagsOffset:], singleIssuer|deferTaskRun)
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(params)), 0)
	if errno != 0 {
		return fmt.Errorf("creating a ring with DEFER_TASKRUN: %w", os.NewSyscallError("io_uring_setup", errno))
	}
	return unix.Close(int(fd))
}
