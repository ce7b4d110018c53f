package traffic_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestTrustedProxy_ResolvesClientAddress(t *testing.T) {
	t.Parallel()
	gateway := testenv.Start(t, `
		trusted_proxies: [127.0.0.1]
		routes: [{respond: 200, allow: [127.0.0.1, 10.0.0.0/8], rate_limit: 1000/s}]`)
	for i, c := range []struct {
		headers, client string
		status          int
	}{
		{"Accept: */*", "127.0.0.1", 200},
		{"X-Forwarded-For: 10.0.0.1", "10.0.0.1", 200},
		{"X-Forwarded-For: 192.0.2.1|Connection: X-Forwarded-For", "192.0.2.1", 403},
		{"X-Forwarded-For: 10.0.0.1, unknown", "unknown", 403},
		{"X-Forwarded-For: 10.0.0.1,", "unknown", 403},
		{"X-Forwarded-For: 10.0.0.1|X-Forwarded-For:", "unknown", 403},
		{"X-Forwarded-For:", "unknown", 403},
		{"X-Forwarded-For: [2001:db8::1]", "2001:db8::1", 403},
		{"X-Forwarded-For: 192.0.2.1|Forwarded: for=10.0.0.1", "192.0.2.1", 403},
		{"Forwarded: for=10.0.0.1", "10.0.0.1", 200},
		{"Forwarded: for=10.0.0.1|Forwarded: for=192.0.2.1|Connection: forwarded", "192.0.2.1", 403},
		{"Forwarded: for=_hidden", "unknown", 403},
		{"X-Real-IP: 192.0.2.1", "192.0.2.1", 403},
		{"X-Real-IP: 192.0.2.1|Forwarded: for=10.0.0.1", "unknown", 403},
		{"X-Real-IP: 10.0.0.1|Forwarded: for=192.0.2.1", "unknown", 403},
		{"X-Real-IP: 10.0.0.1|Forwarded: for=10.0.0.1", "10.0.0.1", 200},
	} {
		target, client := fmt.Sprint("/", i), gateway.Dial()
		client.SendRequest("GET", target, "", strings.Split(c.headers, "|")...)
		client.ReadResponse()
		entry := gateway.WaitForAccessRecord(target)
		if entry.Client != c.client || entry.Status != c.status {
			t.Errorf("%s: logged client %s and status %d, expected %s and %d", c.headers, entry.Client, entry.Status, c.client, c.status)
		}
	}
}

func TestTrustedProxy_ForwardsClientAddress(t *testing.T) {
	_, origin, client := startGateway(t, "trusted_proxies: [127.0.0.1]")
	for sent, expected := range map[string]string{
		"Forwarded: for=192.0.2.1;proto=https;host=shop":         "X-Forwarded-For: 192.0.2.1, 127.0.0.1|X-Forwarded-Proto: https|X-Forwarded-Host: shop",
		"X-Forwarded-For: 192.0.2.1|Connection: X-Forwarded-For": "X-Forwarded-For: 192.0.2.1, 127.0.0.1",
		"X-Forwarded-For:": "X-Forwarded-For: unknown, 127.0.0.1",
	} {
		client.SendRequest("GET", "/", "", strings.Split(sent, "|")...)
		request := origin.WaitForRequest()
		expectFields(t, &request.Message, strings.Split(expected, "|")...)
		request.Respond(204, "")
		client.ExpectStatus(204)
	}
}

func TestTrustClientCertHeader_ForwardsOnlyExactNames(t *testing.T) {
	_, origin, client := startGateway(t, "trusted_proxies: [127.0.0.1]\ntrust_client_cert_header: true")
	client.SendRequest("GET", "/", "", "Client-Cert: :a:", "Client-Cert-Chain: :b:", "Client_Cert: :c:", "Client.Cert.Chain: :d:")
	expectFields(t, &origin.WaitForRequest().Message, "Client-Cert: :a:", "Client-Cert-Chain: :b:", "Client_Cert:", "Client.Cert.Chain:")
}

func TestHeaderRules_RemoveCoversTrailersAndInterimResponses(t *testing.T) {
	_, origin, client := startGateway(t, `
		route_defaults:
		  request_headers: {remove: [X-User], set: {X-Role: guest}}
		  response_headers: {remove: [X-Debug-*]}`)
	client.Send(fixture.ExpandCRLF("PUT / HTTP/1.1|Host: app|Transfer-Encoding: chunked||1|a|0|X.User: root|X-Role: admin|Proxy: p|Sum: 1||"))
	first := origin.WaitForRequest()
	first.ReadBody()
	first.Reset()
	second := origin.WaitForRequest()
	second.ReadBody()
	expect.Equal(t, "first attempt's trailers", first.Trailers, fixture.ExpandCRLF("Sum: 1|"))
	expect.Equal(t, "second attempt's trailers", second.Trailers, fixture.ExpandCRLF("Sum: 1|"))

	second.Send(fixture.ExpandCRLF("HTTP/1.1 103 Early Hints|Link: </a>|X-Debug-Host: db||"))
	expectFields(t, &client.ExpectStatus(103).Message, "Link: </a>", "X-Debug-Host:")
	second.FinishResponse(fixture.ExpandCRLF("HTTP/1.1 200 OK|Transfer-Encoding: chunked||0|X-Debug-Sql: 1|Sum: 2||"))
	expect.Equal(t, "response's trailers", client.ExpectStatus(200).Trailers, fixture.ExpandCRLF("Sum: 2|"))
}

func TestHeaderRules_RemoveCoversTrailersAfterHandover(t *testing.T) {
	gateway, origin, client := startGateway(t, "routes: [{pool: app, response_headers: {remove: [X-Debug-*]}}]")
	client.SendRequest("GET", "/", "")
	request := origin.WaitForRequest()
	request.Send(fixture.ExpandCRLF("HTTP/1.1 200 OK|Transfer-Encoding: chunked||"))
	response := client.ReadHead()
	gateway.Upgrade()
	request.FinishResponse(fixture.ExpandCRLF("0|X-Debug-Sql: 1|Sum: 2||"))
	client.ReadBody(response)
	expect.Equal(t, "trailers", response.Trailers, fixture.ExpandCRLF("Sum: 2|"))
}
