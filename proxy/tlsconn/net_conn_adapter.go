package tlsconn

import (
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// netConnAdapter is the net.Conn that is passed to crypto/tls.
//
// Read never returns bytes beyond the end of a record, because bytes that crypto/tls has buffered
// cannot be retrieved. Write always succeeds, because crypto/tls cannot recover from a failed write.
type netConnAdapter struct {
	conn *Conn // nil once aeadRecordLayer has the keys, because a write by crypto/tls would reuse a nonce

	// Used during the handshake.
	wait            func() error
	recordBytesLeft int               // unread bytes of the current record
	capture         *handshakeCapture // nil in FIPS mode

	// Used after the handshake.
	record []byte // the bytes that the next Read returns
}

func (a *netConnAdapter) Read(p []byte) (int, error) {
	if a.wait != nil {
		return a.readHandshake(p)
	}
	if len(a.record) == 0 {
		// A timeout is the only read error after which crypto/tls can continue.
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(p, a.record)
	a.record = a.record[n:]
	return n, nil
}

// readHandshake returns bytes without waiting for a complete record, so that crypto/tls can detect a
// non-TLS peer from the header alone.
func (a *netConnAdapter) readHandshake(p []byte) (int, error) {
	if err := a.retryWhileBlocked(a.conn.Flush); err != nil {
		return 0, err
	}
	in := &a.conn.in
	if a.recordBytesLeft == 0 {
		if err := a.waitForBytes(headerSize); err != nil {
			return 0, err
		}
		a.recordBytesLeft = headerSize + parseBodySize(in.Unread())
	}
	if err := a.waitForBytes(1); err != nil {
		return 0, err
	}
	n := copy(p[:min(len(p), a.recordBytesLeft)], in.Unread())
	if a.capture != nil {
		a.capture.received.scan(p[:n])
	}
	in.Consume(n)
	a.recordBytesLeft -= n
	return n, nil
}

// waitForBytes returns when n bytes are buffered.
func (a *netConnAdapter) waitForBytes(n int) error {
	for len(a.conn.in.Unread()) < n {
		if err := a.retryWhileBlocked(func() error { return a.conn.in.Fill(transport.SmallBufferSize) }); err != nil {
			return err
		}
	}
	return nil
}

func (a *netConnAdapter) retryWhileBlocked(call func() error) error {
	for {
		if err := call(); err != transport.ErrWouldBlock {
			return err
		}
		if err := a.wait(); err != nil {
			return err
		}
	}
}

func (a *netConnAdapter) Write(p []byte) (int, error) {
	if a.conn != nil && a.conn.writeErr == nil { // crypto/tls responds to records even after it has sent close_notify
		a.conn.out.appendRecords(p)
	}
	if a.capture != nil {
		a.capture.sentRecords = a.capture.sentRecords.Append(p)
	}
	return len(p), nil
}

func (a *netConnAdapter) LocalAddr() net.Addr {
	if t, ok := a.conn.transport.(interface{ LocalAddr() netip.AddrPort }); ok {
		return net.TCPAddrFromAddrPort(t.LocalAddr())
	}
	return &net.TCPAddr{}
}

// RemoteAddr returns an empty address, because a transport does not expose the peer's address.
func (*netConnAdapter) RemoteAddr() net.Addr { return &net.TCPAddr{} }

// The methods below do nothing, because the caller of Server or Client owns the socket and its
// deadlines.

func (*netConnAdapter) Close() error                     { return nil }
func (*netConnAdapter) SetDeadline(time.Time) error      { return nil }
func (*netConnAdapter) SetReadDeadline(time.Time) error  { return nil }
func (*netConnAdapter) SetWriteDeadline(time.Time) error { return nil }
