package discovery

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

// formatSlice returns the YAML of a Service's only EndpointSlice. The slice has the same name as the
// Service.
func formatSlice(service, endpoints string) string {
	return fmt.Sprintf("apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\naddressType: IPv4\n"+
		"metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}}\nports: [{port: 4000}]\nendpoints: [%s]", service, endpoints)
}

func (c *cluster) testMissingService(t *testing.T, podEnv testenv.Option) {
	monitorAddr := testenv.ReserveAddr(t)
	gateway := fixture.Start(t, formatDiscoverPool("kubernetes: {service: wbe}")+fmt.Sprintf("monitor: {address: %q}", monitorAddr), podEnv)
	expect.Equal(t, "/readyz without the Service", getReadyzStatus(t, monitorAddr), http.StatusServiceUnavailable)
	waitForDiscoveryError(t, gateway, `no EndpointSlice of the Service "wbe" in the namespace "shop"`)

	c.mustSendRequest(t, http.MethodPost, slicesPath, formatSlice("wbe", ""))
	waitForDiscoveryError(t, gateway, "")
	expect.Equal(t, "/readyz with a Service that has no pods", getReadyzStatus(t, monitorAddr), http.StatusOK)
}

func (c *cluster) testTerminatingPod(t *testing.T, podEnv testenv.Option) {
	const drainTimeout = 50 * time.Millisecond
	arrived, release := make(chan struct{}), make(chan struct{})
	old := testenv.ServeAt(t, podNetwork+"201:4000", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(arrived)
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}))
	next := testenv.ServeAt(t, podNetwork+"202:4000", sampleapp.App{Name: "next"})
	formatEndpoint := func(host int, conditions string) string {
		return fmt.Sprintf("{addresses: [%s%d], conditions: %s},", podNetwork, host, conditions)
	}
	publish := func(endpoints string) {
		c.mustSendRequest(t, http.MethodPut, slicesPath+"/slow", formatSlice("slow", endpoints))
	}
	c.mustSendRequest(t, http.MethodPost, slicesPath, formatSlice("slow", formatEndpoint(201, podRunning)))
	gateway := fixture.Start(t, formatDiscoverPool("kubernetes: {service: slow}")+fmt.Sprintf("pool_defaults: {drain_timeout: %v}", drainTimeout), podEnv)
	client := gateway.Dial()
	client.SendRequest(http.MethodPost, "/", "")
	select {
	case <-arrived:
	case <-time.After(testenv.DefaultTimeout):
		t.Fatal("the request did not reach the pod")
	}

	publish(formatEndpoint(201, podStopped) + formatEndpoint(202, podRunning))
	waitForStates(t, gateway, statesByAddress{old.Addr: upstream.StateDraining, next.Addr: upstream.StateReady})
	testenv.WaitUntil(t, "drain_timeout to pass", func() bool {
		return time.Since(gateway.GetPool().Upstreams[0].Since) > 10*drainTimeout
	})
	close(release)
	client.ExpectStatus(http.StatusOK)

	// When the Service is scaled to zero, empty_grace does not keep the terminating address.
	publish(formatEndpoint(202, podTerminating))
	waitForStates(t, gateway, statesByAddress{next.Addr: upstream.StateLeaving})
	publish("")
	waitForStates(t, gateway, statesByAddress{})
}
