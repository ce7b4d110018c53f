package protocol_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// waitUntilQueued returns once the gateway's first request is in a pool's queue.
func waitUntilQueued(gateway *testenv.Gateway) { gateway.WaitForLog("queueing requests") }

func TestQueuedRequest_IsNotSentAfterItsClientDisconnects(t *testing.T) {
	for name, c := range map[string]struct {
		bodySize   int
		disconnect func(*testenv.Client)
	}{
		"close": {1, (*testenv.Client).Close},
		"reset": {1, (*testenv.Client).Reset},
		"close after a half-close": {1, func(client *testenv.Client) {
			client.CloseWrite()
			client.Expect("H")
			client.Close()
		}},
		"close with an unread body": {400_000, (*testenv.Client).Close},
	} {
		for _, reason := range []string{"pause", "outage"} {
			t.Run(name+" during "+reason, func(t *testing.T) {
				gateway, origin, client := startGateway(t)
				block, unblock := origin.Stop, origin.ResumeListening
				if reason == "pause" {
					block, unblock = func() { gateway.MustRun("pause", "app") }, func() { gateway.MustRun("resume", "app") }
				}
				block()
				expect.NoError(t, client.Conn.(*net.TCPConn).SetWriteBuffer(1<<20))
				client.SendRequest("POST", "/", fixture.GenerateBytes(c.bodySize))
				waitUntilQueued(gateway)
				c.disconnect(client)
				unblock()
				expect.Equal(t, "the logged status", gateway.WaitForAccessRecord("/").Status, 499)
				origin.ExpectRequestCount(0)
			})
		}
	}
}

func TestQueuedRequest_IsSentIfClientStillReads(t *testing.T) {
	for name, c := range map[string]struct {
		bodySize  int
		halfClose bool
	}{"half-closed": {1, true}, "with an unread body": {400_000, false}} {
		t.Run(name, func(t *testing.T) {
			gateway, origin, client := startGateway(t)
			gateway.MustRun("pause", "app")
			body := fixture.GenerateBytes(c.bodySize)
			fixture.SendAsync(&client.RawConn, testenv.FormatRequest("POST", "/", body))
			waitUntilQueued(gateway)
			if c.halfClose {
				client.CloseWrite()
			}
			gateway.MustRun("resume", "app")
			request := origin.WaitForRequest()
			expect.EqualBytes(t, "the body", request.ReadBody(), body)
			request.Respond(201, "created")
			expect.Equal(t, "the status line", client.ReadResponse().StartLine(), "HTTP/1.1 201 Created")
		})
	}
}

func TestQueuedRequest_IsNotSentAfterATLSClientDisconnects(t *testing.T) {
	for _, protocol := range []string{"http/1.1", "h2"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			origin := testenv.NewOrigin(t)
			gateway, ca := testenv.StartTLS(t, testenv.FormatAppPool(origin.Addr))
			gateway.MustRun("pause", "app")
			conn := gateway.DialTLS(ca.NewClientConfig("app", protocol)).Conn
			client := http.Client{Transport: &http.Transport{
				ForceAttemptHTTP2: true,
				DialTLSContext:    func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			}}
			go func() {
				if response, err := client.Post("https://app/", "text/plain", strings.NewReader("x")); err == nil {
					response.Body.Close()
				}
			}()
			waitUntilQueued(gateway)
			conn.Close()
			gateway.MustRun("resume", "app")
			expect.Equal(t, "the logged status", gateway.WaitForAccessRecord("/").Status, 499)
			origin.ExpectRequestCount(0)
		})
	}
}

func TestQueuedTCPConnection_IsNotForwardedAfterAReset(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := startTCPGateway(t, origin.Addr)
	gateway.MustRun("pause", "app")
	client := gateway.Dial()
	client.Send("DELETE FROM orders;")
	waitUntilQueued(gateway)
	client.Reset()
	gateway.MustRun("resume", "app")
	expect.Equal(t, "the number of attempts", len(gateway.WaitForAccessRecord("").Attempts), 0)
}

func TestSlowDial_DoesNotSendARequestWhoseClientTimedOut(t *testing.T) {
	t.Parallel()
	origin := newTLSOrigin(t)
	gateway := testenv.Start(t, origin.formatConfig(""))
	client := gateway.Dial()
	client.SendRequest("POST", "/", "x")
	conn := origin.accept() // the TLS handshake starts only at the first read
	client.ExpectIdle(500 * time.Millisecond)
	client.Close()
	if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
		t.Fatalf("the upstream received %s %s", request.Method, request.URL)
	}
	expect.Equal(t, "the logged status", gateway.WaitForAccessRecord("/").Status, 499)
}

// tlsOrigin is an https:// upstream whose connections the test scripts.
type tlsOrigin struct {
	t        *testing.T
	listener *net.TCPListener
	ca       *testenv.CA
}

func newTLSOrigin(t *testing.T) *tlsOrigin {
	listener, err := net.Listen("tcp", testenv.ReserveAddr(t))
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return &tlsOrigin{t, listener.(*net.TCPListener), testenv.NewCA(t)}
}

// formatConfig returns the config of the pool "app", with tlsKeys added under tls.
func (o *tlsOrigin) formatConfig(tlsKeys string) string {
	return fmt.Sprintf("pools: {app: {upstreams: [\"https://%s\"], tls: {ca: %q, %s}}}\n", o.listener.Addr(), o.ca.Path, tlsKeys)
}

func (o *tlsOrigin) accept() *tls.Conn {
	deadline := time.Now().Add(testenv.DefaultTimeout)
	expect.NoError(o.t, o.listener.SetDeadline(deadline))
	conn, err := o.listener.Accept()
	expect.NoError(o.t, err)
	o.t.Cleanup(func() { conn.Close() })
	expect.NoError(o.t, conn.SetDeadline(deadline))
	return tls.Server(conn, o.ca.Issue("127.0.0.1").NewServerConfig())
}
