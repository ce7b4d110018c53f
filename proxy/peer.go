package proxy

import (
	"errors"
	"sync/atomic"

	"github.com/ebbgate/ebbgate/proxy/rewrite"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

var (
	errIPDenied  = errors.New("the client address is denied by the listener's allow and deny lists")
	errConnLimit = errors.New("the client has reached limits.connections_per_client")
)

// peer is the remote end of a client connection. All exchanges of the connection share one peer. On an
// HTTP/2 connection, they use it concurrently.
type peer struct {
	// Set before the first exchange.
	rewrite.Peer
	listener    *listener
	tls         *tlsInfo // nil without TLS
	hasConnSlot bool     // the connection counts toward limits.connections_per_client

	exchangeCount atomic.Int32                  // for Server.Stats
	pinnedConns   atomic.Pointer[pinnedConnSet] // nil unless an upstream has used NTLM or Negotiate with this peer
}

// tlsInfo is the result of a connection's TLS handshake.
type tlsInfo struct {
	clientChain [][]byte // verified, in DER, leaf first; empty if the client sent no certificate
	exportErr   error    // the result of tlsconn.Conn.CheckExport
}

// admit applies the listener's allow and deny lists and the connection limit. A trusted proxy is
// exempt from the limit. Each of its requests counts as a connection of the real client instead; see
// requestLimits.acquireConnSlot.
func (p *peer) admit(waiter *socket.Waiter) error {
	if !p.listener.ipFilter.Allows(p.Addr) {
		return errIPDenied
	}
	if limiter := p.listener.server.connLimiter; limiter != nil && !p.IsTrusted {
		if p.hasConnSlot = waitForConnSlot(limiter, p.Addr, waiter); !p.hasConnSlot {
			return errConnLimit
		}
	}
	return nil
}

// adoptConnSlot counts an imported connection, even if the client is then over its limit.
func (p *peer) adoptConnSlot() {
	if limiter := p.listener.server.connLimiter; limiter != nil && !p.IsTrusted {
		limiter.Adopt(p.Addr)
		p.hasConnSlot = true
	}
}

// releaseConnSlot releases the slot that admit or adoptConnSlot acquired, if any.
func (p *peer) releaseConnSlot() {
	if p.hasConnSlot {
		p.listener.server.connLimiter.Release(p.Addr)
	}
}

// isImmovable reports whether the connection can never be handed over.
func (p *peer) isImmovable() bool { return p.tls != nil && p.tls.exportErr != nil }

func (p *peer) getOrCreatePinnedConns() *pinnedConnSet {
	p.pinnedConns.CompareAndSwap(nil, new(pinnedConnSet))
	return p.pinnedConns.Load()
}
