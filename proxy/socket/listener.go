package socket

import (
	"errors"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// Listener accepts TCP connections. One task at a time owns it.
//
// It never uses the ring. An operation in a ring keeps its socket open until shortly after the process
// has exited, so a restarted gateway could not bind the port.
type Listener struct {
	conn                   *Conn
	lastAcceptSucceeded    bool
	remainingPrecheckCount int // remaining accepts that checkFDReserve must check
}

// Listen returns a Listener on a duplicate of ln's descriptor, so the caller must still close ln. New
// connections wake w.
func Listen(ln syscall.Conn, w *Waiter) (*Listener, error) {
	raw, err := ln.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(original uintptr) { fd, dupErr = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, os.NewSyscallError("fcntl", dupErr)); err != nil {
		return nil, err
	}
	// Accepted connections inherit these options, which saves setsockopt calls for each connection.
	if err := errors.Join(unix.SetNonblock(fd, true), setTCPOptions(fd)); err != nil {
		closeFD(fd)
		return nil, err
	}
	conn := &Conn{fd: fd, isShared: true}
	conn.Attach(w)
	if err := conn.start(w); err != nil {
		conn.Close()
		return nil, err
	}
	return &Listener{conn: conn}, nil
}

// Accept returns a connection and the peer's address. The caller must attach a Waiter to the connection
// before its own task waits.
func (l *Listener) Accept() (*Conn, netip.Addr, error) {
	for {
		l.conn.readyFlags.And(^readable)
		// The kernel allocates a socket even for an accept that returns EAGAIN, so polling first is
		// cheaper.
		if l.lastAcceptSucceeded {
			if l.lastAcceptSucceeded = false; !hasPendingConn(l.conn.fd) {
				return nil, netip.Addr{}, transport.ErrWouldBlock
			}
		}
		if err := l.checkFDReserve(); err != nil {
			return nil, netip.Addr{}, err
		}
		fd, peer, errno := accept(l.conn.fd)
		switch errno {
		case 0:
			if l.lastAcceptSucceeded = true; !fdLimit(clientFDLimit).allows(fd) {
				l.remainingPrecheckCount = precheckedAcceptCount
			}
			conn := &Conn{fd: fd, smallReadCount: minSmallReadCount}
			return conn, peer, conn.start(l.conn.waiter.Load())
		case unix.ECONNABORTED: // the client disconnected while in the backlog
		default:
			return nil, netip.Addr{}, newIOError("accept", errno)
		}
	}
}

// Close closes this process's descriptor. Other processes can continue to accept.
//
// Unlike Conn.Close, it does not wait for the end of the round. A client that connected in between would
// be reset instead of being refused.
func (l *Listener) Close() {
	c := l.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.interest != 0 {
		_ = c.scheduler.poller.queue.setInterest(c.fd, c.token, c.interest, 0) // fails only if fd is not registered
	}
	closeFD(c.fd)
	c.fd, c.phase = -1, phaseReleased
}

// setTCPOptions disables Nagle's algorithm, and enables TCP keep-alive so that the kernel detects an
// unreachable peer on an idle connection within two minutes.
func setTCPOptions(fd int) error {
	return os.NewSyscallError("setsockopt", errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, tcpKeepIdle, 60),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 6),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
	))
}
