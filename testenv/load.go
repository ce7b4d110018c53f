package testenv

import (
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
)

// Load sends steady traffic through the gateway to sample upstreams. Its clients never retry.
type Load struct {
	*loadgen.Generator
	t testing.TB
}

// StartLoad starts the clients, and returns when each has finished one request.
func (g *Gateway) StartLoad(clients ...loadgen.ClientGroup) *Load {
	g.t.Helper()
	l := &Load{loadgen.Start(g.Addr, clients...), g.t}
	g.t.Cleanup(func() { l.Stop() })
	l.WaitForRequests(1)
	return l
}

// WaitForRequests waits until every client has finished requestCount more requests.
func (l *Load) WaitForRequests(requestCount int) {
	l.t.Helper()
	WaitUntil(l.t, fmt.Sprintf("every client to finish %d more requests", requestCount), l.WatchProgress(requestCount))
}

// ExpectNoFailures stops the load, logs and returns its results, and fails the test if a request
// failed.
func (l *Load) ExpectNoFailures() loadgen.Results {
	l.t.Helper()
	results := l.Stop()
	l.t.Log(results)
	if len(results.FilterFailed()) > 0 {
		l.t.Fail()
	}
	return results
}
