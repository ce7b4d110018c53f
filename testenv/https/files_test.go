package https_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// expectServedCertificate checks that a new connection with serverName receives the expected certificate.
func (f *httpsFixture) expectServedCertificate(serverName string, expected *x509.Certificate) {
	f.T.Helper()
	client := f.DialTLS(&tls.Config{ServerName: serverName, InsecureSkipVerify: true})
	defer client.Close()
	if actual := client.TLSState().PeerCertificates[0]; !actual.Equal(expected) {
		f.T.Fatalf("server name %q: received certificate %x for %v, expected %x for %v",
			serverName, actual.SerialNumber, actual.DNSNames, expected.SerialNumber, expected.DNSNames)
	}
}

func TestCertificateFiles_SelectedByServerName(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	first, wildcard, exact := ca.Issue("first.test"), ca.Issue("*.shop.test"), ca.Issue("other.test", "API.shop.test")
	f.start(fmt.Sprintf("%s, certificates: [{%s}, {%s}]", first.FormatYAML(), wildcard.FormatYAML(), exact.FormatYAML()))
	for name, expected := range map[string]*testenv.Certificate{
		"first.test": first, "www.shop.test": wildcard, "api.shop.test": exact, "Other.TEST": exact, "other.test.": exact,
		"a.b.shop.test": first, "unknown.test": first, "": first,
	} {
		f.expectServedCertificate(name, expected.Leaf)
	}
	response := fixture.SendGet(f.DialTLS(ca.NewClientConfig("first.test", "http/1.1")), "first.test", "/", "X-Forwarded-Proto: http")
	expect.Equal(t, "the scheme", response.Header("Got-X-Forwarded-Proto"), "https")
}

const keyPairConfig = "cert: cert.pem, key: key.pem"

// writeKeyPair writes c to the files that keyPairConfig names in dir.
func writeKeyPair(t *testing.T, dir string, c *testenv.Certificate) {
	t.Helper()
	fixture.WriteFile(t, filepath.Join(dir, "key.pem"), fixture.ReadFile(t, c.KeyPath))
	fixture.WriteFile(t, filepath.Join(dir, "cert.pem"), fixture.ReadFile(t, c.CertPath))
}

func TestCertificateFiles_ReloadedByUpgrade(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	writeKeyPair(t, f.Dir, ca.Issue("app"))
	f.start(keyPairConfig)
	renewed := ca.Issue("app")
	writeKeyPair(t, f.Dir, renewed)
	f.Upgrade()
	f.expectServedCertificate("app", renewed.Leaf)
}

func TestCertificateFiles_ReloadedOnlyWhenComplete(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	old, renewed := ca.Issue("app"), ca.Issue("app")
	writeKeyPair(t, f.Dir, old)
	f.start(keyPairConfig)
	cert, key := filepath.Join(f.Dir, "cert.pem"), filepath.Join(f.Dir, "key.pem")

	fixture.WriteFile(t, key, fixture.ReadFile(t, renewed.KeyPath))
	f.WaitForLog("keeping the previous certificate", key, "does not match")
	chain := fixture.ReadFile(t, renewed.CertPath) + fixture.ReadFile(t, ca.Path)
	fixture.WriteFile(t, cert, chain[:len(chain)-100])
	f.WaitForLog("keeping the previous certificate", cert, "is truncated")
	f.expectServedCertificate("app", old.Leaf)

	fixture.WriteFile(t, cert, chain)
	f.WaitForLog("reloaded a certificate", cert)
	f.expectServedCertificate("app", renewed.Leaf)
}

// Kubernetes updates a mounted secret by swapping a symlink.
func TestCertificateFiles_ReloadedAfterSymlinkSwap(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	swapSymlink := func(c *testenv.Certificate) {
		dir, link := testenv.TempDir(t), filepath.Join(f.Dir, "live")
		writeKeyPair(t, dir, c)
		expect.NoError(t, os.Symlink(dir, link+".new"))
		expect.NoError(t, os.Rename(link+".new", link))
	}
	swapSymlink(ca.Issue("app"))
	f.start("cert: live/cert.pem, key: live/key.pem")
	renewed := ca.Issue("app")
	swapSymlink(renewed)
	f.WaitForLog("reloaded a certificate")
	f.expectServedCertificate("app", renewed.Leaf)
}

func TestCertificateFiles_InvalidFileFailsCheckAndUpgrade(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	valid, other := ca.Issue("app"), ca.Issue("app")
	f.start(valid.FormatYAML())
	missingPath := filepath.Join(f.Dir, "missing.pem")
	formatKeyPair := func(cert, key string) string { return fmt.Sprintf("cert: %q, key: %q", cert, key) }
	for _, testCase := range []struct{ keys, extraConfig, file, reason string }{
		{formatKeyPair(missingPath, valid.KeyPath), "", missingPath, "no such file"},
		{formatKeyPair(valid.CertPath, f.StateDir), "", f.StateDir, "is a directory"},
		{formatKeyPair(valid.CertPath, other.KeyPath), "", other.KeyPath, "does not match"},
		{formatKeyPair(valid.KeyPath, valid.CertPath), "", valid.KeyPath, "switched"},
		{valid.FormatYAML() + ", client_ca: " + other.KeyPath, "", other.KeyPath, "contains no PEM certificate"},
		{valid.FormatYAML(), "pool_defaults: {tls: {ca: missing.pem}}", missingPath, "pool app"},
	} {
		f.configure(testCase.keys, testCase.extraConfig)
		expect.Contains(t, f.StartCommand("check").ExpectExit(2).Stderr, testCase.file, testCase.reason)
		expect.Contains(t, f.StartCommand("upgrade").ExpectExit(1).Stderr, testCase.file, testCase.reason)
		expect.Equal(t, "the status", fixture.SendGet(f.DialTLS(ca.NewClientConfig("app")), "app", "/").Status, 200)
	}
}
