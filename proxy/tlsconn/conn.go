// Package tlsconn implements TLS as a transport.Transport. After the handshake no call blocks, and a
// connection holds a buffer only while it has unread or unsent bytes.
//
// crypto/tls performs every handshake. The connection then switches to aeadRecordLayer, this package's
// own implementation of the TLS record protocol. aeadRecordLayer reads and writes without allocating.
// Its state can be exported to another process without losing a byte or reusing a nonce.
//
// In FIPS mode, or if the keys are unknown (see ErrUnknownKeys), the connection keeps using crypto/tls
// and cannot be exported.
package tlsconn

import (
	"encoding/binary"
	"errors"
	"io"
	"net"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// Record sizes, from RFC 8446 §5.
const (
	headerSize       = 5
	tagSize          = 16 // the minimum overhead of any cipher suite
	maxPlaintextSize = 1 << 14
	// maxCiphertextSize is the limit of TLS 1.2 (RFC 5246 §6.2.3), which is larger than that of TLS
	// 1.3.
	maxCiphertextSize = maxPlaintextSize + 2048
)

// ErrNoCloseNotify means that the stream ended without close_notify and may be truncated. See
// [Conn.RequireCloseNotify].
var ErrNoCloseNotify = errors.New("the peer closed without TLS close_notify, so the data may be truncated (see tls.ignore_unexpected_eof)")

var errWriteClosed = errors.New("tls: write after close_notify")

// recordLayer encrypts and decrypts records. It appends the records that it produces to the
// connection's send buffer.
type recordLayer interface {
	// decryptRecord returns the record's application data. If dst is nil, record is decrypted in
	// place. Otherwise the data is written to the start of dst. dst must be able to hold the record's
	// body without the authentication tag. The error is io.EOF for close_notify.
	decryptRecord(dst, record []byte) ([]byte, error)
	// encryptRecord queues one record that contains first followed by second. Their total size must
	// not exceed maxPlaintextSize.
	encryptRecord(first, second []byte) error
	sendCloseNotify() error
}

// Conn is an established TLS connection. It is not safe for concurrent use, even by one reader and one
// writer.
type Conn struct {
	transport   transport.Transport
	recordLayer recordLayer

	in        transport.Reader // received records that are not yet decrypted
	plaintext []byte           // decrypted but unread; points into the consumed part of in's buffer
	readErr   error            // returned by Read once plaintext is empty

	hasReceivedCloseNotify bool
	requiresCloseNotify    bool
	isReleased             bool

	out      sendBuffer
	writeErr error // once set, no more records are encrypted
}

func newConn(t transport.Transport) *Conn {
	return &Conn{transport: t, in: transport.NewReader(t)}
}

func parseBodySize(header []byte) int { return int(binary.BigEndian.Uint16(header[3:])) }

// getNextRecordSize returns how many bytes must be buffered to process the next record. For an
// oversized record it returns headerSize, because the header is enough to reject the record.
func (c *Conn) getNextRecordSize() int {
	if unread := c.in.Unread(); len(unread) >= headerSize && parseBodySize(unread) <= maxCiphertextSize {
		return headerSize + parseBodySize(unread)
	}
	return headerSize
}

func (c *Conn) hasRecord() bool { return len(c.in.Unread()) >= c.getNextRecordSize() }

// IsReadable implements transport.Transport.
func (c *Conn) IsReadable() bool {
	return c.transport.IsReadable() || len(c.plaintext) > 0 || c.readErr != nil || c.hasRecord()
}

// RequireCloseNotify makes Read return ErrNoCloseNotify instead of io.EOF if the stream ends between
// records without close_notify. Many peers omit that alert, which is harmless if the application
// protocol delimits its messages.
func (c *Conn) RequireCloseNotify() { c.requiresCloseNotify = true }

// Read implements transport.Transport. It may use all of p as scratch space.
func (c *Conn) Read(p []byte) (int, error) {
	n := c.takePlaintext(p)
	for n < len(p) && c.readErr == nil {
		if c.hasRecord() {
			n += c.decryptNextRecord(p[n:])
		} else if n > 0 || !c.readTransport(len(p)) {
			break
		}
	}
	if len(c.plaintext) == 0 {
		c.plaintext = nil
		c.in.Trim()
	}
	switch {
	case n > 0 || len(p) == 0:
		return n, nil
	case c.requiresCloseNotify && c.readErr == io.EOF && !c.hasReceivedCloseNotify:
		return 0, ErrNoCloseNotify
	case c.readErr != nil:
		return 0, c.readErr
	default:
		return 0, transport.ErrWouldBlock
	}
}

func (c *Conn) takePlaintext(p []byte) int {
	n := copy(p, c.plaintext)
	c.plaintext = c.plaintext[n:]
	return n
}

// readTransport reads once from the transport, and reports whether it received any bytes.
func (c *Conn) readTransport(requestedSize int) bool {
	err := c.in.Fill(max(min(requestedSize, transport.LargeBufferSize), c.getNextRecordSize()))
	if err == io.EOF && len(c.in.Unread()) > 0 {
		err = io.ErrUnexpectedEOF
	}
	if err != transport.ErrWouldBlock {
		c.readErr = err
	}
	return err == nil
}

// decryptNextRecord decrypts the next record directly into p if it fits. Otherwise it decrypts in
// place and copies the start to p.
func (c *Conn) decryptNextRecord(p []byte) int {
	record := c.in.Unread()[:c.getNextRecordSize()]
	c.in.Consume(len(record))
	if len(record)-headerSize-tagSize <= len(p) {
		return len(c.decryptRecord(p, record))
	}
	c.plaintext = c.decryptRecord(nil, record)
	return c.takePlaintext(p)
}

func (c *Conn) decryptRecord(dst, record []byte) []byte {
	wasFlushed := c.out.isEmpty()
	data, err := c.recordLayer.decryptRecord(dst, record)
	if wasFlushed {
		// Decrypting may have queued a record, such as an alert, and no pending Write will flush it.
		// If Flush fails, the next Write returns the same error.
		_ = c.Flush()
	}
	c.readErr, c.hasReceivedCloseNotify = err, err == io.EOF
	if err != nil && err != io.EOF {
		// An error closes both directions immediately, and the keys are discarded (RFC 8446 §6).
		c.writeErr, c.recordLayer = err, nil
		c.out.release()
	}
	return data
}

// Write implements transport.Transport. It accepts no bytes while the records of an earlier Write are
// unsent, so a slow peer occupies at most one buffer.
func (c *Conn) Write(first, second []byte) (int, error) {
	if c.writeErr != nil {
		return 0, c.writeErr
	}
	if err := c.Flush(); err != nil {
		return 0, err
	}
	// The limit exceeds LargeBufferSize, so that one call can write a full body buffer together with
	// its headers or chunk size.
	n := len(first) + len(second)
	if n > transport.LargeBufferSize+transport.SmallBufferSize {
		n = transport.LargeBufferSize
	}
	if c.writeErr = c.encryptRecords(first, second, n); c.writeErr != nil {
		return 0, c.writeErr
	}
	if err := c.out.sendOnce(c.transport); err != nil && err != transport.ErrWouldBlock {
		return 0, err
	}
	return n, nil
}

// encryptRecords splits the first n bytes of first and second into records.
func (c *Conn) encryptRecords(first, second []byte, n int) error {
	const recordOverhead = 256 // reserved up front to avoid reallocating the send buffer
	c.out.grow(n + recordOverhead)
	for n > 0 {
		size := min(n, maxPlaintextSize)
		firstSize := min(size, len(first))
		secondSize := size - firstSize
		if err := c.recordLayer.encryptRecord(first[:firstSize], second[:secondSize]); err != nil {
			return err
		}
		first, second, n = first[firstSize:], second[secondSize:], n-size
	}
	return nil
}

// Flush implements transport.Transport.
func (c *Conn) Flush() error {
	if c.writeErr != nil && !errors.Is(c.writeErr, errWriteClosed) {
		return c.writeErr
	}
	for !c.out.isEmpty() {
		if err := c.out.sendOnce(c.transport); err != nil {
			return err
		}
	}
	return c.transport.Flush()
}

// CloseWrite implements transport.Transport. It sends close_notify first.
func (c *Conn) CloseWrite() error {
	if c.writeErr == nil {
		if c.writeErr = c.recordLayer.sendCloseNotify(); c.writeErr == nil {
			c.writeErr = errWriteClosed
		}
	}
	if err := c.Flush(); err != nil {
		return err
	}
	return c.transport.CloseWrite()
}

// ResetOnClose implements transport.Transport.
func (c *Conn) ResetOnClose(reset bool) { c.transport.ResetOnClose(reset) }

// PeerState implements transport.Transport. The result also reflects an EOF or an error from an
// earlier Read.
func (c *Conn) PeerState() transport.PeerState {
	state := c.transport.PeerState()
	switch {
	case c.readErr == nil:
		return state
	case c.readErr == io.EOF && state != transport.PeerClosed:
		return transport.PeerHalfClosed
	default:
		return transport.PeerClosed
	}
}

// ReleaseCipherState frees the AEAD objects, which the next Read and Write must allocate again. Call
// it for a connection that is likely to stay idle.
func (c *Conn) ReleaseCipherState() {
	if l, ok := c.recordLayer.(*aeadRecordLayer); ok {
		l.in.aead, l.out.aead = nil, nil
	}
}

// Release discards the keys and all unread and unsent bytes. Later reads and writes fail. The caller
// closes the socket.
func (c *Conn) Release() {
	c.in.Release()
	c.out.release()
	c.recordLayer, c.plaintext, c.isReleased = nil, nil, true
	c.readErr, c.writeErr = net.ErrClosed, net.ErrClosed
}
