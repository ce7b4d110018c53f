package https_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// The previous ebbgate version issues the first session tickets, so they lack any data that the
// current version adds.
func TestUpgrade_MovesFullAndResumedTLS12Sessions(t *testing.T) {
	t.Parallel()
	g := fixture.InstallTLS(t)
	g.Configure(testenv.FormatAppPool(testenv.ServeSample(t, "app").Addr))
	g.SwapBinary(testenv.BuildReleasedBinary(t))
	g.Start()
	dial := func(suite uint16, cache tls.ClientSessionCache, isResumed bool) *testenv.Client {
		config := g.CA.NewClientConfig("app")
		config.MaxVersion, config.CipherSuites, config.ClientSessionCache = tls.VersionTLS12, []uint16{suite}, cache
		client := testenv.DialTLS(t, g.TLSAddr, config)
		expect.Equal(t, "DidResume", client.TLSState().DidResume, isResumed)
		expect.Equal(t, "status", fixture.SendGet(client, "app", "/").Status, 200)
		return client
	}
	caches := map[uint16]tls.ClientSessionCache{}
	for _, suite := range []uint16{
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
	} {
		caches[suite] = tls.NewLRUClientSessionCache(1)
		dial(suite, caches[suite], false).Close()
	}
	g.SwapBinary(testenv.BuildBinary(t))
	g.Upgrade()

	var clients []*testenv.Client
	for suite, cache := range caches {
		clients = append(clients, dial(suite, cache, true), dial(suite, nil, false))
	}
	for range 2 {
		g.Upgrade()
		g.WaitForOneGeneration()
		for _, client := range clients {
			response := fixture.SendGet(client, "app", "/")
			expect.Equal(t, "status", response.Status, 200)
			expect.Equal(t, "Connection", response.Header("Connection"), "")
		}
	}
}

// The new config trusts another CA. The running download must finish, but its upstream connection must
// not carry a new request, because only the old CA has verified it.
func TestUpgrade_MovesUpstreamConnectionForItsRequestOnly(t *testing.T) {
	t.Parallel()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for _, protocol := range []string{"http/1.1", "h2"} {
			t.Run(tls.VersionName(version)+" "+protocol, func(t *testing.T) {
				t.Parallel()
				ca, resume := testenv.NewCA(t), make(chan struct{})
				server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					fmt.Fprintf(w, "%s before, ", r.TLS.NegotiatedProtocol)
					w.(http.Flusher).Flush()
					select {
					case <-resume:
					case <-r.Context().Done():
					}
					fmt.Fprint(w, "after")
				}))
				server.TLS, server.EnableHTTP2 = ca.Issue("127.0.0.1").NewServerConfig(protocol), protocol == "h2"
				server.TLS.MaxVersion, server.Config.ErrorLog = version, log.New(io.Discard, "", 0)
				server.StartTLS()
				t.Cleanup(server.Close)
				formatConfig := func(ca *testenv.CA) string {
					return testenv.FormatAppPool(server.URL) + fmt.Sprintf("pool_defaults: {hold: {timeout: 0s}, tls: {ca: %q}}", ca.Path)
				}
				g := fixture.Start(t, formatConfig(ca))
				client := g.Dial()
				client.SendRequest(http.MethodGet, "/", "")
				response := client.ReadHead()

				g.WriteConfig(formatConfig(testenv.NewCA(t)))
				g.Upgrade()
				g.WaitForOneGeneration()
				close(resume)
				expect.Equal(t, "body", client.ReadBody(response), protocol+" before, after")
				client.SendRequest(http.MethodGet, "/", "")
				expect.AtLeast(t, "status of a new request", client.ReadResponse().Status, http.StatusBadGateway)
			})
		}
	}
}
