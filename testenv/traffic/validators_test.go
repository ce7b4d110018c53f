package traffic_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const acceptGzip = "Accept-Encoding: gzip"

func TestCompress_ConditionalRequestsWork(t *testing.T) {
	t.Parallel()
	body := makeCompressibleText(5000)
	server := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(w, r, "page.html", time.Time{}, strings.NewReader(body))
	}))
	gateway := testenv.Start(t, testenv.FormatAppPool(server.Addr)+compressConfig)
	tag := fixture.Get(t, gateway.Addr, "/", acceptGzip).Header("ETag")

	client := gateway.Dial()
	client.SendRequest("PUT", "/", "new", "If-Match: "+tag)
	client.ExpectStatus(200)
	client.SendRequest("PUT", "/", "new", "If-Match: "+strings.Replace(tag, "v1", "v0", 1))
	client.ExpectStatus(412)

	client = gateway.Dial()
	client.SendRequest("GET", "/", "", acceptGzip, "If-None-Match: "+tag)
	expect.Equal(t, "304's ETag", client.ExpectStatus(304).Header("ETag"), tag)

	// A range of the uncompressed body would not continue the compressed bytes that the client has.
	for _, condition := range []string{"If-Range: ", "If-Match: "} {
		client.SendRequest("GET", "/", "", acceptGzip, "Range: bytes=100-", condition+tag)
		expectRemainingBody(t, newDecoder(t, "gzip", strings.NewReader(client.ExpectStatus(200).Body)), body)
	}
}

func TestCompress_RestoresUpstreamETag(t *testing.T) {
	_, origin, client := startGateway(t, compressConfig)
	for _, tag := range []string{`"strong"`, `W/"weak"`} {
		client.SendRequest("GET", "/", "", acceptGzip)
		origin.WaitForRequest().Respond(200, makeCompressibleText(2000), htmlContentType, "ETag: "+tag)
		received := client.ExpectStatus(200).Header("ETag")

		client.SendRequest("DELETE", "/", "", "If-Match: "+received, "If-None-Match: "+received)
		request := origin.WaitForRequest()
		expectFields(t, &request.Message, "If-Match: "+tag, "If-None-Match: "+tag)
		request.Respond(204, "")
		client.ExpectStatus(204)
	}
}

func TestCompress_NoDigestIsInvalidated(t *testing.T) {
	_, origin, client := startGateway(t, compressConfig)
	const trailers = "Content-Digest: sha-256=:x:\r\nServer-Timing: db\r\n"
	for _, c := range []struct{ header, encoding, trailers string }{
		{"Docker-Content-Digest: sha256:x", "", trailers},
		{"Trailer: Content-Digest", "", trailers},
		{"Trailer: Server-Timing", "gzip", "Server-Timing: db\r\n"},
	} {
		client.SendRequest("GET", "/", "", acceptGzip)
		head := fmt.Sprintf("HTTP/1.1 200 OK|%s|%s|Transfer-Encoding: chunked||", htmlContentType, c.header)
		origin.WaitForRequest().FinishResponse(fixture.ExpandCRLF(head) + formatChunk(makeCompressibleText(2000)) + "0\r\n" + trailers + "\r\n")
		response := client.ExpectStatus(200)
		expect.Equal(t, "Content-Encoding with "+c.header, response.Header("Content-Encoding"), c.encoding)
		expect.Equal(t, "trailers with "+c.header, response.Trailers, c.trailers)
	}
}
