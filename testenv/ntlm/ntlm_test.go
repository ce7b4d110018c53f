package ntlm_test

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// user is an HTTP client that uses one connection.
type user struct {
	t      *testing.T
	url    string
	client *http.Client
	header http.Header // sent with every request
}

func newUser(t *testing.T, gateway *testenv.Gateway, useHTTP2 bool) *user {
	transport := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1}
	transport.Protocols.SetHTTP1(!useHTTP2)
	transport.Protocols.SetUnencryptedHTTP2(useHTTP2)
	t.Cleanup(transport.CloseIdleConnections)
	return &user{t, "http://" + gateway.Addr, &http.Client{Transport: transport, Timeout: testenv.DefaultTimeout}, http.Header{}}
}

// expectPage sends a GET, and expects the page of expectedUser, or status 401 if that is "".
func (u *user) expectPage(authorization, expectedUser string) {
	u.t.Helper()
	request, err := http.NewRequest(http.MethodGet, u.url, nil)
	expect.NoError(u.t, err)
	if request.Header = u.header.Clone(); authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := u.client.Do(request)
	expect.NoError(u.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	expect.NoError(u.t, err)
	expected := "200 page of " + expectedUser
	if expectedUser == "" {
		expected = "401 "
	}
	expect.Equal(u.t, "response", fmt.Sprintf("%d %s", response.StatusCode, body), expected)
}

func (u *user) authenticate(scheme, name string) {
	u.t.Helper()
	u.expectPage(formatToken(scheme, negotiateMessage), "")
	u.expectPage(formatToken(scheme, authenticateMessage+name), name)
}

func startGateway(t *testing.T, config string) (*testenv.Gateway, *server) {
	t.Parallel()
	upstream := startServer(t, nil)
	return testenv.Start(t, testenv.FormatAppPool(upstream.addr)+config), upstream
}

func TestAuthentication_AppliesToOneClientConnection(t *testing.T) {
	for _, c := range []struct {
		scheme, upstreamScheme string
		upstreamCount          int
		useHTTP2               bool
	}{
		{"NTLM", "http", 1, false}, {"negotiate", "http", 3, false}, {"NTLM", "https", 2, false}, {"Negotiate", "http", 2, true},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			ca := testenv.NewCA(t)
			var urls []string
			for range c.upstreamCount {
				urls = append(urls, c.upstreamScheme+"://"+startServer(t, map[string]*testenv.CA{"https": ca}[c.upstreamScheme]).addr)
			}
			gateway := testenv.Start(t, testenv.FormatAppPool(urls...)+fmt.Sprintf("pool_defaults: {tls: {ca: %q}}", ca.Path))
			alice, bob := newUser(t, gateway, c.useHTTP2), newUser(t, gateway, c.useHTTP2)
			alice.expectPage("", "")
			alice.authenticate(c.scheme, "alice")
			bob.authenticate(c.scheme, "bob")
			for range 4 {
				newUser(t, gateway, c.useHTTP2).expectPage("", "")
				alice.expectPage("", "alice")
				bob.expectPage("", "bob")
			}
		})
	}
}

func TestAuthentication_WithoutChallengeIsNotShared(t *testing.T) {
	for _, upstreamScheme := range []string{"http", "h2c"} {
		t.Run(upstreamScheme, func(t *testing.T) {
			t.Parallel()
			gateway := testenv.Start(t, testenv.FormatAppPool(upstreamScheme+"://"+startServer(t, nil).addr))
			newUser(t, gateway, false).expectPage(formatToken("Negotiate", "ticket of alice"), "alice")
			newUser(t, gateway, false).expectPage("", "")
		})
	}
}

func TestAuthentication_ThroughProxyCoversOneRequest(t *testing.T) {
	for name, config := range map[string]string{"trusted": "trusted_proxies: [127.0.0.1]", "untrusted": ""} {
		t.Run(name, func(t *testing.T) {
			gateway, _ := startGateway(t, config)
			proxy := newUser(t, gateway, false)
			proxy.header.Set("X-Forwarded-For", "192.0.2.1")
			proxy.authenticate("NTLM", "alice")
			proxy.expectPage("", "") // another user may have the same address
			proxy.expectPage("NTLM junk", "")
		})
	}
}

