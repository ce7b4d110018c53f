package protocol_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const (
	maxReconnectDelay = 3 * time.Second // the reconnect jitter plus the startup time of the command
	goingAwayFrame    = "\x88\x02\x03\xe9"
	zeroStreamGrace   = "pool_defaults: {stream_grace: 0s}"
	maskedTextFrame   = "\x81\x82\x00\x00\x00\x00hi"
	maskedCloseFrame  = "\x88\x82\x00\x00\x00\x00\x03\xe9"
	eventStreamHead   = chunkedOKResponse + "Content-Type: text/event-stream; charset=utf-8||"
)

// openTunnel upgrades the connection. It sends a frame directly after each head, and expects both frames to arrive.
func openTunnel(origin *testenv.Origin, client *testenv.Client, protocol string) *testenv.Request {
	upgrade := "Connection: Upgrade|Upgrade: " + protocol + "||"
	client.Send(fixture.ExpandCRLF(getRequest+upgrade) + maskedTextFrame)
	request := origin.WaitForRequest()
	request.Send(fixture.ExpandCRLF("HTTP/1.1 101 Switching Protocols|"+upgrade) + "\x81\x02ho")
	client.ExpectStatus(101)
	client.Expect("\x81\x02ho")
	request.Expect(maskedTextFrame)
	return request
}

func TestTunnel_ForwardsHalfClose(t *testing.T) {
	for _, protocol := range []string{"websocket", "SPDY/3.1"} {
		for _, closingSide := range []string{"client", "upstream"} {
			t.Run(protocol+" "+closingSide, func(t *testing.T) {
				gateway, origin, client := startGateway(t)
				closingConn, peerConn := &client.RawConn, &openTunnel(origin, client, protocol).RawConn
				if closingSide == "upstream" {
					closingConn, peerConn = peerConn, closingConn
				}
				closingConn.CloseWrite()
				peerConn.ExpectClosed()
				rest := fixture.GenerateBytes(5 << 20)
				fixture.SendAsync(peerConn, rest)
				expect.EqualBytes(t, "the data after the half-close", closingConn.Read(len(rest)), rest)
				peerConn.Close()
				closingConn.ExpectClosed()
				expect.Equal(t, "the logged error", gateway.WaitForAccessRecord("/").Error, "")
			})
		}
	}
}

func TestWebSocket_ResetClosesOtherEndWithoutFrame(t *testing.T) {
	t.Run("upstream", func(t *testing.T) {
		_, origin, client := startGateway(t)
		openTunnel(origin, client, "websocket").Reset()
		client.ExpectClosed()
	})
	t.Run("client", func(t *testing.T) {
		_, origin, client := startGateway(t)
		request := openTunnel(origin, client, "websocket")
		client.Reset()
		request.ExpectClosed()
	})
}

func TestTunnel_ForwardsUpstreamReset(t *testing.T) {
	_, origin, client := startGateway(t)
	openTunnel(origin, client, "tcp").Reset()
	client.ExpectReset()
}

func TestRejectedUpgrade_OpensNoTunnel(t *testing.T) {
	_, origin, client := startGateway(t)
	client.Send(fixture.ExpandCRLF(getRequest + "Connection: Upgrade|Upgrade: websocket||GET /next HTTP/1.1|Host: app|X-Forwarded-For: me||"))
	origin.WaitForRequest().Respond(403, "")
	client.ExpectStatus(403)
	expect.Equal(t, "X-Forwarded-For", origin.WaitForRequest().Header("X-Forwarded-For"), "127.0.0.1")
}

func TestDrain_ClosesWebSocketBetweenFrames(t *testing.T) {
	gateway, origin, client := startGateway(t, zeroStreamGrace)
	request := openTunnel(origin, client, "websocket")
	request.Send("\x81\x04ab")
	client.Expect("\x81\x04ab")

	drain := gateway.StartCommand("drain", "--force", "--json", origin.Addr)
	client.ExpectIdle(maxReconnectDelay)
	request.Send("cd\x81\x01z")
	client.Expect("cd" + goingAwayFrame)
	client.Send(maskedTextFrame + maskedCloseFrame)
	request.Expect(maskedTextFrame + maskedCloseFrame)
	request.Send(goingAwayFrame)
	request.ExpectClosed()
	client.ExpectClosed()
	expect.Contains(t, removeWhitespace(drain.ExpectExit(0).Stdout), `"reconnected":1,"cut":0`)
}

func TestDrain_SendsCloseFrameForUnresponsiveClient(t *testing.T) {
	gateway, origin, client := startGateway(t, zeroStreamGrace)
	request := openTunnel(origin, client, "websocket")
	gateway.MustRun("drain", "--force", origin.Addr)
	client.Expect(goingAwayFrame)
	frame := []byte(request.Read(8))
	expect.Equal(t, "the unmasked frame", string([]byte{frame[0], frame[1] ^ 0x80, frame[6] ^ frame[2], frame[7] ^ frame[3]}), goingAwayFrame)
}

func TestDrain_EndsResumableEventStreamBetweenEvents(t *testing.T) {
	gateway, origin, client := startGateway(t, zeroStreamGrace)
	client.SendRequest("GET", "/", "", acceptEventStream)
	request := origin.WaitForRequest()
	request.Send(fixture.ExpandCRLF(eventStreamHead + "6|id: 1\n|"))
	client.ReadHead()
	client.Expect(fixture.ExpandCRLF("6|id: 1\n|"))

	drain := gateway.StartCommand("drain", "--force", "--json", origin.Addr)
	client.ExpectIdle(maxReconnectDelay)
	request.Send(fixture.ExpandCRLF("f|data: a\n\nid: 2\n|"))
	client.Expect(fixture.ExpandCRLF("9|data: a\n\n|0||"))
	expect.Contains(t, removeWhitespace(drain.ExpectExit(0).Stdout), `"reconnected":1,"cut":0`)
}

func TestDrain_AbortsNonResumableEventStreamAtTimeout(t *testing.T) {
	gateway, origin, client := startGateway(t, zeroStreamGrace)
	client.Send(fixture.ExpandCRLF(getRequest + "|"))
	origin.WaitForRequest().Send(fixture.ExpandCRLF(eventStreamHead + "9|data: a\n\n|"))
	response := client.ReadHead()
	drain := gateway.StartCommand("drain", "--force", "--json", "--timeout", "1s", origin.Addr)
	expect.Equal(t, "the body", client.ExpectTruncatedBody(response), "data: a\n\n")
	expect.Contains(t, removeWhitespace(drain.ExpectExit(3).Stdout), `"reconnected":0,"cut":1`)
}

func removeWhitespace(json string) string { return strings.Join(strings.Fields(json), "") }
