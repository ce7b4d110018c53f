package handover

import (
	"bytes"
	"encoding"
	"encoding/gob"
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/http1"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/tcp"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// format1 lists every field that an ebbgate version with handover format 1 may send.
const format1 = `
Client:struct ClientChain:slice Deadline:struct HTTP1.Ahead:bool HTTP1.Chunk:uint8 HTTP1.ChunkLeft:int64
HTTP1.Closing:bool HTTP1.IdleHint:int64 HTTP1.KeepAlive:bool HTTP1.Left:int64 HTTP1.Persistent:bool HTTP1.Reading:uint8
HTTP1.Unread:slice HTTP1.Unsent:slice HTTP1.Writing:uint8 Listener:string MidHead:bool Relay.Berth.Address.Host:string
Relay.Berth.Address.Path:string Relay.Berth.Address.Port:uint16 Relay.Berth.Address.Scheme:string
Relay.Berth.Member.Host:string Relay.Berth.Member.Path:string Relay.Berth.Member.Port:uint16
Relay.Berth.Member.Scheme:string Relay.Berth.Pool:string Relay.ClientClosed:struct Relay.Download.Bytes:int64
Relay.Download.Ended:bool Relay.Download.Moved:struct Relay.Origin.HTTP1.Ahead:bool Relay.Origin.HTTP1.Chunk:uint8
Relay.Origin.HTTP1.ChunkLeft:int64 Relay.Origin.HTTP1.Closing:bool Relay.Origin.HTTP1.IdleHint:int64
Relay.Origin.HTTP1.KeepAlive:bool Relay.Origin.HTTP1.Left:int64 Relay.Origin.HTTP1.Persistent:bool
Relay.Origin.HTTP1.Reading:uint8 Relay.Origin.HTTP1.Unread:slice Relay.Origin.HTTP1.Unsent:slice
Relay.Origin.HTTP1.Writing:uint8 Relay.Origin.TCP.Closing:bool Relay.Origin.TCP.Ends:int Relay.Origin.TCP.Unsent:slice
Relay.Promised:bool Relay.Record.Attempts.Cause:string Relay.Record.Attempts.Upstream:string
Relay.Record.Attempts.Verdict:string Relay.Record.Client:struct Relay.Record.Held:int64 Relay.Record.Host:slice
Relay.Record.ID:slice Relay.Record.Method:slice Relay.Record.Protocol:string Relay.Record.Referer:slice
Relay.Record.Start:struct Relay.Record.Status:int Relay.Record.Target:slice Relay.Record.TraceID:slice
Relay.Record.UserAgent:slice Relay.Stream.Events.AfterCR:bool Relay.Stream.Events.HasID:bool
Relay.Stream.Events.HasRetry:bool Relay.Stream.Events.Have:int Relay.Stream.Events.InEvent:bool
Relay.Stream.Events.PastBOM:bool Relay.Stream.Events.Resumable:bool Relay.Stream.Events.Start:array
Relay.Stream.Events.TailHasNUL:bool Relay.Stream.Events.TailHasNonDigit:bool Relay.Stream.FromEventSource:bool
Relay.Stream.Place:float64 Relay.Stream.RequestChecked:bool Relay.Stream.ToClient.Have:uint8
Relay.Stream.ToClient.Header:array Relay.Stream.ToClient.Payload:uint64 Relay.Stream.ToClient.SawClose:bool
Relay.Stream.ToUpstream.Have:uint8 Relay.Stream.ToUpstream.Header:array Relay.Stream.ToUpstream.Payload:uint64
Relay.Stream.ToUpstream.SawClose:bool Relay.Tunnel:bool Relay.Upload.Bytes:int64 Relay.Upload.Ended:bool
Relay.Upload.Moved:struct TCP.Closing:bool TCP.Ends:int TCP.Unsent:slice TLS.IdleRecords:uint8 TLS.In.Closed:bool
TLS.In.Secret:slice TLS.In.Sequence:uint64 TLS.Opened:slice TLS.Out.Closed:bool TLS.Out.Secret:slice
TLS.Out.Sequence:uint64 TLS.Suite:uint16 TLS.Unopened:slice TLS.Unsent:slice TLS.UpdateAsked:bool TLS.UpdateOwed:bool
TLS.UpdateRead:uint8 Used:bool
`

// listFields returns the path and kind of each field of t that gob encodes.
func listFields(path string, t reflect.Type) (fields []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t.Implements(reflect.TypeFor[encoding.BinaryMarshaler]()) {
		return []string{path[1:] + ":" + t.Kind().String()}
	}
	for field := range t.Fields() {
		if field.IsExported() {
			fields = append(fields, listFields(path+"."+field.Name, field.Type)...)
		}
	}
	return fields
}

func TestFormat1Conn_HasEveryFieldOfFormat1(t *testing.T) {
	actual := listFields("", reflect.TypeFor[format1Conn]())
	for field := range strings.FieldsSeq(format1) {
		if !slices.Contains(actual, field) {
			t.Errorf("format1Conn lacks %s. gob silently drops a field that was renamed.", field)
		}
	}
}

func encodeFormat1(t *testing.T, conns ...format1Conn) []byte {
	var states bytes.Buffer
	encoder := gob.NewEncoder(&states)
	for _, conn := range conns {
		expect.NoError(t, encoder.Encode(conn))
	}
	return states.Bytes()
}

func TestFormat1Decoder_ConvertsEachConnectionToGroup(t *testing.T) {
	now, addr := time.Unix(1_800_000_000, 0).UTC(), netip.IPv6Loopback()
	idle := format1Conn{
		Listener: ":443", Client: addr, TLS: &tlsconn.State{Suite: 1}, ClientChain: [][]byte{{2}},
		HTTP1: &http1.State{Unread: []byte("GET")}, Used: true, MidHead: true, Deadline: now,
	}
	download := &format1Relay{
		Upload: format1Copier{Ended: true}, Download: format1Copier{Bytes: 3, Moved: now},
		Promised: true, Stream: &relay.StreamState{Place: 0.5}, ClientClosed: now,
		Record: format1Record{
			Start: now, Held: time.Minute, ID: []byte("id"), TraceID: []byte("trace"), Client: addr, Method: []byte("GET"), Host: []byte("host"),
			Target: []byte("/"), Protocol: "HTTP/1.1", Referer: []byte("referer"), UserAgent: []byte("agent"), Status: 200,
			Attempts: []LogAttempt{{Upstream: "a:1", Verdict: "unsent", Cause: "refused"}},
		},
	}
	expect.NoError(t, json.Unmarshal([]byte(`{"Berth": {"Pool": "app"}, "Origin": {"HTTP1": {"Left": 4}}}`), download))
	tunnel := &format1Relay{Tunnel: true}
	tunnel.Origin.TCP = &tcp.State{Ends: 1}
	decoder := NewFormat1Decoder(encodeFormat1(t, idle, format1Conn{HTTP1: &http1.State{}, Relay: download}, format1Conn{TCP: &tcp.State{}, Relay: tunnel}))

	instant, upstreamTransport := monotime.FromTime(now), upstreamconn.TransportState{Socket: 2}
	for _, test := range []struct {
		fdCount  int
		expected Client
	}{
		{1, Client{
			Listener: ":443", Addr: addr, Socket: 1, TLS: idle.TLS, ClientChain: idle.ClientChain,
			HTTP1: idle.HTTP1, HasServedRequest: true, IsReadingHead: true, Deadline: instant,
		}},
		{2, Client{Socket: 1, HTTP1: &http1.State{}, Exchange: &ExchangeState{
			Phase: PhaseRelaying, Response: Response{HasStarted: true, ContentLength: 7}, Monitor: ClientMonitor{ClosedAfterSendAt: instant},
			Record: LogRecord{
				Start: instant, QueueTime: time.Minute, ID: []byte("id"), TraceID: []byte("trace"), Client: addr, Method: []byte("GET"), Host: []byte("host"),
				Target: []byte("/"), Protocol: "HTTP/1.1", Referer: []byte("referer"), UserAgent: []byte("agent"), Status: 200,
				Pool: "app", Attempts: download.Record.Attempts,
			},
			Relay: &relay.State{
				Upload: relay.CopierState{Ended: true}, Download: relay.CopierState{Bytes: 3, LastProgress: instant}, HasKnownLength: true, Stream: download.Stream,
			},
			Forwarding: &Forwarding{Lease: upstream.LeaseSnapshot{Pool: "app"}, Upstream: &upstreamconn.StreamState{Transport: upstreamTransport, HTTP1: download.Origin.HTTP1}},
		}}},
		{2, Client{Socket: 1, TCP: &tcp.State{}, Exchange: &ExchangeState{
			Phase: PhaseRelaying, Response: Response{HasStarted: true, ContentLength: message.UnknownLength}, Relay: &relay.State{IsTunnel: true},
			Forwarding: &Forwarding{Upstream: &upstreamconn.StreamState{Transport: upstreamTransport, TCP: tunnel.Origin.TCP}},
		}}},
	} {
		group, err := decoder.Decode(test.fdCount)
		expect.NoError(t, err)
		expect.NoError(t, group.Validate())
		expect.DeepEqual(t, "the group", group, &Group{Clients: []Client{test.expected}})
	}
	_, err := decoder.Decode(1)
	expect.ErrorContains(t, err, "cannot decode connection state (format 1)")
}

func TestFormat1Decoder_ContinuesAfterWrongDescriptorCount(t *testing.T) {
	decoder := NewFormat1Decoder(encodeFormat1(t, format1Conn{Listener: "first"}, format1Conn{Listener: "second"}))
	_, err := decoder.Decode(2)
	expect.ErrorContains(t, err, "received 2 file descriptors, expected 1")
	group, err := decoder.Decode(1)
	expect.NoError(t, err)
	expect.Equal(t, "the listener", group.Clients[0].Listener, "second")
}
