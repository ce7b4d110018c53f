// Package streams_test runs the real binary with HTTP/2 clients and upstreams that are scripted frame by frame.
package streams_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// peer is a scripted end of an HTTP/2 connection.
type peer struct {
	*http2.Framer
	t           *testing.T
	conn        net.Conn
	headerBlock bytes.Buffer
	encoder     *hpack.Encoder
}

const endStream, keepOpen = true, false

func newPeer(t *testing.T, conn net.Conn, settings ...http2.Setting) *peer {
	t.Cleanup(func() { conn.Close() })
	p := &peer{Framer: http2.NewFramer(conn, conn), t: t, conn: conn}
	p.encoder, p.ReadMetaHeaders = hpack.NewEncoder(&p.headerBlock), hpack.NewDecoder(4096, nil)
	p.expectNoError(conn.SetDeadline(time.Now().Add(testenv.DefaultTimeout)))
	p.expectNoError(p.WriteSettings(settings...))
	return p
}

func dialHTTP2(t *testing.T, gateway *testenv.Gateway, settings ...http2.Setting) *peer {
	client := gateway.Dial()
	client.Send(http2.ClientPreface)
	return newPeer(t, client.Conn, settings...)
}

// h2cOrigin is a scripted upstream.
type h2cOrigin struct {
	t        *testing.T
	listener *net.TCPListener
	addr     string
}

func newH2COrigin(t *testing.T) *h2cOrigin {
	addr := testenv.ReserveAddr(t)
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return &h2cOrigin{t, listener.(*net.TCPListener), "h2c://" + addr}
}

func (o *h2cOrigin) accept(settings ...http2.Setting) *peer {
	o.t.Helper()
	_ = o.listener.SetDeadline(time.Now().Add(testenv.DefaultTimeout)) // Accept reports the same error
	conn, err := o.listener.Accept()
	if err != nil {
		o.t.Fatal(err)
	}
	p := newPeer(o.t, conn, settings...)
	_, err = io.ReadFull(conn, make([]byte, len(http2.ClientPreface)))
	p.expectNoError(err)
	return p
}

func (p *peer) expectNoError(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// sendHeaders sends fields written as "name=value|name=value".
func (p *peer) sendHeaders(id uint32, fields string, isLast bool) {
	p.t.Helper()
	p.expectNoError(p.trySendHeaders(id, fields, isLast))
}

func (p *peer) trySendHeaders(id uint32, fields string, isLast bool) error {
	p.headerBlock.Reset()
	for field := range strings.SplitSeq(fields, "|") {
		name, value, _ := strings.Cut(field, "=")
		_ = p.encoder.WriteField(hpack.HeaderField{Name: name, Value: value, Sensitive: name == "authorization"}) // a write to a buffer cannot fail
	}
	err := p.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: p.headerBlock.Next(16 << 10), EndStream: isLast, EndHeaders: p.headerBlock.Len() == 0})
	for err == nil && p.headerBlock.Len() > 0 {
		fragment := p.headerBlock.Next(16 << 10)
		err = p.WriteContinuation(id, p.headerBlock.Len() == 0, fragment)
	}
	return err
}

func (p *peer) sendData(id uint32, data string, isLast bool) {
	p.t.Helper()
	p.expectNoError(p.WriteData(id, isLast, []byte(data)))
}

func formatRequestHead(method, path string) string {
	return ":method=" + method + "|:scheme=http|:authority=app|:path=" + path
}

// readFrame returns a description of the next frame other than SETTINGS or WINDOW_UPDATE.
func (p *peer) readFrame() string {
	p.t.Helper()
	for {
		frame, err := p.ReadFrame()
		if err != nil {
			return "closed"
		}
		text := fmt.Sprint(frame.Header().Type, " ", frame.Header().StreamID)
		switch f := frame.(type) {
		case *http2.MetaHeadersFrame:
			return text + " " + formatFields(f.Fields) + formatEndStream(f.StreamEnded())
		case *http2.DataFrame:
			return text + " " + string(f.Data()) + formatEndStream(f.StreamEnded())
		case *http2.RSTStreamFrame:
			return fmt.Sprint(text, " ", f.ErrCode)
		case *http2.GoAwayFrame:
			return fmt.Sprint("GOAWAY ", f.LastStreamID, " ", f.ErrCode)
		case *http2.PingFrame:
			return "PING " + string(f.Data[:])
		}
	}
}

// formatFields formats fields, and omits those that the gateway always adds.
func formatFields(fields []hpack.HeaderField) string {
	var formattedFields []string
	for _, f := range fields {
		if f.Sensitive {
			f.Name += "(sensitive)"
		}
		if !strings.HasPrefix(f.Name, "x-") && f.Name != "date" && f.Name != "via" {
			formattedFields = append(formattedFields, f.Name+"="+f.Value)
		}
	}
	return strings.Join(formattedFields, "|")
}

func formatEndStream(isLast bool) string {
	if isLast {
		return " END"
	}
	return ""
}

func (p *peer) expectFrames(frames ...string) {
	p.t.Helper()
	for _, expected := range frames {
		expect.Equal(p.t, "the next frame", p.readFrame(), expected)
	}
}

// expectFramePrefix expects the description of the next frame to start with prefix.
func (p *peer) expectFramePrefix(prefix string) {
	p.t.Helper()
	if actual := p.readFrame(); !strings.HasPrefix(actual, prefix) {
		p.t.Fatalf("the next frame is %.300q, expected the prefix %q", actual, prefix)
	}
}

// readBody joins a stream's DATA frames up to its end.
func (p *peer) readBody(id uint32) (body string) {
	p.t.Helper()
	for isLast := false; !isLast; {
		frame := p.readFrame()
		data, ok := strings.CutPrefix(frame, fmt.Sprint("DATA ", id, " "))
		if !ok {
			p.t.Fatalf("after %d body bytes the next frame is %.200q, expected DATA", len(body), frame)
		}
		data, isLast = strings.CutSuffix(data, " END")
		body += data
	}
	return body
}

// waitForPingAck waits until the gateway has handled all frames sent so far. It fails if the gateway sends another frame first.
func (p *peer) waitForPingAck() {
	p.t.Helper()
	p.expectNoError(p.WritePing(false, [8]byte([]byte("syncping"))))
	p.expectFrames("PING syncping")
}

// startWithHTTP1Upstream returns a gateway in front of an HTTP/1 origin, and an HTTP/2 client of it.
func startWithHTTP1Upstream(t *testing.T, config ...string) (*testenv.Gateway, *testenv.Origin, *peer) {
	t.Parallel()
	gateway, origin := fixture.StartWithOrigin(t, strings.Join(config, "\n"))
	return gateway.Gateway, origin, dialHTTP2(t, gateway.Gateway)
}

// startWithH2CUpstream returns a gateway in front of an HTTP/2 origin.
func startWithH2CUpstream(t *testing.T, config ...string) (*testenv.Gateway, *h2cOrigin) {
	t.Parallel()
	origin := newH2COrigin(t)
	return testenv.Start(t, testenv.FormatAppPool(origin.addr)+strings.Join(config, "\n")), origin
}
