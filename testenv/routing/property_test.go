package routing_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

const (
	seed         = 1
	requestCount = 1500
)

// pathRoutes protect one path with each kind of access rule, against a client on loopback.
const pathRoutes = `
	routes:
	  - {pool: app}
	  - {path: /admin, pool: app, allow: 10.0.0.0/8}
	  - {path: /admin/login, pool: app}
	  - {path: /.git, respond: 404}
	  - {path: /api/keys, pool: app, deny: 127.0.0.0/8}
	  - {path: /upload, pool: app, max_body: 1B}
	  - {path: /signin, pool: app, rate_limit: 1/h}
	  - {path: /v1, strip_path: true, pool: app}
`

var protectedPaths = []string{"/admin", "/.git", "/api/keys", "/upload", "/signin"}

const hostRoutes = `
	routes:
	  - {pool: app}
	  - {host: staff.example, pool: app, allow: 10.0.0.0/8}
	  - {host: "*.corp.example", respond: 403}
	  - {host: 10.0.0.1, pool: app, deny: all}
	  - {host: "fd00::1", pool: app, deny: all}
`

func isProtectedHost(r resource) bool {
	return slices.Contains([]string{"staff.example", "10.0.0.1", "fd00::1"}, r.host) || strings.HasSuffix(r.host, ".corp.example")
}

// newPathMatcher returns a predicate that reports whether a resource is under one of paths, by either a
// case-sensitive or a case-insensitive comparison.
func newPathMatcher(paths ...string) func(resource) bool {
	return func(r resource) bool {
		for _, equal := range []func(a, b string) bool{strings.EqualFold, func(a, b string) bool { return a == b }} {
			isUnder := func(prefix string) bool { return hasPathPrefix(r.path, prefix, equal) }
			if slices.ContainsFunc(paths, isUnder) && !isUnder("/admin/login") {
				return true
			}
		}
		return false
	}
}

// startPathGateway starts a gateway with pathRoutes, and exhausts the rate limit of /signin.
func startPathGateway(t *testing.T, upstream string) *testenv.Gateway {
	gateway := testenv.Start(t, testenv.FormatAppPool(upstream)+"log: {access: false}"+pathRoutes)
	sendOriginForm(t, gateway.Addr, publicHost, "/signin")
	return gateway
}

func (g variantGenerator) generatePathUnder(prefixes, paths []string) resource {
	return resource{publicHost, g.pick(prefixes...) + g.generatePath(g.pick(paths...)+g.pick("", "/a"))}
}

// checkNoBypass sends generated requests to addr. For each request that reaches the upstream, it
// expects that no server model parses the request as a protected resource.
func checkNoBypass(t *testing.T, addr string, generate func(variantGenerator) resource, isProtected func(resource) bool) {
	senders := []sender{sendOriginForm, sendOriginForm, sendAbsoluteForm, sendConflictingAbsoluteForm, sendHTTP2, sendHTTP2Host, sendConflictingHTTP2}
	g, forwardedCount, bypassCount := newVariantGenerator(seed), 0, 0
	for i := 0; i < requestCount && bypassCount < 10; i++ {
		request := generate(g)
		status, body := senders[i%len(senders)](t, addr, request.host, request.path)
		if status != http.StatusOK {
			continue
		}
		forwardedCount++
		host, target, _ := strings.Cut(body, " ")
		if variant := findProtectedVariant(resource{host, target}, isProtected); variant != "" {
			t.Errorf("seed %d, request %d: %q reached the upstream as %q, and %s", seed, i, request, body, variant)
			bypassCount++
		}
	}
	if forwardedCount == 0 {
		t.Errorf("none of %d requests was forwarded, so the oracle checked nothing", requestCount)
	}
}

func TestAccessRules_ApplyToEveryPathVariant(t *testing.T) {
	t.Parallel()
	gateway := startPathGateway(t, startEchoUpstream(t))
	checkNoBypass(t, gateway.Addr, func(g variantGenerator) resource {
		return g.generatePathUnder([]string{"", "", "/v1"}, append([]string{"/admin/login", "/public"}, protectedPaths...))
	}, newPathMatcher(protectedPaths...))
}

