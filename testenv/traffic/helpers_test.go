// Package traffic_test tests the route and listener features of the real binary:
// header rules, redirects, static responses, compression, limits and the PROXY protocol.
package traffic_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// startGateway marks t as parallel. It returns a gateway with one scripted upstream, and a connected client.
func startGateway(t *testing.T, config string) (*fixture.Gateway, *testenv.Origin, *testenv.Client) {
	t.Helper()
	t.Parallel()
	gateway, origin := fixture.StartWithOrigin(t, config)
	return gateway, origin, gateway.Dial()
}

func formatChunk(data string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(data), data) }

// expectFields checks header lines such as "Vary: a". A header without a value must be absent.
func expectFields(t *testing.T, m *testenv.Message, fields ...string) {
	t.Helper()
	for _, field := range fields {
		name, expected, _ := strings.Cut(field, ":")
		if actual := m.HeaderValues(name); strings.Join(actual, ", ") != strings.TrimSpace(expected) || expected == "" && actual != nil {
			t.Fatalf("expected %q in this head:\n%s", field, m.Head)
		}
	}
}
