package socket

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// maxSegmentSize is the largest TCP segment, which loopback uses.
const maxSegmentSize = 64 << 10

// Prefetch implements transport.Prefetcher. While it waits, the socket's low-water mark is n, so the
// poller does not report each segment.
func (c *Conn) Prefetch(n int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n -= len(c.getInput()); n <= 0 {
		return nil
	}
	if c.isReceiving { // the receive ends at receiveLimit, and the rest then stays in the socket
		return transport.ErrWouldBlock
	}
	ready := c.readyFlags.And(^readable)
	c.prefetchedBytes, c.smallReadCount = 0, 0
	switch unreadBytes := getUnreadBytes(c.fd); {
	case unreadBytes >= n:
		if ready&urgent == 0 { // the count omits the bytes after an urgent mark
			c.prefetchedBytes = int32(unreadBytes)
		}
		return nil
	case c.PeerState() != transport.PeerOpen:
		return errors.ErrUnsupported
	case c.hasLowWaterMark || c.growReceiveBuffer(n) && c.setLowWaterMark(n):
		return transport.ErrWouldBlock
	default:
		return errors.ErrUnsupported
	}
}

// EndPrefetch implements transport.Prefetcher.
func (c *Conn) EndPrefetch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hasLowWaterMark {
		c.setLowWaterMark(1)
	}
	if c.prefetchedBytes == 0 && !c.isReceiving {
		c.readyFlags.Or(readable)
	}
}

// growReceiveBuffer reports whether the receive buffer can hold n bytes, after growing it if necessary.
// Linux grows the buffer to fit the low-water mark (tcp_set_rcvlowat), whereas SO_RCVBUF would turn off
// automatic tuning.
func (c *Conn) growReceiveBuffer(n int) bool {
	// The capacity needs a margin, because Linux closes the receive window before the buffer is full.
	// A sixteenth of the buffer, or a whole segment, may still be free (__tcp_select_window).
	capacity := n + n/4 + 2*maxSegmentSize
	// Packet overhead uses up to about half of the size that the kernel reports.
	if c.getReceiveBufferSize() >= 2*capacity {
		return true
	}
	if !c.setLowWaterMark(capacity) || c.getReceiveBufferSize() < capacity {
		return false
	}
	// If the peer has already filled the window, only a read makes the kernel advertise the new space
	// (tcp_cleanup_rbuf). An error is ignored here, because the next Read reports it.
	var firstByte [1]byte
	_, _ = recv(c.fd, firstByte[:], unix.MSG_PEEK)
	return true
}

func (c *Conn) getReceiveBufferSize() int { return getSocketOption(c.fd, unix.SO_RCVBUF) }

func (c *Conn) setLowWaterMark(n int) bool {
	c.hasLowWaterMark = n > 1
	return trySetSocketOption(c.fd, unix.SO_RCVLOWAT, n)
}
