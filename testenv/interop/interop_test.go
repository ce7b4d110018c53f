// Package interop tests the real binary against third-party implementations: conformance suites,
// grpc-go, command-line clients and a browser.
package interop

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
)

// interopGateway is a gateway with one listener. It uses TLS unless ca is nil.
type interopGateway struct {
	*testenv.Gateway
	ca *testenv.CA
}

// transportMode is how HTTP/2 is negotiated: by prior knowledge in plaintext, or by ALPN.
type transportMode string

const (
	modeH2C transportMode = "h2c"
	modeTLS transportMode = "TLS"
)

func forEachMode(t *testing.T, test func(*testing.T, transportMode)) {
	t.Parallel()
	for _, mode := range []transportMode{modeH2C, modeTLS} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			test(t, mode)
		})
	}
}

func (mode transportMode) startGateway(t *testing.T, config string, options ...testenv.Option) interopGateway {
	if mode == modeH2C {
		return interopGateway{testenv.Start(t, config, options...), nil}
	}
	gateway, ca := testenv.StartTLS(t, config, options...)
	return interopGateway{gateway, ca}
}

func (g interopGateway) getScheme() string {
	if g.ca == nil {
		return "http"
	}
	return "https"
}

// dial opens a connection for HTTP/2 to addr, which is the gateway or a relay to it.
func (g interopGateway) dial(addr string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: testenv.DefaultTimeout}
	if g.ca == nil {
		return dialer.Dial("tcp", addr)
	}
	return tls.DialWithDialer(dialer, "tcp", addr, g.ca.NewClientConfig("app", "h2"))
}
