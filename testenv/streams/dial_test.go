package streams_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// blockingListener counts connections, and accepts none until unblocked is closed.
type blockingListener struct {
	net.Listener
	unblocked   chan struct{}
	acceptCount atomic.Int64
}

func (l *blockingListener) Accept() (net.Conn, error) {
	<-l.unblocked
	conn, err := l.Listener.Accept()
	l.acceptCount.Add(1)
	return conn, err
}

func TestConcurrentRequests_WaitForDialInProgress(t *testing.T) {
	const requestCount = 100
	for name, c := range map[string]struct {
		scheme, protocol     string
		maxStreams, maxDials int
	}{
		"h2c":                {"h2c", "", 250, 1},
		"https":              {"https", "h2", 250, 1},
		"small stream limit": {"h2c", "", 10, requestCount},
		"HTTP/1.1 by ALPN":   {"https", "http/1.1", 0, requestCount},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var arrivalCount atomic.Int64
			allArrived := make(chan struct{})
			server := newGoServer(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if arrivalCount.Add(1) == requestCount {
					close(allArrived)
				}
				select {
				case <-allArrived:
				case <-r.Context().Done():
				}
			}))
			listener := &blockingListener{Listener: server.Listener, unblocked: make(chan struct{})}
			unblockListener := sync.OnceFunc(func() { close(listener.unblocked) })
			defer unblockListener()
			server.Listener, server.Config.HTTP2 = listener, &http.HTTP2Config{MaxConcurrentStreams: c.maxStreams}
			if server.TLS = (&tls.Config{NextProtos: []string{c.protocol}}); c.protocol == "" {
				server.Start()
			} else {
				server.Config.Protocols.SetHTTP2(c.protocol == "h2")
				server.StartTLS()
			}
			gateway := testenv.Start(t, testenv.FormatAppPool(fmt.Sprint(c.scheme, "://", listener.Addr()))+
				"pool_defaults: {connect_timeout: 20s, tls: {insecure_skip_verify: true}}")

			client := dialHTTP2(t, gateway)
			for i := range uint32(requestCount) {
				client.sendHeaders(2*i+1, formatRequestHead("GET", "/"), endStream)
			}
			client.waitForPingAck()
			unblockListener()
			for range requestCount {
				expect.Contains(t, client.readFrame(), ":status=200")
			}
			if dialCount := int(listener.acceptCount.Load()); dialCount > c.maxDials {
				t.Errorf("%d requests made %d connections, expected at most %d", requestCount, dialCount, c.maxDials)
			}
		})
	}
}

func TestBusyUpstream_MayExceedConnectTimeout(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t, "pool_defaults: {connect_timeout: 1s}", "limits: {head_timeout: 2s}")
	first, second := gateway.Dial(), gateway.Dial()
	first.SendRequest("POST", "/first", "")
	busyConn := origin.accept()
	busyConn.expectFramePrefix("HEADERS 1")
	second.Send("POST /second HTTP/1.1\r\nHost: app\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n") // this request needs a separate connection
	busyConn.expectFramePrefix("PING")                                                               // 3 seconds after the first request

	secondConn := origin.accept()
	secondConn.expectFramePrefix("HEADERS 1")
	secondConn.sendHeaders(1, ":status=204", endStream)
	second.ExpectStatus(204)
	expect.Equal(t, "the number of attempts", len(gateway.WaitForAccessRecord("/second").Verdicts()), 1)
}

func TestCancelledDial_DoesNotFailWaitingRequests(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t, "pool_defaults: {connect_timeout: 20s}")
	client := dialHTTP2(t, gateway)
	client.sendHeaders(1, formatRequestHead("GET", "/cancelled"), endStream)
	origin.acceptRaw()
	client.sendHeaders(3, formatRequestHead("GET", "/waiting"), endStream)
	client.waitForPingAck()
	client.expectNoError(client.WriteRSTStream(1, http2.ErrCodeCancel))

	upstream := origin.accept()
	upstream.expectFrames("HEADERS 1 " + formatRequestHead("GET", "/waiting") + " END")
	upstream.sendHeaders(1, ":status=204", endStream)
	client.expectFrames("HEADERS 3 :status=204 END")
	expect.Equal(t, "the number of attempts", len(gateway.WaitForAccessRecord("/waiting").Verdicts()), 1)
}
