package socket

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// Dial starts a TCP connection and attaches it to w. CheckConnected returns the result. If the peer
// sends data or closes while no Waiter is attached, the poller calls onIdleEvent, which must not
// block.
func Dial(addr netip.AddrPort, w *Waiter, onIdleEvent func()) (conn *Conn, err error) {
	ip, port := addr.Addr().Unmap(), int(addr.Port())
	if ip.Is4() {
		conn, err = dial(unix.AF_INET, &unix.SockaddrInet4{Addr: ip.As4(), Port: port}, w, onIdleEvent)
	} else {
		conn, err = dial(unix.AF_INET6, &unix.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: getZoneIndex(ip.Zone(), w)}, w, onIdleEvent)
	}
	return conn, ClassifyDialError(addr, err)
}

// DialUnix is like Dial, but connects to the Unix socket at path.
func DialUnix(path string, w *Waiter, onIdleEvent func()) (*Conn, error) {
	return dial(unix.AF_UNIX, &unix.SockaddrUnix{Name: path}, w, onIdleEvent)
}

func dial(family int, address unix.Sockaddr, w *Waiter, onIdleEvent func()) (*Conn, error) {
	fd, err := newSocket(family)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if !fdLimit(upstreamFDLimit).allows(fd) {
		closeFD(fd)
		return nil, os.NewSyscallError("socket", ErrNoDescriptors)
	}
	if family != unix.AF_UNIX {
		err = setTCPOptions(fd)
	}
	if err == nil {
		err = os.NewSyscallError("connect", unix.Connect(fd, address))
	}
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		closeFD(fd)
		return nil, err
	}
	c := &Conn{fd: fd, onIdleEvent: onIdleEvent, isOutgoing: true, isWatchingWritable: true, mustWriteNow: true}
	c.Attach(w)
	if err := c.start(w); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// CheckConnected returns nil if a dialled connection is established, transport.ErrWouldBlock while it
// is connecting, and otherwise the connect error.
func (c *Conn) CheckConnected() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch ready := c.readyFlags.Load(); {
	case c.errno != 0:
		return os.NewSyscallError("connect", unix.Errno(c.errno))
	case ready&disconnected != 0:
		errno, err := unix.GetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_ERROR)
		if err == nil && errno != 0 {
			err = unix.Errno(errno)
		}
		return os.NewSyscallError("connect", err)
	case ready&writable == 0:
		return transport.ErrWouldBlock
	case c.isSelfConnected():
		return os.NewSyscallError("connect", unix.ECONNREFUSED)
	default:
		return nil
	}
}

// isSelfConnected reports whether the socket is connected to itself. That happens when a local port
// has no listener, and the kernel selects the same port as the source port (TCP simultaneous open).
func (c *Conn) isSelfConnected() bool {
	sa, _ := unix.Getpeername(c.fd) // nil on failure, which gives the zero address
	peer := toAddrPort(sa)
	return peer.IsValid() && peer == getLocalAddr(c.fd)
}

func getZoneIndex(zone string, w *Waiter) uint32 {
	if zone == "" {
		return 0
	}
	var index uint32
	w.RunBlocking(func() { index = lookUpZoneIndex(zone) })
	return index
}

// lookUpZoneIndex may wait for the kernel's lock on the network configuration.
func lookUpZoneIndex(zone string) uint32 {
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index)
	}
	index, _ := strconv.ParseUint(zone, 10, 32) // an invalid zone gives 0, which connect rejects
	return uint32(index)
}
