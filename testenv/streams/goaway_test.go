package streams_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestGracefulShutdown_SendsTwoGoAwaysAndLosesNoStream(t *testing.T) {
	for name, stopGateway := range map[string]func(*testenv.Gateway, *testenv.Origin){
		"upgrade that denies the client": func(g *testenv.Gateway, origin *testenv.Origin) {
			g.WriteConfig(fmt.Sprintf("listeners: [{address: %q, deny: 127.0.0.1}]\n", g.Addr) + testenv.FormatAppPool(origin.Addr))
			g.Upgrade()
		},
		"shutdown": func(g *testenv.Gateway, _ *testenv.Origin) { g.Signal(syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			gateway, origin, client := startWithHTTP1Upstream(t)
			client.sendHeaders(1, formatRequestHead("POST", "/"), endStream)
			first := origin.WaitForRequest()
			stopGateway(gateway, origin)
			client.expectFrames("GOAWAY 2147483647 NO_ERROR", "PING goaway\x00\x00")

			client.sendHeaders(3, formatRequestHead("POST", "/"), endStream) // as if sent before the first GOAWAY arrived
			client.expectNoError(client.WritePing(true, [8]byte{'g', 'o', 'a', 'w', 'a', 'y'}))
			client.expectFrames("GOAWAY 3 NO_ERROR")
			client.sendHeaders(5, formatRequestHead("POST", "/"), endStream)
			client.expectFrames("RST_STREAM 5 REFUSED_STREAM")

			origin.WaitForRequest().Respond(204, "")
			client.expectFrames("HEADERS 3 :status=204 END")
			first.Respond(204, "")
			client.expectFrames("HEADERS 1 :status=204 END", "closed")
		})
	}
}

func TestShutdown_ResetsStreamsAtDeadline(t *testing.T) {
	gateway, origin, client := startWithHTTP1Upstream(t, "shutdown: {timeout: 300ms}")
	client.sendHeaders(1, formatRequestHead("GET", "/"), endStream)
	origin.WaitForRequest().Send("HTTP/1.1 200 OK\r\n\r\n")
	client.expectFrames("HEADERS 1 :status=200")
	gateway.Signal(syscall.SIGTERM)
	client.expectFrames("GOAWAY 2147483647 NO_ERROR", "PING goaway\x00\x00", "RST_STREAM 1 INTERNAL_ERROR")
	gateway.ExpectExit(3)
}

func TestUnprocessedPOST_IsRetriedWithWholeBody(t *testing.T) {
	body := strings.Repeat("0123456789", 20_000)
	largeWindow := http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 20}
	expectWholeBody := func(upstream *peer, id uint32) {
		upstream.t.Helper()
		upstream.expectNoError(upstream.WriteWindowUpdate(0, 1<<20))
		upstream.expectFramePrefix("HEADERS")
		expect.EqualBytes(upstream.t, "the body", upstream.readBody(id), body)
	}
	for _, signal := range []string{"refused", "above a GOAWAY"} {
		t.Run(signal, func(t *testing.T) {
			gateway, origin := startWithH2CUpstream(t)
			client := gateway.Dial()
			fixture.SendAsync(&client.RawConn, testenv.FormatRequest("POST", "/", body))
			upstream, id := origin.accept(largeWindow), uint32(1)
			expectWholeBody(upstream, id)
			if signal == "refused" {
				upstream.expectNoError(upstream.WriteRSTStream(id, http2.ErrCodeRefusedStream))
			} else {
				upstream.expectNoError(upstream.WriteGoAway(0, http2.ErrCodeNo, nil))
			}
			upstream = origin.accept(largeWindow)
			expectWholeBody(upstream, id)
			upstream.sendHeaders(id, ":status=204", endStream)
			client.ExpectStatus(204)
			expect.Equal(t, "the attempt results", strings.Join(gateway.WaitForAccessRecord("/").Verdicts(), " "), "unsent answered")
		})
	}
}

func TestUpstreamGoAway_ProcessedStreamsFinishWithoutRetry(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t)
	finishingClient, failingClient := gateway.Dial(), gateway.Dial()
	finishingClient.SendRequest("POST", "/", "")
	upstream := origin.accept()
	upstream.expectFramePrefix("HEADERS 1")
	failingClient.SendRequest("POST", "/fails", "")
	upstream.expectFramePrefix("HEADERS 3")
	upstream.expectNoError(upstream.WriteGoAway(3, http2.ErrCodeNo, nil))
	upstream.sendHeaders(1, ":status=204", endStream)
	finishingClient.ExpectStatus(204)
	upstream.conn.Close()
	failingClient.ExpectStatus(502)
	expect.Equal(t, "the attempt results", strings.Join(gateway.WaitForAccessRecord("/fails").Verdicts(), " "), "may_have_run")
}

func TestDrain_ClosesSharedConnectionAfterLastStream(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t)
	client := gateway.Dial()
	client.SendRequest("GET", "/", "")
	upstream := origin.accept()
	upstream.expectFramePrefix("HEADERS 1")
	drain := gateway.StartCommand("drain", "--force", origin.addr)
	gateway.WaitForLog("drain")
	upstream.waitForPingAck()
	upstream.sendHeaders(1, ":status=204", endStream)
	client.ExpectStatus(204)
	drain.ExpectExit(0)
	upstream.expectFrames("GOAWAY 0 NO_ERROR", "closed")
}

func TestH2CUpstream_WithoutHTTP2SupportGetsNoRequest(t *testing.T) {
	t.Parallel()
	server := testenv.ServeSample(t, "http1")
	gateway := testenv.Start(t, testenv.FormatAppPool("h2c://"+server.Addr)+"pool_defaults: {hold: {timeout: 0s}}")
	expect.Equal(t, "the status", gateway.Get("/").Status, 503)
	expect.Contains(t, gateway.WaitForAccessRecord("/").Cause, "may not support HTTP/2")
}

func TestUpstreamGoAway_POSTWithInterimResponseIsNotRetried(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t)
	gateway.Dial().SendRequest("POST", "/", "")
	upstream := origin.accept()
	upstream.expectFramePrefix("HEADERS 1")
	upstream.sendHeaders(1, ":status=103", keepOpen)
	upstream.expectNoError(upstream.WriteGoAway(0, http2.ErrCodeInternal, nil))
	expect.Equal(t, "the attempt results", strings.Join(gateway.WaitForAccessRecord("/").Verdicts(), " "), "may_have_run")
}

// The timing of the close is tested by TestShutdown_StaysOpenWhileClientReadsResponse in proxy/http2.
func TestShutdown_DeliversUnreadResponse(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := testenv.Start(t, testenv.FormatAppPool(origin.Addr))
	client := dialHTTP2(t, gateway, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 20})
	client.expectNoError(client.WriteWindowUpdate(0, 1<<20))
	client.sendHeaders(1, formatRequestHead("GET", "/"), endStream)
	body := strings.Repeat("x", 600_000) // fits in the kernel's buffers
	origin.WaitForRequest().Respond(200, body)
	gateway.WaitForAccessRecord("/")
	gateway.Signal(syscall.SIGTERM)
	testenv.WaitUntil(t, "the listener to close", func() bool { return !fixture.IsListening(gateway.Addr) })
	client.expectNoError(client.WriteWindowUpdate(0, 1))
	client.expectFramePrefix("HEADERS 1")
	expect.EqualBytes(t, "the body", client.readBody(1), body)
}
