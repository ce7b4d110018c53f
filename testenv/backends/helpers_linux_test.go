package backends

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// runOnEachBackend runs test in parallel for each back end.
func runOnEachBackend(t *testing.T, test func(*testing.T, config.IO)) {
	for _, backend := range []config.IO{config.IOEpoll, config.IOUring} {
		t.Run(string(backend), func(t *testing.T) {
			if backend == config.IOUring {
				testenv.RequireIOUring(t)
			}
			t.Parallel()
			test(t, backend)
		})
	}
}

// A gateway has a config in which only the key "io" changes.
type gateway struct {
	*fixture.TLSGateway
	snippet string
}

func installGateway(t *testing.T) *gateway { return &gateway{TLSGateway: fixture.InstallTLS(t)} }

// startWithSample starts a gateway whose only upstream is the sample application.
func startWithSample(t *testing.T, setting config.IO, options ...testenv.Option) *gateway {
	t.Helper()
	g := installGateway(t)
	g.startWithConfig(setting, testenv.FormatAppPool(testenv.ServeSample(t, "app").Addr), options...)
	return g
}

func (g *gateway) startWithConfig(setting config.IO, snippet string, options ...testenv.Option) {
	g.T.Helper()
	g.snippet = snippet
	g.setIO(setting)
	g.Start(options...)
}

func (g *gateway) setIO(setting config.IO) {
	g.T.Helper()
	g.Configure(fmt.Sprintf("io: %s\nlog: {format: json, access: false}\n%s", setting, g.snippet))
}

// upgradeTo returns when a generation on backend has taken over every connection.
func (g *gateway) upgradeTo(backend config.IO) {
	g.T.Helper()
	g.setIO(backend)
	_, err := g.NewAdminClient().Upgrade(fixture.NewContext(g.T), false)
	expect.NoError(g.T, err)
	g.WaitForOneGeneration()
	expect.Equal(g.T, "the back end", g.getServingIO(), drain.IOStatus{Backend: string(backend), Reason: "configured"})
}

func (g *gateway) getServingIO() drain.IOStatus {
	g.T.Helper()
	generations := g.GetStatus().Generations
	return generations[len(generations)-1].IO
}

func (g *gateway) expectServing() {
	g.T.Helper()
	expect.Equal(g.T, "the status of a request", g.Get("/").Status, 200)
}

// formatBlock returns size bytes that identify index. size must be a multiple of 16.
func formatBlock(index, size int) string {
	return strings.Repeat(fmt.Sprintf("%15d\n", index), size/16)
}

func verifyBlock(actual []byte, index, size int) error {
	if string(actual) != formatBlock(index, size) {
		return fmt.Errorf("block %d differs; received %d of %d bytes: %.48q", index, len(actual), size, actual)
	}
	return nil
}
