package migration

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// blockingBodySize exceeds what the socket buffers and a splice pipe can hold together.
const blockingBodySize = 16 << 20

// sendUntilBlocked sends payload until conn accepts no byte for a while, and returns the rest.
func sendUntilBlocked(t *testing.T, conn *testenv.RawConn, payload string) (rest string) {
	t.Helper()
	for {
		expect.NoError(t, conn.Conn.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		n, err := io.WriteString(conn.Conn, payload)
		expect.ErrorIs(t, err, os.ErrDeadlineExceeded)
		if payload = payload[n:]; n == 0 {
			return payload
		}
	}
}

func TestBodies_BlockedUploadKeepsBytesOfSplicePipe(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "pool_defaults: {buffer_requests: never}")
	client, body := g.Dial(), fixture.GenerateBytes(2*blockingBodySize)
	client.Send(fixture.ExpandCRLF(fmt.Sprintf("POST /upload HTTP/1.1|Host: app|Content-Length: %d||", len(body))))
	received := origin.WaitForRequest()
	rest := sendUntilBlocked(t, &client.RawConn, body)

	upgradeAndWait(g)

	fixture.SendAsync(&client.RawConn, rest)
	expect.EqualBytes(t, "request body", received.ReadBody(), body)
	received.FinishResponse(fixture.ExpandCRLF("HTTP/1.1 204 No Content||"))
	client.ExpectStatus(http.StatusNoContent)
	g.WaitForOutput("/upload", fmt.Sprintf(`"bytes_in":%d,`, len(body)))
	origin.ExpectRequestCount(1)
}

// The kernel reports a reset once. If a write has received it, a later read returns EOF, which would
// end a close-delimited body normally.
func TestBodies_UpstreamResetBeforeUpgradeTruncatesResponse(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "pool_defaults: {buffer_requests: never}")
	client, body := g.Dial(), fixture.GenerateBytes(2*blockingBodySize)
	client.Send(fixture.ExpandCRLF(fmt.Sprintf("POST / HTTP/1.1|Host: app|Content-Length: %d||", len(body))))
	received := origin.WaitForRequest()
	received.Send(fixture.ExpandCRLF("HTTP/1.1 200 OK|Connection: close||"))
	response := client.ReadHead()
	sendUntilBlocked(t, &client.RawConn, body)
	sendUntilBlocked(t, &received.RawConn, body)
	received.Reset() // the download is blocked, so only the upload's write can receive the reset

	upgradeAndWait(g)

	client.ExpectTruncatedBody(response)
}

func TestBodies_BufferedUploadSurvivesLowerReplaySpace(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		const settings = "pool_defaults: {buffer_requests: always}\n"
		g, origin := fixture.StartWithOrigin(t, settings)
		body := fixture.GenerateBytes(blockingBodySize + 1<<20)
		reader, writer := io.Pipe()
		defer writer.Close()
		request := newHTTPClient(t, g.Addr, protocol).startRequest("POST", "/upload", reader)
		_, err := io.WriteString(writer, body[:blockingBodySize]) // most of it must then be in the spool's file
		expect.NoError(t, err)

		g.WriteConfig(testenv.FormatAppPool(origin.Addr) + settings + "limits: {replay_space: 1MiB}")
		upgradeAndWait(g)

		go func() {
			_, err := io.WriteString(writer, body[blockingBodySize:])
			writer.CloseWithError(err)
		}()
		received := origin.WaitForRequest()
		expect.EqualBytes(t, "request body", received.ReadBody(), body)
		received.FinishResponse(fixture.ExpandCRLF("HTTP/1.1 204 No Content||"))
		request.expectResponse(http.StatusNoContent, "")
	})
}

func TestBodies_RetrySendsTrailersAfterUpgrade(t *testing.T) {
	t.Parallel()
	const chunkedBody = "4|body|0|Sum: 12||"
	g, origin := fixture.StartWithOrigin(t, "")
	client := g.Dial()
	client.Send(fixture.ExpandCRLF("PUT / HTTP/1.1|Host: app|Transfer-Encoding: chunked||" + chunkedBody))
	first := origin.WaitForRequest()
	first.Expect(fixture.ExpandCRLF(chunkedBody))

	upgradeAndWait(g)

	first.Reset()
	second := origin.WaitForRequest()
	second.Expect(fixture.ExpandCRLF(chunkedBody))
	second.Send(fixture.ExpandCRLF("HTTP/1.1 204 No Content||"))
	client.ExpectStatus(http.StatusNoContent)
}

