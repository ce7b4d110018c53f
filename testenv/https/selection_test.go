package https_test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/testenv/pebble"
)

var (
	expiredOptions     = testenv.CertificateOptions{NotBefore: -2 * time.Hour, NotAfter: -time.Hour}
	notYetValidOptions = testenv.CertificateOptions{NotBefore: time.Hour}
)

func formatFileList(certificates ...*testenv.Certificate) string {
	var items []string
	for _, c := range certificates {
		items = append(items, "{"+c.FormatYAML()+"}")
	}
	return "certificates: [" + strings.Join(items, ", ") + "]"
}

func getServedSerial(t *testing.T, addr string, config *tls.Config) string {
	t.Helper()
	config.InsecureSkipVerify = true
	client := testenv.DialTLS(t, addr, config)
	defer client.Close()
	return client.TLSState().PeerCertificates[0].SerialNumber.String()
}

func TestSelection_PrefersUsableAndSpecificFile(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	rsa := testenv.CertificateOptions{RSA: true}
	var (
		expiredDefault, validDefault = ca.IssueWithOptions(expiredOptions, "a.test"), ca.Issue("a.test")
		future, current              = ca.IssueWithOptions(notYetValidOptions, "b.test"), ca.Issue("B.Test")
		wildcard, exact              = ca.Issue("*.c.test"), ca.Issue("exact.c.test")
		expiredExact                 = ca.IssueWithOptions(expiredOptions, "expired.c.test")
		rsaFirst, ecdsaSecond        = ca.IssueWithOptions(rsa, "d.test"), ca.Issue("d.test")
		ecdsaExact, rsaWildcard      = ca.Issue("www.e.test"), ca.IssueWithOptions(rsa, "*.e.test")
		onlyExpired, address         = ca.IssueWithOptions(expiredOptions, "f.test"), ca.Issue("127.0.0.1")
	)
	f.start(formatFileList(expiredDefault, validDefault, future, current, wildcard, exact, expiredExact,
		rsaFirst, ecdsaSecond, ecdsaExact, rsaWildcard, onlyExpired, address))
	for _, c := range []struct {
		name, serverName string
		isRSAOnly        bool
		expected         *testenv.Certificate
	}{
		{"valid before expired", "a.test", false, validDefault},
		{"valid before not yet valid", "b.test", false, current},
		{"exact before wildcard", "exact.c.test", false, exact},
		{"valid wildcard before expired exact", "expired.c.test", false, wildcard},
		{"ECDSA before RSA", "d.test", false, ecdsaSecond},
		{"RSA for a client without ECDSA", "d.test", true, rsaFirst},
		{"supported wildcard before unsupported exact", "www.e.test", true, rsaWildcard},
		{"expired match before valid mismatch", "f.test", false, onlyExpired},
		{"first valid for an unknown name", "a.b.c.test", false, validDefault},
		{"first supported for an unknown name", "unknown.test", true, rsaFirst},
		{"IP address match without SNI", "", false, address},
	} {
		t.Run(c.name, func(t *testing.T) {
			config := &tls.Config{ServerName: c.serverName}
			if c.isRSAOnly {
				config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
			}
			expect.Equal(t, "the serial number", getServedSerial(t, f.Addr, config), c.expected.Leaf.SerialNumber.String())
		})
	}
}

func TestSelection_RedirectAndHandshakeFollowReloadedFile(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	file, replacement := ca.IssueWithOptions(expiredOptions, "old.test"), ca.Issue("*.new.test")
	f.start(formatFileList(ca.Issue("app"), file) + ", redirect: true")
	expect.Equal(t, "the status for an expired certificate's host", f.sendPlaintextGet("old.test", "/").Status, 308)
	fixture.WriteFile(t, file.KeyPath, fixture.ReadFile(t, replacement.KeyPath))
	fixture.WriteFile(t, file.CertPath, fixture.ReadFile(t, replacement.CertPath))
	testenv.WaitUntil(t, "a redirect for the new name", func() bool { return f.sendPlaintextGet("www.new.test", "/").Status == 308 })
	f.DialTLS(ca.NewClientConfig("www.new.test"))
	for _, host := range []string{"old.test", "new.test", "a.www.new.test"} {
		expect.Equal(t, "the status for "+host, f.sendPlaintextGet(host, "/").Status, 200)
	}
}

func TestSelection_ACMEReplacesInvalidOrExpiringFile(t *testing.T) {
	f, fileCA := newFixture(t), testenv.NewCA(t)
	ca := pebble.Start(t, pebble.Options{HTTPAddr: f.plainAddr, TLSAddr: f.Addr})
	expiring := fileCA.IssueWithOptions(testenv.CertificateOptions{NotBefore: -90 * 24 * time.Hour}, "expiring.test")
	files := formatFileList(fileCA.IssueWithOptions(expiredOptions, shopHost), fileCA.IssueWithOptions(notYetValidOptions, "future.test"), expiring)
	f.start(files+", "+ca.FormatACMEConfig("hosts: [shop.test, future.test, expiring.test]"), shopRoutes)
	ca.WaitForCertificate(t, f.Addr, shopHost, nil)
	ca.WaitForCertificate(t, f.Addr, "future.test", nil)
	f.WaitForLog("obtained a certificate", "expiring.test")
	f.DialTLS(fileCA.NewClientConfig("expiring.test")) // the file is served while it is valid
}

func TestSelection_LocalCAReplacesExpiredFile(t *testing.T) {
	f := newFixture(t)
	f.start(testenv.NewCA(t).IssueWithOptions(expiredOptions, shopHost).FormatYAML()+", local: true", shopRoutes)
	issuer := f.DialTLS(&tls.Config{ServerName: shopHost, InsecureSkipVerify: true}).TLSState().PeerCertificates[0].Issuer
	expect.Contains(t, issuer.CommonName, "ebbgate local CA")
}

func TestStatus_WarnsOfCertificateExpiry(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	const week = 7 * 24 * time.Hour
	f.start(formatFileList(
		ca.IssueWithOptions(expiredOptions, "expired.test"),
		ca.IssueWithOptions(testenv.CertificateOptions{NotAfter: week - time.Hour}, "soon.test"),
		ca.IssueWithOptions(testenv.CertificateOptions{NotAfter: week + time.Hour}, "later.test"),
	))
	output := f.MustRun("status").Stdout
	expect.Contains(t, output, "The certificate for expired.test has expired.", "The certificate for soon.test expires in 6 d.")
	expect.Equal(t, fmt.Sprintf("the warning count in %q", output), strings.Count(output, "The certificate for"), 2)
}
