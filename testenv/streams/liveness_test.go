package streams_test

import (
	"fmt"
	"syscall"
	"testing"

	"golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/testenv"
)

func TestUnresponsiveUpstreamConnection_GetsNoNewRequests(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t)
	first, second := gateway.Dial(), gateway.Dial()
	first.SendRequest("POST", "/", "")
	unresponsiveConn := origin.accept()
	unresponsiveConn.expectFramePrefix("HEADERS 1")
	unresponsiveConn.expectFramePrefix("PING")

	second.SendRequest("POST", "/", "")
	replacementConn := origin.accept()
	replacementConn.expectFramePrefix("HEADERS 1")
	replacementConn.sendHeaders(1, ":status=204", endStream)
	second.ExpectStatus(204)

	unresponsiveConn.sendHeaders(1, ":status=204", endStream) // the server was only busy
	first.ExpectStatus(204)
}

func TestIdleClientThatIgnoresPing_DoesNotDelayShutdown(t *testing.T) {
	for _, size := range []int{100_000, 4 << 20} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			origin := testenv.NewOrigin(t)
			gateway := testenv.Start(t, testenv.FormatAppPool(origin.Addr)+"shutdown: {timeout: 1m}")
			client := dialHTTP2(t, gateway, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 24})
			client.expectNoError(client.WriteWindowUpdate(0, 1<<24))
			client.sendHeaders(1, formatRequestHead("GET", "/"), endStream)
			request := origin.WaitForRequest()
			go func() { // the client detects any failure
				_ = request.TrySend(fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", size, make([]byte, size)))
			}()
			client.expectFramePrefix("HEADERS 1")
			client.readBody(1)
			gateway.Signal(syscall.SIGTERM)
			gateway.ExpectExit(0)
		})
	}
}
