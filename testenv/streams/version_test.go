package streams_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

const skipVerifyConfig = "pool_defaults: {tls: {insecure_skip_verify: true}}"

func echoProtocolAndBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // the client detects any failure
	fmt.Fprintf(w, "%s %s", r.Proto, body)
}

func TestHTTPVersion_SelectsUpstreamProtocol(t *testing.T) {
	for version, expected := range map[string]string{"auto": "HTTP/2.0 ", "1.1": "HTTP/1.1 "} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			server := newGoServer(t, http.HandlerFunc(echoProtocolAndBody))
			server.StartTLS()
			gateway := testenv.Start(t, testenv.FormatAppPool(server.URL)+fmt.Sprintf("pool_defaults: {http_version: %q, tls: {insecure_skip_verify: true}}", version))
			expect.Equal(t, "the response", gateway.Get("/").Body, expected)
		})
	}
}

// rejectHTTP2 serves a connection, and calls reject for each request on it.
func rejectHTTP2(conn net.Conn, reject func(framer *http2.Framer, id uint32) error) {
	framer := http2.NewFramer(conn, conn)
	_, err := io.ReadFull(conn, make([]byte, len(http2.ClientPreface)))
	for err = errors.Join(err, framer.WriteSettings()); err == nil; {
		var frame http2.Frame
		if frame, err = framer.ReadFrame(); err == nil && frame.Header().Type == http2.FrameHeaders {
			err = reject(framer, frame.Header().StreamID)
		}
	}
}

func TestHTTP11Required_IsRetriedAndRemembered(t *testing.T) {
	for name, reject := range map[string]func(*http2.Framer, uint32) error{
		"RST_STREAM": func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeHTTP11Required) },
		"RST_STREAM after 100 Continue": func(f *http2.Framer, id uint32) error {
			const status100 = "\x08\x03100" // a literal with the name at index 8 (RFC 7541 §6.2.2)
			return errors.Join(f.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte(status100), EndHeaders: true}),
				f.WriteRSTStream(id, http2.ErrCodeHTTP11Required))
		},
		"GOAWAY": func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeHTTP11Required, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := newGoServer(t, http.HandlerFunc(echoProtocolAndBody))
			server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
			server.Config.Protocols = nil
			server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
				"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) { rejectHTTP2(conn, reject) },
			}
			server.StartTLS()
			gateway := testenv.Start(t, testenv.FormatAppPool(server.URL)+skipVerifyConfig)
			for _, c := range []struct{ target, results string }{{"/first", "unsent answered"}, {"/second", "answered"}} {
				client := gateway.Dial()
				client.SendRequest("POST", c.target, "body")
				response := client.ReadResponse()
				if response.Status == http.StatusContinue {
					response = client.ReadResponse()
				}
				expect.Equal(t, "the response", response.Body, "HTTP/1.1 body")
				expect.Equal(t, "the attempt results", strings.Join(gateway.WaitForAccessRecord(c.target).Verdicts(), " "), c.results)
			}
		})
	}
}

func TestHTTP11Required_LeavesGRPCOnHTTP2(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t)
	gateway.Dial().SendRequest("GET", "/", "")
	upstream := origin.accept()
	upstream.expectFramePrefix("HEADERS 1")
	client := dialHTTP2(t, gateway)
	client.sendHeaders(1, grpcRequestHead, keepOpen)
	upstream.expectFramePrefix("HEADERS 3")

	upstream.expectNoError(upstream.WriteRSTStream(1, http2.ErrCodeHTTP11Required))
	line, err := bufio.NewReader(origin.acceptRaw()).ReadString('\n')
	expect.NoError(t, err)
	expect.Equal(t, "the retry's request line", line, "GET / HTTP/1.1\r\n")

	client.sendHeaders(3, grpcRequestHead, keepOpen)
	upstream.expectFramePrefix("HEADERS 5")
}
