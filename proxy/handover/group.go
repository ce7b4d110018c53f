package handover

import (
	"errors"
	"net/netip"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/http1"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/tcp"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// Group is the unit of a handover: client connections, and the HTTP/2 upstream connections that their
// exchanges share. It usually has one client connection. It moves whole or not at all.
//
// A Group may contain TLS secrets and credentials, so it must never be written to disk or logged.
type Group struct {
	Clients     []Client
	SharedConns []upstreamconn.SharedConnState
	Routes      []Route // see ExchangeState.Route
	Sockets     []socket.State
}

// Client is a client connection.
type Client struct {
	Listener    string     // the listener's configured address
	Addr        netip.Addr // from the PROXY protocol header, if there was one
	Socket      fdtable.Index
	TLS         *tlsconn.State // nil without TLS, and before the handshake
	ClientChain [][]byte       // the client's verified certificate chain, in DER

	// Exactly one of these is set. As an exception, a failed HTTP/2 connection may have both HTTP2 and
	// Linger.
	Opening *Opening
	HTTP1   *http1.State
	HTTP2   *http2.State
	TCP     *tcp.State
	Linger  *Linger

	HasServedRequest bool // HTTP/1 only
	IsReadingHead    bool // part of an HTTP/1 request head has been read
	// Deadline is for the end of the request head if IsReadingHead is set. Otherwise it is for the
	// start of the next HTTP/1 request, or for the current step of Opening.
	Deadline monotime.Instant

	Exchange    *ExchangeState // the exchange of an HTTP/1 or TCP connection, if it has one
	Streams     []Stream       // one for each stream of HTTP2
	PinnedConns []PinnedConn

	Shutdown        *Shutdown // nil unless a config has rejected the connection
	RefusesRequests bool      // only the exchanges that have begun are served
}

// IsAwaitingProxyHeader reports whether Addr is still the address of the load balancer.
func (c *Client) IsAwaitingProxyHeader() bool {
	return c.Opening != nil && c.Opening.IsAwaitingProxyHeader
}

// Opening is the state of a connection on which no byte of TLS or HTTP has been read.
type Opening struct {
	IsAwaitingProxyHeader bool   // otherwise the connection awaits a ClientHello
	ProxyHeader           []byte // the part of the header that has been read
	IsTLS, IsTCP          bool   // the listener's protocol when it accepted the connection
}

// Linger is the state of a connection whose write side is closed, and whose input is being discarded.
type Linger struct {
	LastActivityAt monotime.Instant
	LastAckAt      monotime.Instant // when UnackedBytes last changed
	UnackedBytes   int
}

// Stream is the task of a client's HTTP/2 stream. If neither Exchange nor Discard is set, the request
// has not started, and the importing process routes it.
type Stream struct {
	Index    http2.StreamIndex
	Exchange *ExchangeState
	Discard  *Discard
	IsGRPC   bool // the request is a gRPC call, so the stream never has a Discard
}

// HasStarted reports whether the request's head has been read from the HTTP/2 stream.
func (s Stream) HasStarted() bool { return s.Exchange != nil || s.Discard != nil }

// Discard is the state of a stream whose response is complete, and whose request is being discarded.
type Discard struct {
	Deadline       monotime.Instant
	DiscardedBytes int
}

// Shutdown is the graceful shutdown of one connection or of one exchange.
type Shutdown struct {
	StartedAt, Deadline monotime.Instant
}

// Validate returns an error if the fields of g contradict each other. Each nested state from another
// package is validated by that package, during the import.
func (g *Group) Validate() error {
	if len(g.Clients) == 0 {
		return errors.New("handover: the group has no client connection")
	}
	for i := range g.Clients {
		if err := g.Clients[i].validate(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) validate() error {
	isLingerOnly := c.Linger != nil && (c.HTTP2 == nil || !c.HTTP2.HasFailed())
	stateCount := 0
	for _, isSet := range []bool{c.Opening != nil, c.HTTP1 != nil, c.HTTP2 != nil, c.TCP != nil, isLingerOnly} {
		if isSet {
			stateCount++
		}
	}
	switch {
	case stateCount != 1:
		return errors.New("handover: a client connection needs exactly one of Opening, HTTP1, HTTP2, TCP and Linger")
	case c.Opening != nil && c.TLS != nil:
		return errors.New("handover: a client connection has both Opening and TLS")
	case c.TCP != nil && c.Exchange == nil:
		return errors.New("handover: a TCP connection has no Exchange")
	case c.Exchange != nil && c.HTTP1 == nil && c.TCP == nil:
		return errors.New("handover: Exchange requires HTTP1 or TCP")
	case len(c.Streams) > 0 && c.HTTP2 == nil:
		return errors.New("handover: Streams requires HTTP2")
	case c.HTTP1 != nil:
		return c.HTTP1.Validate()
	default:
		return nil
	}
}
