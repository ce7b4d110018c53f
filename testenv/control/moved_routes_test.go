package control_test

import (
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const (
	routesToApp = "[{pool: app}]"
	routesToWeb = "[{pool: web}, {path: /legacy, pool: app}]"
)

func formatAppAndWeb(routes, appAddress, webAddress string) string {
	return fmt.Sprintf("routes: %s\npools: {app: {upstreams: [%q]}, web: {upstreams: [%q]}}\n", routes, appAddress, webAddress)
}

func TestRouteMove_ToRemovedAddressRequiresForce(t *testing.T) {
	g, a, b := startGatewayAndDeploy(t)
	for _, appAddress := range []string{a, b} {
		g.WriteConfig(formatAppAndWeb(routesToWeb, appAddress, a))
		expect.Contains(t, g.StartCommand("upgrade").ExpectExit(1).Stderr, `"app"`, `"web"`, a, b, "--force")
		expectServedBy(g, "b")
	}
	g.MustRun("upgrade", "--force")
	g.WaitForLog("replace those set through the API", "web")
	g.Upgrade()
	expectServedBy(g, "a")
}

func TestRouteMove_ToPoolAddedEarlierIsRejected(t *testing.T) {
	t.Parallel()
	g, a, b := startWithSpareUpstream(t)
	g.MustRun("add", "app", b.Addr)
	g.MustRun("remove", "app", a.Addr)
	g.WriteConfig(formatAppAndWeb(routesToApp, a.Addr, a.Addr))
	g.Upgrade()
	g.WriteConfig(formatAppAndWeb(routesToWeb, a.Addr, a.Addr))
	expect.Contains(t, g.StartCommand("upgrade").ExpectExit(1).Stderr, `"web"`, a.Addr)
	expectServedBy(g, "b")
}

func TestNewRoute_MayUseRemovedAddress(t *testing.T) {
	g, a, _ := startGatewayAndDeploy(t)
	g.WriteConfig(formatAppAndWeb("[{pool: app}, {path: /web, pool: web}]", a, a))
	g.Upgrade()
	expectServedBy(g, "b")
	g.WriteConfig(formatAppAndWeb(routesToWeb, a, a)) // pool web already uses the address
	g.Upgrade()
	expectServedBy(g, "a")
}

func TestRouteMove_ToDeployedAddressIsAllowed(t *testing.T) {
	g, a, b := startGatewayAndDeploy(t)
	g.WriteConfig(formatAppAndWeb(routesToWeb, a, b))
	g.Upgrade()
	expectServedBy(g, "b")
}

func TestRouteMove_ToAddressNotSafeToStopIsAllowed(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a").Addr, testenv.ServeSample(t, "b").Addr
	g := fixture.Start(t, formatAppAndWeb(routesToApp, a, a))
	g.StartCommand("deploy", "app", b).ExpectExit(4)
	g.WriteConfig(formatAppAndWeb(routesToWeb, a, a))
	g.Upgrade()
	expectServedBy(g, "a")
}
