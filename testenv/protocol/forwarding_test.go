package protocol_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestForwarding_PreservesMessageBytes(t *testing.T) {
	_, origin, client := startGateway(t)
	const head = "GET /api/queues/%2F//q/../https://x.test?a=%zz HTTP/1.1|hOST: App.Test.:443|Sec-WebSocket-KEY: k|b: 1|A: 2|b: 3|X-Request-Id: r1|"
	client.Send(fixture.ExpandCRLF(head + "Connection: x-hop|X-Hop: 1||"))
	request := origin.WaitForRequest()
	expect.Equal(t, "the request", request.Head, fixture.ExpandCRLF(head+
		"X-Forwarded-For: 127.0.0.1|X-Forwarded-Proto: http|X-Forwarded-Host: App.Test.:443|Via: 1.1 ebbgate||"))

	const responseHead = "HTTP/1.1 200 Fine|set-cookie: a|Date: then|Content-Encoding: gzip|Set-Cookie: b|Content-Length: 3|"
	request.FinishResponse(fixture.ExpandCRLF(responseHead + "Keep-Alive: timeout=5|X-Request-Id: theirs||\x1f\x8b\x08"))
	client.Expect(fixture.ExpandCRLF(responseHead + "X-Request-Id: r1||\x1f\x8b\x08"))
}

func TestForwarding_AddsRequestIDAndDate(t *testing.T) {
	gateway, origin, client := startGateway(t)
	seen := map[string]bool{}
	for _, field := range []string{"A: b", "A: b", "X-Request-Id: two words", "X-Request-Id: " + strings.Repeat("x", 201)} {
		client.SendRequest("GET", "/", "", field)
		request := origin.WaitForRequest()
		request.Respond(204, "")
		response, id := client.ExpectStatus(204), request.Header("X-Request-Id")
		if len(id) != 32 || seen[id] || response.Header("X-Request-Id") != id {
			t.Fatalf("the request ID is %q at the upstream and %q at the client, expected the same new 32-character ID", id, response.Header("X-Request-Id"))
		}
		seen[id] = true
		if _, err := http.ParseTime(response.Header("Date")); err != nil {
			t.Fatal(err)
		}
		gateway.WaitForAccessRecordMatching("with the request ID", func(record testenv.AccessRecord) bool { return record.ID == id })
	}
}

var forwardingHeaders = []string{
	"X-Forwarded-For: 203.0.113.9, 198.51.100.7", "X-Forwarded-For: 10.1.1.1", "X-Forwarded-Proto: wss, http",
	"X-Forwarded-Host: shop.test", "X-Forwarded-Port: 443", "Forwarded: for=x", "X-Real-IP: 203.0.113.9", "X_Forwarded_For: y",
}

func TestForwardingHeaders_AreKeptOnlyFromTrustedProxies(t *testing.T) {
	for _, c := range []struct{ trusted, client, expected string }{
		{"[]", "127.0.0.1", "127.0.0.1;http;app;;;;"},
		{"[127.0.0.1, 10.0.0.0/8]", "198.51.100.7", "203.0.113.9, 198.51.100.7, 10.1.1.1, 127.0.0.1;https;shop.test;443;for=x;203.0.113.9;"},
	} {
		t.Run(c.trusted, func(t *testing.T) {
			gateway, origin, client := startGateway(t, "trusted_proxies: "+c.trusted)
			client.SendRequest("GET", "/", "", forwardingHeaders...)
			request := origin.WaitForRequest()
			var actual []string
			for name := range strings.FieldsSeq("X-Forwarded-For X-Forwarded-Proto X-Forwarded-Host X-Forwarded-Port Forwarded X-Real-IP X_Forwarded_For") {
				actual = append(actual, strings.Join(request.HeaderValues(name), " and again "))
			}
			expect.Equal(t, "the forwarding headers", strings.Join(actual, ";"), c.expected)
			request.Respond(204, "")
			expect.Equal(t, "the logged client", gateway.WaitForAccessRecord("/").Client, c.client)
		})
	}
}

