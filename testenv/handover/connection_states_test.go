//go:build linux

package handover

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// expectConnectionReusable sends one more request, whose response must keep the connection open.
func expectConnectionReusable(t *testing.T, client *testenv.Client, origin *testenv.Origin) {
	t.Helper()
	client.SendRequest("POST", "/next", "order")
	request := origin.WaitForRequest()
	expect.Equal(t, "the client's address", request.Header("X-Forwarded-For"), "127.0.0.1")
	request.Respond(200, "done")
	expect.Equal(t, "Connection", client.ExpectStatus(200).Header("Connection"), "")
}

func TestHandover_MovesIdleAndUnusedConnections(t *testing.T) {
	runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
		origin := f.startWithOrigin("")
		idle, unused := f.dial(), f.dial()
		expectConnectionReusable(t, idle, origin)
		f.waitForConnectionCount(2)
		f.handOverTwice()
		expectConnectionReusable(t, idle, origin)
		expectConnectionReusable(t, unused, origin)
		expect.Contains(t, f.MustRun("upgrade").Stdout, "generation 4 serves", "connections moved: 2\n")
	})
}

func TestHandover_MovesConnectionThatAwaitsResponse(t *testing.T) {
	runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
		origin := f.startWithOrigin("")
		client, slowRequest := f.startGet(origin, "/slow")
		f.handOverTwice()
		expect.Equal(t, "the requests in flight", f.GetStatus().Generations[0].Requests, 1)
		slowRequest.Respond(200, "done")
		expect.Equal(t, "Connection", client.ExpectStatus(200).Header("Connection"), "")
		expectConnectionReusable(t, client, origin)
	})
}

func TestHandover_MovesPartialRequestHead(t *testing.T) {
	runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
		origin := f.startWithOrigin("")
		client := f.dial()
		client.Send("POST /half HTTP/1.1\r\nHost: app\r\nContent-Le")
		f.waitForConnectionCount(1)
		f.handOverTwice()
		client.Send("ngth: 5\r\n\r\norder")
		request := origin.WaitForRequest()
		expect.Equal(t, "the request", request.Target+" "+request.ReadBody(), "/half order")
	})
}

func TestHandover_PreservesHeadDeadline(t *testing.T) {
	runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
		f.startWithOrigin("limits: {head_timeout: 2s}")
		client := f.dial()
		client.Send("GET / HT")
		f.waitForConnectionCount(1)
		testenv.WaitUntil(t, "head_timeout to expire across several generations", func() bool {
			f.callUpgrade()
			f.WaitForOneGeneration()
			time.Sleep(200 * time.Millisecond) // limits the CPU load of repeated upgrades
			return f.GetStatus().Generations[0].Connections == 0
		})
		client.ExpectStatus(408)
	})
}

func TestHandover_MovesPipelinedRequests(t *testing.T) {
	runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
		origin := f.startWithOrigin("")
		client := f.dial()
		client.Send(testenv.FormatRequest("GET", "/1", "") + testenv.FormatRequest("POST", "/2", "order") + "GET /3 HT")
		first := origin.WaitForRequest()
		first.Send("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\non")
		response := client.ReadHead()
		f.handOverTwice()
		first.FinishResponse("e!")
		expect.Equal(t, "the first body", client.ReadBody(response), "one!")

		second := origin.WaitForRequest()
		expect.Equal(t, "the second request", second.Target+" "+second.ReadBody(), "/2 order")
		f.callUpgrade()
		second.FinishResponse("HTTP/1.1 204 No Content\r\n\r\n")
		client.ExpectStatus(204)
		f.WaitForOneGeneration()
		client.Send("TP/1.1\r\nHost: app\r\n\r\n")
		expect.Equal(t, "the third target", origin.WaitForRequest().Target, "/3")
	})
}

