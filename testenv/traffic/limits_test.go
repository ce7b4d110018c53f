package traffic_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func formatForwardedFor(client string) string { return "X-Forwarded-For: " + client }

func TestMaxBody_RejectsLargerBody(t *testing.T) {
	gateway, origin, client := startGateway(t, "route_defaults: {max_body: 8B}")
	const chunked = "PUT / HTTP/1.1|Host: app|Transfer-Encoding: chunked||"
	for _, request := range []string{testenv.FormatRequest("PUT", "/", "12345678"), fixture.ExpandCRLF(chunked + "4|1234|4|5678|0||")} {
		client.Send(request)
		received := origin.WaitForRequest()
		received.Respond(200, received.ReadBody())
		expect.Equal(t, "body of exactly max_body", client.ExpectStatus(200).Body, "12345678")
	}

	client.Send(fixture.ExpandCRLF(chunked + "4|1234|"))
	received := origin.WaitForRequest()
	received.Expect(fixture.ExpandCRLF("4|1234|"))
	client.Send(fixture.ExpandCRLF("5|56789|0||"))
	client.ExpectStatus(413)
	rest, _ := received.ReadToEnd()
	expect.Equal(t, "bytes forwarded beyond max_body", rest, "")

	client = gateway.Dial()
	client.Send(fixture.ExpandCRLF("PUT / HTTP/1.1|Host: app|Expect: 100-continue|Content-Length: 9||"))
	client.ExpectStatus(413)
	origin.ExpectRequestCount(3)
}

func TestRateLimit_CountsPerClientAndRoute(t *testing.T) {
	gateway, _, _ := startGateway(t, `
		trusted_proxies: [127.0.0.1]
		route_defaults: {rate_limit: {rate: 1/h, burst: 2}}
		routes:
		  - {path: /a, respond: 200}
		  - {path: /b, respond: 200}
		  - {path: /own, respond: 200, rate_limit: {burst: 1}}
		  - {path: /free, respond: 200, rate_limit: false}`)
	for i, c := range []struct {
		target, client string
		status         int
	}{
		{"/a", "2001:db8::1", 200},
		{"/b", "2001:db8::2", 200},
		{"/a", "192.0.2.9, 2001:db8::3", 429},
		{"/a", "2001:db8:0:1::1", 200},
		{"/free", "2001:db8::1", 200},
		{"/own", "2001:db8::1", 200},
		{"/own", "2001:db8::1", 429},
	} {
		response := fixture.Get(t, gateway.Addr, c.target, formatForwardedFor(c.client))
		expect.Equal(t, fmt.Sprint("status of request ", i), response.Status, c.status)
		if retryAfter := response.Header("Retry-After"); c.status == 429 && (len(retryAfter) != 4 || retryAfter < "3500" || retryAfter > "3600") {
			t.Fatalf("Retry-After is %q, expected 3500 to 3600", retryAfter)
		}
	}
}

func TestUntrustedPeer_ForwardedForIsIgnored(t *testing.T) {
	gateway, _, _ := startGateway(t, `
		routes:
		  - {path: /limited, respond: 200, rate_limit: 1/h}
		  - {path: /inside, respond: 200, allow: 10.0.0.0/8}`)
	expect.Equal(t, "first status", fixture.Get(t, gateway.Addr, "/limited", formatForwardedFor("192.0.2.1")).Status, 200)
	expect.Equal(t, "second status", fixture.Get(t, gateway.Addr, "/limited", formatForwardedFor("192.0.2.2")).Status, 429)
	expect.Equal(t, "status with a forged allowed address", fixture.Get(t, gateway.Addr, "/inside", formatForwardedFor("10.0.0.1")).Status, 403)
}

func TestRouteAccessList_UsesForwardedAddress(t *testing.T) {
	gateway, _, _ := startGateway(t, `
		trusted_proxies: [127.0.0.1]
		routes:
		  - {respond: 200}
		  - {path: /admin, respond: 200, allow: [10.0.0.0/8], deny: [10.9.0.0/16]}`)
	for client, status := range map[string]int{"10.1.1.1": 200, "10.9.1.1": 403, "192.0.2.1": 403, "10.1.1.1, 192.0.2.1": 403} {
		expect.Equal(t, "status for "+client, fixture.Get(t, gateway.Addr, "/admin", formatForwardedFor(client)).Status, status)
	}
	expect.Equal(t, "status for a path with dot segments", fixture.Get(t, gateway.Addr, "/x/../admin", formatForwardedFor("192.0.2.1")).Status, 403)
	expect.Equal(t, "logged error", gateway.WaitForAccessRecordMatching("with status 403", func(a testenv.AccessRecord) bool { return a.Status == 403 }).Error, "http_request_denied")
}

// isServed reports whether a connection that sends prefix and a GET receives status 200.
func isServed(gateway *fixture.Gateway, prefix string) bool {
	client := gateway.Dial()
	defer client.Close()
	_ = client.TrySend(prefix + testenv.FormatRequest("GET", "/", "", "Connection: close")) // the gateway may already have closed the connection
	response, _ := client.ReadToEnd()
	return strings.HasPrefix(response, "HTTP/1.1 200")
}

func TestConnectionLimit_RejectsExcessConnection(t *testing.T) {
	gateway, _, first := startGateway(t, "limits: {connections_per_client: 2}\nroutes: [{respond: 200}]")
	for _, client := range []*testenv.Client{first, gateway.Dial()} {
		client.SendRequest("GET", "/", "")
		client.ExpectStatus(200)
	}
	expect.False(t, "third connection is served", isServed(gateway, ""))
	gateway.WaitForLog("connections were refused", "connections_per_client")
	first.Close()
	testenv.WaitUntil(t, "a connection slot to be released", func() bool { return isServed(gateway, "") })
}

func TestConnectionLimit_CountsRequestsBehindProxy(t *testing.T) {
	gateway, origin, client := startGateway(t, `
		limits: {connections_per_client: 1}
		trusted_proxies: [127.0.0.1]
		routes: [{respond: 200}, {path: /slow, pool: app}]`)
	client.SendRequest("GET", "/slow", "", formatForwardedFor("192.0.2.1"))
	pendingRequest := origin.WaitForRequest()
	expect.Equal(t, "same client's status", fixture.Get(t, gateway.Addr, "/", formatForwardedFor("192.0.2.1")).Status, 429)
	expect.Equal(t, "another client's status", fixture.Get(t, gateway.Addr, "/", formatForwardedFor("192.0.2.2")).Status, 200)
	pendingRequest.Respond(200, "")
	client.ExpectStatus(200)
	client.SendRequest("GET", "/", "", formatForwardedFor("192.0.2.1"))
	client.ExpectStatus(200)
}
