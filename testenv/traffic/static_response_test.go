package traffic_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestRedirect_PathCannotChangeHost(t *testing.T) {
	t.Parallel()
	client := testenv.Start(t, `
		routes:
		  - {redirect: {to: "https://www.{host}{target}", status: 308}}
		  - {path: /old, strip_path: true, redirect: "{target}"}
		  - {path: /docs, strip_path: true, redirect: "https://docs.example/v2/{path}"}`).Dial()
	for _, c := range []struct {
		request  string
		status   int
		location string
	}{
		{"GET /a%20b?c=d", 308, "https://www.shop.example/a%20b?c=d"},
		{"OPTIONS *", 308, "https://www.shop.example/"},
		{"GET /old/new?x", 302, "/new?x"},
		{"GET /old", 302, "/"},
		{"GET /old///other.example", 302, "/other.example"},
		{`GET /old/\other.example`, 302, "/%5Cother.example"},
		{"GET /docs/intro?x", 302, "https://docs.example/v2/intro"},
	} {
		client.Send(fixture.ExpandCRLF(c.request + " HTTP/1.1|Host: shop.example:80|X-Forwarded-Host: other.example||"))
		expectFields(t, &client.ExpectStatus(c.status).Message, "Location: "+c.location)
	}
}

func TestStaticResponse_KeepsConnectionOpen(t *testing.T) {
	t.Parallel()
	client := testenv.Start(t, `
		routes:
		  - path: /robots.txt
		    respond:
		      body: |
		        User-agent: *
		  - {path: /beacon, respond: 204, max_body: 1MiB}`).Dial()
	client.SendRequest("HEAD", "/robots.txt", "")
	expectFields(t, &client.ReadHead().Message, "Content-Length: 14", "Content-Type: text/plain; charset=utf-8")

	client.SendRequest("POST", "/beacon", strings.Repeat("x", 200_000))
	expectFields(t, &client.ExpectStatus(204).Message, "Content-Length:", "Content-Type:", "Connection:")

	client.Send(fixture.ExpandCRLF("POST /beacon HTTP/1.1|Host: app|Expect: 100-continue|Content-Length: 2||"))
	client.ExpectStatus(100)
	client.Send("hi")
	client.ExpectStatus(204)

	client.SendRequest("GET", "/robots.txt", "")
	expect.Equal(t, "body", client.ExpectStatus(200).Body, "User-agent: *\n")
}

func TestErrorPages_ReplaceOnlyGatewayErrors(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := testenv.Install(t, testenv.FormatAppPool(origin.Addr)+`
		route_defaults:
		  error_pages: {400-599: any.html, 404: lost.html}
		routes:
		  - {path: /web, pool: app}
		  - {path: /api, pool: app, error_pages: {5xx: down.json}}
		  - {path: /plain, pool: app, error_pages: false}`)
	pages := map[string]string{"any.html": "<p>{request_id}</p>", "lost.html": "lost", "down.json": `{"down": true}`}
	for name, text := range pages {
		fixture.WriteFile(t, filepath.Join(gateway.Dir, name), text)
	}
	gateway.Start()
	expect.NoError(t, os.Remove(filepath.Join(gateway.Dir, "lost.html")))
	if result := gateway.Run("upgrade"); result.ExitCode == 0 || !strings.Contains(result.Stderr, "lost.html") {
		t.Fatalf("upgrade with a missing error page returned %v, expected an error that names lost.html", result)
	}
	expect.Equal(t, "error page of an unrouted request", fixture.Get(t, gateway.Addr, "/").Body, "lost")

	client := gateway.Dial()
	for target, expected := range map[string][2]string{
		"/web":   {"text/html; charset=utf-8", "<p>%3Cb%3E%22</p>"},
		"/api":   {"application/json", `{"down": true}`},
		"/plain": {"text/plain; charset=utf-8", "502 Bad Gateway\n"},
	} {
		client.SendRequest("POST", target, "", `X-Request-Id: <b>"`)
		origin.WaitForRequest().Reset()
		response := client.ExpectStatus(502)
		expectFields(t, &response.Message, "Content-Type: "+expected[0], "Proxy-Status: ebbgate; error=connection_terminated")
		expect.Equal(t, "page", response.Body, expected[1])
	}
	client.SendRequest("GET", "/web", "")
	origin.WaitForRequest().Respond(500, "the application's own")
	expect.Equal(t, "body", client.ExpectStatus(500).Body, "the application's own")
}