func TestHandover_MovesWebSocketMidFrame(t *testing.T) {
	runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
		origin := f.startWithOrigin("pool_defaults: {stream_grace: 0s}")
		client, tunnel := f.startGet(origin, "/socket", "Connection: Upgrade", "Upgrade: websocket",
			"Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==")
		tunnel.FinishResponse("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		client.ExpectStatus(101)
		client.Send("\x81\x85\x00\x00\x00\x00he")
		tunnel.Expect("\x81\x85\x00\x00\x00\x00he")
		tunnel.Send("\x81\x05wo")
		client.Expect("\x81\x05wo")
		f.handOverTwice()
		client.Send("llo")
		tunnel.Expect("llo")

		// The generation can insert a Close frame here only if the handover preserved the frame
		// boundary.
		f.startLongDrain(origin.Addr)
		tunnel.Send("rld")
		client.Expect("rld\x88")
		expect.Equal(t, "the Close frame's status code", client.Read(int(client.Read(1)[0]))[:2], "\x03\xe9")
	})
}

func TestHandover_MovesHalfClosedTCPTunnel(t *testing.T) {
	runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		expect.NoError(t, err)
		defer listener.Close()
		f.startWithConfig(testenv.FormatAppPool(listener.Addr().String()), "pool: app")
		client := f.dial()
		client.Send("que")
		expect.NoError(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(testenv.DefaultTimeout)))
		server, err := listener.Accept()
		expect.NoError(t, err)
		expect.NoError(t, server.SetDeadline(time.Now().Add(testenv.DefaultTimeout)))
		f.handOverTwice()
		client.Send("stion")
		client.CloseWrite()
		question, err := io.ReadAll(server)
		expect.NoError(t, err)
		f.handOverTwice()
		fmt.Fprintf(server, "a good %s", question)
		server.Close()
		client.Expect("a good question")
		client.ExpectClosed()
	})
}

func TestHandover_MovesEventStreamMidEventWithAccessRecord(t *testing.T) {
	runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
		origin := f.startWithOrigin("")
		client, stream := f.startGet(origin, "/events")
		stream.Send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n11\r\nid: 1\ndata: ")
		response := client.ReadHead()
		expect.Equal(t, "the first half", client.ReadChunks(12), "id: 1\ndata: ")
		f.handOverTwice()
		stream.FinishResponse("one\n\n\r\n0\r\nDone: yes\r\n\r\n")
		expect.Equal(t, "the second half", client.ReadBody(response), "one\n\n")
		expectConnectionReusable(t, client, origin)

		f.WaitForAccessRecord("/next")
		log := f.ReadAccessLog()
		if line := log[0]; len(log) != 2 || line.ID != response.Header("X-Request-Id") || line.Status != 200 ||
			line.Client != "127.0.0.1" || line.Error != "" || len(line.Attempts) != 1 || line.Attempts[0].Upstream != origin.Addr {
			t.Fatalf("the access log is %+v", log)
		}
	})
}

func TestHandover_MovesDownloadToSlowClient(t *testing.T) {
	body := fixture.GenerateBytes(24 << 20) // larger than the socket buffers
	t.Parallel()
	for framing, response := range map[string]string{
		"length":  fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body),
		"chunked": fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(body), body),
		"close":   "Connection: close\r\n\r\n" + body,
	} {
		t.Run(framing, func(t *testing.T) {
			runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
				client, download := f.startGet(f.startWithOrigin(""), "/large")
				go func() {
					if download.TrySend("HTTP/1.1 200 OK\r\n") == nil && download.TrySend(response) == nil {
						download.Conn.Close()
					}
				}()
				responseHead := client.ReadHead()
				f.handOverTwice()
				expect.Equal(t, "the requests in flight", f.GetStatus().Pools[0].Upstreams[0].InFlight, 1)
				expect.EqualBytes(t, "the body", client.ReadBody(responseHead), body)
			})
		})
	}
}

func TestHandover_MovesCompressedResponse(t *testing.T) {
	runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
		origin := f.startWithOrigin("routes: [{pool: app, compress: true}]")
		client, page := f.startGet(origin, "/", "Accept-Encoding: gzip")
		half := strings.Repeat("x", 2000)
		page.Send("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 4000\r\n\r\n" + half)
		response := client.ReadHead()
		expect.Equal(t, "the encoding", response.Header("Content-Encoding"), "gzip")
		f.handOverTwice()
		page.FinishResponse(half)
		client.ReadBody(response)
		expectConnectionReusable(t, client, origin)
	})
}
