package config

import "testing"

func TestCheckHiddenRoutes_RejectsBypassedAccessRule(t *testing.T) {
	useTempDir(t)
	const (
		shop  = "host: shop.example, pool: app"
		admin = "path: /admin, pool: app, allow: 10.0.0.0/8"
	)
	for _, c := range []struct {
		routes  []string
		problem string
	}{
		{[]string{shop, admin}, `4: routes[0]: "shop.example/" hides routes[1] on line 5 ("/admin" on any host), whose "allow" would not apply, ` +
			`because the most specific host wins; add a route with "host: shop.example", "path: /admin" and the "allow" that should apply there`},
		{[]string{"host: '*.example', pool: app", admin}, `"*.example/" hides routes[1]`},
		{[]string{shop, "host: '*.example', " + admin}, `("/admin" on *.example)`},
		{[]string{"host: '*.a.b.example', pool: app", "host: '*.example', " + admin}, `"*.a.b.example/" hides`},
		{[]string{shop + ", path: /api", "path: /api/admin, pool: other, deny: 10.0.0.1"}, `whose "deny"`},
		{[]string{shop, "path: /.git, respond: 404"}, `whose "respond"`},
		{[]string{shop, "path: /login, pool: app, rate_limit: 5/m"}, `whose "rate_limit"`},
		{[]string{shop, "path: /login, pool: app, max_body: 1KiB"}, `whose "max_body"`},
		{[]string{shop, "path: /admin, pool: alias, listeners: internal"}, `whose "listeners"`},
		{[]string{shop + ", path: /admin", admin}, `give this route its own "allow" ("allow: all" for none)`},

		{[]string{shop, admin, "host: shop.example, " + admin}, ""},
		{[]string{shop, admin, shop + ", path: /admin, allow: all"}, ""},
		{[]string{shop, admin, "host: shop.example, path: /admin, respond: 404"}, ""},
		{[]string{shop, "path: /.git, respond: 404", shop + ", path: /.git"}, ""},
		{[]string{shop + ", allow: 10.0.0.0/8", admin}, ""},
		{[]string{shop + ", path: /adm", admin}, ""},
		{[]string{shop + ", path: /admin/login", admin}, ""},
		{[]string{shop + ", listeners: plain", admin + ", listeners: internal", "host: shop.example, path: /admin, respond: 404"}, ""},
		{[]string{shop, "path: /admin, pool: app, listeners: internal", shop + ", path: /admin, listeners: internal"}, ""},
		{[]string{shop, "path: /metrics, pool: other, listeners: internal"}, ""},
		{[]string{shop, "host: '*.shop.example', " + admin}, ""},
		{[]string{"host: www.example, redirect: 'https://example{target}'", admin}, ""},
		{[]string{shop, "path: /upload, pool: other, max_body: 1GiB, rate_limit: 5/m"}, ""},
		{[]string{shop, "respond: 404"}, ""},
		{[]string{shop, "pool: other, allow: 10.0.0.0/8"}, ""},
		{[]string{shop, "path: /api, pool: other"}, ""},
		{[]string{shop, "path: /ping, respond: 200"}, ""},
	} {
		expectProblem(t, formatConfig(plainListener+"{name: internal, address: ':81'}", c.routes...), c.problem)
	}
}
