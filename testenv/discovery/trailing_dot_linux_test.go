package discovery

import (
	"testing"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestDNS_EachMemberKeepsItsTrailingDot(t *testing.T) {
	t.Parallel()
	if !enterNamespaces(t) {
		return
	}
	mountResolvConf(t)
	fixture.StartDNSServerAt(t, "127.0.0.1:53", "web.test. A 127.0.0.2", "*.cluster.test. A 127.0.0.3")
	testenv.ServeAt(t, absoluteAddr, sampleapp.App{Name: "absolute"})
	testenv.ServeAt(t, wildcardAddr, sampleapp.App{Name: "wildcard"})

	t.Run("after a failed deploy of the host with a dot", func(t *testing.T) {
		gateway := fixture.Start(t, testenv.FormatAppPool("api:3000"))
		result := gateway.Run("deploy", "app", "api.:3001", "--health-timeout", "100ms")
		expect.Equal(t, "the deploy's exit code", result.ExitCode, 1)
		waitForStates(t, gateway, newReadyStates(wildcardAddr))
	})
	t.Run("in a rollback to an address that is no longer in the config", func(t *testing.T) {
		next := testenv.ServeSample(t, "next").Addr
		gateway := fixture.Start(t, testenv.FormatAppPool("web.test.:3000"))
		gateway.MustRun("deploy", "app", next)
		gateway.WriteConfig(testenv.FormatAppPool(next))
		gateway.Upgrade()
		gateway.MustRun("rollback", "app")
		expect.Contains(t, gateway.Get("/").Body, `"absolute"`)
	})
	t.Run("after the config lists an added address", func(t *testing.T) {
		first := testenv.ServeSample(t, "first").Addr
		gateway := fixture.Start(t, testenv.FormatAppPool(first))
		gateway.MustRun("deploy", "app", "web.test.:3000")
		gateway.WriteConfig(testenv.FormatAppPool("web.test:3000"))
		gateway.Upgrade()
		waitForStates(t, gateway, newReadyStates(wildcardAddr))
	})
}
