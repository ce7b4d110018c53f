package proxy

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ebbgate/ebbgate/proxy/proxyproto"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

var errProxyHeaderTimeout = errors.New("reading the header took longer than limits.head_timeout")

// checkAccess determines the client's address, and reports whether to serve the connection. It
// also returns false if the task was suspended.
func (c *clientConn) checkAccess() bool {
	err := c.applyProxyProtocol()
	if c.isSuspended {
		return false
	}
	if err == nil {
		err = c.peer.admit(c.waiter)
	}
	// io.EOF is not logged, because load balancers check health by connecting and closing.
	if err != nil && err != io.EOF {
		c.peer.listener.logRefusal(c.peer.Addr, err)
	}
	return err == nil
}

// applyProxyProtocol replaces the address of a peer in proxy_protocol.from with
// the client address in its PROXY header. It returns io.EOF if the peer closed
// without sending anything.
//
// The header is required from peers in proxy_protocol.from, and never parsed for others.
// Autodetection would let a client choose its own address.
func (c *clientConn) applyProxyProtocol() error {
	if !c.peer.listener.expectsProxyHeader(c.peer.Addr) {
		return nil
	}
	header, err := c.readProxyHeader()
	if err != nil && len(header) == 0 && !errors.Is(err, errProxyHeaderTimeout) {
		return io.EOF
	}
	client := c.peer.Addr
	if err == nil {
		client, err = proxyproto.ParseClientAddr(header, client)
	}
	if err != nil {
		return fmt.Errorf("no valid PROXY header from a peer in proxy_protocol.from: %w", err)
	}
	c.peer.SetAddr(client, c.server.cfg.TrustedProxies)
	if c.peer.listener.cfg.TLS != nil {
		// IsReadable is still true from reading the header. If no ClientHello has arrived, Peek clears
		// IsReadable. The connection is then parked, and can be handed over.
		_, _ = c.sock.Peek(make([]byte, 1)) // the poller also reports a closed connection
	}
	return nil
}

// readProxyHeader reads exactly the header's bytes, because a TLS handshake may
// read from the socket next. With an error, it returns the bytes received so far.
func (c *clientConn) readProxyHeader() (header []byte, err error) {
	const peekSize = 256
	if c.suspendedOpening != nil {
		header, c.suspendedOpening = c.suspendedOpening.ProxyHeader, nil
	} else {
		c.deadline = c.waiter.Now().Add(c.server.cfg.Limits.HeadTimeout)
	}
	for size := 0; size == 0 || len(header) < size; {
		header = slices.Grow(header, peekSize)
		n, err := c.sock.Peek(header[len(header):cap(header)])
		if err == transport.ErrWouldBlock {
			if c.trySuspend() {
				c.suspendedOpening = c.peer.listener.newOpeningState()
				c.suspendedOpening.IsAwaitingProxyHeader, c.suspendedOpening.ProxyHeader = true, header
				return header, err
			}
			if c.wait(c.clampIdleDeadline(c.deadline)) {
				continue
			}
			err = errProxyHeaderTimeout
		}
		if err != nil {
			return header, err
		}
		peeked := header[:len(header)+n]
		if size, err = proxyproto.GetHeaderSize(peeked); err != nil {
			return peeked, err
		}
		if size > 0 {
			peeked = peeked[:min(size, len(peeked))]
		}
		if n, err = c.sock.Read(peeked[len(header):]); err != nil {
			return header, err
		}
		header = header[:len(header)+n]
	}
	return header, nil
}