func TestResponseWithoutBody_EndsAfterHead(t *testing.T) {
	_, origin, client := startGateway(t)
	for _, c := range []struct{ method, response, length string }{
		{"HEAD", "HTTP/1.1 200 OK|Content-Length: 1234||", "1234"},
		{"HEAD", chunkedOKResponse + "|", ""},
		{"GET", "HTTP/1.1 304 Not Modified|Content-Length: 1234||", "1234"},
		{"GET", "HTTP/1.1 304 Not Modified||", ""},
		{"GET", "HTTP/1.1 204 No Content|Content-Length: 0||", ""},
		{"GET", "HTTP/1.1 204 No Content||", ""},
	} {
		client.SendRequest(c.method, "/", "")
		origin.WaitForRequest().FinishResponse(fixture.ExpandCRLF(c.response))
		response := client.ReadHead()
		expect.Equal(t, "the framing after "+c.response, response.Header("Content-Length")+response.Header("Transfer-Encoding"), c.length)
	}
}

func TestUpstreamConnection_IsNotReusedAfterExtraBytes(t *testing.T) {
	_, origin, client := startGateway(t)
	client.SendRequest("HEAD", "/", "")
	first := origin.WaitForRequest()
	first.FinishResponse(fixture.ExpandCRLF("HTTP/1.1 200 OK|Content-Length: 6||secret"))
	client.ReadHead()
	first.ExpectClosed()

	client.SendRequest("GET", "/", "")
	origin.WaitForRequest().Respond(200, "mine")
	expect.Equal(t, "the body", client.ExpectStatus(200).Body, "mine")
}

func TestTrailers_AreNotMergedIntoHead(t *testing.T) {
	_, origin, client := startGateway(t)
	client.Send(fixture.ExpandCRLF("POST / HTTP/1.1|Host: app|TE: trailers|Transfer-Encoding: chunked||2;x|hi|0|Digest: up||"))
	request := origin.WaitForRequest()
	expect.Equal(t, "the request", request.ReadBody()+request.Trailers+request.Header("TE")+request.Header("Digest"), fixture.ExpandCRLF("hiDigest: up|trailers"))
	request.FinishResponse(fixture.ExpandCRLF(chunkedOKResponse + "|2|ho|0|Grpc-Status: 12||"))
	response := client.ExpectStatus(200)
	expect.Equal(t, "the response", response.Body+response.Trailers+response.Header("Grpc-Status"), fixture.ExpandCRLF("hoGrpc-Status: 12|"))
}

func TestLargeCookies_AreForwardedInBothDirections(t *testing.T) {
	_, origin, client := startGateway(t)
	cookie := strings.Repeat("c", 60_000)
	client.SendRequest("POST", "/login", "name", "Cookie: "+cookie)
	request := origin.WaitForRequest()
	expect.Equal(t, "the cookie and body", request.Header("Cookie")+request.ReadBody(), cookie+"name")
	request.Respond(302, "", "Set-Cookie: "+cookie)
	expect.Equal(t, "the new cookie", client.ExpectStatus(302).Header("Set-Cookie"), cookie)
}

func TestLargeBodies_AreIntactInEveryFraming(t *testing.T) {
	_, origin, client := startGateway(t)
	body := fixture.GenerateBytes(9<<20 + 13)
	withLength := fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body)
	chunked := fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(body), body)
	for _, c := range []struct{ method, upload, download string }{
		{"POST", withLength, withLength}, {"PUT", withLength, chunked}, {"POST", chunked, "\r\n" + body},
	} {
		fixture.SendAsync(&client.RawConn, fixture.ExpandCRLF(c.method+" / HTTP/1.1|Host: app|")+c.upload)
		request := origin.WaitForRequest()
		expect.EqualBytes(t, "the upload", request.ReadBody(), body)
		go func() {
			_ = request.TrySend(fixture.ExpandCRLF("HTTP/1.1 200 OK|Connection: close|") + c.download) // the client detects any failure
			request.Close()
		}()
		expect.EqualBytes(t, "the download", client.ExpectStatus(200).Body, body)
	}
}

