package socket

import (
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

func recv(fd int, p []byte, flags int) (int, unix.Errno) {
	n, _, err := unix.Recvfrom(fd, p, flags)
	return n, toErrno(err)
}

func send(fd int, first, second []byte, _ bool) (int, unix.Errno) {
	n, err := unix.SendmsgBuffers(fd, [][]byte{first, second}, nil, nil, 0)
	return n, toErrno(err)
}

// hasPendingConn always returns true, so the caller tries accept.
func hasPendingConn(int) bool { return true }

func accept(listener int) (int, netip.Addr, unix.Errno) {
	var peer unix.Sockaddr
	fd, err := createFD(func() (fd int, err error) {
		fd, peer, err = unix.Accept(listener)
		return fd, err
	})
	return fd, toAddrPort(peer).Addr(), toErrno(err)
}

func closeFD(fd int) {
	_ = unix.Close(fd) // the descriptor is released even on error
}

func getSocketOption(fd, option int) int {
	value, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, option) // returns 0 after an error
	return value
}

func trySetSocketOption(fd, option, value int) bool {
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, option, value) == nil
}

func newSocket(family int) (int, error) {
	return createFD(func() (int, error) { return unix.Socket(family, unix.SOCK_STREAM, 0) })
}

// createFD returns the descriptor from call, with close-on-exec and non-blocking mode set. darwin
// cannot set them atomically, so it holds ForkLock.
func createFD(call func() (int, error)) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := call()
	if err != nil {
		return -1, err
	}
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		closeFD(fd)
		return -1, err
	}
	return fd, nil
}

const tcpKeepIdle = unix.TCP_KEEPALIVE

func getUnackedBytes(fd int) (int, error) {
	return unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
}
