package proxy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ebbgate/ebbgate/proxy/edgetls"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
)

var errHandshakeTimeout = errors.New("the TLS handshake took longer than limits.head_timeout")

// handshakeTLS performs the handshake, if the listener uses TLS, and sets
// c.transport. It returns the ALPN protocol and whether to serve the connection.
func (c *clientConn) handshakeTLS() (protocol string, ok bool) {
	cfg := c.peer.listener.cfg
	if cfg.TLS == nil {
		return "", true
	}
	c.exportDelay.Store(handshakeDelay)
	tlsListener := c.server.options.TLS.GetListener(cfg.Address)
	conn, state, err := tlsconn.Server(c.transport, tlsListener.GetHandshakeConfig(c.waiter), func() error {
		if !c.wait(c.deadline) {
			return errHandshakeTimeout
		}
		return nil
	})
	if err != nil {
		c.exportDelay.Store(nil)
		c.handleHandshakeError(tlsListener, err)
		return "", false
	}
	c.transport, c.peer.tls = conn, &tlsInfo{exportErr: conn.CheckExport()}
	c.exportDelay.Store(newTLSDelay(c.peer.tls.exportErr))
	for _, certificate := range state.PeerCertificates {
		c.peer.tls.clientChain = append(c.peer.tls.clientChain, certificate.Raw)
	}
	return state.NegotiatedProtocol, state.NegotiatedProtocol != edgetls.ChallengeProtocol
}

// parkUntilClientHello parks the connection until the client's first bytes, or closes it if its deadline
// has passed. Until then the connection is idle: it has no TLS state and does not delay a shutdown.
func (c *clientConn) parkUntilClientHello() time.Time {
	deadline := c.clampIdleDeadline(c.deadline)
	if !c.waiter.Now().Before(deadline) {
		return taskDone
	}
	if c.trySuspend() {
		c.suspendedOpening = c.peer.listener.newOpeningState()
		return taskDone
	}
	return deadline
}

func (c *clientConn) handleHandshakeError(tlsListener *edgetls.Listener, err error) {
	if err == io.EOF { // load balancers check health by connecting and closing
		return
	}
	tlsListener.LogHandshakeFailure(c.peer.Addr, err)
	if headerErr, ok := errors.AsType[tls.RecordHeaderError](err); ok && headerErr.Conn != nil && !c.peer.listener.isTCP() {
		_, _ = c.transport.Write(tlsRequiredResponse, nil) // the send buffer is empty, so the write cannot block
	}
	if !errors.Is(err, errHandshakeTimeout) {
		c.linger() // a TCP reset could discard that response or the TLS alert
	}
}

// tlsRequiredResponse is sent to a client that uses plaintext on a TLS listener.
var tlsRequiredResponse = func() []byte {
	const body = "400 Bad Request: this port requires TLS; use https://\n"
	return fmt.Appendf(nil, "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain; charset=utf-8\r\n"+
		"Content-Length: %d\r\nConnection: close\r\n\r\n%s", len(body), body)
}()
