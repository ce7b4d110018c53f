package traffic_test

import (
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const (
	traceID     = "4bf92f3577b34da6a3ce929d0e0e4736"
	traceparent = "traceparent: 00-" + traceID + "-00f067aa0ba902b7-01"
)

func TestHeaderRules_RewriteRequestOnce(t *testing.T) {
	gateway, origin, client := startGateway(t, `
		route_defaults:
		  request_headers:
		    set: {X-User: nobody, X-Dropped: default, X-Trace: "{trace_id}"}
		    remove: [x-debug-*, "Content-*", "Ho*"]
		routes:
		  - pool: app
		    request_headers:
		      remove: [X-Dropped, User-Agent]
		      set:
		        Host: "{host}.internal:81"
		        X-User: guest
		        X-Seen: "{method} {scheme}://{authority}{target} by {client} as {request_id}"
		        X-Json: '{"a": "{{host}}"}'
		      add: {X-Tag: [b, c]}`)
	client.Send(fixture.ExpandCRLF(`PUT /p%0d%0a?q="\ HTTP/1.1|Host: shop:8|X-Request-Id: r1|x-user: root|X_User: root|X-Debug-Sql: 1|` +
		"X-Trace: forged|X-Tag: a|sec-WebSocket-KEY: k|User-Agent: tester|Content-Type: a/b|Content-Length: 2||hi"))
	request := origin.WaitForRequest()
	expectFields(t, &request.Message, "Host: shop.internal:81", "X-Forwarded-Host: shop:8", "X-User: guest", "X_User:", "X-Debug-Sql:",
		"X-Dropped:", "X-Trace:", "User-Agent:", "Content-Type:", "Content-Length: 2", "X-Tag: a, b, c", `X-Json: {"a": "{host}"}`,
		"X-Seen: PUT http://shop:8/p%0d%0a?q=%22%5C by 127.0.0.1 as r1")
	expect.Contains(t, request.Head, "sec-WebSocket-KEY: k") // other header names keep their case

	request.Reset()
	retriedRequest := origin.WaitForRequest()
	expect.Equal(t, "second attempt's head", retriedRequest.Head, request.Head)
	retriedRequest.Respond(200, retriedRequest.ReadBody())
	expect.Equal(t, "body", client.ExpectStatus(200).Body, "hi")
	gateway.WaitForOutput(`"host":"shop:8"`, `"user_agent":"tester"`)
}

func TestHeaderRules_ApplyToGatewayResponses(t *testing.T) {
	gateway, origin, client := startGateway(t, `
		route_defaults:
		  response_headers: {set: {X-Site: "{scheme}://{host}"}, remove: [Server, X-Request-Id]}
		routes:
		  - {path: /app, pool: app, response_headers: {add: {Vary: Origin}}, request_headers: {set: {Host: other}}}
		  - {path: /fixed, respond: 200}`)
	client.SendRequest("GET", "/app", "")
	origin.WaitForRequest().Respond(200, "", "Server: secret/1.0", "Vary: Cookie", "X-Site: mine")
	expectFields(t, &client.ExpectStatus(200).Message, "Server:", "X-Request-Id:", "Vary: Cookie, Origin", "X-Site: http://app")

	client.SendRequest("POST", "/app", "")
	origin.WaitForRequest().Reset()
	expectFields(t, &client.ExpectStatus(502).Message, "Vary: Origin", "X-Site: http://app")
	expectFields(t, &fixture.Get(t, gateway.Addr, "/fixed").Message, "Vary:", "X-Site: http://app")
	expectFields(t, &fixture.Get(t, gateway.Addr, "/unrouted").Message, "Vary:", "X-Site: http://app")
	client.Send(fixture.ExpandCRLF("nonsense||"))
	expectFields(t, &client.ExpectStatus(400).Message, "X-Site: http://")
}

func TestTraceContext_IsForwardedAndLogged(t *testing.T) {
	gateway, origin, client := startGateway(t, "")
	for target, fields := range map[string][]string{
		"/valid":   {traceparent, "tracestate: a=1,b=2"},
		"/invalid": {traceparent + "0"},
		"/twice":   {traceparent, traceparent},
	} {
		client.SendRequest("GET", target, "", fields...)
		request := origin.WaitForRequest()
		expect.Contains(t, request.Head, strings.Join(fields, "\r\n")+"\r\n")
		request.Respond(200, "")
		client.ExpectStatus(200)
		const loggedTraceID = `"trace_id":"` + traceID + `"`
		if logLine := gateway.WaitForOutput(target); target == "/valid" {
			expect.Contains(t, logLine, loggedTraceID)
		} else {
			expect.NotContains(t, logLine, loggedTraceID)
		}
	}
}