func TestAccessRules_ApplyBelowStrippedPath(t *testing.T) {
	t.Parallel()
	gateway := testenv.Start(t, testenv.FormatAppPool(startEchoUpstream(t))+`
		routes:
		  - {path: /v1, strip_path: true, pool: app}
		  - {path: /v1/secret, respond: 404}`)
	checkNoBypass(t, gateway.Addr, func(g variantGenerator) resource {
		return g.generatePathUnder([]string{"/v1"}, []string{"/secret", "/public"})
	}, newPathMatcher("/secret"))
}

func TestAccessRules_ApplyToEveryHostVariant(t *testing.T) {
	t.Parallel()
	gateway := testenv.Start(t, testenv.FormatAppPool(startEchoUpstream(t))+hostRoutes)
	checkNoBypass(t, gateway.Addr, variantGenerator.generateHost, isProtectedHost)
}

func TestRouteListeners_ApplyToEveryVariant(t *testing.T) {
	t.Parallel()
	public := testenv.ReserveAddr(t)
	testenv.Start(t, testenv.FormatAppPool(startEchoUpstream(t))+fmt.Sprintf(`
		listeners: [{name: public, address: %q}, {name: internal, address: %q}]
		routes:
		  - {pool: app}
		  - {path: /v1, strip_path: true, pool: app}
		  - {path: /metrics, listeners: internal, pool: app}
		  - {host: staff.example, listeners: internal, pool: app}`, public, testenv.ReserveAddr(t)))
	checkNoBypass(t, public, func(g variantGenerator) resource {
		if g.IntN(3) == 0 {
			return g.generateHost()
		}
		return g.generatePathUnder([]string{"", "/v1"}, []string{"/metrics"})
	}, func(r resource) bool { return r.host == "staff.example" || newPathMatcher("/metrics")(r) })
}

func TestAccessRules_AllowedClientVariantsAreForwardedUnchanged(t *testing.T) {
	t.Parallel()
	gateway := testenv.Start(t, testenv.FormatAppPool(startEchoUpstream(t))+`
		routes:
		  - {pool: app}
		  - {path: /admin, pool: app, allow: 127.0.0.1, max_body: 1KiB}
		  - {path: /api/keys, pool: app, compress: true}`)
	g := newVariantGenerator(seed)
	for range requestCount {
		request := g.generatePathUnder([]string{""}, []string{"/admin", "/api/keys", "/public"})
		_, body := sendOriginForm(t, gateway.Addr, request.host, request.path)
		expect.Equal(t, "the response to "+request.path, body, request.host+" "+request.path)
	}
}

func TestAccessRules_VariantGetsStatusOfItsRoute(t *testing.T) {
	t.Parallel()
	gateway := startPathGateway(t, startEchoUpstream(t))
	expectStatuses(t, gateway.Addr, []statusCase{
		{publicHost, "/ADMIN", 403},
		{publicHost, "//x/admin", 403},
		{publicHost, "/v1/admin", 403},
		{publicHost, "/admin/LOGIN", 403},
		{publicHost, "/.GIT/config", 404},
		{publicHost, "/Upload", 413},
		{publicHost, "/SignIn", 429},
		{"%73taff.example", "/", 400},
		{publicHost, "/admin/login/a%2Fb", 200},
		{publicHost, "/Administrator", 200},
		{publicHost, "/v1/users/admin", 200},
		{publicHost, "//public/a/../b;c", 200},
	})
}

func TestAccessRules_MaxBodyOfVariantLimitsChunkedBody(t *testing.T) {
	t.Parallel()
	client := testenv.Start(t, testenv.FormatAppPool(testenv.NewOrigin(t).Addr)+pathRoutes).Dial()
	client.Send("POST /Upload HTTP/1.1\r\nHost: app\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n")
	client.ExpectStatus(413)
}
