//go:build linux

package handover

import (
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestFailedUpgrade_KeepsMembersAndHealthChecks(t *testing.T) {
	f := installWithFailpoints(t)
	blue := testenv.ServeSample(t, "blue")
	f.startWithConfig(testenv.FormatAppPool(blue.Addr))
	f.Configure(testenv.FormatAppPool(testenv.ServeSample(t, "green").Addr))
	activeFailpoint := f.enableFailpoint("ready")
	upgrade := f.StartCommand("upgrade")
	killProcess(t, activeFailpoint.waitForProcess())
	upgrade.ExpectExit(1)

	f.MustRun("drain", blue.Addr, "--force")
	f.MustRun("undrain", blue.Addr)
	expect.Contains(t, f.Get("/").Body, `"blue"`)
	testenv.WaitUntil(t, "an idle upstream connection", func() bool { return f.GetStatus().Pools[0].Upstreams[0].Idle == 1 })
}
