package testenv

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// RawConn is one end of a scripted connection. One goroutine may send while
// another reads.
type RawConn struct {
	Conn net.Conn // for operations that RawConn has no method for

	t      testing.TB
	reader *bufio.Reader
}

// Reader returns the connection's buffered reader, and sets the read deadline to [DefaultTimeout] from
// now.
func (c *RawConn) Reader() *bufio.Reader {
	_ = c.Conn.SetReadDeadline(time.Now().Add(DefaultTimeout)) // the next read reports a closed connection
	return c.reader
}

// Send writes exactly these bytes.
func (c *RawConn) Send(bytes string) {
	c.t.Helper()
	if err := c.TrySend(bytes); err != nil {
		c.t.Fatalf("sending %.80q: %v", bytes, err)
	}
}

// TrySend is Send, but returns the error. Use it if the peer may have closed, or from another
// goroutine.
func (c *RawConn) TrySend(bytes string) error {
	if err := c.Conn.SetWriteDeadline(time.Now().Add(DefaultTimeout)); err != nil {
		return err
	}
	_, err := io.WriteString(c.Conn, bytes)
	return err
}

// Read returns the next byteCount bytes.
func (c *RawConn) Read(byteCount int) string {
	c.t.Helper()
	bytes := make([]byte, byteCount)
	if readCount, err := io.ReadFull(c.Reader(), bytes); err != nil {
		c.t.Fatalf("read %d of %d bytes, %.200q: %v", readCount, byteCount, bytes[:readCount], err)
	}
	return string(bytes)
}

// Expect reads exactly these bytes.
func (c *RawConn) Expect(expected string) {
	c.t.Helper()
	reader := c.Reader()
	for i := range len(expected) {
		b, err := reader.ReadByte()
		if err == nil && b == expected[i] {
			continue
		}
		contextStart := max(0, i-100)
		if err != nil {
			c.t.Fatalf("at byte %d: %v\n  actual %q\nexpected %.300q", i, err, expected[contextStart:i], expected[contextStart:])
		}
		rest, _ := reader.Peek(reader.Buffered())
		c.t.Fatalf("byte %d differs\n  actual %.300q\nexpected %.300q", i, expected[contextStart:i]+string([]byte{b})+string(rest), expected[contextStart:])
	}
}

// ReadChunks reads whole chunks until their data has at least n bytes, and returns that data. It lets
// a test read a chunked body incrementally, regardless of the chunk sizes.
func (c *RawConn) ReadChunks(n int) string {
	c.t.Helper()
	var data strings.Builder
	for data.Len() < n {
		if size, err := readChunk(c.Reader(), &data); err != nil || size == 0 {
			c.t.Fatalf("the chunks ended after %.200q, short of %d bytes (error: %v)", data.String(), n, err)
		}
	}
	return data.String()
}

// ReadToEnd reads until the peer closes or resets the connection.
func (c *RawConn) ReadToEnd() (rest string, wasReset bool) {
	c.t.Helper()
	bytes, err := io.ReadAll(c.Reader())
	wasReset = errors.Is(err, syscall.ECONNRESET)
	if err != nil && !wasReset {
		c.t.Fatalf("expected the connection to end, after %.200q: %v", bytes, err)
	}
	return string(bytes), wasReset
}

// ExpectClosed expects EOF, with no data before it.
func (c *RawConn) ExpectClosed() {
	c.t.Helper()
	if rest, wasReset := c.ReadToEnd(); rest != "" || wasReset {
		c.t.Fatalf("expected an orderly close; received %.200q, reset: %t", rest, wasReset)
	}
}

// ExpectReset expects a connection reset. It ignores earlier data, because a reset may discard unread
// bytes.
func (c *RawConn) ExpectReset() {
	c.t.Helper()
	if rest, wasReset := c.ReadToEnd(); !wasReset {
		c.t.Fatalf("expected a reset; received %.200q and an orderly close", rest)
	}
}

// ExpectIdle expects the connection to stay open and receive no data for duration.
func (c *RawConn) ExpectIdle(duration time.Duration) {
	c.t.Helper()
	failOnError(c.t, c.Conn.SetReadDeadline(time.Now().Add(duration)))
	if _, err := c.reader.Peek(1); !errors.Is(err, os.ErrDeadlineExceeded) {
		bytes, _ := c.reader.Peek(c.reader.Buffered())
		c.t.Fatalf("expected no data; received %.200q (error: %v)", bytes, err)
	}
}

// CloseWrite half-closes the connection. Reading still works.
func (c *RawConn) CloseWrite() {
	c.t.Helper()
	failOnError(c.t, c.Conn.(interface{ CloseWrite() error }).CloseWrite())
}

// Close closes the connection. If it has unread input, the kernel sends a reset.
func (c *RawConn) Close() { c.Conn.Close() }

// Reset aborts the connection.
func (c *RawConn) Reset() {
	c.t.Helper()
	if conn, ok := c.Conn.(*net.TCPConn); ok {
		failOnError(c.t, conn.SetLinger(0))
	}
	c.Close()
}
