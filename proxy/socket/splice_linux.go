package socket

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// spliceToPipe moves up to limit bytes into an empty pipe. The caller does not hold c.mu.
func (c *Conn) spliceToPipe(pipeFD, limit int) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if input := c.getInput(); len(input) > 0 {
		n, err := unix.Write(pipeFD, input[:min(len(input), limit)])
		if err != nil {
			return 0, newIOError("read", toErrno(err))
		}
		return c.consumeInput(n), nil
	}
	if err := c.checkDirectRead(); err != nil {
		return 0, err
	}
	c.smallReadCount = 0
	if c.prefetchedBytes > 0 {
		if n, errno := splice(c.fd, pipeFD, min(limit, int(c.prefetchedBytes))); errno == 0 && n > 0 {
			c.prefetchedBytes -= int32(n)
			return n, nil
		}
		c.prefetchedBytes = 0
	}
	ready := c.readyFlags.And(^readable)
	n, errno := splice(c.fd, pipeFD, limit)
	switch {
	// After a FIN, splice may mistake the urgent mark for the end of the stream.
	case (errno == unix.EAGAIN || errno == 0 && n == 0) && ready&(urgent|halfClosed) != 0 && c.isAtUrgentMark():
		c.readyFlags.Or(readable | urgent)
		return 0, ErrUrgentData
	case errno != 0:
		return 0, newIOError("read", errno)
	case n == 0:
		return 0, c.getEOFError()
	}
	// A pipe also limits its number of buffers, so a short count does not imply that the socket is empty.
	c.readyFlags.Or(readable)
	return n, nil
}

// spliceFromPipe moves up to size bytes from a pipe. The caller does not hold c.mu.
func (c *Conn) spliceFromPipe(pipeFD, size int) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.sendOutput(); err != nil {
		return 0, err
	}
	n, errno := splice(pipeFD, c.fd, size)
	if err := c.recordSend(n, size, errno); err != nil {
		return 0, err
	}
	return c.countWritten(n), nil
}

func splice(from, to, n int) (int, unix.Errno) {
	movedBytes, _, errno := syscall.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(n), unix.SPLICE_F_NONBLOCK)
	return int(movedBytes), errno
}
