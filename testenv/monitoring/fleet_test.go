package monitoring

import (
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestDashboard_ShowsEveryFleetMember(t *testing.T) {
	t.Parallel()
	etcd, app := testenv.StartEtcd(t), testenv.ServeSample(t, "a")
	formatMemberConfig := func(name string) string {
		return testenv.FormatAppPool(app.Addr) + fmt.Sprintf("fleet: {etcd: [%q], name: edge, member: %s, lease: 2s}", etcd.URL, name)
	}
	other := fixture.Start(t, formatMemberConfig("paris"))
	_, origin := startWithDashboard(t, formatMemberConfig("oslo"))
	page := openDashboard(t, origin)
	page.waitForText("#members li:first-child", "this gateway")
	page.waitForText("#members li:last-child", "paris")
	other.Kill()
	page.waitForText("#members li:last-child", "silent")
	etcd.Stop()
	page.waitForText(".notice", "The fleet is unreachable")
}
