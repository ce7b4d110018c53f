package discovery

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// foreignACL lets anyone change a node's ACL, but lets only the user "other" read the node.
var foreignACL = append(zk.DigestACL(zk.PermRead, "other", "secret"), zk.WorldACL(zk.PermAdmin)...)

func (z *zooKeeper) testDeniedChild(t *testing.T) {
	open, denied, later := testenv.ReserveAddr(t), testenv.ReserveAddr(t), testenv.ReserveAddr(t)
	z.registerService(t, "/denied")
	_, err := z.conn.Create("/denied/foreign", formatCuratorInstance(denied, "UP"), 0, foreignACL)
	expect.NoError(t, err)
	gateway := fixture.Start(t, z.formatConfig("/denied", ""))
	waitForDiscoveryError(t, gateway, "not authenticated") // reported while no child is readable

	z.createNode(t, "/denied/open", formatCuratorInstance(open, "UP"))
	waitForStates(t, gateway, newReadyStates(open))
	z.createNode(t, "/denied/later", formatCuratorInstance(later, "UP"))
	waitForStates(t, gateway, newReadyStates(open, later))
	waitForDiscoveryError(t, gateway, "")
	expect.Equal(t, "warnings", len(gateway.FindLogLines("ignoring a node", "/denied/foreign")), 1)

	_, err = z.conn.SetACL("/denied/foreign", openACL, -1)
	expect.NoError(t, err)
	expect.NoError(t, z.conn.Delete("/denied/later", -1))
	waitForStates(t, gateway, newReadyStates(open, denied))
}

func (z *zooKeeper) testSharedSession(t *testing.T) {
	const poolCount = 70 // more than maxClientCnxns
	first, second := testenv.ReserveAddr(t), testenv.ReserveAddr(t)
	z.registerService(t, "/shared")
	_, err := z.conn.Create("/shared/denied", nil, 0, foreignACL)
	expect.NoError(t, err)
	formatPool := func(name, node string) string {
		return fmt.Sprintf("  %s: {discover: {zookeeper: {servers: [%q], path: /shared/%s}}}\n", name, z.addr, node)
	}
	config := "pools:\n" + formatPool("app", "denied")
	for i := range poolCount {
		node := fmt.Sprint(i / 2) // two pools watch each node
		if i%2 == 0 {
			z.registerService(t, "/shared/"+node, first)
		}
		config += formatPool(fmt.Sprint("pool", i), node)
	}
	gateway := fixture.Start(t, config)
	waitForUpstreams := func(expected int) {
		t.Helper()
		testenv.WaitUntil(t, fmt.Sprint(expected, " upstreams in all pools together"), func() bool {
			count := 0
			for _, pool := range gateway.GetStatus().Pools {
				count += len(pool.Upstreams)
			}
			return count == expected
		})
	}
	waitForUpstreams(poolCount)
	waitForDiscoveryError(t, gateway, "not authenticated")
	gateway.Upgrade()
	for i := range poolCount / 2 {
		z.createNode(t, fmt.Sprintf("/shared/%d/second", i), formatCuratorInstance(second, "UP"))
	}
	waitForUpstreams(2 * poolCount)
	testenv.WaitUntil(t, "one session for the gateway and one for the test", func() bool { return strings.Count(z.sendCommand("cons"), "sid=") == 2 })
}

func (z *zooKeeper) testMissingPath(t *testing.T) {
	monitorAddr := testenv.ReserveAddr(t)
	gateway := fixture.Start(t, z.formatConfig("/missing", "")+fmt.Sprintf("monitor: {address: %q}", monitorAddr))
	waitForDiscoveryError(t, gateway, "/missing does not exist")
	expect.Equal(t, "/readyz without the node", getReadyzStatus(t, monitorAddr), http.StatusOK)
	z.registerService(t, "/missing")
	waitForDiscoveryError(t, gateway, "")
	expect.Equal(t, "/readyz with an empty node", getReadyzStatus(t, monitorAddr), http.StatusOK)
	expect.NoError(t, z.conn.Delete("/missing", -1))
	waitForDiscoveryError(t, gateway, "/missing does not exist")
	expect.Equal(t, "/readyz after the node's deletion", getReadyzStatus(t, monitorAddr), http.StatusOK)
}
