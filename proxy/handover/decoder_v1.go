package handover

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"net/netip"
	"time"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/http1"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/tcp"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// This file reads handover format 1, which earlier ebbgate versions send.

// In format 1, a connection has the client's socket and, if it has a relay, the upstream's socket.
const format1ClientSocket, format1UpstreamSocket fdtable.Index = 1, 2

// A Format1Decoder reads client connections in format 1, and converts each to a [Group].
type Format1Decoder struct{ decoder *gob.Decoder }

// NewFormat1Decoder returns a decoder for states, which is one gob stream.
func NewFormat1Decoder(states []byte) Format1Decoder {
	return Format1Decoder{gob.NewDecoder(bytes.NewReader(states))}
}

// Decode returns the next connection, which was sent with fdCount descriptors. It does not validate the
// group.
func (d Format1Decoder) Decode(fdCount int) (*Group, error) {
	var conn format1Conn
	if d.decoder.Decode(&conn) != nil {
		return nil, newDecodeError(Format1)
	}
	client := Client{
		Listener: conn.Listener, Addr: conn.Client, Socket: format1ClientSocket, TLS: conn.TLS, ClientChain: conn.ClientChain,
		HTTP1: conn.HTTP1, TCP: conn.TCP, HasServedRequest: conn.Used, IsReadingHead: conn.MidHead, Deadline: monotime.FromTime(conn.Deadline),
	}
	lastIndex := format1ClientSocket
	if conn.Relay != nil {
		client.Exchange, lastIndex = conn.Relay.toExchange(), format1UpstreamSocket
	}
	if fdCount != int(lastIndex) {
		return nil, fmt.Errorf("handover: received %d file descriptors, expected %d", fdCount, lastIndex)
	}
	return &Group{Clients: []Client{client}}, nil
}

// format1Conn is an HTTP/1 or TCP client connection in format 1. Its nested types from other packages
// have fields that format 1 lacks. Those fields decode as zero, and zero selects the behavior of
// format 1.
type format1Conn struct {
	Listener    string
	Client      netip.Addr
	TLS         *tlsconn.State
	ClientChain [][]byte
	HTTP1       *http1.State
	TCP         *tcp.State
	Used        bool
	MidHead     bool
	Deadline    time.Time
	Relay       *format1Relay // nil between requests
}

// format1Relay is an exchange whose response has started. It has no heads and no route.
type format1Relay struct {
	Berth  upstream.LeaseSnapshot
	Origin struct { // the upstream connection
		HTTP1 *http1.State
		TCP   *tcp.State
	}
	Upload, Download format1Copier
	Tunnel           bool
	Promised         bool // the upstream declared the length of the response body
	Stream           *relay.StreamState
	ClientClosed     time.Time
	Record           format1Record
}

type format1Copier struct {
	Ended bool
	Bytes int64
	Moved time.Time
}

func (c format1Copier) toState() relay.CopierState {
	return relay.CopierState{Ended: c.Ended, Bytes: c.Bytes, LastProgress: monotime.FromTime(c.Moved)}
}

type format1Record struct {
	Start                time.Time
	Held                 time.Duration
	ID, TraceID          []byte
	Client               netip.Addr
	Method, Host, Target []byte
	Protocol             string
	Referer, UserAgent   []byte
	Status               int
	Attempts             []LogAttempt
}

func (r *format1Relay) toExchange() *ExchangeState {
	var contentLength int64 = message.UnknownLength
	if r.Promised && r.Origin.HTTP1 != nil {
		contentLength = r.Download.Bytes + r.Origin.HTTP1.Left
	}
	return &ExchangeState{
		Phase:    PhaseRelaying,
		Response: Response{HasStarted: true, ContentLength: contentLength},
		Record:   r.Record.toLogRecord(r.Berth.Pool),
		Monitor:  ClientMonitor{ClosedAfterSendAt: monotime.FromTime(r.ClientClosed)},
		Relay:    &relay.State{Upload: r.Upload.toState(), Download: r.Download.toState(), IsTunnel: r.Tunnel, HasKnownLength: r.Promised, Stream: r.Stream},
		Forwarding: &Forwarding{Lease: r.Berth, Upstream: &upstreamconn.StreamState{
			Transport: upstreamconn.TransportState{Socket: format1UpstreamSocket}, HTTP1: r.Origin.HTTP1, TCP: r.Origin.TCP,
		}},
	}
}

func (r *format1Record) toLogRecord(pool string) LogRecord {
	return LogRecord{
		Start: monotime.FromTime(r.Start), QueueTime: r.Held, ID: r.ID, TraceID: r.TraceID, Client: r.Client,
		Method: r.Method, Host: r.Host, Target: r.Target, Protocol: r.Protocol, Referer: r.Referer, UserAgent: r.UserAgent,
		Status: r.Status, Pool: pool, Attempts: r.Attempts,
	}
}
