package https_test

import (
	"crypto/tls"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/testenv/pebble"
)

const (
	shopHost    = "shop.test"
	shopRoutes  = "routes: [{host: Shop.Test, pool: app}]\n"
	emailConfig = "email: ops@shop.test"
)

func TestACME_HTTP01Challenge(t *testing.T) {
	f := newFixture(t)
	ca := pebble.Start(t, pebble.Options{HTTPAddr: f.plainAddr, TLSAddr: testenv.ReserveAddr(t)})
	f.start(ca.FormatACMEConfig(emailConfig), "routes: [{host: shop.test, pool: app}, {host: www.shop.test, pool: app}, {pool: app}]")
	for _, host := range []string{shopHost, "www.shop.test"} {
		ca.WaitForCertificate(t, f.Addr, host, nil)
		expect.Equal(t, "the status", fixture.SendGet(f.DialTLS(ca.NewClientConfig(host)), host, "/").Status, 200)
		f.WaitForLog("obtained a certificate", `"`+host)
	}
	f.WaitForAccessRecordMatching("a successful challenge request", func(a testenv.AccessRecord) bool {
		return strings.HasPrefix(a.Target, "/.well-known/acme-challenge/") && a.Status == 200 && a.Pool == ""
	})
	expect.Contains(t, f.MustRun("status").Stdout, "www.shop.test", "acme")

	expect.Equal(t, "the redirect", f.sendPlaintextGet(shopHost, "/cart").Header("Location"), "https://shop.test:"+fixture.ExtractPort(f.Addr)+"/cart")
	expect.Equal(t, "forwarded host of a challenge for an unmanaged host", f.sendPlaintextGet("other.test", "/.well-known/acme-challenge/x").Header("Got-X-Forwarded-Host"), "other.test")

	orderCount := ca.OrderCount.Load()
	_, err := testenv.TryDialTLS(t, f.Addr, ca.NewClientConfig("unknown.test"))
	expect.Contains(t, fmt.Sprint(err), "unrecognized name")
	_, err = testenv.TryDialTLS(t, f.Addr, &tls.Config{ServerName: shopHost, NextProtos: []string{"acme-tls/1"}})
	expect.Contains(t, fmt.Sprint(err), "remote error")
	expect.Equal(t, "order count", ca.OrderCount.Load(), orderCount)
}

// The CA sends no client certificate when it validates, and the account has no email address.
func TestACME_TLSALPN01WithAccountBindingAndClientAuth(t *testing.T) {
	f, clientCA := newFixture(t), testenv.NewCA(t)
	ca := pebble.Start(t, pebble.Options{HTTPAddr: f.plainAddr, TLSAddr: f.Addr, RequiresBinding: true})
	binding := fmt.Sprintf("eab: {key_id: %s, hmac_key: %s}", pebble.KeyID, pebble.HMACKey)
	f.WriteConfig(f.FormatTLSListener(ca.FormatACMEConfig(binding)+", client_ca: "+clientCA.Path) + f.poolConfig + shopRoutes + "log: {level: trace}")
	f.Start()
	ca.WaitForCertificate(t, f.Addr, shopHost, nil)
	expectHandshakeFailure(t, f.Addr, ca.NewClientConfig(shopHost))
	expect.Equal(t, "the status", fixture.SendGet(f.DialTLS(withClientCertificate(clientCA.Issue("alice"), ca.NewClientConfig(shopHost))), shopHost, "/").Status, 200)
	expect.Equal(t, "log lines with the HMAC key", len(f.FindLogLines(pebble.HMACKey)), 0)
}

func TestACME_ServesStoredCertificateWhileCAIsUnresponsive(t *testing.T) {
	f := newFixture(t)
	ocspResponder := testenv.NewOrigin(t) // never responds
	// With this lifetime the certificate is always due for renewal, so each generation sends requests
	// to the CA.
	ca := pebble.Start(t, pebble.Options{HTTPAddr: f.plainAddr, TLSAddr: f.Addr, Lifetime: 10 * time.Minute, OCSPURL: "http://" + ocspResponder.Addr})
	f.start(ca.FormatACMEConfig(emailConfig), shopRoutes)
	obtained := ca.WaitForCertificate(t, f.Addr, shopHost, nil)
	ca.IsUnresponsive.Store(true)

	f.MustRun("check")
	stopHandshakes := startHandshakeLoop(f.Addr, ca.NewClientConfig(shopHost))
	for range 3 {
		f.Upgrade()
	}
	expect.NoError(t, stopHandshakes())
	f.Signal(syscall.SIGTERM)
	f.ExpectExit(0)
	f.Start()
	f.expectServedCertificate(shopHost, obtained)
	f.DialTLS(ca.NewClientConfig(shopHost))
	ocspResponder.ExpectRequestCount(0)
}

// startHandshakeLoop runs handshakes until stop is called. stop returns the first error.
func startHandshakeLoop(addr string, config *tls.Config) (stop func() error) {
	stopping, result := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			conn, err := tls.Dial("tcp", addr, config)
			if err != nil {
				result <- err
				return
			}
			conn.Close()
			select {
			case <-stopping:
				result <- nil
				return
			default:
			}
		}
	}()
	return func() error {
		close(stopping)
		return <-result
	}
}

