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

func (f *httpsFixture) getLocalRootPath() string { return filepath.Join(f.StateDir, "local-ca.pem") }

func TestLocalCA_IssuesForRoutesAndPersistsAcrossRestart(t *testing.T) {
	f := newFixture(t)
	f.configure("local: true", `routes: [{host: shop.test, pool: app}, {host: "*.dev.test", pool: app}]`)
	f.MustRun("check")
	expect.NoFile(t, f.StateDir)

	f.Start()
	f.WaitForLog("must trust", f.getLocalRootPath())
	key, err := os.Stat(filepath.Join(f.StateDir, "local-ca.key"))
	expect.NoError(t, err)
	expect.Equal(t, "the key's mode", key.Mode().Perm(), 0o600)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(fixture.ReadFile(t, f.getLocalRootPath())))

	f.Kill()
	f.Start()
	for _, name := range []string{"localhost", "127.0.0.1", "app.localhost", "Shop.Test", "a.b.dev.test"} {
		f.DialTLS(&tls.Config{RootCAs: roots, ServerName: name})
	}
	_, err = testenv.TryDialTLS(t, f.Addr, &tls.Config{RootCAs: roots, ServerName: "bank.test"})
	expect.Contains(t, fmt.Sprint(err), "valid for localhost, not bank.test")
}

func TestRedirect_IsFollowedByCurl(t *testing.T) {
	f := newFixture(t)
	f.start("local: true")
	for flag, expected := range map[string]string{"--http1.1": "1.1", "--http2": "2"} {
		actual := runProgram(t, "", "curl", "--disable", "--noproxy", "*", "--silent", "--show-error", "--location", flag, "--data", "a=1", "--cacert", f.getLocalRootPath(),
			"--write-out", "%{http_code} %{http_version} %{method} %{url_effective}", "http://"+f.plainAddr+"/cart?item=1")
		expect.Equal(t, "output of curl", actual, fmt.Sprintf("200 %s POST https://%s/cart?item=1", expected, f.Addr))
	}
}
