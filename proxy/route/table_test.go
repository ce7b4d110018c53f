package route

import (
	"errors"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/config"
)

var testRoutes = []config.Route{
	{Path: "/", Pool: "default"},
	{Path: "/admin", Pool: "admin"},
	{Path: "/café", Pool: "café"},
	{Host: "shop.test", Path: "/api", Pool: "api"},
	{Host: "shop.test", Path: "/api/v2", Pool: "v2"},
	{Host: "*.shop.test", Path: "/", Pool: "tenants"},
	{Host: "*.eu.shop.test", Path: "/", Pool: "europe"},
	{Host: "www.shop.test", Path: "/", Pool: "www"},
	{Host: "::1", Path: "/", Pool: "literal"},
}

func newTable(routes []config.Route) *Table {
	return New(&config.Config{Routes: routes}, new(config.Listener))
}

func TestMatch_MostSpecificRouteWins(t *testing.T) {
	table := newTable(testRoutes)
	for _, c := range []struct{ host, target, pool, rest string }{
		{"other", "/", "default", "/"},
		{"other", "*", "default", "*"},
		{"other", "/admin", "admin", ""},
		{"other", "/admin?x=/..", "admin", "?x=/.."},
		{"other", "/administrator", "default", "/administrator"},
		{"other", "/caf%C3%A9/x", "café", "/x"},
		{"other", "/caf%c3%a9", "café", ""},
		{"other", "/go/https://x.test//y", "default", "/go/https://x.test//y"},
		{"shop.test", "/api/v2/", "v2", "/"},
		{"shop.test", "/api/v20", "api", "/v20"},
		{"shop.test", "/api/queues/%2F/q", "api", "/queues/%2F/q"},
		{"shop.test", "/api/a/../b;c", "api", "/a/../b;c"},
		{"shop.test", "/admin", "admin", ""},
		{"SHOP.Test.:443", "/api", "api", ""},
		{"a.b.shop.test", "/admin", "tenants", "/admin"},
		{"a.eu.shop.test", "/", "europe", "/"},
		{"www.shop.test", "/", "www", "/"},
		{"myshop.test", "/", "default", "/"},
		{"[::1]:80", "/", "literal", "/"},
		{strings.Repeat("a.", 200) + "shop.test", "/", "tenants", "/"},
	} {
		match, err := table.Match([]byte(c.host), []byte(c.target))
		if err != nil || testRoutes[match.Index].Pool != c.pool || c.target[match.PrefixLength:] != c.rest {
			t.Errorf("%s %s: got %+v (%v), expected pool %s and remaining target %q", c.host, c.target, match, err, c.pool, c.rest)
		}
	}
}

func TestMatch_VariantInAnotherPoolIsAmbiguous(t *testing.T) {
	table := newTable(testRoutes)
	for _, target := range []string{
		"/x/../admin", "/x/%2e%2E/admin", "//admin", "/./admin", "/%61dmin", "/admin%2Fx", "/admin/..", "/admin;x",
		"/x/..;/admin", `/x\..\admin`, "/x//../admin", "/x/a%2Fb/../../admin", "/../admin",
		`/x\..\admin//../secret`, "/admin;%2f..%2fx/secret", "/%61dmin/../x", "//admin/../x",
		"/" + strings.Repeat(`a;%2f\../%252f//`, 1000),
	} {
		if _, err := table.Match([]byte("other"), []byte(target)); !errors.Is(err, ErrAmbiguous) {
			t.Errorf("%.100s: got %v, expected ErrAmbiguous", target, err)
		}
		if _, err := newTable(testRoutes[:1]).Match([]byte("other"), []byte(target)); err != nil {
			t.Errorf("%.100s, with a single route: got %v, expected nil", target, err)
		}
	}
}

func TestMatch_NoRoute(t *testing.T) {
	if _, err := newTable(testRoutes[3:]).Match([]byte("shop.test"), []byte("/")); !errors.Is(err, ErrNoRoute) {
		t.Errorf("got %v, expected ErrNoRoute", err)
	}
}
