package streams_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// sendUntilBlocked returns the number of bytes written before writes block for 500 ms.
func sendUntilBlocked(conn *testenv.RawConn, maxBytes int) (sentBytes int) {
	for block := make([]byte, 1<<20); sentBytes < maxBytes; {
		_ = conn.Conn.SetWriteDeadline(time.Now().Add(500 * time.Millisecond)) // Write reports the same error
		n, _ := conn.Conn.Write(block)
		if sentBytes += n; n == 0 {
			break
		}
	}
	return sentBytes
}

func TestFlowControl_SlowReaderBlocksOnlyItsStream(t *testing.T) {
	const size = 256 << 20
	t.Parallel()
	origin := testenv.NewOrigin(t)
	client := dialHTTP2(t, testenv.Start(t, testenv.FormatAppPool(origin.Addr)), http2.Setting{ID: http2.SettingInitialWindowSize, Val: 4})
	client.sendHeaders(1, formatRequestHead("GET", "/slow"), endStream)
	slowRequest := origin.WaitForRequest()
	slowRequest.Send(fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\nabcdef", size+6))
	client.expectFramePrefix("HEADERS 1")
	client.expectFrames("DATA 1 abcd")
	if sentBytes := sendUntilBlocked(&slowRequest.RawConn, size); sentBytes > 32<<20 { // more than the kernel's buffers can hold
		t.Fatalf("the gateway read %d bytes that it could not forward, expected at most 32 MiB", sentBytes)
	}

	client.sendHeaders(3, formatRequestHead("GET", "/"), endStream)
	origin.WaitForRequest().Respond(200, "fast")
	client.expectFrames("HEADERS 3 :status=200|content-length=4", "DATA 3 fast END")
	client.expectNoError(client.WriteWindowUpdate(1, 2))
	client.expectFrames("DATA 1 ef")
}

func TestFlowControl_SlowUpstreamBlocksOnlyItsUpload(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t)
	client := dialHTTP2(t, gateway)
	client.sendHeaders(1, formatRequestHead("POST", "/slow"), keepOpen)
	upstream := origin.accept(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	upstream.expectFramePrefix("HEADERS 1")

	// These 4 MiB exceed every flow control window. The gateway must reset the stream instead of
	// buffering the data.
	for range 256 {
		client.sendData(1, strings.Repeat("x", 16<<10), keepOpen)
	}
	client.expectFrames("RST_STREAM 1 FLOW_CONTROL_ERROR")
	upstream.expectFrames("RST_STREAM 1 CANCEL")

	client.sendHeaders(3, formatRequestHead("POST", "/"), keepOpen)
	client.sendData(3, "hi", endStream)
	upstream.expectFramePrefix("HEADERS 3")
	upstream.expectNoError(upstream.WriteWindowUpdate(3, 2))
	expect.Equal(t, "the body", upstream.readBody(3), "hi")
}

func TestFlowControl_SharesConnectionWindowRoundRobin(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	client := dialHTTP2(t, testenv.Start(t, testenv.FormatAppPool(origin.Addr)), http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
	client.sendHeaders(1, formatRequestHead("GET", "/large"), endStream)
	largeRequest := origin.WaitForRequest()
	go func() { _ = largeRequest.TrySend("HTTP/1.1 200 OK\r\n\r\n" + strings.Repeat("x", 8<<20)) }() // the client reads only part of the response
	client.expectFramePrefix("HEADERS 1")
	for receivedBytes := 0; receivedBytes < 1<<16-1; {
		receivedBytes += len(client.readFrame()) - len("DATA 1 ")
	}
	client.sendHeaders(3, formatRequestHead("GET", "/small"), endStream)
	origin.WaitForRequest().Respond(200, "s")
	client.expectFramePrefix("HEADERS 3")
	for updateCount := 1; ; updateCount++ {
		client.expectNoError(client.WriteWindowUpdate(0, 1))
		if client.readFrame() == "DATA 3 s END" {
			return
		}
		expect.Less(t, "the number of window updates used by the large response", updateCount, 2)
	}
}

func TestStreamLimit_RefusesExcessStreams(t *testing.T) {
	_, origin, client := startWithHTTP1Upstream(t, "limits: {streams: 2}")
	for _, id := range []uint32{1, 3, 5} {
		client.sendHeaders(id, formatRequestHead("GET", "/"), endStream)
	}
	client.expectFrames("RST_STREAM 5 REFUSED_STREAM")
	origin.WaitForRequest().Respond(204, "")
	client.expectFramePrefix("HEADERS")
	client.sendHeaders(7, formatRequestHead("GET", "/"), endStream)
	client.waitForPingAck()
}

func TestFrameFlood_ClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	gateway := testenv.Start(t, testenv.FormatAppPool(testenv.ServeSample(t, "app").Addr))
	for name, flood := range map[string]func(p *peer, i uint32) error{
		"resets": func(p *peer, i uint32) error {
			_ = p.trySendHeaders(2*i+3, formatRequestHead("POST", "/"), keepOpen) // WriteRSTStream reports the same error
			return p.WriteRSTStream(2*i+3, http2.ErrCodeCancel)
		},
		"malformed requests": func(p *peer, i uint32) error { return p.trySendHeaders(2*i+3, ":path=/", keepOpen) },
		"pings":              func(p *peer, _ uint32) error { return p.WritePing(true, [8]byte{}) },
		"settings":           func(p *peer, _ uint32) error { return p.WriteSettings() },
		"empty data":         func(p *peer, _ uint32) error { return p.WriteData(1, false, nil) },
		"continuations": func(p *peer, i uint32) error {
			if i == 0 {
				return p.WriteHeaders(http2.HeadersFrameParam{StreamID: 3})
			}
			return p.WriteContinuation(3, false, nil)
		},
	} {
		client := dialHTTP2(t, gateway)
		client.sendHeaders(1, formatRequestHead("POST", "/"), keepOpen)
		go func() {
			for i := range uint32(100_000) {
				if flood(client, i) != nil {
					return
				}
			}
		}()
		frame := client.readFrame()
		for !strings.HasPrefix(frame, "GOAWAY") && frame != "closed" {
			frame = client.readFrame()
		}
		if !strings.HasSuffix(frame, "ENHANCE_YOUR_CALM") {
			t.Errorf("%s: the connection ended with %q", name, frame)
		}
		expect.Equal(t, "another client's status", gateway.Get("/").Status, 200)
	}
}

func TestIdleConnections_AreClosedAtTimeout(t *testing.T) {
	gateway, _, idleClient := startWithHTTP1Upstream(t, "limits: {head_timeout: 500ms, idle_timeout: 2s}")
	slowClient := dialHTTP2(t, gateway)
	slowClient.expectNoError(slowClient.WriteHeaders(http2.HeadersFrameParam{StreamID: 1}))
	slowClient.expectFrames("GOAWAY 0 ENHANCE_YOUR_CALM", "closed")
	idleClient.expectFrames("GOAWAY 2147483647 NO_ERROR", "PING goaway\x00\x00", "GOAWAY 0 NO_ERROR", "closed")
}

func TestOversizedHead_IsNotSent(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t)
	smallClient, largeClient := gateway.Dial(), gateway.Dial()
	smallClient.SendRequest("POST", "/", "")
	upstream := origin.accept(http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: 8 << 10})
	upstream.expectFramePrefix("HEADERS 1")
	largeClient.SendRequest("GET", "/", "", "Cookie: "+strings.Repeat("c", 12<<10))
	largeClient.ExpectStatus(431)
	upstream.waitForPingAck()
	upstream.sendHeaders(1, ":status=204", endStream)
	smallClient.ExpectStatus(204)
}