func TestRenewal_StartsWhenDue(t *testing.T) {
	f := newFixture(t)
	ca := pebble.Start(t, pebble.Options{HTTPAddr: f.plainAddr, TLSAddr: f.Addr, Lifetime: 10 * time.Minute})
	f.start(ca.FormatACMEConfig(emailConfig), shopRoutes)
	first := ca.WaitForCertificate(t, f.Addr, shopHost, nil)
	f.Upgrade() // a generation renews due certificates when it starts maintenance
	ca.WaitForCertificate(t, f.Addr, shopHost, first)
	f.WaitForLog("obtained a certificate", `"renewal":true`)
}

func TestACME_UpgradeDuringOrder(t *testing.T) {
	for name, keepsConnection := range map[string]bool{"the old generation exits": false, "the old generation lingers": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			ca := pebble.Start(t, pebble.Options{HTTPAddr: f.plainAddr, TLSAddr: f.Addr})
			ca.BlocksValidation.Store(true)
			f.start(ca.FormatACMEConfig(emailConfig), shopRoutes)
			testenv.WaitUntil(t, "the validation to begin", func() bool { return ca.ValidationCount.Load() > 0 })
			expect.Contains(t, f.MustRun("status").Stdout, "not yet obtained")
			if keepsConnection {
				f.sendPlaintextGet(shopHost, "/") // this connection stays open
			}
			f.Upgrade()
			ca.BlocksValidation.Store(false)
			ca.WaitForCertificate(t, f.Addr, shopHost, nil)
			f.WaitForLog("obtained a certificate", `"generation":2`)
			expect.Equal(t, "certificates that the old generation obtained", len(f.FindLogLines("obtained a certificate", `"generation":1`)), 0)
			expect.Equal(t, "errors", strings.Join(f.FindLogLines(`"@level":"error"`), "\n"), "")
		})
	}
}

func TestACME_OrderContinuesAfterFailedUpgrade(t *testing.T) {
	f := newFixture(t)
	ca := pebble.Start(t, pebble.Options{HTTPAddr: f.plainAddr, TLSAddr: f.Addr})
	ca.BlocksValidation.Store(true)
	f.start(ca.FormatACMEConfig(emailConfig), shopRoutes)
	testenv.WaitUntil(t, "the validation to begin", func() bool { return ca.ValidationCount.Load() > 0 })
	f.SwapBinary(testenv.WriteScript(t, "exit 1"))
	f.StartCommand("upgrade").ExpectExit(1)
	ca.BlocksValidation.Store(false)
	ca.WaitForCertificate(t, f.Addr, shopHost, nil)
	expect.Equal(t, "order count", ca.OrderCount.Load(), 1)
}

func TestACME_LogsCAError(t *testing.T) {
	f := newFixture(t)
	ca := pebble.Start(t, pebble.Options{HTTPAddr: f.plainAddr, TLSAddr: f.Addr, RequiresBinding: true})
	f.start(ca.FormatACMEConfig(emailConfig), shopRoutes)
	f.WaitForLog(`"@level":"error"`, shopHost, "externalAccountRequired")
}

func TestACME_BackoffPersistsUntilConfigChanges(t *testing.T) {
	f := newFixture(t)
	ca := pebble.Start(t, pebble.Options{HTTPAddr: f.plainAddr, TLSAddr: f.Addr, RequiresBinding: true})
	f.start(ca.FormatACMEConfig(emailConfig), shopRoutes)
	f.WaitForLog("will retry")
	f.Upgrade()
	f.WaitForLog("certificate", shopHost, `"generation":2`)
	expect.Equal(t, "order count", len(f.FindLogLines("ordering a certificate")), 1)
	f.MustRun("stop")
	f.Start()
	expect.Contains(t, f.WaitForLog("certificate", shopHost), "delayed by backoff", `"failures":1`)

	f.configure(ca.FormatACMEConfig(fmt.Sprintf("%s, eab: {key_id: %s, hmac_key: %s}", emailConfig, pebble.KeyID, pebble.HMACKey)), shopRoutes)
	f.Upgrade()
	ca.WaitForCertificate(t, f.Addr, shopHost, nil)
}

func TestACME_WildcardRequiresCertificateFile(t *testing.T) {
	f, fileCA := newFixture(t), testenv.NewCA(t)
	ca := pebble.Start(t, pebble.Options{HTTPAddr: f.plainAddr, TLSAddr: f.Addr})
	routes := `routes: [{host: shop.test, pool: app}, {host: "*.shop.test", pool: app}, {host: www.shop.test, pool: app}]`
	f.configure(ca.FormatACMEConfig(emailConfig), routes)
	expect.Contains(t, f.StartCommand("check").ExpectExit(2).Stderr, "routes[1].host", "wildcard")

	f.start(fileCA.Issue("*.shop.test").FormatYAML()+", "+ca.FormatACMEConfig(emailConfig), routes)
	f.DialTLS(fileCA.NewClientConfig("www.shop.test"))
	ca.WaitForCertificate(t, f.Addr, shopHost, nil)
	expect.Equal(t, "orders for a host that a file covers", len(f.FindLogLines("ordering a certificate", "www.shop.test")), 0)
}
