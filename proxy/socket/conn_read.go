package socket

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

const (
	// receiveBufferSize is the most that the poller receives at once. A read of fewer bytes is small.
	receiveBufferSize = 8 << 10
	// receiveLimit is the number of bytes after which a receive operation ends. The next one starts only
	// when the input has been read. A connection therefore buffers less than receiveLimit plus
	// receiveBufferSize bytes, and TCP's flow control holds back the rest.
	receiveLimit = 16 << 10
	// minSmallReadCount is the number of consecutive small reads after which the poller receives a
	// connection's input. Bulk data is cheaper to read directly, because it is copied once or spliced.
	minSmallReadCount = 8
)

// ErrUrgentData means that a Pipe has reached TCP's urgent mark. Only Conn.Read can read past it.
var ErrUrgentData = errors.New("splice stopped at urgent data")

// IsReadable implements transport.Transport.
func (c *Conn) IsReadable() bool { return c.hasReadEvent() || c.prefetchedBytes > 0 }

// hasReadEvent does not need c.mu.
func (c *Conn) hasReadEvent() bool {
	return c.readyFlags.Load()&(readable|hasInput|halfClosed|disconnected) != 0
}

// Read implements transport.Transport.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if input := c.getInput(); len(input) > 0 {
		return c.consumeInput(copy(p, input)), nil
	}
	if err := c.checkDirectRead(); err != nil {
		return 0, err
	}
	ready := c.readyFlags.And(^readable)
	c.prefetchedBytes = 0 // the result of recv shows whether any remain
	n, errno := recv(c.fd, p, 0)
	switch {
	case errno != 0:
		return 0, newIOError("read", errno)
	case n == 0:
		return 0, c.getEOFError()
	case n == len(p), ready&urgent != 0 && c.isAtUrgentMark():
		c.readyFlags.Or(readable)
	}
	c.countRead(n)
	return n, nil
}

// TakeInput implements transport.BufferedInput.
func (c *Conn) TakeInput() (input *transport.Buffer) {
	if c.readyFlags.Load()&hasInput == 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inputOffset == 0 {
		input, c.input = c.input, nil
		c.readyFlags.And(^hasInput)
	}
	return input
}

// Peek is like Read, but does not consume the bytes. IsReadable is true afterwards if Peek has returned
// bytes. The caller must read some of them before it waits, because the poller does not report the same
// data twice.
func (c *Conn) Peek(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if input := c.getInput(); len(input) > 0 {
		return copy(p, input), nil
	}
	if err := c.checkDirectRead(); err != nil {
		return 0, err
	}
	c.readyFlags.And(^readable)
	n, errno := recv(c.fd, p, unix.MSG_PEEK)
	switch {
	case errno != 0:
		return 0, newIOError("read", errno)
	case n == 0:
		return 0, io.EOF
	}
	c.readyFlags.Or(readable)
	return n, nil
}

// IsIdle reports whether the peer has neither sent data nor closed the connection. It queries the
// kernel, because the poller may not have reported the event yet.
//
// It includes SendNextWriteNow, so that the peer has little time to close before the next write.
func (c *Conn) IsIdle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mustWriteNow = true
	if c.readyFlags.And(^readable)&hasInput != 0 {
		return false
	}
	var probe [1]byte
	_, errno := recv(c.fd, probe[:], unix.MSG_PEEK)
	return errno == unix.EAGAIN
}

// UnreadBytes returns the number of received bytes that Read has not returned.
func (c *Conn) UnreadBytes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.getInput()) + getUnreadBytes(c.fd)
}

// getInput returns the unread bytes that the poller has received. They precede those in the socket.
func (c *Conn) getInput() []byte { return c.input.Bytes()[c.inputOffset:] }

// consumeInput marks n bytes of the input as read, and returns n.
func (c *Conn) consumeInput(n int) int {
	if c.inputOffset += int32(n); len(c.getInput()) == 0 {
		c.releaseInput()
	}
	return n
}

func (c *Conn) releaseInput() {
	c.input.Release()
	c.input, c.inputOffset = nil, 0
	c.readyFlags.And(^hasInput)
}

// checkDirectRead returns nil if a system call may read from the socket.
func (c *Conn) checkDirectRead() error {
	switch {
	case c.phase != phaseOpen:
		return newIOError("read", unix.EBADF)
	case c.isReceiving:
		return transport.ErrWouldBlock
	default:
		return nil
	}
}

// countRead records a direct read of n bytes.
func (c *Conn) countRead(n int) {
	switch {
	case n >= receiveBufferSize:
		c.smallReadCount = 0
	case c.smallReadCount < minSmallReadCount:
		c.smallReadCount++
	}
}

// fillInput moves the next bytes of a readable socket to the input, and returns the resulting readiness.
// shouldReceive must be true.
//
// A round's reads then follow each other, as do its tasks, which makes better use of the CPU's caches.
func (c *Conn) fillInput(buffer []byte) readiness {
	switch n, errno := recv(c.fd, buffer, 0); {
	case errno == unix.EAGAIN:
		return 0
	case errno != 0:
		c.errno = uint16(errno)
		return readable
	case n == 0:
		return readable
	case n == len(buffer):
		c.input, c.smallReadCount = c.input.Append(buffer), 0
		return readable | hasInput
	default:
		c.input = c.input.Append(buffer[:n])
		return hasInput
	}
}

// shouldReceive reports whether the poller should receive the connection's next bytes.
func (c *Conn) shouldReceive() bool {
	return !c.isReceiving && c.smallReadCount == minSmallReadCount && c.readyFlags.Load()&^writable == 0
}

func (c *Conn) isAtUrgentMark() bool {
	atMark, _ := unix.IoctlGetInt(c.fd, unix.SIOCATMARK) // returns 0 if the connection has failed
	return atMark != 0
}

func (c *Conn) getEOFError() error {
	if c.errno != 0 {
		return newIOError("read", unix.Errno(c.errno))
	}
	return io.EOF
}
