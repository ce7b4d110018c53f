package routing_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/coder/websocket"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestCheck_RejectsIneffectiveRules(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	for snippet, message := range map[string]string{
		fmt.Sprintf("listeners: [{address: '127.0.0.1:1'}, {address: '127.0.0.1:2', tls: {%s, client_ca: %s}}]", ca.Issue("app").FormatYAML(), ca.Path): "differ in client_ca",
		"listeners: [{address: '127.0.0.1:1'}, {address: '127.0.0.1:2', allow: 10.0.0.0/8}]":                                                            "differ in allow",
		"routes: [{host: shop.example, pool: app}, {path: /admin, allow: 10.0.0.0/8, pool: app}]":                                                       "hides routes[1]",
		"routes: [{path: '/*.php', respond: 404}]":                                                                                                      "has a wildcard",
		"routes: [{path: '/users/[0-9]+', respond: 404}]":                                                                                               "regular expression",
		"routes: [{pool: app, request_headers: {set: {X-Real-IP: $remote_addr}}}]":                                                                      "write {client}",
		"routes: [{pool: app, timeout: 5s}]":                                                                                                            "response_timeout",
		"routes: [{pool: app, headers: {A: b}}]":                                                                                                        "request_headers",
	} {
		t.Run(message, func(t *testing.T) {
			result := testenv.Install(t, testenv.FormatAppPool("127.0.0.1:3")+snippet).StartCommand("check").ExpectExit(2)
			expect.Contains(t, result.Stderr, message)
		})
	}
}

func TestRouteListeners_RestrictWhereRouteIsServed(t *testing.T) {
	t.Parallel()
	public, internal, app := testenv.ReserveAddr(t), testenv.ReserveAddr(t), startEchoUpstream(t)
	testenv.Start(t, fmt.Sprintf(`
		listeners: [{name: public, address: %q}, {name: internal, address: %q, allow: 127.0.0.1}]
		pools: {app: {upstreams: %q}, alias: {upstreams: %[3]q}, metrics: {upstreams: %q}}
		routes:
		  - {listeners: [public, internal], pool: app}
		  - {path: /admin, listeners: internal, pool: app}
		  - {path: /reports, listeners: internal, pool: alias}
		  - {path: /metrics, listeners: internal, pool: metrics}
		  - {path: /debug, listeners: public, respond: 403}
		  - {path: /name, listeners: public, respond: 201}
		  - {path: /name, listeners: internal, respond: 202}`, public, internal, app, startEchoUpstream(t)))
	expectStatuses(t, public, []statusCase{
		{"app", "/", 200}, {"app", "/admin", 404}, {"app", "/Admin/a", 404}, {"app", "/reports", 404}, {"app", "/debug", 403}, {"app", "/name", 201},
		{"app", "/metrics", 200}, // served by app, because the /metrics route has a different upstream
	})
	expectStatuses(t, internal, []statusCase{{"app", "/admin", 200}, {"app", "/reports", 200}, {"app", "/debug", 200}, {"app", "/name", 202}})
}

func TestRouteListeners_RedirectingListenerServesNoProtectedRoute(t *testing.T) {
	t.Parallel()
	ca, plain, secure := testenv.NewCA(t), testenv.ReserveAddr(t), testenv.ReserveAddr(t)
	testenv.Start(t, testenv.FormatAppPool(startEchoUpstream(t))+fmt.Sprintf(`
		trusted_proxies: 127.0.0.1
		listeners: [{address: %q}, {address: %q, tls: {%s, redirect: true, client_ca: %s}}]`, plain, secure, ca.Issue("app").FormatYAML(), ca.Path))
	expect.Equal(t, "a host with a certificate", fixture.SendGet(testenv.Dial(t, plain), "app", "/").Status, 308)
	expect.Equal(t, "a host without a certificate", fixture.SendGet(testenv.Dial(t, plain), "other", "/").Status, 404)
	expect.Equal(t, "HTTPS at a trusted proxy", fixture.SendGet(testenv.Dial(t, plain), "app", "/", "X-Forwarded-Proto: https").Status, 404)
	client := testenv.Dial(t, plain)
	client.SendRequest("OPTIONS", "*", "")
	client.ExpectStatus(404)

	config := ca.NewClientConfig("app")
	config.Certificates = []tls.Certificate{ca.Issue("alice").Certificate}
	expect.Equal(t, "a client with a certificate", fixture.SendGet(testenv.DialTLS(t, secure, config), "app", "/").Status, 200)
}

