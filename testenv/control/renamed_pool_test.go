package control_test

import (
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func formatOnePool(name, addr string) string {
	return fmt.Sprintf("routes: [{pool: %s}]\npools: {%[1]s: {upstreams: [%q]}}\n", name, addr)
}

// startGatewayAndDeploy starts a gateway whose config file lists upstream "a" in pool app, and deploys
// upstream "b".
func startGatewayAndDeploy(t *testing.T) (g *fixture.Gateway, a, b string) {
	t.Parallel()
	g, serverA, serverB := startWithSpareUpstream(t)
	g.MustRun("deploy", "app", serverB.Addr)
	return g, serverA.Addr, serverB.Addr
}

func restartGateway(g *fixture.Gateway) {
	g.Stop()
	g.Start()
}

func TestPoolRename_IsRejectedUntilFileMatchesDeploy(t *testing.T) {
	g, a, b := startGatewayAndDeploy(t)
	g.WriteConfig(formatOnePool("web", a))
	expect.Contains(t, g.StartCommand("reload").ExpectExit(1).Stderr, `"app"`, `"web"`, a, b, "--force")
	expectServedBy(g, "b")
	g.WriteConfig(formatOnePool("web", b))
	g.Upgrade()
	expectServedBy(g, "b")
}

func TestPoolRename_ForceUsesFileUpstreams(t *testing.T) {
	g, a, _ := startGatewayAndDeploy(t)
	g.WriteConfig(formatOnePool("web", a))
	g.MustRun("upgrade", "--force")
	g.WaitForLog("replace those set through the API", "web")
	g.Upgrade()
	restartGateway(g)
	expectServedBy(g, "a")
}

func TestPoolRename_ColdStartKeepsMembers(t *testing.T) {
	g, a, _ := startGatewayAndDeploy(t)
	g.WriteConfig(formatOnePool("web", a))
	restartGateway(g)
	expectServedBy(g, "b")
	g.MustRun("rollback", "web")
	expectServedBy(g, "a")
}

func TestPoolDeletion_DoesNotRestoreOldUpstreams(t *testing.T) {
	g, a, b := startGatewayAndDeploy(t)
	g.WriteConfig(formatOnePool("other", testenv.ServeSample(t, "c").Addr))
	g.Upgrade()
	for _, name := range []string{"web", "app"} {
		g.WriteConfig(formatOnePool(name, a))
		expect.Contains(t, g.StartCommand("reload").ExpectExit(1).Stderr, a, b)
	}
	restartGateway(g)
	expectServedBy(g, "b")
}

func TestPoolDeletion_WithSharedUpstreamIsNotRename(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a").Addr, testenv.ServeSample(t, "b").Addr
	g := fixture.Start(t, formatTwoPools(a, a))
	g.MustRun("add", "app", b)
	g.WriteConfig(formatOnePool("api", a))
	g.Upgrade()
	g.Upgrade()
	expectServedBy(g, "a")
}

func TestPoolRename_IsRejectedWhilePaused(t *testing.T) {
	t.Parallel()
	g, a, _ := startWithSpareUpstream(t)
	g.MustRun("pause", "app")
	g.WriteConfig(formatOnePool("web", a.Addr))
	g.ExpectCommandError(1, `pool "app" is paused`, "reload")
}

func TestPoolRename_OfEmptyPoolIsDetectedOnlyWithinOneReload(t *testing.T) {
	t.Parallel()
	formatEmptyPool := func(name string) string { return fmt.Sprintf("routes: [{pool: %s}]\npools: {%[1]s: {}}\n", name) }
	a := testenv.ServeSample(t, "a").Addr
	g := fixture.Start(t, formatEmptyPool("app"))
	g.MustRun("deploy", "app", a)
	g.WriteConfig(formatEmptyPool("web"))
	expect.Contains(t, g.StartCommand("reload").ExpectExit(1).Stderr, `"app"`, `"web"`, a)

	g.WriteConfig(formatOnePool("other", testenv.ServeSample(t, "b").Addr))
	g.Upgrade()
	g.WriteConfig(formatEmptyPool("web"))
	g.Upgrade()
}