func TestAuthentication_WorksWithCurl(t *testing.T) {
	t.Parallel()
	gateway := testenv.Start(t, testenv.FormatAppPool(startServer(t, nil).addr, startServer(t, nil).addr))
	curl := exec.Command(testenv.RequireProgram(t, "curl"), "--silent", "--show-error", "--noproxy", "*", "--ntlm", "--user", "alice:secret", "http://"+gateway.Addr)
	expect.Contains(t, testenv.Spawn(t, curl).ExpectExit(0).Stdout, "page of ", "alice")
}

func TestHandshake_ContinuesAfterChallengeBeforeBody(t *testing.T) {
	gateway, _ := startGateway(t, testenv.StreamAllRequests)
	client := gateway.Dial()
	client.Send(strings.TrimSuffix(testenv.FormatRequest("POST", "/", "body", "Authorization: "+formatToken("NTLM", negotiateMessage)), "body"))
	expect.Equal(t, "Connection", client.ExpectStatus(401).Header("Connection"), "")
	client.Send("body")
	client.SendRequest("POST", "/", "body", "Authorization: "+formatToken("NTLM", authenticateMessage+"alice"))
	expect.Equal(t, "body", client.ExpectStatus(200).Body, "page of alice")
}

func TestAuthentication_ContinuesAcrossUpgrades(t *testing.T) {
	for scheme, useHTTP2 := range map[string]bool{"http": false, "https": true} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			ca := testenv.NewCA(t)
			upstream := startServer(t, map[string]*testenv.CA{"https": ca}[scheme])
			gateway := fixture.Start(t, testenv.FormatAppPool(scheme+"://"+upstream.addr)+fmt.Sprintf("pool_defaults: {tls: {ca: %q}}", ca.Path))
			alice := newUser(t, gateway.Gateway, useHTTP2)
			for _, step := range []struct{ authorization, expectedUser string }{
				{formatToken("NTLM", negotiateMessage), ""}, {formatToken("NTLM", authenticateMessage+"alice"), "alice"},
			} {
				alice.expectPage(step.authorization, step.expectedUser)
				gateway.Upgrade()
				gateway.WaitForOneGeneration()
			}
			newUser(t, gateway.Gateway, useHTTP2).expectPage("", "")
			alice.expectPage("", "alice")
		})
	}
}

func TestPinnedConnection_ClosesWithItsClient(t *testing.T) {
	gateway, upstream := startGateway(t, "")
	alice := newUser(t, gateway, false)
	alice.authenticate("NTLM", "alice")
	alice.client.CloseIdleConnections()
	upstream.waitUntilNoConnections(t)
}

func TestPinnedConnection_IsClosedByADrain(t *testing.T) {
	for _, isUpgraded := range []bool{false, true} {
		t.Run(fmt.Sprint("upgraded=", isUpgraded), func(t *testing.T) {
			gateway, upstream := startGateway(t, "")
			alice := newUser(t, gateway, false)
			alice.authenticate("NTLM", "alice")
			gateway.MustRun("add", "app", startServer(t, nil).addr)
			if isUpgraded {
				gateway.Upgrade()
			}
			gateway.MustRun("drain", "--force", upstream.addr)
			upstream.waitUntilNoConnections(t)
			alice.expectPage("", "")
			alice.authenticate("NTLM", "alice")
		})
	}
}

func TestPinnedConnection_IsReplacedAfterItsUpstreamClosesIt(t *testing.T) {
	gateway, upstream := startGateway(t, "")
	alice := newUser(t, gateway, false)
	alice.authenticate("NTLM", "alice")
	testenv.WaitUntil(t, "the upstream to close its idle connection", func() bool {
		upstream.SetKeepAlivesEnabled(false)
		return upstream.openConnCount.Load() == 0
	})
	upstream.SetKeepAlivesEnabled(true)
	alice.expectPage("", "")
	alice.authenticate("NTLM", "alice")
}
