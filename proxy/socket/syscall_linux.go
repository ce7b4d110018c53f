package socket

import (
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These system calls never block, so they use RawSyscall: Go's scheduler need not be notified, and no
// signal can interrupt them. recvfrom and sendto are cheaper than read and write, which pass through
// the kernel's file layer.

func recv(fd int, p []byte, flags int) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), uintptr(flags), 0, 0)
	return int(n), errno
}

func send(fd int, first, second []byte, isCorked bool) (int, unix.Errno) {
	flags := uintptr(getSendFlags(isCorked))
	if len(second) == 0 {
		n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd),
			uintptr(unsafe.Pointer(unsafe.SliceData(first))), uintptr(len(first)), flags, 0, 0)
		return int(n), errno
	}
	parts := [2]unix.Iovec{{Base: unsafe.SliceData(first)}, {Base: unsafe.SliceData(second)}}
	parts[0].SetLen(len(first))
	parts[1].SetLen(len(second))
	msg := unix.Msghdr{Iov: &parts[0], Iovlen: 2}
	n, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), flags)
	return int(n), errno
}

func getSendFlags(isCorked bool) uint32 {
	if isCorked {
		return unix.MSG_NOSIGNAL | unix.MSG_MORE
	}
	return unix.MSG_NOSIGNAL
}

// hasPendingConn reports whether a listener may have a connection to accept.
func hasPendingConn(listener int) bool {
	events, errno := pollFD(listener, unix.POLLIN)
	return events != 0 || errno != 0
}

// pollReadiness returns the input and hang-up flags that the poller would report for fd now.
func pollReadiness(fd int) readiness {
	events, _ := pollFD(fd, unix.POLLIN|unix.POLLPRI|unix.POLLRDHUP) // after an error, the poller reports them later
	_, _, flags := decodeEvent(&event{Events: uint32(events)})       // poll and epoll use the same bits
	return flags
}

// pollFD returns the pending events of fd, without waiting.
func pollFD(fd int, interest int16) (events int16, errno unix.Errno) {
	request, timeout := unix.PollFd{Fd: int32(fd), Events: interest}, unix.Timespec{}
	_, _, errno = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&request)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	return request.Revents, errno
}

func accept(listener int) (int, netip.Addr, unix.Errno) {
	var peer unix.RawSockaddrAny
	size := uint32(unix.SizeofSockaddrAny)
	fd, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener),
		uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	if peer.Addr.Family == unix.AF_INET6 {
		return int(fd), netip.AddrFrom16((*unix.RawSockaddrInet6)(unsafe.Pointer(&peer)).Addr).Unmap(), errno
	}
	return int(fd), netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&peer)).Addr), errno
}

func closeFD(fd int) {
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) // the descriptor is released even on error
}

// getSocketOption returns an integer option of level SOL_SOCKET, or 0 after an error.
func getSocketOption(fd, option int) int {
	value, size := int32(0), uint32(unsafe.Sizeof(int32(0)))
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, uintptr(option),
		uintptr(unsafe.Pointer(&value)), uintptr(unsafe.Pointer(&size)), 0)
	return int(value)
}

// trySetSocketOption sets an integer option of level SOL_SOCKET, and reports whether it succeeded.
func trySetSocketOption(fd, option, value int) bool {
	argument := int32(value)
	_, _, errno := syscall.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, uintptr(option),
		uintptr(unsafe.Pointer(&argument)), unsafe.Sizeof(argument), 0)
	return errno == 0
}

func newSocket(family int) (int, error) {
	return unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
}

const tcpKeepIdle = unix.TCP_KEEPIDLE

func getUnackedBytes(fd int) (int, error) { return unix.IoctlGetInt(fd, unix.SIOCOUTQ) }
