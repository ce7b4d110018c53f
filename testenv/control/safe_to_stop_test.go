package control_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

// startDNSServer serves records in zone file syntax, and returns the config that uses the server.
func startDNSServer(t *testing.T, records ...string) string {
	t.Helper()
	return fmt.Sprintf("\ndns: {servers: [%s]}\n", fixture.StartDNSServer(t, records...).Addr)
}

func formatTwoPools(appAddr, apiAddr string) string {
	return fmt.Sprintf("routes: [{pool: app}, {path: /api, pool: api}]\npools: {app: {upstreams: [%q]}, api: {upstreams: [%q]}}\n", appAddr, apiAddr)
}

func TestDeploy_Exits4WhileAnotherPoolUsesOldServer(t *testing.T) {
	t.Parallel()
	for _, hosts := range [][2]string{
		{"127.0.0.1", "127.0.0.1"}, {"127.0.0.1", "localhost"}, {"localhost", "127.0.0.1"},
		{"127.0.0.1", "h2c://127.0.0.1"}, {"127.0.0.1", "old.test"}, {"old.test", "127.0.0.1"}, {"old.test", "alias.test"},
	} {
		t.Run(fmt.Sprint(hosts), func(t *testing.T) {
			t.Parallel()
			port := fixture.ExtractPort(testenv.ServeSample(t, "a").Addr)
			appAddr, apiAddr, newAddr := hosts[0]+":"+port, hosts[1]+":"+port, testenv.ServeSample(t, "b").Addr
			g := fixture.Start(t, formatTwoPools(appAddr, apiAddr)+startDNSServer(t, "old.test. A 127.0.0.1", "alias.test. A 127.0.0.1"))

			result := g.ExpectCommandError(4, "not known to be safe to stop", "deploy", "app", newAddr, "--allow-cut")
			expect.Contains(t, result.Stdout, appAddr+` is still used by pool "api"`)
			expectServedBy(g, "b")
			repeated := expect.DecodeJSON[drain.DeployProgress](t, g.StartCommand("deploy", "app", newAddr, "--json").ExpectExit(4).Stdout)
			expect.False(t, "safe_to_stop", repeated.SafeToStop)
			expect.Equal(t, "the pool in used_by", repeated.UsedBy[0].Pool, "api")

			g.MustRun("drain", "--force", apiAddr)
			expect.True(t, "safe_to_stop in status", g.GetStatus().Deploys[0].SafeToStop)
			g.MustRun("deploy", "app", newAddr)
		})
	}
}

func TestDeploy_ToAliasOfSameServerExits4(t *testing.T) {
	t.Parallel()
	g, a, _ := startWithSpareUpstream(t)
	alias := strings.Replace(a.Addr, "127.0.0.1", "localhost", 1)
	expect.Contains(t, g.StartCommand("deploy", "app", alias).ExpectExit(4).Stdout, `still used by pool "app" as `+alias)
}

func TestDeploy_Exits4WhileOlderGenerationUsesOldServer(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g := fixture.StartFIPS(t, formatTwoPools(origin.Addr, origin.Addr))
	request := startImmovableRequest(g, origin, "/api")
	g.Configure(testenv.FormatAppPool(origin.Addr))
	g.Upgrade()
	newAddr := testenv.ServeSample(t, "b").Addr
	expect.Contains(t, g.StartCommand("deploy", "app", newAddr).ExpectExit(4).Stdout, `still used by pool "api" in generation 1`)
	request.Finish()
}

func TestRemove_ReportsPoolsThatStillUseServer(t *testing.T) {
	t.Parallel()
	directory := testenv.TempDir(t)
	socket, link := filepath.Join(directory, "app.sock"), filepath.Join(directory, "link.sock")
	fixture.WriteFile(t, socket, "")
	expect.NoError(t, os.Symlink(socket, link))
	g := fixture.Start(t, formatTwoPools("unix:"+socket, "unix:"+link))

	expect.Contains(t, g.MustRun("remove", "app", "unix:"+socket, "--force").Stdout, `still used by pool "api" as unix:`+link)
	removal := g.GetStatus().Orders[0]
	expect.True(t, "done", removal.Done)
	expect.False(t, "safe_to_stop", removal.SafeToStop)
	expect.Len(t, `the log lines with "is drained"`, g.FindLogLines("is drained"), 0)
}

