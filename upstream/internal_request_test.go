package upstream

import (
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestBeginInternalRequest_IsExcludedFromCanary(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startCanaryFixture(t)
		client := f.acquireNew()
		var internal Lease
		BeginInternalRequest(&internal, client.Upstream(), nil)
		expect.NoError(t, internal.Acquire(time.Now()))
		client.respond(200)
		internal.Release(time.Now(), Result{Outcome: NotUpstreamError})
		sample := f.getSamples().New
		expect.Equal(t, "StartedCount", sample.StartedCount, 1)
		expect.Equal(t, "the number of latencies", sample.Latency.Count(), 1)
	})
}
