package healthcheck_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/healthcheck"
	"github.com/ebbgate/ebbgate/upstream"
)

// probeConn is the upstream's end of one health check.
type probeConn struct {
	net.Conn
	head   string
	result <-chan error
}

func listenForProbes(t *testing.T, network, address string) (net.Listener, upstream.Check) {
	t.Helper()
	listener, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	check := upstream.Check{
		Endpoint: upstream.Endpoint{Path: address},
		Host:     "app.test",
		Path:     "/health?deep=1",
		Status:   []config.StatusRange{{Min: 200, Max: 299}, {Min: 401, Max: 401}},
		Timeout:  time.Minute,
	}
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok {
		check.Endpoint = upstream.Endpoint{Addrs: []netip.AddrPort{tcp.AddrPort()}}
	}
	return listener, check
}

// acceptProbe starts a check and reads its request.
func acceptProbe(ctx context.Context, t *testing.T, listener net.Listener, check upstream.Check) probeConn {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- healthcheck.Prober{}.Probe(ctx, check) }()
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	var head string
	for request := bufio.NewReader(conn); !strings.HasSuffix(head, "\r\n\r\n"); {
		line, err := request.ReadString('\n')
		if err != nil {
			t.Fatal(err)
		}
		head += line
	}
	return probeConn{conn, head, result}
}

func (p probeConn) sendResponse(t *testing.T, response string) {
	t.Helper()
	if _, err := io.WriteString(p, response); err != nil {
		t.Fatal(err)
	}
}

func expectProbeError(t *testing.T, err error, expected string) {
	t.Helper()
	const errorPrefix = "GET /health?deep=1 (Host: app.test): "
	switch {
	case expected == "" && err == nil:
	case expected == "" || err == nil || !strings.HasPrefix(err.Error(), errorPrefix) || !strings.Contains(err.Error(), expected):
		t.Fatalf("error = %v, expected %q", err, expected)
	}
}

func TestProbe_ErrorDescribesResponse(t *testing.T) {
	for response, expected := range map[string]string{
		"HTTP/1.1 204 No Content\r\n\r\n":                           "",
		"HTTP/1.0 401 Unauthorized\r\n\r\nwho?":                     "",
		"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\n":   "",
		"HTTP/1.1 503 \x1b[2J\r\n\r\n":                              "status 503 Service Unavailable, expected 200-299 or 401",
		"HTTP/1.1 301 Moved\r\nLocation: https://app.test/\r\n\r\n": `status 301 Moved Permanently to "https://app.test/"`,
		"SSH-2.0-OpenSSH\r\n":                                       `malformed HTTP response "SSH-2.0-OpenSSH"`,
		"":                                                          "closed without a response",
	} {
		listener, check := listenForProbes(t, "tcp", "127.0.0.1:0")
		p := acceptProbe(t.Context(), t, listener, check)
		p.sendResponse(t, response)
		p.Close()
		expectProbeError(t, <-p.result, expected)
	}
}

func TestProbe_DetectsShutdownSignal(t *testing.T) {
	for response, expected := range map[string]upstream.ShutdownSignalError{
		"HTTP/1.1 200 OK\r\nebbgate-drain:\r\n\r\n":                                                                 "response has the header Ebbgate-Drain",
		"HTTP/1.1 103 Early Hints\r\nEbbgate-Drain: 1\r\n\r\nHTTP/1.1 200 OK\r\n\r\n":                               "response has the header Ebbgate-Drain",
		"HTTP/1.1 503 No\r\nx-envoy-immediate-health-check-fail: true\r\n\r\n":                                      "response has the header x-envoy-immediate-health-check-fail",
		"HTTP/1.1 503 No\r\n\r\n" + `{"status":"OUT_OF_SERVICE"}`:                                                   "health status is OUT_OF_SERVICE",
		"HTTP/1.1 503 No\r\n\r\n" + `{"status":"DOWN","components":{"readinessState":{"status":"OUT_OF_SERVICE"}}}`: "",
	} {
		listener, check := listenForProbes(t, "tcp", "127.0.0.1:0")
		p := acceptProbe(t.Context(), t, listener, check)
		p.sendResponse(t, response)
		p.Close()
		if actual, _ := errors.AsType[upstream.ShutdownSignalError](<-p.result); actual != expected {
			t.Errorf("the shutdown signal of %q is %q, expected %q", response, actual, expected)
		}
	}
}

func TestProbe_SendsConnectionCloseAndBoundsBodyRead(t *testing.T) {
	listener, check := listenForProbes(t, "unix", filepath.Join(t.TempDir(), "s"))
	check.Headers = map[string]string{"X-Token": "secret"}
	p := acceptProbe(t.Context(), t, listener, check)
	const expected = "GET /health?deep=1 HTTP/1.1\r\nHost: app.test\r\nUser-Agent: ebbgate-health\r\nConnection: close\r\nX-Token: secret\r\n\r\n"
	if p.head != expected {
		t.Errorf("sent %q, expected %q", p.head, expected)
	}
	p.sendResponse(t, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
	expectProbeError(t, <-p.result, "")
}

func TestProbe_CancelClosesConnection(t *testing.T) {
	listener, check := listenForProbes(t, "tcp", "127.0.0.1:0")
	ctx, cancel := context.WithCancel(t.Context())
	p := acceptProbe(ctx, t, listener, check)
	cancel()
	if <-p.result == nil {
		t.Error("the cancelled check returned nil, expected an error")
	}
	if _, err := p.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("read = %v, expected EOF", err)
	}
}

func TestProbe_TimesOut(t *testing.T) {
	_, check := listenForProbes(t, "tcp", "127.0.0.1:0")
	check.Timeout = 20 * time.Millisecond
	expectProbeError(t, healthcheck.Prober{}.Probe(t.Context(), check), "no response within 20ms")
}

func TestProbe_TriesEachAddress(t *testing.T) {
	listener, check := listenForProbes(t, "tcp", "127.0.0.1:0")
	closedListener, refusedCheck := listenForProbes(t, "tcp", "127.0.0.1:0")
	closedListener.Close()
	expectProbeError(t, healthcheck.Prober{}.Probe(t.Context(), refusedCheck), "connection refused")

	check.Endpoint.Addrs = append(refusedCheck.Endpoint.Addrs, check.Endpoint.Addrs...)
	p := acceptProbe(t.Context(), t, listener, check)
	p.sendResponse(t, "HTTP/1.1 204 No Content\r\n\r\n")
	expectProbeError(t, <-p.result, "")
}
