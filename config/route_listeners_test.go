package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

// expectProblem loads text, and expects exactly one problem that contains substring, or no problem if
// substring is empty.
func expectProblem(t *testing.T, text, substring string) {
	t.Helper()
	_, err := Load(writeConfig(t, text))
	if message := fmt.Sprint(err); (err == nil) != (substring == "") || !strings.Contains(message, substring) || strings.Contains(message, "\n") {
		t.Errorf("%s\n  actual %v\nexpected %q", text, err, substring)
	}
}

// formatConfig puts each route on its own line, starting at line 4.
func formatConfig(listeners string, routes ...string) string {
	return fmt.Sprintf("pools: {app: {upstreams: a:1}, alias: {upstreams: a:1}, other: {upstreams: b:1}}\nlisteners: [%s]\nroutes:\n  - {%s}\n",
		listeners, strings.Join(routes, "}\n  - {"))
}

const (
	plainListener = "{name: plain, address: ':80'}, "
	fileKeys      = "cert: c.pem, key: k.pem"
	acmeKeys      = "acme: {agree_terms: true}"
)

func formatTLSListener(name string, port int, keys string) string {
	return fmt.Sprintf("{name: %s, address: ':%d', tls: {%s}}, ", name, port, keys)
}

func TestCheckListenerAccess_RequiresRouteListeners(t *testing.T) {
	useTempDir(t)
	mutual := formatTLSListener("mutual", 443, fileKeys+", client_ca: ca.pem")
	for _, c := range []struct{ listeners, route, problem string }{
		{plainListener + mutual, "pool: app", `4: routes[0]: names no listeners, but the listeners "plain" and "mutual" differ in client_ca`},
		{plainListener + mutual, "respond: 200", `add "listeners: [NAME]" with those that may serve this route, chosen from plain, mutual`},
		{"{address: ':80'}, " + mutual, "pool: app", `give each listener a "name"`},
		{plainListener + mutual, "pool: app, listeners: mutual", ""},
		{mutual + formatTLSListener("b", 444, fileKeys+", client_ca: other.pem"), "pool: app", "differ in client_ca"},
		{mutual + formatTLSListener("b", 444, fileKeys+", client_ca: ca.pem, client_auth: optional"), "pool: app", "differ in client_auth"},
		{mutual + formatTLSListener("b", 444, fileKeys+", client_ca: ./ca.pem"), "pool: app", ""},
		{plainListener + "{address: ':81', allow: 10.0.0.0/8}", "pool: app", "differ in allow"},
		{plainListener + "{address: ':81', deny: 10.0.0.0/8}", "pool: app", "differ in deny"},
		{plainListener + "{address: ':81', allow: all}", "pool: app", ""},
		{"{address: ':80', allow: [10.0.0.1, '::1']}, {address: ':81', allow: ['::1', 10.0.0.1]}", "pool: app", ""},
		{plainListener + "{address: ':5432', pool: other, allow: 10.0.0.0/8}", "pool: app", ""},

		// A plaintext listener that only redirects is excluded from the comparison.
		{plainListener + formatTLSListener("b", 443, acmeKeys+", client_ca: ca.pem"), "host: shop.example, pool: app", ""},
		{plainListener + formatTLSListener("b", 443, fileKeys+", redirect: true, client_ca: ca.pem"), "pool: app", ""},
		{plainListener + formatTLSListener("b", 443, "acme: {agree_terms: true, hosts: shop.example}, client_ca: ca.pem"), "pool: app", "differ in client_ca"},
		{"{address: ':80', allow: 10.0.0.0/8}, " + formatTLSListener("b", 443, "local: true"), "pool: app", "differ in allow"},
		{plainListener + mutual, "pool: app}\n  - {listeners: plain, redirect: 'https://{host}{target}'", ""},
		{plainListener + formatTLSListener("b", 443, "local: true, client_ca: ca.pem"), "pool: app}\n  - {path: /a, listeners: plain, pool: app", "differ in client_ca"},
	} {
		expectProblem(t, formatConfig(c.listeners, c.route), c.problem)
	}
}

func TestLoad_ValidatesListenerNames(t *testing.T) {
	useTempDir(t)
	twoListeners := plainListener + "{name: internal, address: ':81'}, "
	for _, c := range []struct{ text, problem string }{
		{formatConfig(twoListeners, "pool: app, listeners: [intenal]"), `routes[0].listeners[0]: "intenal" is not a listener's name; did you mean "internal"?`},
		{formatConfig(twoListeners, "pool: app, listeners: [edge]"), `add "name: edge" to a listener, or use one of plain, internal`},
		{formatConfig(twoListeners, "pool: app, listeners: [':80']"), `is not a listener name`},
		{formatConfig(twoListeners, "pool: app, listeners: []"), `routes[0].listeners: is empty`},
		{formatConfig(twoListeners+"{name: plain, address: ':82'}", "pool: app"), `listeners[2].name: "plain" is already the name of the listener on line 2`},
		{formatConfig(twoListeners+"{name: db, address: ':82', pool: other}", "pool: app, listeners: db"), `"db" is a TCP listener`},
		{formatConfig(twoListeners, "pool: app, listeners: plain", "pool: other, listeners: internal"), ""},
		{formatConfig(twoListeners, "pool: app, listeners: plain", "pool: other"), `"/" is already routed on line 4`},
	} {
		expectProblem(t, c.text, c.problem)
	}
}

func TestResolveACMEHosts_UsesOnlyListenerRoutes(t *testing.T) {
	useTempDir(t)
	c := loadConfig(t, formatConfig(plainListener+formatTLSListener("secure", 443, acmeKeys),
		"host: shop.example, pool: app", "host: blog.example, listeners: secure, pool: app", "host: app.internal, listeners: plain, pool: app"))
	expect.DeepEqual(t, "ACME.Hosts", c.Listeners[1].TLS.ACME.Hosts, []string{"shop.example", "blog.example"})
}