func TestDrain_OfOneFamilyOfDualStackNameExits4(t *testing.T) {
	t.Parallel()
	a := testenv.ServeSample(t, "a")
	port := fixture.ExtractPort(a.Addr)
	g := fixture.Start(t, formatTwoPools(a.Addr, "dual.test:"+port)+startDNSServer(t, "dual.test. A 127.0.0.1", "dual.test. AAAA ::1"))

	marker := filepath.Join(g.Dir, "restarted")
	g.ExpectCommandError(4, `still used by pool "api" as dual.test`, "roll", "app", "--", "touch", marker)
	expect.NoFile(t, marker)
	g.ExpectCommandError(4, "drain dual.test:"+port+" too", "drain", a.Addr)
	g.MustRun("drain", "--force", a.Addr, "[::1]:"+port)
}

func TestDrain_CompletionIsLoggedOnceForAllGenerations(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g := fixture.StartFIPS(t, testenv.FormatAppPool(origin.Addr))
	request := startImmovableRequest(g, origin, "/")
	g.Upgrade()
	expectCompletionCount := func(expected int) {
		t.Helper()
		expect.Equal(t, `the count of events with "is drained"`, strings.Count(g.MustRun("events").Stdout, "is drained"), expected)
		expect.Len(t, `the log lines with "is drained"`, g.FindLogLines("is drained"), expected)
	}

	command := g.StartDrain(origin.Addr)
	command.WaitForLog("1 in flight") // an older generation applies the drain asynchronously
	g.ExpectDrainPending(origin.Addr)
	expectCompletionCount(0)
	request.Respond(http.StatusOK, "")
	fixture.ExpectDrained(t, command, 0, drain.Outcome{Finished: 1})
	g.WaitForLog("is drained")
	g.Upgrade()
	g.MustRun("drain", origin.Addr)
	expectCompletionCount(1)
}

func TestDrain_IgnoresUnreachableAddressFamily(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b")
	port := fixture.ExtractPort(a.Addr)
	g := fixture.Start(t, fmt.Sprintf("pools: {app: {upstreams: [%q, %q], health: {path: /}}}", "dual.test:"+port, b.Addr)+
		startDNSServer(t, "dual.test. A 127.0.0.1", "dual.test. AAAA ::1"))
	expectServedBy(g, "a", "b")
	testenv.WaitUntil(t, "a failed dial of the IPv6 address", func() bool {
		return slices.Contains([]upstream.State{upstream.StateUnreachable, upstream.StateChecking}, g.GetUpstream("[::1]:"+port).State)
	})
	g.MustRun("drain", a.Addr)
}

// This test simulates a hosting platform, which serves many applications at one address and selects
// one by SNI.
func TestDeploy_BetweenTLSVirtualHostsExits4OnlyWithSameServerName(t *testing.T) {
	t.Parallel()
	ca, server := testenv.NewCA(t), httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.TLS = ca.Issue("blue.test", "green.test").NewServerConfig()
	server.StartTLS()
	t.Cleanup(server.Close)
	port := fixture.ExtractPort(server.Listener.Addr().String())
	for tlsKeys, exitCode := range map[string]int{"": 0, "server_name: blue.test": 4} {
		g := fixture.Start(t, fmt.Sprintf("pools: {app: {upstreams: [%q], tls: {ca: %q, %s}}}", "https://blue.test:"+port, ca.Path, tlsKeys)+
			startDNSServer(t, "blue.test. A 127.0.0.1", "green.test. A 127.0.0.1"))
		expect.Equal(t, "the status", g.Get("/").Status, http.StatusOK)
		g.StartCommand("deploy", "app", "https://green.test:"+port).ExpectExit(exitCode)
	}
}
