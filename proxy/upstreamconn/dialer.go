// Package upstreamconn dials and reuses HTTP/1, HTTP/2 and TCP connections to upstreams.
//
// For every protocol, an exchange gets a Stream. When the exchange finishes, the pool gets an
// upstream.Conn for reuse. Once the pool has closed every upstream.Conn of an upstream, no connection
// to that upstream remains open.
package upstreamconn

import (
	"crypto/tls"
	"errors"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/upstream"
)

// Stream is one exchange with an upstream.
type Stream interface {
	message.Upstream
	// IsReused reports whether the connection existed before the exchange. If so, the upstream may
	// have been closing it when the exchange began.
	IsReused() bool
	// CanReportUnprocessed reports whether the protocol lets the upstream signal that it did not
	// process a request that was already sent.
	CanReportUnprocessed() bool
	// Finish ends the exchange. It either closes the connection and returns nil, or returns the
	// connection for the pool to keep until idleTimeout. A zero idleTimeout selects the pool's
	// default. isUnresponsive means that the exchange timed out waiting for the upstream.
	Finish(isUnresponsive bool) (idle upstream.Conn, idleTimeout time.Duration)
}

// DialOptions holds the requirements that an exchange has for its Stream.
type DialOptions struct {
	Request         *message.Request
	Waiter          *socket.Waiter // woken when the stream can make progress
	IsIdempotent    bool           // the request can safely be sent twice
	RequiresNewConn bool           // the request has already failed on an idle HTTP/1 connection
	IsPrivate       bool           // the connection must be new, and carry no other client's requests
	IsHTTP1Only     bool           // an https upstream is not offered HTTP/2
	// IsImmovable means that the client's connection cannot be handed over. The request then shares an
	// upstream connection only with other immovable requests, so that it does not block the handover
	// of other clients.
	IsImmovable bool
}

// ReuseConn returns a Stream on an open connection to the lease's upstream, or nil.
func ReuseConn(lease *upstream.Lease, options *DialOptions) Stream {
	if options.Request.Version == message.TCP || options.IsPrivate {
		return nil
	}
	if u := lease.Upstream(); u.Endpoint().Scheme != config.HTTP && findH2Pool(u) != nil {
		switch {
		case allowsHTTP2(u, options):
			return reuseHTTP2(lease, options)
		case getProtocolHint(u) != requiresHTTP1:
			return nil // reuseHTTP1 would close the idle h2Handles
		}
	}
	if options.RequiresNewConn {
		return nil
	}
	return reuseHTTP1(lease, options)
}

// Dialer opens the connection of one attempt.
type Dialer struct {
	Limits *config.Limits
	TLS    func() *tls.Config // returns the TLS config for an https upstream
	// Wait is called whenever the dial would block. An error from it aborts the dial.
	Wait func() error
}

// Dial returns a Stream on a new connection to u. An HTTP/2 connection may be
// one that a concurrent request has dialled.
func (d *Dialer) Dial(u *upstream.Upstream, options *DialOptions) (Stream, error) {
	if mayShareDial(u, options) {
		if profile := http2.NewRequestProfile(options.Request, options.IsIdempotent); !profile.IsExclusive {
			return d.dialShared(u, options, &profile)
		}
	}
	return d.dialDirect(u, options)
}

// dialDirect dials without waiting for another request's dial.
func (d *Dialer) dialDirect(u *upstream.Upstream, options *DialOptions) (Stream, error) {
	stream, err := d.openConnection(u, options, allowsHTTP2(u, options))
	if errors.Is(err, http2.ErrHTTP1Required) {
		return d.openConnection(u, options, false)
	}
	return stream, err
}

func (d *Dialer) openConnection(u *upstream.Upstream, options *DialOptions, offerHTTP2 bool) (Stream, error) {
	base := &baseConn{upstream: u}
	if err := base.connect(options.Waiter, d.Wait); err != nil {
		return nil, err
	}
	if pool := findH2Pool(u); pool != nil && offerHTTP2 {
		pool.handshakeCount.Add(1)
		defer pool.handshakeCount.Add(-1)
	}
	scheme, isHTTP2 := u.Endpoint().Scheme, offerHTTP2
	if scheme == config.HTTPS {
		protocol, err := base.handshakeTLS(d.TLS(), getALPNProtocols(options.Request, offerHTTP2), d.Wait)
		if err != nil {
			base.close()
			return nil, err
		}
		isHTTP2 = protocol == "h2"
	}
	if scheme != config.HTTP && (offerHTTP2 || getProtocolHint(u) == requiresHTTP1) {
		recordProtocol(u, isHTTP2)
	}
	switch {
	case options.Request.Version == message.TCP:
		return newTCPConn(base), nil
	case isHTTP2:
		return d.startHTTP2(base, options)
	default:
		// If this request forced HTTP/1 on an upstream that may support HTTP/2, the connection is not
		// reused.
		isPoolable := scheme == config.HTTP || options.Request.Upgrade == nil && !options.IsHTTP1Only
		return newHTTP1Conn(base, d.Limits.Head, isPoolable), nil
	}
}

// getALPNProtocols returns the protocols to offer by ALPN.
func getALPNProtocols(req *message.Request, offerHTTP2 bool) []string {
	switch {
	case req.Version == message.TCP:
		return nil
	case offerHTTP2:
		return []string{"h2", "http/1.1"}
	default:
		return []string{"http/1.1"}
	}
}
