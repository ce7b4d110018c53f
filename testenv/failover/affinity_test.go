package failover

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// startEchoUpstreams starts upstreams whose response body is their own address. If a request has the
// header "Reply: Name: value", the response has the header "Name: value".
func startEchoUpstreams(t *testing.T, count int) (servers map[string]*testenv.Server, addrs []string) {
	servers = map[string]*testenv.Server{}
	for range count {
		addr := testenv.ReserveAddr(t)
		servers[addr] = testenv.ServeAt(t, addr, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if name, value, ok := strings.Cut(r.Header.Get("Reply"), ": "); ok {
				w.Header().Set(name, value)
			}
			fmt.Fprint(w, addr)
		}))
		addrs = append(addrs, addr)
	}
	return servers, addrs
}

func getOK(client *testenv.Client, target string, fields ...string) *testenv.Response {
	client.SendRequest("GET", target, "", fields...)
	return client.ExpectStatus(http.StatusOK)
}

func TestWeights_PersistAcrossRestart(t *testing.T) {
	t.Parallel()
	a, b, c := testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b"), testenv.ServeSample(t, "c")
	gateway := fixture.Start(t, fmt.Sprintf("pools: {app: {upstreams: [{address: %q, weight: 3}, %q]}}", a.Addr, b.Addr))
	expectDistribution(t, gateway.Dial(), map[string]int{"a": 9, "b": 3})
	if result := gateway.Run("add", "app", c.Addr, "--weight", "0"); result.ExitCode != 2 || !strings.Contains(result.Stderr, "drain it") {
		t.Errorf("a weight of zero: %v", result)
	}
	gateway.MustRun("add", "app", b.Addr, c.Addr, "--weight", "2")
	gateway.Kill()
	gateway.Start()
	gateway.WaitForState(c.Addr, "ready")
	client, actual := gateway.Dial(), map[string]int{}
	for range 70 {
		actual[fetchUpstreamName(t, client, "GET", "/")]++
	}
	for name, expected := range map[string]int{"a": 30, "b": 20, "c": 20} {
		if actual[name] < expected-1 || actual[name] > expected+1 { // c may have become ready in the middle of a rotation
			t.Errorf("%s received %d requests, expected %d", name, actual[name], expected)
		}
	}
}

func TestHashAffinity_KeyMovesOnlyIfUpstreamFails(t *testing.T) {
	t.Parallel()
	// Each case has the formats of a target and a header. %[1]d is the hash key, and %[2]d is a
	// changing number that must not affect the hash.
	for hash, formats := range map[string][2]string{
		"client":          {"/%[2]d", "X-Forwarded-For: 10.0.0.%[1]d"},
		"path":            {"/%[1]d?%[2]d", "X-Other: %[2]d"},
		"query:user":      {"/?superuser=%[2]d&user=%[1]d", "X-Other: %[2]d"},
		"header:x-tenant": {"/%[2]d", "X-Tenant: %[1]d"},
		"cookie:id":       {"/%[2]d", "Cookie: uid=%[2]d; id=%[1]d"},
	} {
		t.Run(hash, func(t *testing.T) {
			servers, addrs := startEchoUpstreams(t, 3)
			gateway := fixture.Start(t, testenv.FormatAppPool(addrs...)+
				fmt.Sprintf("trusted_proxies: [127.0.0.1]\npool_defaults: {balance: hash, hash: %q}", hash))
			nonce := 0
			mapKeys := func() (mapKeys []string) {
				client := gateway.Dial()
				for key := range 60 {
					nonce += 1 + key%2
					mapKeys = append(mapKeys, getOK(client, fmt.Sprintf(formats[0], key, nonce), fmt.Sprintf(formats[1], key, nonce)).Body)
				}
				return mapKeys
			}
			before := mapKeys()
			if used := slices.Compact(slices.Sorted(slices.Values(before))); len(used) != 3 {
				t.Fatalf("the keys went only to %v", used)
			}
			gateway.Upgrade()
			servers[addrs[0]].Stop()
			for key, upstreamAddr := range mapKeys() {
				if before[key] != addrs[0] && upstreamAddr != before[key] {
					t.Errorf("key %d moved from %s to %s", key, before[key], upstreamAddr)
				}
			}
		})
	}
}

func TestCookieAffinity_PersistsUntilUpstreamIsUnavailable(t *testing.T) {
	t.Parallel()
	servers, addrs := startEchoUpstreams(t, 3)
	gateway := startGateway(t, "balance: cookie", addrs...)
	cookie, currentUpstream := "ebbgate_app=forged", ""
	expectNewCookie := func() {
		t.Helper()
		response := getOK(gateway.Dial(), "/", "Cookie: "+cookie)
		pair, attributes, _ := strings.Cut(response.Header("Set-Cookie"), "; ")
		if response.Body == currentUpstream || attributes != "Path=/; HttpOnly; SameSite=Lax" || response.Header("Cache-Control") != "private" {
			t.Fatalf("expected a new upstream and cookie; the upstream is %s, and was %s:\n%s", response.Body, currentUpstream, response.Head)
		}
		cookie, currentUpstream = pair, response.Body
	}
	expectSameUpstream := func() {
		t.Helper()
		client := gateway.Dial()
		for range 5 {
			response := getOK(client, "/", "Cookie: theme=dark", "Cookie: a=b; "+cookie)
			if response.Body != currentUpstream || response.Header("Set-Cookie")+response.Header("Cache-Control") != "" {
				t.Fatalf("the upstream is %s, expected %s without a new cookie:\n%s", response.Body, currentUpstream, response.Head)
			}
		}
	}
	for _, change := range []func(){func() {}, func() { gateway.MustRun("drain", currentUpstream) }, func() { servers[currentUpstream].Stop() }} {
		change()
		expectNewCookie()
		expectSameUpstream()
		gateway.Upgrade()
		expectSameUpstream()
	}
}

func TestCookieAffinity_NotStoredInSharedCaches(t *testing.T) {
	t.Parallel()
	_, addrs := startEchoUpstreams(t, 1)
	gateway, ca := testenv.StartTLS(t, testenv.FormatAppPool(addrs...)+
		"pool_defaults: {balance: cookie, cookie: {name: lb, max_age: 1h, same_site: strict}}")
	client := gateway.DialTLS(ca.NewClientConfig("app"))
	for field, expected := range map[string]struct {
		cacheControl string
		cookie       bool
	}{
		"Cache-Control: max-age=60":         {"max-age=60,private", true},
		"Cache-Control: no-store":           {"no-store", true},
		`Cache-Control: private="X-User"`:   {`private="X-User",private`, true},
		"Cache-Control: Public, max-age=60": {"Public, max-age=60", false},
		"Cache-Control: s-maxage=60":        {"s-maxage=60", false},
		"CDN-Cache-Control: max-age=60":     {"", false},
	} {
		response := getOK(client, "/", "Reply: "+field)
		cookie := response.Header("Set-Cookie")
		isCookieSet := strings.HasPrefix(cookie, "lb=") && strings.HasSuffix(cookie, "; SameSite=Strict; Max-Age=3600; Secure")
		if strings.Join(response.HeaderValues("Cache-Control"), ",") != expected.cacheControl || isCookieSet != expected.cookie || !isCookieSet && cookie != "" {
			t.Errorf("with %s:\n%s", field, response.Head)
		}
	}
}
