package install

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// A connectionCase puts client's connection into a state in which the previous ebbgate version can
// hand it over. It returns a function that verifies the connection after the handover.
type connectionCase func(t *testing.T, client *testenv.Client, origin *testenv.Origin) (verify func())

var httpConnectionCases = []connectionCase{
	prepareIdle, preparePartialHead, preparePipelined, prepareWebSocket, prepareEventStream, prepareCloseDelimited, prepareBlockedDownload,
}

func expectReusable(t *testing.T, client *testenv.Client, origin *testenv.Origin) {
	t.Helper()
	pending := fixture.StartRequest(client, origin, http.MethodPost, "/next")
	expect.Equal(t, "the client's address", pending.Header("X-Forwarded-For"), "127.0.0.1")
	pending.Respond(http.StatusOK, "done")
	expect.Equal(t, "Connection", client.ExpectStatus(http.StatusOK).Header("Connection"), "")
}

func prepareIdle(t *testing.T, client *testenv.Client, origin *testenv.Origin) func() {
	expectReusable(t, client, origin)
	return func() { expectReusable(t, client, origin) }
}

func preparePartialHead(t *testing.T, client *testenv.Client, origin *testenv.Origin) func() {
	client.Send("POST /partial HTTP/1.1\r\nHost: app\r\nContent-Le")
	return func() {
		client.Send("ngth: 5\r\n\r\norder")
		pending := fixture.PendingRequest{Request: origin.WaitForRequest(), Client: client}
		expect.Equal(t, "the request", pending.Target+" "+pending.ReadBody(), "/partial order")
		pending.Finish()
	}
}

func preparePipelined(t *testing.T, client *testenv.Client, origin *testenv.Origin) func() {
	client.Send(testenv.FormatRequest(http.MethodGet, "/first", "") + testenv.FormatRequest(http.MethodPost, "/second", "order"))
	first := origin.WaitForRequest()
	first.Send("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\non")
	response := client.ReadHead()
	return func() {
		first.FinishResponse("e!")
		expect.Equal(t, "the first body", client.ReadBody(response), "one!")
		second := fixture.PendingRequest{Request: origin.WaitForRequest(), Client: client}
		expect.Equal(t, "the second request", second.Target+" "+second.ReadBody(), "/second order")
		second.Finish()
	}
}

func prepareWebSocket(_ *testing.T, client *testenv.Client, origin *testenv.Origin) func() {
	tunnel := fixture.StartRequest(client, origin, http.MethodGet, "/socket", "Connection: Upgrade", "Upgrade: websocket",
		"Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==")
	tunnel.FinishResponse("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	client.ExpectStatus(http.StatusSwitchingProtocols)
	tunnel.Send("\x81\x05wo")
	client.Expect("\x81\x05wo")
	return func() {
		const clientFrame = "\x81\x85\x00\x00\x00\x00hello"
		client.Send(clientFrame)
		tunnel.Expect(clientFrame)
		tunnel.Send("rld")
		client.Expect("rld")
	}
}

func prepareEventStream(t *testing.T, client *testenv.Client, origin *testenv.Origin) func() {
	stream := fixture.StartRequest(client, origin, http.MethodGet, "/events")
	stream.Send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n11\r\nid: 1\ndata: ")
	response := client.ReadHead()
	expect.Equal(t, "the start of the event", client.ReadChunks(12), "id: 1\ndata: ")
	return func() {
		stream.FinishResponse("one\n\n\r\n0\r\n\r\n")
		expect.Equal(t, "the rest of the event", client.ReadBody(response), "one\n\n")
		expectReusable(t, client, origin)
	}
}

func prepareCloseDelimited(t *testing.T, client *testenv.Client, origin *testenv.Origin) func() {
	download := fixture.StartRequest(client, origin, http.MethodGet, "/unframed")
	download.Send("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfirst ")
	response := client.ReadHead()
	return func() {
		download.Send("last")
		download.Close()
		expect.Equal(t, "the body", client.ReadBody(response), "first last")
	}
}

func prepareBlockedDownload(t *testing.T, client *testenv.Client, origin *testenv.Origin) func() {
	body := fixture.GenerateBytes(16 << 20) // larger than the socket buffers
	download := fixture.StartRequest(client, origin, http.MethodGet, "/large")
	fixture.SendAsync(&download.RawConn, fmt.Sprintf("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
	response := client.ReadHead()
	return func() { expect.EqualBytes(t, "the body", client.ReadBody(response), body) }
}

// prepareHalfClosedTunnel is the case for a TCP listener. The request head only lets origin detect the
// connection.
func prepareHalfClosedTunnel(_ *testing.T, client *testenv.Client, origin *testenv.Origin) func() {
	tunnel := fixture.StartRequest(client, origin, http.MethodGet, "/tunnel")
	client.CloseWrite()
	tunnel.ExpectClosed()
	return func() {
		tunnel.Send("response")
		tunnel.Close()
		client.Expect("response")
		client.ExpectClosed()
	}
}

func TestUpgrade_AdoptsEveryMovableConnectionOfPreviousRelease(t *testing.T) {
	t.Parallel()
	for _, listener := range []struct {
		name  string
		keys  []string
		cases []connectionCase
	}{
		{"HTTP", nil, httpConnectionCases},
		{"TCP", []string{"pool: app"}, []connectionCase{prepareHalfClosedTunnel}},
	} {
		t.Run(listener.name, func(t *testing.T) {
			t.Parallel()
			gateway, origin := fixture.InstallTLS(t), testenv.NewOrigin(t)
			gateway.Configure(testenv.FormatAppPool(origin.Addr)+"limits: {head_timeout: 10m}", listener.keys...)
			currentBinary := testenv.BuildBinary(t)
			gateway.SwapBinary(testenv.BuildReleasedBinary(t))
			gateway.Start()
			var verifiers []func()
			for _, prepare := range listener.cases {
				verifiers = append(verifiers, prepare(t, gateway.Dial(), origin), prepare(t, gateway.DialTLS13(), origin))
			}

			gateway.SwapBinary(currentBinary)
			for range 2 { // the second upgrade exports what was imported from format 1
				gateway.Upgrade()
				gateway.WaitForOneGeneration()
			}
			expect.Equal(t, "the connection count", gateway.GetStatus().Generations[0].Connections, len(verifiers))
			for _, verify := range verifiers {
				verify()
			}
		})
	}
}
