package edgetls

import (
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// Load does not use the network, so this test sends nothing to the default CA.
func TestLoad_DefaultCAHasNoTestCA(t *testing.T) {
	settings := &config.ListenerTLS{ACME: &config.ACME{CA: config.LetsEncrypt, Hosts: []string{"shop.example"}}}
	m, err := Load(&config.Config{StateDir: t.TempDir(), Listeners: []config.Listener{{Address: "127.0.0.1:443", TLS: settings}}}, hclog.NewNullLogger())
	expect.NoError(t, err)
	expect.Equal(t, "TestCA", m.GetListener("127.0.0.1:443").acme.issuer.TestCA, "")
}
