package main

import (
	"net"
	"time"
)

const pacingInterval = 10 * time.Millisecond

// pacedConn limits the bytes that a slow client reads and writes in each pacingInterval.
type pacedConn struct {
	net.Conn
	bytesPerInterval int
	remainingCount   int // of the current interval
}

func newPacedConn(conn net.Conn, bytesPerSecond int) *pacedConn {
	return &pacedConn{Conn: conn, bytesPerInterval: bytesPerSecond / int(time.Second/pacingInterval)}
}

// transfer applies operation to as much of p as the limit allows.
func (c *pacedConn) transfer(operation func([]byte) (int, error), p []byte) (int, error) {
	if c.remainingCount == 0 {
		time.Sleep(pacingInterval)
		c.remainingCount = c.bytesPerInterval
	}
	byteCount, err := operation(p[:min(len(p), c.remainingCount)])
	c.remainingCount -= byteCount
	return byteCount, err
}

// Read implements [io.Reader].
func (c *pacedConn) Read(p []byte) (int, error) { return c.transfer(c.Conn.Read, p) }

// Write implements [io.Writer].
func (c *pacedConn) Write(p []byte) (writtenCount int, err error) {
	for writtenCount < len(p) && err == nil {
		var byteCount int
		byteCount, err = c.transfer(c.Conn.Write, p[writtenCount:])
		writtenCount += byteCount
	}
	return writtenCount, err
}
