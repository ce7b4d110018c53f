package migration

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// clientProtocol is the protocol between a test's client and the gateway. Both values are plaintext.
type clientProtocol string

const (
	protocolHTTP1 clientProtocol = "HTTP1"
	protocolHTTP2 clientProtocol = "HTTP2"
)

// runForEachProtocol runs test in parallel subtests. It also makes t parallel.
func runForEachProtocol(t *testing.T, test func(*testing.T, clientProtocol)) {
	t.Parallel()
	for _, protocol := range []clientProtocol{protocolHTTP1, protocolHTTP2} {
		t.Run(string(protocol), func(t *testing.T) {
			t.Parallel()
			test(t, protocol)
		})
	}
}

// upgradeAndWait upgrades g and waits until the old generation has exited. Any request that is still
// open has then moved.
func upgradeAndWait(g *fixture.Gateway) {
	g.T.Helper()
	g.Upgrade()
	g.WaitForOneGeneration()
}

// httpClient sends requests on one connection. It fails the test if it needs a second connection, as
// it would after GOAWAY or "Connection: close".
type httpClient struct {
	t         *testing.T
	addr      string
	transport *http.Transport
}

// clientBufferSize limits the client's socket buffer and its HTTP/2 window. If the test does not read
// a response, the gateway's writes therefore block quickly.
const clientBufferSize = 64 << 10

func newHTTPClient(t *testing.T, addr string, protocol clientProtocol) *httpClient {
	var dialCount atomic.Int32
	transport := &http.Transport{
		Protocols: new(http.Protocols), DisableCompression: true,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: clientBufferSize},
		DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			dialCount.Add(1)
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return conn, conn.(*net.TCPConn).SetReadBuffer(clientBufferSize)
		},
	}
	transport.Protocols.SetHTTP1(protocol == protocolHTTP1)
	transport.Protocols.SetUnencryptedHTTP2(protocol == protocolHTTP2)
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		expect.AtMost(t, "client connections", dialCount.Load(), 1)
	})
	return &httpClient{t, addr, transport}
}

// clientRequest is a request that an httpClient has started.
type clientRequest struct {
	t        *testing.T
	done     chan struct{} // closed when response or err is set
	response *http.Response
	err      error
}

// startRequest sends a request for the host "app" in the background. body may be nil. Each field is a
// header line such as "Accept-Encoding: gzip".
func (c *httpClient) startRequest(method, target string, body io.Reader, fields ...string) *clientRequest {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, "http://"+c.addr+target, body)
	expect.NoError(c.t, err)
	request.Host = "app"
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		request.Header.Add(name, value)
	}
	r := &clientRequest{t: c.t, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.response, r.err = c.transport.RoundTrip(request) //nolint:bodyclose // the end of the test cancels the request
	}()
	return r
}

// waitForResponse waits for the response head, and expects status.
func (r *clientRequest) waitForResponse(status int) *http.Response {
	r.t.Helper()
	select {
	case <-r.done:
	case <-fixture.NewContext(r.t).Done():
		r.t.Fatalf("no response head within %v", testenv.DefaultTimeout)
	}
	expect.NoError(r.t, r.err)
	expect.Equal(r.t, "status", r.response.StatusCode, status)
	return r.response
}

// readBody reads at most maxBytes of the response body. Call waitForResponse first.
func (r *clientRequest) readBody(maxBytes int64) (string, error) {
	stopTimeout := context.AfterFunc(fixture.NewContext(r.t), func() { r.response.Body.Close() })
	defer stopTimeout()
	body, err := io.ReadAll(io.LimitReader(r.response.Body, maxBytes))
	return string(body), err
}

// expectBytes expects the next bytes of the response body. Call waitForResponse first.
func (r *clientRequest) expectBytes(expected string) {
	r.t.Helper()
	actual, err := r.readBody(int64(len(expected)))
	expect.NoError(r.t, err)
	expect.EqualBytes(r.t, "body", actual, expected)
}

// expectResponse expects status, and then the rest of a complete body.
func (r *clientRequest) expectResponse(status int, expectedBody string) http.Header {
	r.t.Helper()
	header := r.waitForResponse(status).Header
	actual, err := r.readBody(int64(len(expectedBody)) + 1024)
	expect.NoError(r.t, err)
	expect.EqualBytes(r.t, "body", actual, expectedBody)
	return header
}

// expectOneRecord returns the access log record for target, and expects that there is no other.
func expectOneRecord(g *fixture.Gateway, target string) testenv.AccessRecord {
	g.T.Helper()
	record, recordCount := g.WaitForAccessRecord(target), 0
	for _, other := range g.ReadAccessLog() {
		if other.Target == target {
			recordCount++
		}
	}
	expect.Equal(g.T, "access log records for "+target, recordCount, 1)
	return record
}
