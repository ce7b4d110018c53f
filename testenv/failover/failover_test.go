// Package failover tests the real binary with upstreams that crash, restart, change
// address or return errors. The clients in these tests never retry.
package failover

import (
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

var (
	idempotentMethods    = []string{"GET", "OPTIONS", "PUT", "DELETE"}
	nonIdempotentMethods = []string{"POST", "PATCH", "LOCK"}
	allMethods           = slices.Concat(idempotentMethods, nonIdempotentMethods)
)

// startGateway starts a gateway with one pool. settings is in YAML flow style.
func startGateway(t *testing.T, settings string, upstreams ...string) *fixture.Gateway {
	t.Helper()
	return fixture.Start(t, testenv.FormatAppPool(upstreams...)+"pool_defaults: {"+settings+"}")
}

// originPair is a gateway with two scripted upstreams and a client.
type originPair struct {
	*fixture.Gateway
	client *testenv.Client
	a, b   *testenv.Origin
}

func startOriginPair(t *testing.T, settings string) originPair {
	t.Helper()
	a, b := testenv.NewOrigin(t), testenv.NewOrigin(t)
	gateway := startGateway(t, settings, a.Addr, b.Addr)
	return originPair{gateway, gateway.Dial(), a, b}
}

// waitForRequest returns the next request, and the origin that did not receive it.
func (p originPair) waitForRequest() (request *testenv.Request, other *testenv.Origin) {
	if request = testenv.WaitForRequestAtAny(p.a, p.b); request.Origin == p.a {
		return request, p.b
	}
	return request, p.a
}

func expectAttemptResults(t *testing.T, gateway *fixture.Gateway, target string, expected ...string) testenv.AccessRecord {
	t.Helper()
	record := gateway.WaitForAccessRecord(target)
	if !slices.Equal(record.Verdicts(), expected) {
		t.Errorf("the access log has %+v, expected the results %q", record.Attempts, expected)
	}
	return record
}

// expectGatewayError expects an error response whose Proxy-Status matches the access log.
func expectGatewayError(t *testing.T, gateway *fixture.Gateway, client *testenv.Client, status int) testenv.AccessRecord {
	t.Helper()
	response := client.ExpectStatus(status)
	id := response.Header("X-Request-Id")
	record := gateway.WaitForAccessRecordMatching("with id "+id, func(a testenv.AccessRecord) bool { return a.ID == id })
	if record.Error == "" || record.Cause == "" || !strings.Contains(response.Header("Proxy-Status"), "error="+record.Error) {
		t.Errorf("Proxy-Status is %q, and the access log has %+v", response.Header("Proxy-Status"), record)
	}
	return record
}

func expectAllReady(t *testing.T, gateway *fixture.Gateway) {
	t.Helper()
	for _, u := range gateway.GetPool().Upstreams {
		if u.State != upstream.StateReady {
			t.Errorf("%v is %s: %s", u.Address, u.State, u.Reason)
		}
	}
}

func expectBody(t *testing.T, request *testenv.Request, expected string) {
	t.Helper()
	expect.EqualBytes(t, "request body at the upstream", request.ReadBody(), expected)
}

// fetchUpstreamName sends a request that must succeed, and returns the name of the sample
// upstream that responded.
func fetchUpstreamName(t *testing.T, client *testenv.Client, method, target string) string {
	t.Helper()
	client.SendRequest(method, target, "")
	return fixture.DecodeUpstreamName(t, client.ReadResponse())
}
