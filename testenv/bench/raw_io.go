package main

import (
	"context"
	"io"
	"net"
	"syscall"
	"unsafe"
)

// rawIO reads and writes a non-blocking descriptor with raw system calls. An ordinary system call wakes
// the runtime's monitor thread, which then competes with the load for its core.
type rawIO struct {
	descriptor  syscall.RawConn
	read, write rawCall

	// defersWrites postpones a small write until the next Read, which then waits for new input before
	// it reads. Set it only if the peer sends nothing until it has received that write. It saves a
	// read that would fail, and prevents one connection from starving the others.
	defersWrites bool
	deferred     []byte
}

// rawCall holds the argument and the results of one system call, so that the call allocates nothing.
type rawCall struct {
	buffer    []byte
	byteCount int
	err       error
	callback  func(fd uintptr) (isDone bool)
}

// maxDeferredWrite always fits in an empty socket buffer.
const maxDeferredWrite = 4 * kib

func newRawIO(conn syscall.Conn) (*rawIO, error) {
	descriptor, err := conn.SyscallConn()
	r := &rawIO{descriptor: descriptor}
	r.read.callback = r.flushOrRead
	r.write.callback = func(fd uintptr) bool { return r.write.invoke(syscall.SYS_WRITE, fd) }
	return r, err
}

func (c *rawCall) invoke(trap, fd uintptr) (isDone bool) {
	byteCount, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(c.buffer))), uintptr(len(c.buffer)))
	c.byteCount, c.err = int(byteCount), nil
	if errno != 0 {
		c.byteCount, c.err = 0, errno
	}
	return errno != syscall.EAGAIN
}

func (r *rawIO) flushOrRead(fd uintptr) (isDone bool) {
	if len(r.deferred) == 0 {
		return r.read.invoke(syscall.SYS_READ, fd)
	}
	flush := rawCall{buffer: r.deferred}
	r.deferred = r.deferred[:0]
	if flush.invoke(syscall.SYS_WRITE, fd); flush.err == nil && flush.byteCount < len(flush.buffer) {
		flush.err = io.ErrShortWrite
	}
	r.read.byteCount, r.read.err = 0, flush.err
	return flush.err != nil
}

// Read implements [io.Reader].
func (r *rawIO) Read(p []byte) (int, error) {
	r.read.buffer = p
	if err := r.descriptor.Read(r.read.callback); err != nil {
		return 0, err
	}
	if r.read.byteCount == 0 && r.read.err == nil {
		return 0, io.EOF
	}
	return r.read.byteCount, r.read.err
}

// Write implements [io.Writer].
func (r *rawIO) Write(p []byte) (writtenCount int, err error) {
	if r.defersWrites {
		r.deferred = append(r.deferred, p...)
		return len(p), nil
	}
	for writtenCount < len(p) && err == nil {
		r.write.buffer = p[writtenCount:]
		if err = r.descriptor.Write(r.write.callback); err == nil {
			writtenCount, err = writtenCount+r.write.byteCount, r.write.err
		}
	}
	return writtenCount, err
}

// rawConn is a TCP connection that uses rawIO.
type rawConn struct {
	net.Conn
	io *rawIO
}

func newRawConn(conn net.Conn) (rawConn, error) {
	raw, err := newRawIO(conn.(*net.TCPConn))
	if err != nil {
		conn.Close()
	}
	return rawConn{conn, raw}, err
}

func dialRaw(ctx context.Context, addr string) (rawConn, error) {
	conn, err := (&net.Dialer{Timeout: defaultTimeout, KeepAlive: -1}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return rawConn{}, err
	}
	return newRawConn(conn)
}

// Read implements [io.Reader].
func (c rawConn) Read(p []byte) (int, error) { return c.io.Read(p) }

// Write implements [io.Writer].
func (c rawConn) Write(p []byte) (int, error) { return c.io.Write(p) }
