package socket

import (
	"time"

	"golang.org/x/sys/unix"
)

// UnresponsiveFor returns 0, because darwin does not report the time of the last acknowledgement. The
// kernel's retransmission limit still applies.
func (*Conn) UnresponsiveFor() time.Duration { return 0 }

// getUnreadBytes returns the number of bytes in the socket's receive buffer.
func getUnreadBytes(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NREAD) // returns 0 if the connection has failed
	return n
}
