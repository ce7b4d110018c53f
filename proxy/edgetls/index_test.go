package edgetls

import (
	"fmt"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func loadFileListener(t *testing.T, names ...string) *Listener {
	ca, settings := testenv.NewCA(t), &config.ListenerTLS{}
	for _, name := range names {
		issued := ca.Issue(name)
		settings.KeyPairs = append(settings.KeyPairs, config.KeyPair{Cert: issued.CertPath, Key: issued.KeyPath})
	}
	m, err := Load(&config.Config{Listeners: []config.Listener{{Address: ":443", TLS: settings}}}, hclog.NewNullLogger())
	expect.NoError(t, err)
	return m.GetListener(":443")
}

func TestCoversHost_AgreesWithVerifyHostname(t *testing.T) {
	l := loadFileListener(t, "Shop.Test", "*.shop.test", "192.0.2.1", "2001:db8::1")
	for _, host := range []string{
		"shop.test", "www.shop.test", "a.www.shop.test", ".shop.test", "xshop.test", "test", "",
		"192.0.2.1", "192.0.2.2", "::ffff:192.0.2.1", "2001:db8::1", "2001:db8:0:0::1", "2001:db8::2", "a:b",
	} {
		expected := false
		for _, file := range l.certificateFiles {
			expected = expected || file.Load().Leaf.VerifyHostname(host) == nil
		}
		expect.Equal(t, fmt.Sprintf("coversHost(%q)", host), l.coversHost(host), expected)
	}
}

// VerifyHostname allocates, so this test fails if coversHost checks each certificate instead of using
// the index.
func TestCoversHost_DoesNotAllocate(t *testing.T) {
	l := loadFileListener(t, "a.test", "b.test", "*.c.test")
	for _, host := range []string{"b.test", "www.c.test", "unknown.test"} {
		expect.Equal(t, "allocations for "+host, testing.AllocsPerRun(100, func() { l.coversHost(host) }), 0)
	}
}
