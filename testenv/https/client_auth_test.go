package https_test

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// withClientCertificate makes a client send c, even if the server does not list the CA of c as
// acceptable.
func withClientCertificate(c *testenv.Certificate, config *tls.Config) *tls.Config {
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.Certificate, nil }
	return config
}

// expectHandshakeFailure expects the server to reject a handshake with config. It also reads from the
// connection, because a TLS 1.3 client receives a rejection only after its handshake has returned.
func expectHandshakeFailure(t *testing.T, addr string, config *tls.Config) {
	t.Helper()
	client, err := testenv.TryDialTLS(t, addr, config)
	if err == nil {
		client.SendRequest("GET", "/", "")
		_, err = client.Reader().ReadByte()
	}
	expect.Contains(t, fmt.Sprint(err), "remote error: tls:")
}

func formatClientCertHeader(c *testenv.Certificate) string {
	return ":" + base64.StdEncoding.EncodeToString(c.Leaf.Raw) + ":"
}

var forgedHeaders = []string{"Client-Cert: :AAAA:", "client-cert-chain: :AAAA:", "Client_Cert: :AAAA:"}

// getForwardedClientCert concatenates the client certificate headers that the upstream received.
func getForwardedClientCert(r *testenv.Response) string {
	return r.Header("Got-Client-Cert") + r.Header("Got-Client-Cert-Chain") + r.Header("Got-Client_Cert")
}

func TestClientAuth_RequiredAndOptional(t *testing.T) {
	for _, auth := range []string{"required", "optional"} {
		t.Run(auth, func(t *testing.T) {
			f, ca := newFixture(t), testenv.NewCA(t)
			alice := ca.Issue("alice")
			f.start(fmt.Sprintf("%s, client_ca: %s, client_auth: %s", ca.Issue("app").FormatYAML(), ca.Path, auth))
			for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
				newClientConfig := func() *tls.Config { return &tls.Config{RootCAs: ca.Roots, ServerName: "app", MaxVersion: version} }
				expect.Equal(t, "forwarded certificate", getForwardedClientCert(fixture.SendGet(f.DialTLS(withClientCertificate(alice, newClientConfig())), "app", "/", forgedHeaders...)), formatClientCertHeader(alice))
				expectHandshakeFailure(t, f.Addr, withClientCertificate(testenv.NewCA(t).Issue("alice"), newClientConfig()))
				if auth == "required" {
					expectHandshakeFailure(t, f.Addr, newClientConfig())
				} else {
					expect.Equal(t, "forwarded certificate of a client without one", getForwardedClientCert(fixture.SendGet(f.DialTLS(newClientConfig()), "app", "/", forgedHeaders...)), "")
				}
			}
			expect.Equal(t, "forwarded certificate of a plaintext client", getForwardedClientCert(f.sendPlaintextGet("app", "/", forgedHeaders...)), "")
		})
	}
}

func TestClientAuth_ForwardsHeaderOfTrustedProxy(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	f.start(ca.Issue("app").FormatYAML()+", client_ca: "+ca.Path, "trusted_proxies: 127.0.0.1", "trust_client_cert_header: true")
	balancer := f.DialTLS(withClientCertificate(ca.Issue("balancer"), ca.NewClientConfig("app")))
	expect.Equal(t, "forwarded certificate with a Client-Cert header", getForwardedClientCert(fixture.SendGet(balancer, "app", "/", "Client-Cert: :AAAA:")), ":AAAA:")
	expect.Equal(t, "forwarded certificate without a Client-Cert header", getForwardedClientCert(fixture.SendGet(balancer, "app", "/")), "")
}

func TestResumption_SurvivesUpgradeUnlessClientCAChanges(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			f, ca := newFixture(t), testenv.NewCA(t)
			serverKeys, alice := ca.Issue("app").FormatYAML(), ca.Issue("alice")
			config := withClientCertificate(alice, ca.NewClientConfig("app"))
			config.MaxVersion, config.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
			expectSession := func(isResumed bool, clientCertHeader string) {
				t.Helper()
				client := f.DialTLS(config)
				defer client.Close()
				expect.Equal(t, "forwarded certificate", getForwardedClientCert(fixture.SendGet(client, "app", "/")), clientCertHeader)
				expect.Equal(t, "DidResume", client.TLSState().DidResume, isResumed)
			}
			upgradeWithKeys := func(keys string) {
				f.configure(serverKeys + keys)
				f.Upgrade()
			}

			f.start(serverKeys)
			expectSession(false, "")
			upgradeWithKeys("")
			expectSession(true, "")
			upgradeWithKeys(", client_auth: optional, client_ca: " + ca.Path)
			expectSession(false, formatClientCertHeader(alice))
			f.Upgrade()
			expectSession(true, formatClientCertHeader(alice))
			upgradeWithKeys(", client_auth: optional, client_ca: " + testenv.NewCA(t).Path)
			expectHandshakeFailure(t, f.Addr, config)
		})
	}
}
