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
)

// startTLSUpstream starts an upstream whose response body reports the handshake's server name, whether
// the session was resumed, and the client certificate.
func startTLSUpstream(t *testing.T, config *tls.Config) (url string) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		fmt.Fprintf(w, "name=%s resumed=%t", r.TLS.ServerName, r.TLS.DidResume)
		for _, c := range r.TLS.PeerCertificates {
			fmt.Fprintf(w, " client=%s", c.Subject.CommonName)
		}
	}))
	server.TLS, server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

func TestUpstreamTLS_VerifiesCertificate(t *testing.T) {
	ca := testenv.NewCA(t)
	url := startTLSUpstream(t, ca.Issue("api.internal").NewServerConfig("http/1.1"))
	for name, c := range map[string]struct{ keys, body, cause string }{
		"system roots":           {keys: "server_name: api.internal", cause: "x509"},
		"name from the address":  {keys: "ca: " + ca.Path, cause: "127.0.0.1"},
		"configured server name": {keys: "server_name: api.internal, ca: " + ca.Path, body: "name=api.internal"},
		"verification disabled":  {keys: "insecure_skip_verify: true", body: "name= "},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := testenv.Start(t, testenv.FormatAppPool(url)+"pool_defaults: {hold: {timeout: 0s}, tls: {"+c.keys+"}}")
			response := g.Get("/")
			if c.cause == "" {
				expect.Contains(t, response.Body, c.body)
				return
			}
			expect.AtLeast(t, "status", response.Status, 502)
			expect.Contains(t, g.WaitForAccessRecord("/").Attempts[0].Cause, "certificate", c.cause)
		})
	}
}

// A connection with a CBC suite could not move in an upgrade. crypto/tls offers this suite by default.
func TestUpstreamTLS_RefusesCBCSuite(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	config := ca.Issue("127.0.0.1").NewServerConfig("http/1.1")
	config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA}
	g := testenv.Start(t, testenv.FormatAppPool(startTLSUpstream(t, config))+fmt.Sprintf("pool_defaults: {hold: {timeout: 0s}, tls: {ca: %q}}", ca.Path))
	expect.AtLeast(t, "status", g.Get("/").Status, 502)
	expect.Contains(t, g.WaitForAccessRecord("/").Attempts[0].Cause, "handshake failure")
}

func TestUpstreamTLS_SendsClientCertificateAndResumes(t *testing.T) {
	t.Parallel()
	ca, g := testenv.NewCA(t), testenv.Install(t, "")
	config := ca.Issue("127.0.0.1").NewServerConfig("http/1.1")
	config.ClientCAs, config.ClientAuth = ca.Roots, tls.RequireAndVerifyClientCert
	writeKeyPair(t, g.Dir, ca.Issue("first"))
	g.WriteConfig(testenv.FormatAppPool(startTLSUpstream(t, config)) + fmt.Sprintf("pool_defaults: {tls: {ca: %q, %s}}", ca.Path, keyPairConfig))
	g.Start()
	expect.Contains(t, g.Get("/").Body, "resumed=false client=first")
	expect.Contains(t, g.Get("/").Body, "resumed=true client=first")

	writeKeyPair(t, g.Dir, ca.Issue("second"))
	g.WaitForLog("reloaded a certificate")
	expect.Contains(t, g.Get("/").Body, "resumed=false client=second")
}
