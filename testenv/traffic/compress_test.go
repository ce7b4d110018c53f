package traffic_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const (
	compressConfig  = "route_defaults: {compress: true}\n"
	htmlContentType = "Content-Type: text/html"
)

func makeCompressibleText(size int) string {
	var b strings.Builder
	for r := rand.New(rand.NewPCG(1, 2)); b.Len() < size; {
		fmt.Fprintf(&b, "<li>item %x</li>\n", r.Uint32())
	}
	return b.String()[:size]
}

func newDecoder(t *testing.T, encoding string, body io.Reader) io.Reader {
	t.Helper()
	if encoding == "gzip" {
		r, err := gzip.NewReader(body)
		expect.NoError(t, err)
		r.Multistream(false)
		return r
	}
	r, err := zstd.NewReader(body, zstd.WithDecoderConcurrency(1))
	expect.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

func expectRemainingBody(t *testing.T, body io.Reader, expected string) {
	t.Helper()
	actual, err := io.ReadAll(body)
	expect.NoError(t, err)
	expect.EqualBytes(t, "decoded body", string(actual), expected)
}

func expectNextBytes(t *testing.T, body io.Reader, expected string) {
	t.Helper()
	actual := make([]byte, len(expected))
	_, err := io.ReadFull(body, actual)
	expect.NoError(t, err)
	expect.EqualBytes(t, "decoded chunk", string(actual), expected)
}

func forEachEncoding(t *testing.T, test func(t *testing.T, encoding string)) {
	t.Parallel()
	for _, encoding := range []string{"gzip", "zstd"} {
		t.Run(encoding, func(t *testing.T) { test(t, encoding) })
	}
}

func TestCompress_LogsCompressedSize(t *testing.T) {
	forEachEncoding(t, func(t *testing.T, encoding string) {
		gateway, origin, client := startGateway(t, compressConfig)
		for _, size := range []int{2000, 3 << 20} {
			body, target := makeCompressibleText(size), fmt.Sprint("/", size)
			client.SendRequest("GET", target, "", "Accept-Encoding: "+encoding)
			request := origin.WaitForRequest()
			go func() {
				_ = request.TrySend(fixture.ExpandCRLF(fmt.Sprintf(`HTTP/1.1 200 OK|%s|ETag: "v"|Connection: close|Content-Length: %d||`, htmlContentType, size)) + body)
			}()
			response := client.ExpectStatus(200)
			expectFields(t, &response.Message, "Content-Encoding: "+encoding, "Vary: Accept-Encoding", `ETag: W/"ebbgate-v"`, "Content-Length:")
			expectRemainingBody(t, newDecoder(t, encoding, strings.NewReader(response.Body)), body)
			expect.Less(t, "compressed size", len(response.Body), size/2)
			gateway.WaitForOutput(target, fmt.Sprintf(`"bytes_out":%d,`, len(response.Body)))
		}
	})
}

func TestCompress_FlushesChunksAndExposesTruncation(t *testing.T) {
	forEachEncoding(t, func(t *testing.T, encoding string) {
		_, origin, client := startGateway(t, compressConfig)
		client.SendRequest("GET", "/", "", "Accept-Encoding: "+encoding)
		request := origin.WaitForRequest()
		request.Send(fixture.ExpandCRLF("HTTP/1.1 200 OK|" + htmlContentType + "|Transfer-Encoding: chunked||"))
		client.ReadHead()
		request.Send(formatChunk("<p>"))
		body := newDecoder(t, encoding, httputil.NewChunkedReader(client.Reader()))
		expectNextBytes(t, body, "<p>")
		for _, data := range []string{"a", makeCompressibleText(5000), "b"} {
			request.Send(formatChunk(data))
			expectNextBytes(t, body, data)
		}
		request.Close()
		if rest, err := io.ReadAll(body); err == nil {
			t.Fatalf("a truncated body was decoded without an error; remaining data: %q", rest)
		}
	})
}

func TestCompress_UnsentResponseIsDiscarded(t *testing.T) {
	forEachEncoding(t, func(t *testing.T, encoding string) {
		_, origin, client := startGateway(t, compressConfig)
		client.SendRequest("GET", "/", "", "Accept-Encoding: "+encoding)
		origin.WaitForRequest().Send(fixture.ExpandCRLF("HTTP/1.1 200 OK|" + htmlContentType + "|Transfer-Encoding: chunked||5|first|not a size|"))
		expectFields(t, &client.ExpectStatus(502).Message, "Content-Encoding:")

		client.SendRequest("GET", "/", "", "Accept-Encoding: "+encoding)
		origin.WaitForRequest().Reset()
		origin.WaitForRequest().Respond(200, makeCompressibleText(2000), htmlContentType)
		expectRemainingBody(t, newDecoder(t, encoding, strings.NewReader(client.ExpectStatus(200).Body)), makeCompressibleText(2000))
	})
}

func TestCompress_EventStreamReconnectsOnDrain(t *testing.T) {
	gateway, origin, client := startGateway(t, compressConfig+"pool_defaults: {stream_grace: 0s, drain_timeout: 2s}")
	client.SendRequest("GET", "/", "", "Accept-Encoding: zstd, gzip", "Accept: text/event-stream")
	const event = "id: 1\ndata: a\n\n"
	origin.WaitForRequest().Send(fixture.ExpandCRLF("HTTP/1.1 200 OK|Content-Type: text/event-stream|Transfer-Encoding: chunked||") + formatChunk(event))
	response := client.ReadHead()
	expectFields(t, &response.Message, "Content-Encoding: gzip")
	gateway.MustRun("drain", "--force", origin.Addr)
	expectRemainingBody(t, newDecoder(t, "gzip", strings.NewReader(client.ReadBody(response))), event)
	expect.Equal(t, "verdict", gateway.WaitForAccessRecord("/").Attempts[0].Verdict, "reconnected")
}

func TestCompress_StallTimeoutAppliesToKnownLength(t *testing.T) {
	gateway, origin, client := startGateway(t, compressConfig+"limits: {stall_timeout: 300ms}")
	client.SendRequest("GET", "/", "", "Accept-Encoding: gzip")
	origin.WaitForRequest().Send(fixture.ExpandCRLF("HTTP/1.1 200 OK|" + htmlContentType + "|Content-Length: 5000||some"))
	client.ExpectTruncatedBody(client.ReadHead())
	expect.Equal(t, "error", gateway.WaitForAccessRecord("/").Error, "connection_read_timeout")
}

func TestRouteRules_ApplyOverHTTP2(t *testing.T) {
	t.Parallel()
	page := makeCompressibleText(3 << 20)
	app := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			w.Header().Set("Content-Type", "text/html")
			_, _ = io.WriteString(w, r.Host+page)
		}
	}))
	gateway := testenv.Start(t, testenv.FormatAppPool(app.Addr)+
		"route_defaults: {compress: true, max_body: 1KiB, request_headers: {set: {Host: inner}}, response_headers: {set: {X-Mixed-Case: a}}}")
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	client := http.Client{Transport: transport, Timeout: testenv.DefaultTimeout}

	response, err := client.Get("http://" + gateway.Addr)
	expect.NoError(t, err)
	defer response.Body.Close()
	expect.True(t, "response.Uncompressed", response.Uncompressed)
	expect.Equal(t, "X-Mixed-Case", response.Header.Get("X-Mixed-Case"), "a")
	expectRemainingBody(t, response.Body, "inner"+page)

	rejection, err := client.Post("http://"+gateway.Addr, "text/plain", io.MultiReader(strings.NewReader(page[:2000])))
	expect.NoError(t, err)
	defer rejection.Body.Close()
	expect.Equal(t, "status", rejection.StatusCode, 413)
}
