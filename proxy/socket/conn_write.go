package socket

import (
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// maxOutputBytes is the most that Write queues for the end of the round. For more bytes, the copy would
// cost more than the system call that it saves.
const maxOutputBytes = 16 << 10

// Write implements transport.Transport. It may queue the bytes, which the poller then sends without any
// further call.
//
// Write tries to send even if the writable flag is clear. The kernel reports writability only when much
// of the send buffer is free. If Write waited for that flag, a slow reader would appear stalled.
func (c *Conn) Write(first, second []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size := len(first) + len(second)
	if c.canQueue(size) {
		if c.output = c.output.Append(first); len(second) > 0 {
			c.output = c.output.Append(second)
		}
		c.markChanged()
		return c.countWritten(size), nil
	}
	if err := c.sendOutput(); err != nil {
		return 0, err
	}
	c.mustWriteNow = false
	n, errno := send(c.fd, first, second, c.isCorked)
	if err := c.recordSend(n, size, errno); err != nil {
		return 0, err
	}
	return c.countWritten(n), nil
}

// canQueue reports whether a write of size bytes can wait for the end of the round.
//
// While resetsOnClose is set, a reset is the only sign of a truncated stream. All bytes must therefore
// be in the kernel before the caller clears it.
func (c *Conn) canQueue(size int) bool {
	return size > 0 && len(c.output.Bytes())+size <= maxOutputBytes && c.scheduler != nil && c.phase == phaseOpen &&
		!c.mustWriteNow && !c.isWriteBlocked && !c.resetsOnClose && !c.needsShutdown && c.readyFlags.Load()&disconnected == 0
}

func (c *Conn) countWritten(n int) int {
	c.writtenBytes = uint16(min(int(c.writtenBytes)+n, math.MaxUint16))
	return n
}

// SendNextWriteNow keeps the next write from being queued. A failure of that write then proves that none
// of its bytes were sent. Dial and IsIdle have the same effect.
func (c *Conn) SendNextWriteNow() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mustWriteNow = true
}

// HasBlockedOutput tries to send the queued bytes, and reports whether some remain. Those bytes would be
// lost if the process exited.
func (c *Conn) HasBlockedOutput() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sendOutput() == transport.ErrWouldBlock
}

// Flush implements transport.Transport. It leaves queued bytes to the poller, unless ResetOnClose is set.
func (c *Conn) Flush() error {
	if !c.resetsOnClose { // only the caller writes this field
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sendOutput()
}

// sendOutput sends the queued bytes now. If it returns nil, a system call may write to the socket.
func (c *Conn) sendOutput() error {
	switch {
	case c.phase != phaseOpen:
		return newIOError("write", unix.EBADF)
	case c.sending != nil:
		c.isWriteBlocked = true
		c.markChanged()
		return transport.ErrWouldBlock
	case c.output == nil:
		return nil
	default:
		return c.sendOutputDirectly()
	}
}

func (c *Conn) sendOutputDirectly() error {
	c.sending, c.output = c.output, nil
	return c.finishSend(send(c.fd, c.sending.Bytes(), nil, c.isCorked))
}

// finishSend handles the result of sending c.sending, and returns nil if all its bytes were sent.
func (c *Conn) finishSend(n int, errno unix.Errno) error {
	sent := c.sending
	defer sent.Release()
	c.sending = nil
	if errno != 0 {
		n = 0
	}
	err := c.recordSend(n, len(sent.Bytes()), errno)
	switch {
	case err != nil && err != transport.ErrWouldBlock:
		c.discardOutput()
		if errno != unix.EPIPE && errno != unix.ECONNRESET { // later writes could succeed, and leave a gap
			c.abort()
		}
		return err
	case c.isWriteBlocked:
		later := c.output
		c.output = (*transport.Buffer)(nil).Append(sent.Bytes()[n:]).Append(later.Bytes())
		later.Release()
		return transport.ErrWouldBlock
	case c.needsShutdown && c.output == nil:
		c.needsShutdown = false
		_ = c.shutDownWrite() // fails only if the connection has failed, which Read reports
	}
	return nil
}

// recordSend handles the result of a system call that sent n of size bytes.
func (c *Conn) recordSend(n, size int, errno unix.Errno) error {
	if c.isWriteBlocked = errno == unix.EAGAIN || errno == 0 && n < size; c.isWriteBlocked {
		c.readyFlags.And(^writable)
		if !c.isWatchingWritable {
			c.isWatchingWritable = true
			c.markChanged()
		}
	}
	switch errno {
	case 0:
		return nil
	case unix.EAGAIN:
	case unix.EPIPE: // the peer closed normally, or the real error was already reported
		c.mustWriteNow = true
	default:
		c.errno, c.mustWriteNow = uint16(errno), true
	}
	return newIOError("write", errno)
}

func (c *Conn) discardOutput() {
	c.output.Release()
	c.output, c.needsShutdown = nil, false
}

// UnackedBytes returns the number of written bytes that the peer has not acknowledged.
func (c *Conn) UnackedBytes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.countUnackedBytes()
}

func (c *Conn) countUnackedBytes() int {
	n, _ := getUnackedBytes(c.fd) // returns 0 if the connection has failed
	return n + len(c.sending.Bytes()) + len(c.output.Bytes())
}

// HasUnackedBytesOver reports whether UnackedBytes exceeds n. It makes no system call if at most n
// bytes were ever written.
func (c *Conn) HasUnackedBytesOver(n uint16) bool {
	return c.writtenBytes > n && c.UnackedBytes() > int(n) // only the caller writes writtenBytes
}

// Cork makes later writes use MSG_MORE, so that their last bytes and the FIN can share a packet.
// CloseWrite or Close must follow those writes immediately.
func (c *Conn) Cork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isCorked = true
}

// CloseWrite implements transport.Transport. The FIN follows any queued bytes.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mustWriteNow = true; c.output != nil || c.sending != nil {
		c.needsShutdown = true
		c.markChanged()
		return nil
	}
	return c.shutDownWrite()
}

func (c *Conn) shutDownWrite() error {
	return os.NewSyscallError("shutdown", unix.Shutdown(c.fd, unix.SHUT_WR))
}
