package config

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestLoad_InvalidRouteRules(t *testing.T) {
	replaceAction := func(setting string) string { return editConfig("pool: app", setting) }
	addListenerKey := func(setting string) string { return editConfig("- address", "- "+setting+"\n    address") }
	useTempDir(t)
	for _, c := range []struct{ text, expected string }{
		{addRouteKey("respond: 200"), `4: routes[0]: has more than one of "pool", "redirect" and "respond"`},
		{addListenerKey("pool: ap"), `2: listeners[0].pool: "ap" is not a pool; did you mean "app"?`},
		{addListenerKey("proxy_protocol: {}"), `2: listeners[0].proxy_protocol.from: is missing or empty`},
		{addListenerKey("allow:"), `2: listeners[0].allow: is empty`},
		{"listeners: [{address: :80}]\nroutes: [{pool: a}, {path: /b, pool: b}]", `1: pools: is missing or empty; add one, such as "a:`},
		{minimalConfig + "route_defaults: {pool: app}", `8: route_defaults.pool: unknown key`},
		{addRouteKey("max_body: 0"), `"0" must be above zero; write false`},
		{addRouteKey("rate_limit: 10"), `"10" is not a rate`},
		{addRouteKey("rate_limit: 1/0s"), `"1/0s" must have a period`},
		{addRouteKey("rate_limit: {burst: 5}"), `routes[0].rate_limit.rate: is missing`},
		{addRouteKey("compress: gzip"), `"gzip" must be false, true, or settings`},
		{addRouteKey("compress: {encodings: br}"), `"br" is not a valid value; use one of zstd, gzip`},
		{addRouteKey("compress: {types: html}"), `"html" is not a media type`},
		{addRouteKey("request_headers: {set: {Content-Length: 1}}"), `"Content-Length" is a hop-by-hop or framing header`},
		{addRouteKey("response_headers: {remove: transfer-encoding}"), `"transfer-encoding" is a hop-by-hop or framing header`},
		{addRouteKey("request_headers: {add: {Host: a}}"), `"Host" can only be replaced`},
		{addRouteKey("request_headers: {set: {Host: a/b}}"), `"a/b" is not a host`},
		{addRouteKey(`request_headers: {set: {Host: "{path}"}}`), `has {path}, which is not a placeholder here`},
		{addRouteKey(`request_headers: {set: {A: "b\r\nC: d"}}`), `has a line break`},
		{addRouteKey(`request_headers: {set: {"A: b": c}}`), `is not a header name`},
		{addRouteKey(`request_headers: {remove: ""}`), `is not a header name`},
		{addRouteKey(`request_headers: {set: {A: {client}}}`), `write "{client}" in quotes`},
		{addRouteKey(`request_headers: {set: {A: "{peer_name}"}}`), `has {peer_name}, which is not a placeholder here; use one of {scheme}`},
		{addRouteKey(`request_headers: {set: {A: }}`), `is empty; set a value`},
		{replaceAction("{redirect: https://a.example{target}}"), `put a value that has a placeholder in quotes`},
		{replaceAction("redirect: {target}"), `write "{target}" in quotes`},
		{replaceAction("redirect: shop.example"), `is not a URL with a host`},
		{replaceAction("redirect: https://{target}"), `is not a URL with a host`},
		{replaceAction("redirect: https://{path}.example"), `is not a URL with a host`},
		{replaceAction("redirect: https:{path}"), `is not a URL with a host`},
		{replaceAction("redirect: //shop.example"), `is not a URL with a host`},
		{replaceAction("redirect: {to: /a, status: 200}"), `"200" is not a valid value; use one of 301`},
		{replaceAction("redirect: {status: 301}"), `routes[0].redirect.to: is missing`},
		{replaceAction("respond: hello"), `"hello" is not a status`},
		{replaceAction("respond: {status: 204, body: a}"), `a 204 response has no body`},
		{replaceAction("respond: {body: a, file: ebbgate.yaml}"), `cannot be combined with "body"`},
		{replaceAction("respond: {file: .}"), `must be a file of up to 1MiB`},
		{addRouteKey("error_pages: {404: gone.html}"), `gone.html: no such file`},
		{addRouteKey("error_pages: {200: ebbgate.yaml}"), `"200" is not an error status`},
	} {
		if _, err := Load(writeConfig(t, c.text)); err == nil || !strings.Contains(err.Error(), c.expected) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\n  actual %v\nexpected %s", c.text, err, c.expected)
		}
	}
}

func TestLoad_RouteOverridesDoNotAffectOtherRoutes(t *testing.T) {
	useTempDir(t)
	c := loadConfig(t, `
listeners: [{address: :80}]
routes:
  - {path: /a, respond: 200, rate_limit: {burst: 9}, compress: false, max_body: false, response_headers: {set: {a: own}}}
  - {path: /b, respond: 200}
route_defaults:
  rate_limit: 5/15m
  compress: true
  max_body: 1KiB
  response_headers: {add: {A: default}}
`)
	expect.DeepEqual(t, "the rules of the route with overrides", c.Routes[0].Rules, Rules{
		RateLimit:       &RateLimit{Requests: 5, Period: 15 * time.Minute, Burst: 9},
		ResponseHeaders: HeaderRules{Remove: []NamePattern{"a"}, Add: []Header{{"a", Template{{Text: "own"}}}}},
	})
	expect.DeepEqual(t, "the rules of the route without overrides", c.Routes[1].Rules, Rules{
		RateLimit:       &RateLimit{Requests: 5, Period: 15 * time.Minute},
		Compress:        new(newDefaultCompress()),
		MaxBody:         1024,
		ResponseHeaders: HeaderRules{Add: []Header{{"A", Template{{Text: "default"}}}}},
	})
}

func TestLoad_TCPListenerNeedsNoRoutes(t *testing.T) {
	useTempDir(t)
	expect.DeepEqual(t, "the listener's pool", loadConfig(t, "listeners: [{address: :5432, pool: db}]\npools: {db: {}}").Listeners[0].Pool, "db")
}

// The examples omit unrelated sections, so the test adds them.
func TestTrafficManual_ExamplesLoad(t *testing.T) {
	page, err := os.ReadFile("../docs/traffic.md")
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(examples) == 0 {
		t.Fatal("found no examples", err)
	}
	useTempDir(t)
	for _, name := range []string{"404.html", "down.html", "down.json", "maintenance.html"} {
		if err := os.WriteFile(name, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, example := range examples {
		text := example[1] + "pools: {app: {}}\n"
		for key, value := range map[string]string{"listeners:": " [{address: :80}]\n", "routes:": " [{pool: app}]\n"} {
			if !strings.Contains(text, key) {
				text += key + value
			}
		}
		loadConfig(t, text)
	}
}