func TestBodies_PartialResponseHeadKeepsFraming(t *testing.T) {
	t.Parallel()
	const headStart = "HTTP/1.1 200 OK|Transfer-Enc"
	g, origin := fixture.StartWithOrigin(t, "")
	startExchange := func(request string) (*testenv.Client, *testenv.Request) {
		client := g.Dial()
		client.Send(fixture.ExpandCRLF(request))
		received := origin.WaitForRequest()
		received.Send(fixture.ExpandCRLF(headStart))
		return client, received
	}
	headClient, headRequest := startExchange("HEAD /head HTTP/1.1|Host: app||")
	http10Client, http10Request := startExchange("GET / HTTP/1.0|Host: app||")

	upgradeAndWait(g)

	headRequest.Send(fixture.ExpandCRLF("oding: chunked||"))
	expect.Equal(t, "status", headClient.ReadHead().Status, http.StatusOK)
	expect.EqualSlices(t, "verdicts", expectOneRecord(g, "/head").Verdicts(), []string{"answered"})
	http10Request.Send(fixture.ExpandCRLF("oding: chunked||4|body|0||"))
	expect.Equal(t, "Transfer-Encoding", http10Client.ReadHead().Header("Transfer-Encoding"), "")
	http10Client.Expect("body")
	http10Client.ExpectClosed()
}

func decompressBody(t *testing.T, encoding, encoded string) string {
	t.Helper()
	var decoder io.Reader
	if encoding == "gzip" {
		reader, err := gzip.NewReader(strings.NewReader(encoded))
		expect.NoError(t, err)
		reader.Multistream(false)
		decoder = reader
	} else {
		reader, err := zstd.NewReader(strings.NewReader(encoded), zstd.WithDecoderConcurrency(1))
		expect.NoError(t, err)
		defer reader.Close()
		decoder = reader
	}
	body, err := io.ReadAll(decoder)
	expect.NoError(t, err)
	return string(body)
}

func TestBodies_SpoolContinuesIntoCompressor(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "route_defaults: {compress: true}")
		body, requests := fixture.GenerateBytes(blockingBodySize/2), map[string]*clientRequest{}
		for _, encoding := range []string{"gzip", "zstd"} {
			requests[encoding] = newHTTPClient(t, g.Addr, protocol).startRequest("GET", "/"+encoding, nil, "Accept-Encoding: "+encoding)
			head := fmt.Sprintf("HTTP/1.1 200 OK|Content-Type: text/plain|Transfer-Encoding: chunked||%x|", len(body))
			fixture.SendAsync(&origin.WaitForRequest().RawConn, fixture.ExpandCRLF(head)+body+fixture.ExpandCRLF("|0|Sum: 12||"))
			requests[encoding].waitForResponse(http.StatusOK)
		}
		// The clients do not read, so the drain completes only when both responses are in spools. The
		// test does not check the drain's in-flight count, which varies. The gateway may already have
		// spooled the first response while the second request was waiting.
		g.StartDrain(origin.Addr).ExpectExit(0)

		upgradeAndWait(g)

		for encoding, request := range requests {
			encoded, err := request.readBody(blockingBodySize)
			expect.NoError(t, err)
			expect.EqualBytes(t, encoding+" body", decompressBody(t, encoding, encoded), body)
			expect.Equal(t, "trailer", request.response.Trailer.Get("Sum"), "12")
			g.WaitForOutput("/"+encoding, fmt.Sprintf(`"bytes_out":%d,`, len(encoded)))
		}
	})
}

func TestBodies_WebSocketStopsAtBoundaryAfterUpgrade(t *testing.T) {
	t.Parallel()
	const (
		upgradeFields     = "Connection: Upgrade|Upgrade: websocket||"
		goingAwayFrame    = "\x88\x02\x03\xe9"
		maskedCloseFrame  = "\x88\x82\x00\x00\x00\x00\x03\xe9"
		maxReconnectDelay = 2 * time.Second
	)
	g, origin := fixture.StartWithOrigin(t, "pool_defaults: {stream_grace: 0s}")
	client := g.Dial()
	client.Send(fixture.ExpandCRLF("GET / HTTP/1.1|Host: app|" + upgradeFields))
	received := origin.WaitForRequest()
	received.Send(fixture.ExpandCRLF("HTTP/1.1 101 Switching Protocols|"+upgradeFields) + "\x81\x04ab")
	client.ExpectStatus(http.StatusSwitchingProtocols)
	client.Expect("\x81\x04ab")
	command := g.StartDrain(origin.Addr)
	client.ExpectIdle(maxReconnectDelay) // the relay then waits for the end of the frame

	upgradeAndWait(g)

	received.Send("cd\x81\x01z")
	client.Expect("cd" + goingAwayFrame)
	client.Send(maskedCloseFrame)
	received.Expect(maskedCloseFrame[:2])
	received.Send(goingAwayFrame)
	client.ExpectClosed()
	fixture.ExpectDrained(t, command, 0, drain.Outcome{Reconnected: 1})
}
