package retention_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const sessionCookie, loginPage = "Cookie: session=valid", "<html>Log in"

// requireLogin serves files to a valid session, and loginPage to every other request.
func requireLogin(files release) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if cookie, err := r.Cookie("session"); err != nil || cookie.Value != "valid" {
			fmt.Fprint(w, loginPage)
			return
		}
		files.ServeHTTP(w, r)
	}
}

// Express marks a file as public even if the application requires a login for it.
func TestCopy_ExcludesPublicAssetThatRequiresLogin(t *testing.T) {
	const sharedScript = "/shared-0123abcd.js"
	var anonymousCount atomic.Int32
	protected, shared := requireLogin(release{oldScript: "secret"}), release{sharedScript: "shared"}
	g, _ := startGateway(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == sharedScript {
			shared.ServeHTTP(w, r)
			return
		}
		if r.URL.Path == oldScript && r.Header.Get("Cookie") == "" {
			anonymousCount.Add(1)
		}
		protected(w, r)
	}), "")
	for range 5 {
		expectAsset(g, oldScript, "secret", sessionCookie)
	}
	expectAsset(g, sharedScript, "shared", sessionCookie)
	waitForCopyCount(g, 1)

	deployHandler(g, requireLogin(release{}))
	expect.Equal(t, "the requests without credentials", anonymousCount.Load(), 1)
	expectAsset(g, oldScript, loginPage)
	expectNotFound(g, oldScript, sessionCookie)
	expectAsset(g, sharedScript, "shared")
}

func TestCopy_IsFetchedWithoutCredentials(t *testing.T) {
	t.Parallel()
	server := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Origin-Secret") != "shared" || r.Host != "internal" {
			http.Error(w, "forbidden", http.StatusForbidden)
			return
		}
		release{oldScript: fmt.Sprint("credentials: ", len(r.Header["Cookie"])+len(r.Header["Authorization"]))}.ServeHTTP(w, r)
	}))
	g := fixture.Start(t, fmt.Sprintf(`
routes: [{path: /app, strip_path: true, pool: app, request_headers: {set: {X-Origin-Secret: shared, Host: internal}}}]
pools: {app: {upstreams: [%q], max_requests: 1}}
`, server.Addr))
	expectAsset(g, "/app"+oldScript, "credentials: 2", sessionCookie, "Authorization: Bearer 1")
	waitForCopyCount(g, 1)
	deployHandler(g, release{})
	expectAsset(g, "/app"+oldScript, "credentials: 0", "Cookie: session=other")
}

func TestCopy_IsFetchedBeforeQueuedRequests(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g := fixture.Start(t, fmt.Sprintf("routes: [{pool: app}]\npools: {app: {upstreams: [%q], max_requests: 1}}", origin.Addr))
	first := g.StartGet(origin, oldScript, sessionCookie)
	g.Dial().SendRequest(http.MethodGet, "/queued", "")
	g.WaitForQueueLength(1)
	first.Respond(http.StatusOK, "old", "Cache-Control: public")
	for _, expectedTarget := range []string{oldScript, "/queued"} {
		request := origin.WaitForRequest()
		expect.Equal(t, "the target", request.Target, expectedTarget)
		request.Respond(http.StatusOK, "old")
	}
}

func TestCopy_ExcludesAssetThatRequiresUnknownHeader(t *testing.T) {
	const groupHeader = "Remote-Groups: staff"
	requireGroup := func(files release) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Remote-Groups") != "staff" {
				fmt.Fprint(w, loginPage)
				return
			}
			files.ServeHTTP(w, r)
		}
	}
	g, _ := startGateway(t, requireGroup(release{oldScript: "secret", newScript: "secret"}), "")
	expectAsset(g, oldScript, "secret", groupHeader)
	expectAsset(g, newScript, "secret", groupHeader, sessionCookie)
	deployHandler(g, requireGroup(release{}))
	expectAsset(g, oldScript, loginPage)
	expectAsset(g, newScript, loginPage)
}

func TestCopy_ExcludesDifferentAnonymousContent(t *testing.T) {
	g, _ := startGateway(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		release{oldScript: "tenant: " + r.Header.Get("X-Tenant")}.ServeHTTP(w, r)
	}), "")
	expectAsset(g, oldScript, "tenant: a", "X-Tenant: a")
	deployHandler(g, release{})
	expectNotFound(g, oldScript, "X-Tenant: a")
}

func TestCopy_IsFetchedForEachVariant(t *testing.T) {
	g, _ := startGateway(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "Origin")
		release{oldScript: "old"}.ServeHTTP(w, r)
	}), "")
	expectAsset(g, oldScript, "old", sessionCookie)
	expectAsset(g, oldScript, "old", sessionCookie, "Origin: https://a.example")
	deployHandler(g, release{})
	expectAsset(g, oldScript, "old", sessionCookie)
	expectAsset(g, oldScript, "old", sessionCookie, "Origin: https://a.example")
}

func TestCopy_IsFetchedAgainAfterServerError(t *testing.T) {
	var anonymousCount atomic.Int32
	g, _ := startGateway(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Cookie") == "" && anonymousCount.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		release{oldScript: "old"}.ServeHTTP(w, r)
	}), "")
	testenv.WaitUntil(t, "the second request without credentials", func() bool {
		expectAsset(g, oldScript, "old", sessionCookie)
		return anonymousCount.Load() > 1
	})
	deployHandler(g, release{})
	expectAsset(g, oldScript, "old")
}

func TestCopy_IsFetchedAfterRevalidation(t *testing.T) {
	g, _ := startGateway(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("If-None-Match") != "" {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		release{oldScript: "old"}.ServeHTTP(w, r)
	}), "")
	expect.Equal(t, "the status", fixture.Get(t, g.Addr, oldScript, `If-None-Match: "v1"`).Status, http.StatusNotModified)
	deployHandler(g, release{})
	expectAsset(g, oldScript, "old")
}

func TestCopy_IsFetchedFromStandby(t *testing.T) {
	g, _ := startGateway(t, release{oldScript: "old"}, "")
	deployHandler(g, release{}, "--keep-previous")
	expectAsset(g, oldScript, "old", sessionCookie)
	waitForCopyCount(g, 1)
	deployHandler(g, release{})
	expectAsset(g, oldScript, "old", sessionCookie)
}

func TestCopy_IsFetchedAgainAfterPurge(t *testing.T) {
	g, server := startGateway(t, release{oldScript: "old"}, "")
	expectAsset(g, oldScript, "old", sessionCookie)
	waitForCopyCount(g, 1)
	g.MustRun("deploy", "app", server.Addr, "--purge-assets")
	waitForCopyCount(g, 0)
	expectAsset(g, oldScript, "old", sessionCookie)
	deployHandler(g, release{})
	expectAsset(g, oldScript, "old")
}

func TestCopy_IgnoresAffinityCookieOfOtherPool(t *testing.T) {
	t.Parallel()
	static := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "old") }))
	g := fixture.Start(t, fmt.Sprintf(`
routes: [{path: /api, pool: api}, {pool: app}]
pools: {app: {upstreams: [%q]}, api: {upstreams: [%q], balance: cookie}}
`, static.Addr, testenv.Serve(t, release{}).Addr))
	expectAsset(g, oldScript, "old", "Cookie: ebbgate_api=1")
	deployHandler(g, release{})
	expectAsset(g, oldScript, "old")
}