func TestPipelining_PreservesResponseOrder(t *testing.T) {
	_, origin, client := startGateway(t)
	var pipelinedRequests string
	for i := range 300 {
		pipelinedRequests += testenv.FormatRequest("POST", fmt.Sprint("/", i), fmt.Sprint("body ", i)) + "\r\n"
	}
	client.Send(pipelinedRequests)
	client.CloseWrite()
	for i := range 300 {
		request := origin.WaitForRequest()
		request.Respond(200, request.Target+" "+request.ReadBody())
		expect.Equal(t, "the response body", client.ExpectStatus(200).Body, fmt.Sprintf("/%d body %d", i, i))
	}
	client.ExpectClosed()
}

func TestHTTP10Client_KeepAliveAndCloseDelimitedBody(t *testing.T) {
	gateway, origin, client := startGateway(t)
	client.Send(fixture.ExpandCRLF("GET / HTTP/1.0|Connection: keep-alive||"))
	request := origin.WaitForRequest()
	expect.Equal(t, "the request", request.StartLine()+" "+request.Header("Host")+" "+request.Header("Via"), "GET / HTTP/1.1 "+gateway.Addr+" 1.0 ebbgate")
	request.Respond(200, "one")
	expect.Equal(t, "Connection", client.ExpectStatus(200).Header("Connection"), "keep-alive")

	client.Send(fixture.ExpandCRLF("GET / HTTP/1.0|Connection: keep-alive||"))
	origin.WaitForRequest().FinishResponse(fixture.ExpandCRLF("HTTP/1.1 103 Early Hints||" + chunkedOKResponse + "|3|two|0|A: b||"))
	response := client.ExpectStatus(200)
	expect.Equal(t, "the response", response.Header("Connection")+" "+response.Body, "close two")
}

func TestMaxForwards_IsDecremented(t *testing.T) {
	_, origin, client := startGateway(t)
	client.SendRequest("OPTIONS", "*", "", "Max-Forwards: 0")
	expect.Contains(t, client.ExpectStatus(200).Header("Proxy-Status"), "proxy_internal_response")
	client.SendRequest("OPTIONS", "*", "", "Max-Forwards: 10")
	request := origin.WaitForRequest()
	expect.Equal(t, "the request", request.Target+request.Header("Max-Forwards"), "*9")
}

func TestRouting_MatchesHostAndPath(t *testing.T) {
	t.Parallel()
	api, web := testenv.NewOrigin(t), testenv.NewOrigin(t)
	gateway := testenv.Start(t, fmt.Sprintf(`
		routes:
		  - {host: App.Test, path: /api, strip_path: true, pool: api}
		  - {host: "*.app.test", pool: web}
		pools: {api: {upstreams: [%q]}, web: {upstreams: [%q]}}`, api.Addr, web.Addr))
	client := gateway.Dial()
	for _, c := range []struct {
		host, target string
		origin       *testenv.Origin
		expected     string
	}{
		{"app.test:443", "/api/queues/%2F/q", api, "/queues/%2F/q"},
		{"APP.Test", "/api", api, "/"},
		{"app.test.", "/api?a=b", api, "/?a=b"},
		{"www.app.test", "/api//x", web, "/api//x"},
	} {
		client.Send(fixture.ExpandCRLF("GET " + c.target + " HTTP/1.1|Host: " + c.host + "||"))
		request := c.origin.WaitForRequest()
		expect.Equal(t, "the host and target", request.Header("Host")+request.Target, c.host+c.expected)
		request.Respond(204, "")
		client.ExpectStatus(204)
		gateway.WaitForAccessRecord(c.target)
	}
	client.Send(fixture.ExpandCRLF("HEAD /apix HTTP/1.1|Host: app.test||GET /api/../x HTTP/1.1|Host: app.test||"))
	expect.Equal(t, "Proxy-Status", client.ReadHead().Header("Proxy-Status"), "ebbgate; error=destination_not_found")
	expect.Contains(t, client.ExpectStatus(400).Body, "may not belong to this route")
	api.ExpectRequestCount(3)
}
