package pools

import (
	"net/http"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// reloadableGateway is a gateway in FIPS mode, whose TLS connections stay in the
// generation that accepted them.
type reloadableGateway struct{ *fixture.TLSGateway }

func startReloadableGateway(t *testing.T, snippet string) reloadableGateway {
	t.Helper()
	return reloadableGateway{fixture.StartFIPS(t, snippet)}
}

// startWithBlueUpstream starts a gateway whose pool "app" has one sample upstream, named
// "blue". It returns that upstream's address and a connection to the first generation.
func startWithBlueUpstream(t *testing.T) (gateway reloadableGateway, blueAddr string, client *testenv.Client) {
	t.Helper()
	blueAddr = testenv.ServeSample(t, "blue").Addr
	gateway = startReloadableGateway(t, testenv.FormatAppPool(blueAddr))
	return gateway, blueAddr, gateway.dialServingGeneration()
}

// reloadConfig returns when every older generation has reported to the new one.
func (g reloadableGateway) reloadConfig(snippet string) {
	g.T.Helper()
	g.Configure(snippet)
	g.Upgrade()
	g.waitForReports()
}

func (g reloadableGateway) waitForReports() {
	g.T.Helper()
	testenv.WaitUntil(g.T, "every generation to report", func() bool {
		result := g.Run("status", "--json")
		return result.ExitCode == 0 && !strings.Contains(result.Stdout, `"silent"`)
	})
}

// dialServingGeneration returns a keep-alive connection that has received one response.
// It uses TLS, so it stays in the current generation after an upgrade.
func (g reloadableGateway) dialServingGeneration() *testenv.Client {
	g.T.Helper()
	client := g.DialTLS12()
	client.SendRequest(http.MethodGet, "/", "")
	client.ExpectStatus(http.StatusOK)
	return client
}

func expectResponseFromUpstream(t *testing.T, client *testenv.Client, expectedUpstream string) {
	t.Helper()
	expect.Equal(t, "upstream", fixture.DecodeUpstreamName(t, client.ReadResponse()), expectedUpstream)
}

func expectServedBy(t *testing.T, client *testenv.Client, expectedUpstream string) {
	t.Helper()
	client.SendRequest(http.MethodPost, "/", "body")
	expectResponseFromUpstream(t, client, expectedUpstream)
}
