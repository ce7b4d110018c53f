// Package protocol_test runs the real binary between a scripted client and a scripted
// upstream, and checks that it forwards HTTP/1 messages, tunnels and TCP correctly.
package protocol_test

import (
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// In these heads, "|" stands for CRLF. See fixture.ExpandCRLF.
const (
	getRequest        = "GET / HTTP/1.1|Host: app|"
	chunkedOKResponse = "HTTP/1.1 200 OK|Transfer-Encoding: chunked|"
)

// startGateway marks the test as parallel. It returns a gateway, its scripted upstream and a connected client.
func startGateway(t *testing.T, config ...string) (*testenv.Gateway, *testenv.Origin, *testenv.Client) {
	t.Helper()
	t.Parallel()
	gateway, origin := fixture.StartWithOrigin(t, strings.Join(config, "\n"))
	return gateway.Gateway, origin, gateway.Dial()
}
