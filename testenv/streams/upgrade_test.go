package streams_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// upgradeAndWait returns when the old generation has exited. Any connection that is still open has then moved.
func upgradeAndWait(t *testing.T, gateway *testenv.Gateway) {
	t.Helper()
	gateway.Upgrade()
	fixture.Wrap(t, gateway).WaitForOneGeneration()
}

func dialHTTP2At(t *testing.T, addr string) *peer {
	client := testenv.Dial(t, addr)
	client.Send(http2.ClientPreface)
	return newPeer(t, client.Conn)
}

func formatListeners(addrs ...string) string {
	return `listeners: [{address: "` + strings.Join(addrs, `"}, {address: "`) + "\"}]\n"
}

func TestUpgrade_OpenStreamContinuesAndNewStreamUsesNewConfig(t *testing.T) {
	gateway, oldOrigin, client := startWithHTTP1Upstream(t)
	client.sendHeaders(1, formatRequestHead("POST", "/old"), endStream)
	oldRequest := oldOrigin.WaitForRequest()

	newOrigin := testenv.NewOrigin(t)
	gateway.WriteConfig(testenv.FormatAppPool(newOrigin.Addr))
	upgradeAndWait(t, gateway)

	client.sendHeaders(3, formatRequestHead("POST", "/new"), endStream)
	newOrigin.WaitForRequest().Respond(204, "")
	client.expectFrames("HEADERS 3 :status=204 END")
	oldRequest.Respond(204, "")
	client.expectFrames("HEADERS 1 :status=204 END")
	client.waitForPingAck()
}

func TestUpgrade_SharedConnectionMovesAndClosesWithLastStream(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t)
	http1Client, http2Client := gateway.Dial(), dialHTTP2(t, gateway)
	http1Client.SendRequest("POST", "/", "")
	upstream := origin.accept()
	upstream.expectFramePrefix("HEADERS 1")
	http2Client.sendHeaders(1, formatRequestHead("POST", "/"), endStream)
	upstream.expectFramePrefix("HEADERS 3")
	upgradeAndWait(t, gateway)
	upgradeAndWait(t, gateway)

	http2Client.sendHeaders(3, formatRequestHead("GET", "/"), endStream)
	newUpstream := origin.accept()
	newUpstream.expectFramePrefix("HEADERS 1")
	newUpstream.sendHeaders(1, ":status=204", endStream)
	http2Client.expectFrames("HEADERS 3 :status=204 END")

	upstream.sendHeaders(1, ":status=204", endStream)
	http1Client.ExpectStatus(204)
	upstream.waitForPingAck()
	upstream.sendHeaders(3, ":status=204", endStream)
	http2Client.expectFrames("HEADERS 1 :status=204 END")
	upstream.expectFrames("GOAWAY 0 NO_ERROR", "closed")
}

func TestUpgrade_RejectedClientClosesWithoutAffectingItsGroup(t *testing.T) {
	t.Parallel()
	origin, gateway, removedAddr := newH2COrigin(t), fixture.Install(t, ""), testenv.ReserveAddr(t)
	gateway.WriteConfig(formatListeners(gateway.Addr, removedAddr) + testenv.FormatAppPool(origin.addr))
	gateway.Start()
	admitted, rejected, rejectedHTTP1 := dialHTTP2At(t, gateway.Addr), dialHTTP2At(t, removedAddr), testenv.Dial(t, removedAddr)
	admitted.sendHeaders(1, formatRequestHead("GET", "/"), endStream)
	upstream := origin.accept()
	upstream.expectFramePrefix("HEADERS 1")
	rejected.sendHeaders(1, formatRequestHead("GET", "/"), endStream)
	upstream.expectFramePrefix("HEADERS 3")
	rejectedHTTP1.Send(strings.Repeat(testenv.FormatRequest("GET", "/", ""), 2))
	upstream.expectFramePrefix("HEADERS 5")

	gateway.WriteConfig(formatListeners(gateway.Addr) + testenv.FormatAppPool(origin.addr))
	upgradeAndWait(t, gateway.Gateway)
	rejected.expectFrames("GOAWAY 2147483647 NO_ERROR", "PING goaway\x00\x00")
	upgradeAndWait(t, gateway.Gateway)
	rejected.sendHeaders(3, formatRequestHead("GET", "/"), endStream)
	rejected.expectFrames("RST_STREAM 3 REFUSED_STREAM")

	for _, id := range []uint32{1, 3, 5} {
		upstream.sendHeaders(id, ":status=204", endStream)
	}
	rejected.expectFrames("HEADERS 1 :status=204 END")
	rejectedHTTP1.ExpectStatus(204)
	rejectedHTTP1.ExpectClosed() // the pipelined request does not start
	admitted.expectFrames("HEADERS 1 :status=204 END")
	admitted.waitForPingAck()
}

func TestUpgrade_PartialPrefaceContinues(t *testing.T) {
	for _, sentBytes := range []int{0, 5, len(http2.ClientPreface) - 3} {
		t.Run(fmt.Sprint(sentBytes, " bytes"), func(t *testing.T) {
			t.Parallel()
			gateway, origin := fixture.StartWithOrigin(t, "")
			conn := gateway.Dial()
			conn.Send(http2.ClientPreface[:sentBytes])
			upgradeAndWait(t, gateway.Gateway)
			conn.Send(http2.ClientPreface[sentBytes:])
			client := newPeer(t, conn.Conn)
			client.sendHeaders(1, formatRequestHead("GET", "/"), endStream)
			origin.WaitForRequest().Respond(204, "")
			client.expectFrames("HEADERS 1 :status=204 END")
		})
	}
}

