package https_test

import (
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestRedirect_IncludesHTTPSPort(t *testing.T) {
	f := newFixture(t)
	f.start("local: true", "routes: [{host: shop.test, pool: app}]")
	for _, host := range []string{"shop.test", "shop.test:80", "SHOP.Test", "shop.test.:8080"} {
		response := f.sendPlaintextGet(host, "//a%20b?c", "X-Forwarded-Proto: https") // ignored, because there is no trusted proxy
		expect.Equal(t, "the status", response.Status, 308)
		expect.Equal(t, host, response.Header("Location"), "https://shop.test:"+fixture.ExtractPort(f.Addr)+"//a%20b?c")
	}
	expect.Equal(t, "status for a host with no certificate", f.sendPlaintextGet("other.test", "/").Status, 404)
}

func TestRedirect_ConfigKeys(t *testing.T) {
	f := newFixture(t)
	files := testenv.NewCA(t).Issue("*.shop.test").FormatYAML()
	f.start(files)
	for keys, expected := range map[string]string{
		files:                             "",
		files + ", redirect: true":        "https://www.shop.test:" + fixture.ExtractPort(f.Addr) + "/",
		"local: true, redirect: false":    "",
		"local: true, redirect_port: 443": "https://www.shop.test/",
	} {
		f.configure(keys)
		f.Upgrade()
		expect.Equal(t, keys, f.sendPlaintextGet("www.shop.test", "/").Header("Location"), expected)
	}
}

func TestRedirect_DoesNotLoopBehindLoadBalancer(t *testing.T) {
	f := newFixture(t)
	f.start("local: true", "trusted_proxies: 127.0.0.1")
	expect.Equal(t, "forwarded scheme for X-Forwarded-Proto: https", f.sendPlaintextGet("app", "/", "X-Forwarded-Proto: https").Header("Got-X-Forwarded-Proto"), "https")
	expect.Equal(t, "status for X-Forwarded-Proto: http", f.sendPlaintextGet("app", "/", "X-Forwarded-Proto: http").Status, 308)
}
