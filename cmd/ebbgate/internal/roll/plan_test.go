package roll

import (
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

// newUpstream returns the status of an upstream of the pool member memberHost. memberHost differs from
// host if the member is a DNS name.
func newUpstream(memberHost, host string, state upstream.State) upstream.Status {
	return upstream.Status{Member: newAddress(memberHost), Address: newAddress(host), State: state}
}

func TestPlanRoll_HostNameWithSeveralAddresses(t *testing.T) {
	status := admin.Status{Pools: []upstream.PoolStatus{{Name: testPool, Upstreams: []upstream.Status{
		newUpstream("ready", "10.0.0.1", upstream.StateReady),
		newUpstream("ready", "10.0.0.2", upstream.StateReady),
		newUpstream("partly-drained", "10.0.0.3", upstream.StateDrained),
		newUpstream("partly-drained", "10.0.0.4", upstream.StateReady),
		newUpstream("drained", "10.0.0.5", upstream.StateDraining),
		newUpstream("drained", "10.0.0.6", upstream.StateDrained),
		newUpstream("failing", "10.0.0.7", upstream.StateFailing),
	}}}}
	members, skipped, err := planRoll(status, testPool)
	expect.NoError(t, err)
	expect.Equal(t, "members", formatHosts(members), "failing ready partly-drained")
	expect.Equal(t, "skipped", formatHosts(skipped), "drained")
}

func TestListPoolsWithoutSpare_ChecksEveryPool(t *testing.T) {
	inBatch := newUpstream("10.0.0.1", "10.0.0.1", upstream.StateReady)
	status := admin.Status{Pools: []upstream.PoolStatus{
		{Name: "single", Upstreams: []upstream.Status{inBatch}},
		{Name: "with-spare", Upstreams: []upstream.Status{inBatch, newUpstream("b", "b", upstream.StateReady)}},
		{Name: "spare-drained", Upstreams: []upstream.Status{inBatch, newUpstream("c", "c", upstream.StateDrained)}},
		{Name: "by-name", Upstreams: []upstream.Status{newUpstream("alias", "10.0.0.1", upstream.StateReady)}},
		{Name: "unrelated", Upstreams: []upstream.Status{newUpstream("c", "c", upstream.StateDrained)}},
	}}
	pools := listPoolsWithoutSpare(status, []config.Address{inBatch.Member})
	expect.Equal(t, "pools", strings.Join(pools, " "), "single spare-drained by-name")
}