func TestUpgrade_WithheldHeadIsForwardedOnce(t *testing.T) {
	gateway, origin, client := startWithHTTP1Upstream(t)
	client.sendHeaders(1, formatRequestHead("POST", "/")+"|content-length=0", keepOpen)
	client.waitForPingAck()
	upgradeAndWait(t, gateway)
	client.sendData(1, "", endStream)
	origin.WaitForRequest().Respond(204, "")
	client.expectFrames("HEADERS 1 :status=204 END")
	origin.ExpectRequestCount(1)
}

func TestUpgrade_EarlyResponseStillEndsWithReset(t *testing.T) {
	gateway, origin, client := startWithHTTP1Upstream(t, "pool_defaults: {buffer_requests: never}")
	client.sendHeaders(1, formatRequestHead("POST", "/"), keepOpen)
	client.sendData(1, "part", keepOpen)
	origin.WaitForRequest().Send("HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nbig")
	client.expectFrames("HEADERS 1 :status=413|content-length=3", "DATA 1 big END")
	upgradeAndWait(t, gateway)
	client.expectFrames("RST_STREAM 1 NO_ERROR")
	origin.ExpectRequestCount(1)
}

func TestUpgrade_ClosedUpstreamConnectionKeepsUnreadResponse(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t)
	client := dialHTTP2(t, gateway, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	client.sendHeaders(1, formatRequestHead("GET", "/"), endStream)
	upstream := origin.accept()
	upstream.expectFramePrefix("HEADERS 1")
	upstream.sendHeaders(1, ":status=200", keepOpen)
	client.expectFrames("HEADERS 1 :status=200")
	chunk := strings.Repeat("x", 16_000)
	for index := range 4 {
		upstream.sendData(1, chunk, index == 3)
	}
	upstream.waitForPingAck()
	upstream.conn.Close()
	upgradeAndWait(t, gateway)
	client.expectNoError(client.WriteWindowUpdate(1, 1<<20))
	expect.EqualBytes(t, "the body", client.readBody(1), strings.Repeat(chunk, 4))
}

func TestUpgrade_ClosedClientConnectionStillDeliversCompleteRequest(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t, "pool_defaults: {buffer_requests: never}")
	client := dialHTTP2(t, gateway)
	client.sendHeaders(1, formatRequestHead("POST", "/")+"|content-length=4", keepOpen)
	client.sendData(1, "body", endStream)
	upstream := origin.accept(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	upstream.expectFramePrefix("HEADERS 1")
	client.conn.Close()
	upgradeAndWait(t, gateway)
	upstream.expectNoError(upstream.WriteWindowUpdate(1, 100))
	expect.EqualBytes(t, "the body", upstream.readBody(1), "body")
}

func TestUpgrade_ImmovableClientDoesNotKeepOtherClients(t *testing.T) {
	t.Parallel()
	origin := newH2COrigin(t)
	gateway := fixture.StartFIPS(t, testenv.FormatAppPool(origin.addr))
	tlsClient, plaintextClient := gateway.DialTLS13(), dialHTTP2At(t, gateway.Addr)
	tlsClient.SendRequest("GET", "/", "")
	tlsUpstream := origin.accept()
	tlsUpstream.expectFramePrefix("HEADERS 1")
	plaintextClient.sendHeaders(1, formatRequestHead("GET", "/"), endStream)
	plaintextUpstream := origin.accept()
	plaintextUpstream.expectFramePrefix("HEADERS 1")

	gateway.Upgrade()
	tlsUpstream.sendHeaders(1, ":status=204", endStream)
	tlsClient.ExpectStatus(204)
	tlsClient.ExpectClosed()
	gateway.WaitForOneGeneration()
	plaintextUpstream.sendHeaders(1, ":status=204", endStream)
	plaintextClient.expectFrames("HEADERS 1 :status=204 END")
}

func TestUpgrade_ClientOfImmovableUpstreamConnectionGetsGoAway(t *testing.T) {
	t.Parallel()
	ca, isResponseAllowed := testenv.NewCA(t), make(chan struct{})
	origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		w.(http.Flusher).Flush()
		select {
		case <-isResponseAllowed:
			fmt.Fprint(w, "body")
		case <-r.Context().Done():
		}
	}))
	origin.TLS = ca.Issue("127.0.0.1").NewServerConfig()
	origin.StartTLS()
	t.Cleanup(origin.Close)
	gateway := fixture.Start(t, fmt.Sprintf("pools: {app: {upstreams: [%q], tls: {ca: %q}}}", origin.URL, ca.Path), fixture.WithFIPSMode)
	client := dialHTTP2(t, gateway.Gateway)
	client.sendHeaders(1, formatRequestHead("GET", "/"), endStream)
	client.expectFramePrefix("HEADERS 1 :status=200")

	gateway.Upgrade()
	client.expectFrames("GOAWAY 2147483647 NO_ERROR", "PING goaway\x00\x00")
	expect.Contains(t, gateway.MustRun("status", "--json").Stdout, "fips_mode")
	close(isResponseAllowed)
	expect.Equal(t, "the body", client.readBody(1), "body")
	gateway.WaitForOneGeneration()
}
