package protocol_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestInvalidRequest_IsRejectedAndNotForwarded(t *testing.T) {
	gateway, origin, _ := startGateway(t)
	const post, smuggled = "POST / HTTP/1.1|Host: app|", "GET /smuggled HTTP/1.1|Host: app||"
	for _, c := range []struct {
		request string
		status  int
		cause   string
	}{
		{"invalid|", 400, "request line"},
		{"\x16\x03\x01\x02\x00", 400, "control character"},
		{"GET / HTTP/1.1||", 400, "Host"},
		{getRequest + "Host: other||", 400, "Host"},
		{getRequest + "A: b| folded||", 400, "white space"},
		{getRequest + "A: b\nContent-Length: 5||", 400, "CRLF"},
		{post + "Transfer-Encoding : chunked||0||", 400, "field name"},
		{post + "Content-Length: 5|Transfer-Encoding: chunked||0||", 400, "both"},
		{post + "Content-Length: 0|Content-Length: 5||", 400, "Content-Length"},
		{post + "Transfer-Encoding: xchunked||0||", 400, "chunked"},
		{post + "Transfer-Encoding: chunked||1;\nx|a|0||", 400, "chunk size"},
		{post + "Transfer-Encoding: chunked||1|abc|0||", 400, "not followed by CRLF"},
		{getRequest + "Cookie: " + strings.Repeat("c", 200_000) + "||", 431, "limits.head, 65536 bytes"},
		{"GET /" + strings.Repeat("p", 70_000) + " HTTP/1.1||", 414, "limits.head"},
		{"CONNECT app:443 HTTP/1.1|Host: app:443||", 501, "CONNECT"},
		{"GET / HTTP/3.0||", 505, "version"},
	} {
		client := gateway.Dial()
		client.Send(fixture.ExpandCRLF(c.request + smuggled))
		response := client.ExpectStatus(c.status)
		expect.Contains(t, response.Body, c.cause)
		expect.Equal(t, "Proxy-Status", response.Header("Proxy-Status"), "ebbgate; error=http_request_error")
		client.ExpectClosed()
		record := gateway.WaitForAccessRecordMatching("of the rejected request", func(candidate testenv.AccessRecord) bool { return candidate.ID == response.Header("X-Request-Id") })
		expect.Contains(t, record.Cause, c.cause)
	}
	client := gateway.Dial()
	client.SendRequest("GET", "/first", "")
	expect.Equal(t, "the first target to arrive", origin.WaitForRequest().Target, "/first")
}

func TestSlowRequestHead_Gets408(t *testing.T) {
	_, origin, client := startGateway(t, "limits: {head_timeout: 1s}")
	client.Send(fixture.ExpandCRLF(getRequest))
	go func() {
		for client.TrySend("a") == nil {
			time.Sleep(50 * time.Millisecond) // the head must arrive more slowly than head_timeout
		}
	}()
	expect.Contains(t, client.ExpectStatus(408).Body, "limits.head_timeout")
	origin.ExpectRequestCount(0)
}

func TestMalformedResponse_Gets502AndIsLogged(t *testing.T) {
	gateway, origin, client := startGateway(t)
	cases := []struct{ response, errorType, cause string }{
		{"SSH-2.0-OpenSSH|", "http_protocol_error", "status line"},
		{"HTTP/1.1 200 OK|Bad Name: x||", "http_protocol_error", "field name"},
		{"HTTP/1.1 200 OK|Content-Length: 1|Content-Length: 2||ab", "http_protocol_error", "Content-Length"},
		{chunkedOKResponse + "Content-Length: 5||0||", "http_protocol_error", "both"},
		{chunkedOKResponse + "|zz|", "http_protocol_error", "chunk size"},
		{"HTTP/1.1 101 Switching Protocols|Connection: Upgrade|Upgrade: websocket||", "http_protocol_error", "101"},
		{"HTTP/1.1 200 OK|Set-Cookie: " + strings.Repeat("c", 70_000) + "||", "http_response_header_section_size", "limits.head"},
	}
	for _, c := range cases {
		client.Send(fixture.ExpandCRLF(getRequest + "|"))
		fixture.SendAsync(&origin.WaitForRequest().RawConn, fixture.ExpandCRLF(c.response))
		response := client.ExpectStatus(502)
		expect.Equal(t, "Proxy-Status", response.Header("Proxy-Status"), "ebbgate; error="+c.errorType)
		expect.Equal(t, "the body", response.Body, "502 Bad Gateway\n")
		gateway.WaitForLog(response.Header("X-Request-Id"), origin.Addr, c.cause)
	}
	origin.ExpectRequestCount(len(cases))
}

func TestAccessLog_EscapesClientInput(t *testing.T) {
	gateway, origin, client := startGateway(t)
	const target = `/"},{"status":"\n<b>`
	client.SendRequest("GET", target, "", "User-Agent: \"\\\xff\xc2\x9b")
	origin.WaitForRequest().Respond(204, "")
	expect.Equal(t, "the logged status", gateway.WaitForAccessRecord(target).Status, 204)
}
