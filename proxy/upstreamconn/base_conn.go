package upstreamconn

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"os"

	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream"
)

// baseConn is a socket to an upstream and its optional TLS layer.
type baseConn struct {
	upstream   *upstream.Upstream
	sock       *socket.Conn
	tlsConn    *tlsconn.Conn       // nil without TLS
	transport  transport.Transport // tlsConn if that is set, and otherwise sock
	pooledConn upstream.Conn       // the value that the pool holds while the connection is idle
}

func (c *baseConn) connect(w *socket.Waiter, wait func() error) error {
	endpoint := c.upstream.Endpoint()
	if endpoint.Path != "" {
		sock, err := socket.DialUnix(endpoint.Path, w, c.onIdleEvent)
		return c.waitUntilConnected(sock, err, wait)
	}
	var dialErr error // later addresses are fallbacks, for which this host may have no route
	for _, addr := range endpoint.Addrs {
		sock, err := socket.Dial(addr, w, c.onIdleEvent)
		err = c.waitUntilConnected(sock, err, wait)
		if _, isDialError := errors.AsType[*os.SyscallError](err); !isDialError {
			return err
		}
		dialErr = socket.SelectDialError(dialErr, err)
	}
	return dialErr
}

func (c *baseConn) waitUntilConnected(sock *socket.Conn, err error, wait func() error) error {
	if err != nil {
		return err
	}
	for err = sock.CheckConnected(); err == transport.ErrWouldBlock; err = sock.CheckConnected() {
		if err = wait(); err != nil {
			break
		}
	}
	if err != nil {
		sock.Close()
		return err
	}
	c.sock, c.transport = sock, sock
	return nil
}

// handshakeTLS runs the TLS handshake, and returns the protocol that the upstream chose.
func (c *baseConn) handshakeTLS(cfg *tls.Config, protocols []string, wait func() error) (string, error) {
	cfg = cfg.Clone()
	cfg.NextProtos = protocols
	cfg.ServerName = cmp.Or(cfg.ServerName, c.upstream.Endpoint().ServerName)
	conn, state, err := tlsconn.Client(c.sock, cfg, wait)
	if err != nil {
		return "", fmt.Errorf("TLS handshake: %w", err)
	}
	c.sock.SendNextWriteNow()
	c.tlsConn, c.transport = conn, conn
	return state.NegotiatedProtocol, nil
}

// isIdle reports whether the upstream has neither sent data nor closed the connection.
func (c *baseConn) isIdle() bool {
	if c.tlsConn != nil {
		if _, err := c.tlsConn.Read(make([]byte, 1)); err != transport.ErrWouldBlock {
			return false
		}
	}
	return c.sock.IsIdle()
}

// onIdleEvent is called by the poller when an idle connection is closed or receives unexpected data.
func (c *baseConn) onIdleEvent() {
	if c.upstream.RemoveIdle(c.pooledConn) || c.upstream.Unpin(c.pooledConn) {
		c.close()
	}
}

func (c *baseConn) close() {
	if c.tlsConn != nil {
		c.tlsConn.Release()
	}
	c.sock.Close()
}

// closeGracefully sends a TLS close_notify and closes. Use it only if no message was truncated.
func (c *baseConn) closeGracefully() {
	if c.tlsConn != nil {
		_ = c.tlsConn.CloseWrite() // close_notify is sent on a best-effort basis
	}
	c.close()
}
