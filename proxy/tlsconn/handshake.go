package tlsconn

import (
	"crypto/fips140"
	"crypto/tls"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// Server runs a server handshake on the calling goroutine. It calls wait whenever t would block, and
// returns the first error from wait. If the client does not use TLS, the error is a
// tls.RecordHeaderError with a non-nil Conn. In that case nothing has been sent, and the caller may
// respond on t.
//
// Sessions resume only if cfg has explicit ticket keys. The callbacks in cfg get the local address if
// t has a method LocalAddr() netip.AddrPort. The remote address is always an empty *net.TCPAddr.
func Server(t transport.Transport, cfg *tls.Config, wait func() error) (*Conn, tls.ConnectionState, error) {
	adapter := newHandshakeAdapter(t, wait)
	if adapter.capture != nil {
		cfg = adapter.capture.wrapServerConfig(cfg)
	}
	return adapter.runHandshake(tls.Server(adapter, cfg), false)
}

// Client runs a client handshake. It uses wait in the same way as [Server]. In TLS 1.3, a server's
// session tickets and its refusal of the client certificate arrive later, during Read.
func Client(t transport.Transport, cfg *tls.Config, wait func() error) (*Conn, tls.ConnectionState, error) {
	adapter := newHandshakeAdapter(t, wait)
	if adapter.capture != nil {
		cfg = adapter.capture.wrapClientConfig(cfg)
	}
	return adapter.runHandshake(tls.Client(adapter, cfg), true)
}

func newHandshakeAdapter(t transport.Transport, wait func() error) *netConnAdapter {
	adapter := &netConnAdapter{conn: newConn(t), wait: wait}
	if !fips140.Enabled() {
		adapter.capture = new(handshakeCapture)
	}
	return adapter
}

// runHandshake runs the handshake of tlsConn, and returns the established connection.
func (a *netConnAdapter) runHandshake(tlsConn *tls.Conn, isClient bool) (*Conn, tls.ConnectionState, error) {
	defer a.endHandshake()
	c := a.conn
	err := tlsConn.Handshake()
	if err == nil {
		err = a.retryWhileBlocked(c.Flush)
	} else {
		_ = c.Flush() // send the alert only if that does not block
	}
	if err != nil {
		c.Release()
		return nil, tls.ConnectionState{}, err
	}
	c.in.Trim()
	state := tlsConn.ConnectionState()
	c.recordLayer = a.selectRecordLayer(tlsConn, state.CipherSuite, isClient)
	return c, state, nil
}

// selectRecordLayer returns an aeadRecordLayer if that is possible, and otherwise a stdlibRecordLayer.
func (a *netConnAdapter) selectRecordLayer(tlsConn *tls.Conn, suiteID uint16, isClient bool) recordLayer {
	var l *aeadRecordLayer
	if a.capture != nil {
		l = a.capture.newRecordLayer(a.conn, suiteID, isClient)
	}
	if l == nil {
		return &stdlibRecordLayer{a, tlsConn}
	}
	a.conn = nil
	if isClient && !l.isTLS12() {
		l.tickets = &ticketReceiver{stdlib: &stdlibRecordLayer{a, tlsConn}, stdlibKeys: l.in}
	}
	return l
}

func (a *netConnAdapter) endHandshake() {
	if a.capture != nil {
		a.capture.release()
	}
	a.wait, a.capture = nil, nil
}
