package upstreamconn

import (
	"errors"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/http1"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/tcp"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
)

// The structs in this file are part of the handover format. gob encodes their field names, so the
// names must not change.

// StreamState is an exported Stream. Exactly one of HTTP1, TCP and HTTP2 is set.
type StreamState struct {
	Transport TransportState // zero for HTTP2, whose SharedConnState has the transport
	HTTP1     *http1.State
	TCP       *tcp.State
	HTTP2     *SharedStreamState
	IsReused  bool
}

// TransportState is an exported socket and its optional TLS layer.
type TransportState struct {
	Socket fdtable.Index
	TLS    *tlsconn.State // nil without TLS
}

// SharedStreamState identifies a stream of an exported SharedConn.
type SharedStreamState struct {
	ConnIndex   int // the index in the result of Exporter.Finish
	StreamIndex http2.StreamIndex
}

// SharedConnState is an exported SharedConn.
type SharedConnState struct {
	Transport TransportState // zero if the connection has failed and its socket is closed
	HTTP2     http2.State
}

func (s *StreamState) validate() error {
	switch {
	case s.HTTP1 != nil && s.TCP == nil && s.HTTP2 == nil:
		return s.HTTP1.Validate()
	case s.HTTP1 == nil && (s.TCP == nil) != (s.HTTP2 == nil):
		return nil
	default:
		return errors.New("invalid upstream stream state: exactly one of HTTP1, TCP and HTTP2 must be set")
	}
}
