package socket

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// UnresponsiveFor returns the time since the peer's last acknowledgement, if retransmissions or window
// probes are unacknowledged. Otherwise it returns 0.
func (c *Conn) UnresponsiveFor() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	info, err := unix.GetsockoptTCPInfo(c.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Retransmits == 0 && info.Probes < 2 { // one probe may still be in flight
		return 0
	}
	return time.Duration(info.Last_ack_recv) * time.Millisecond
}

// getUnreadBytes returns the number of bytes in the socket's receive buffer.
func getUnreadBytes(fd int) int {
	var n int32 // stays 0 if the connection has failed
	_, _, _ = syscall.RawSyscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCINQ, uintptr(unsafe.Pointer(&n)))
	return int(n)
}