func TestRouteListeners_ApplyToRedirectsAndLocalCertificates(t *testing.T) {
	t.Parallel()
	plain, shop, staff := testenv.ReserveAddr(t), testenv.ReserveAddr(t), testenv.ReserveAddr(t)
	gateway := testenv.Start(t, testenv.FormatAppPool(startEchoUpstream(t))+fmt.Sprintf(`
		listeners: [{name: plain, address: %q}, {name: shop, address: %q, tls: {local: true}}, {name: staff, address: %q, tls: {local: true}}]
		routes:
		  - {host: shop.test, listeners: [plain, shop], pool: app}
		  - {host: shop.test, path: /admin, listeners: staff, pool: app}
		  - {host: shop.test, path: /ping, listeners: plain, pool: app}
		  - {host: staff.test, listeners: staff, pool: app}`, plain, shop, staff))
	formatOrigin := func(host, addr string) string {
		_, port, _ := net.SplitHostPort(addr)
		return "https://" + host + ":" + port
	}
	for request, expected := range map[resource]string{
		{"shop.test", "/"}:      formatOrigin("shop.test", shop) + "/",
		{"shop.test", "/admin"}: formatOrigin("shop.test", staff) + "/admin",
		{"staff.test", "/"}:     formatOrigin("staff.test", staff) + "/",
		{"shop.test", "/ping"}:  "",
	} {
		location := fixture.SendGet(testenv.Dial(t, plain), request.host, request.path).Header("Location")
		expect.Equal(t, fmt.Sprintf("the Location for %q", request), location, expected)
	}

	root, err := os.ReadFile(filepath.Join(gateway.StateDir, "local-ca.pem"))
	expect.NoError(t, err)
	config := &tls.Config{ServerName: "staff.test", RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(root)
	for addr, expected := range map[string]bool{staff: true, shop: false} {
		_, err := testenv.TryDialTLS(t, addr, config)
		expect.Equal(t, fmt.Sprintf("whether %s has a certificate for staff.test (%v)", addr, err), err == nil, expected)
	}
}

func TestUpgrade_ClosesStreamThatNewRoutesDeny(t *testing.T) {
	t.Parallel()
	for name, routes := range map[string]string{
		"route on another listener":            "[{listeners: internal, pool: app}]",
		"path on another listener":             "[{pool: app}, {path: /Live, listeners: internal, pool: app}]",
		"rejecting route on the same listener": "[{listeners: internal, pool: app}, {listeners: public, respond: 403}]",
		"allow list of a variant":              "[{pool: app}, {path: /live, allow: 10.0.0.0/8, pool: app}]",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gateway := testenv.Install(t, "")
			commonConfig := testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr) + "pool_defaults: {stream_grace: 10ms}\n" +
				fmt.Sprintf("listeners: [{name: public, address: %q}, {name: internal, address: %q}]\n", gateway.Addr, testenv.ReserveAddr(t))
			gateway.WriteConfig(commonConfig)
			gateway.Start()
			socket := gateway.DialWebSocket("/Live")
			gateway.WriteConfig(commonConfig + "routes: [{listeners: public, pool: app}]")
			gateway.Upgrade()
			socket.ExpectEcho("still allowed")
			gateway.WriteConfig(commonConfig + "routes: " + routes)
			gateway.Upgrade()
			socket.ExpectClose(websocket.StatusGoingAway)
		})
	}
}

func TestRedirect_AppliesToPathAmbiguousOnTLSListener(t *testing.T) {
	t.Parallel()
	plain := testenv.ReserveAddr(t)
	testenv.Start(t, testenv.FormatAppPool(startEchoUpstream(t))+fmt.Sprintf(`
		listeners: [{name: plain, address: %q}, {name: secure, address: %q, tls: {local: true}}]
		routes:
		  - {host: shop.test, pool: app}
		  - {host: shop.test, path: /name, listeners: secure, respond: 200}
		  - {host: shop.test, path: /ping, listeners: plain, respond: 200}`, plain, testenv.ReserveAddr(t)))
	expect.Equal(t, "the status", fixture.SendGet(testenv.Dial(t, plain), "shop.test", "/x/../name").Status, 308)
}
