package usage

import (
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

// Tests with real servers cannot cover this case. They use loopback addresses, which
// sets.NormalizeAddress already maps to one server.
func TestFindUsages_OtherAddressFamily(t *testing.T) {
	member := config.Address{Host: "app.example", Port: 80}
	ipv4, ipv6 := config.Address{Host: "192.0.2.1", Port: 80}, config.Address{Host: "2001:db8::1", Port: 80}
	for ipv6State, expectedCount := range map[upstream.State]int{
		upstream.StateReady: 1, upstream.StateFailing: 1, upstream.StateDrained: 0, upstream.StateUnreachable: 0, upstream.StateChecking: 0,
	} {
		pools := []upstream.PoolStatus{{Name: "app", Upstreams: []upstream.Status{
			{Address: ipv4, Member: member, State: upstream.StateDrained}, {Address: ipv6, Member: member, State: ipv6State},
		}}}
		usages := NewIndex(nil, pools, nil, new(SocketPathCache)).FindUsages(drain.Order{Target: upstream.TargetOf(ipv4)}, nil)
		expect.Len(t, "the usages with IPv6 "+string(ipv6State), usages, expectedCount)
	}
}

func TestFindUsages_LimitKeepsOneUsageInOwnPool(t *testing.T) {
	index, server := Index{activeUsages: usageMap{}}, config.Address{Host: "192.0.2.1", Port: 80}
	for _, pool := range []string{"api", "app"} {
		for i := range 100 {
			index.insertUsage(index.activeUsages, drain.Usage{Pool: pool, Upstream: config.Address{Host: fmt.Sprint("alias", i), Port: 80}}, server)
		}
	}
	usages := index.FindUsages(drain.Order{Pool: "app", Target: upstream.TargetOf(server)}, nil)
	expect.Len(t, "the usages", usages, maxUsageCount+1)
	expect.Equal(t, "the last usage's pool", usages[maxUsageCount].Pool, "app")
}
