package fleet_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestDeploy_Exits4UntilDrainIsConfirmed(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.startMember("two", shortLease)
	one.expectCommand(0, "deploy app "+f.c.Addr+" --canary 10 --bake 1h --no-wait")
	one.WaitForDeployPhase(drain.Baking)
	two.Kill()
	for range 2 {
		one.expectCommand(4, "rollback app --allow-cut", "member two may still send requests to ["+f.c.Addr)
	}
	for range 2 {
		one.expectCommand(4, "deploy app "+f.d.Addr, "is unconfirmed: member two")
	}
	expect.Len(t, `the log lines with "is drained"`, one.FindLogLines("is drained"), 0)
	one.expectCommand(0, "fleet forget two")
	one.expectCommand(0, "deploy app "+f.d.Addr+" --json", `"safe_to_stop":true`)
	one.WaitForLog("is drained", f.a.Addr)
}

func TestDeploy_Exits4WhileOtherMemberUsesOldServer(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.installMember("two")
	two.WriteConfig(strings.Replace(f.formatConfig(two, "two"), "pools:\n", fmt.Sprintf("pools:\n  api: {upstreams: [%q]}\n", f.a.Addr), 1) +
		"routes: [{pool: app}, {path: /api, pool: api}]")
	two.Start()
	one.expectCommand(4, "deploy app "+f.c.Addr, f.a.Addr+` is still used by pool "api"`)
}

func TestPoolRename_IsRejectedForDeployedPool(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.startMember("two")
	one.expectCommand(0, "deploy app "+f.c.Addr)
	two.WriteConfig(strings.Replace(f.formatConfig(two, "two"), "  app:", "  web:", 1) + "routes: [{pool: web}]")
	two.expectCommand(1, "reload", `"web"`, f.a.Addr, f.c.Addr)
	two.expectNoTrafficTo(f.a)
}

func TestResume_ReportsExpiredPauseAtAnyMember(t *testing.T) {
	f := newFleet(t)
	one, two := f.startMember("one"), f.startMember("two")
	one.Run("pause", "app", "--max=1ms")
	testenv.WaitUntil(t, "the pause to expire", func() bool { return one.countRequestsTo(f.a) > 0 })
	one.expectCommand(0, "drain "+f.b.Addr) // rewrites the fleet's state
	two.expectCommand(3, "resume app", "had already expired")
	one.expectCommand(0, "resume app")
}

func TestRun_AllowsNewPoolWithAddressOfDeletedPool(t *testing.T) {
	f := newFleet(t)
	one := f.startMember("one")
	one.expectCommand(0, "deploy app "+f.c.Addr)
	renamed := strings.Replace(f.formatConfig(one, "one"), "  app:", "  web:", 1) + "routes: [{pool: web}]"
	one.WriteConfig(strings.NewReplacer(f.a.Addr, f.d.Addr, f.b.Addr, testenv.ReserveAddr(t)).Replace(renamed))
	one.Upgrade()
	one.Stop()
	one.WriteConfig(renamed)
	one.Start()
	one.WaitForLog("replace those set through the API", "web")
}
