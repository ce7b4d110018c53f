// Package https_test tests TLS on the real binary: certificates from files, ACME and the local CA,
// client certificates, session resumption, and https upstreams.
package https_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// httpsFixture is a gateway with a TLS listener on Addr and a plaintext listener on
// plainAddr. Its upstream returns each request header with the prefix "Got-".
type httpsFixture struct {
	*fixture.Gateway
	plainAddr  string
	poolConfig string
}

func newFixture(t *testing.T) *httpsFixture {
	t.Helper()
	t.Parallel()
	echo := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, values := range r.Header {
			w.Header()["Got-"+name] = values
		}
	}))
	return &httpsFixture{fixture.Install(t, ""), testenv.ReserveAddr(t), testenv.FormatAppPool(echo.Addr)}
}

// configure writes the config. tlsKeys go in the listener's tls section, and extraLines at the top
// level.
func (f *httpsFixture) configure(tlsKeys string, extraLines ...string) {
	f.T.Helper()
	listeners := fmt.Sprintf("listeners: [{name: secure, address: %q, tls: {%s}}, {name: plain, address: %q}]\n", f.Addr, tlsKeys, f.plainAddr)
	if strings.Contains(tlsKeys, "client_ca") && !strings.Contains(strings.Join(extraLines, "\n"), "routes:") {
		extraLines = append(extraLines, "routes: [{listeners: [secure, plain], pool: app}]")
	}
	f.WriteConfig(listeners + f.poolConfig + strings.Join(extraLines, "\n"))
}

func (f *httpsFixture) start(tlsKeys string, extraLines ...string) {
	f.T.Helper()
	f.configure(tlsKeys, extraLines...)
	f.Start()
}

// sendPlaintextGet sends a GET to the plaintext listener.
func (f *httpsFixture) sendPlaintextGet(host, target string, headers ...string) *testenv.Response {
	f.T.Helper()
	return fixture.SendGet(testenv.Dial(f.T, f.plainAddr), host, target, headers...)
}
