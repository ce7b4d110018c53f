package upstream

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
)

// BenchmarkLockHold_Pool measures the two calls for which a request holds Pool.mu, with 64 requests in
// flight on 16 schedulers. It runs on one thread, so it includes no cache-line transfers. It reports the
// median of the batches, which excludes those in which the thread was preempted.
func BenchmarkLockHold_Pool(b *testing.B) {
	const requestCount, schedulerCount = 64, 16
	for _, size := range []int{3, 100, 5000} {
		for _, balance := range []config.Balance{config.LeastRequests, config.ByHash} {
			b.Run(fmt.Sprint(size, " upstreams by ", balance), func(b *testing.B) {
				cfg := &config.Config{Pools: []config.Pool{withBalance(balance, newLargePoolConfig(size))}}
				p, conn := New(cfg, Options{Log: hclog.NewNullLogger()}).pools[0], new(fakeConn)
				var requests [requestCount]request
				var acquireTimes, releaseTimes []time.Duration
				for b.Loop() {
					for i := range requests {
						req := &requests[i]
						req.Begin(p, req)
						if req.schedulerIndex = i % schedulerCount; balance == config.ByHash {
							req.PreferKey(strconv.AppendUint(nil, p.requestCount+uint64(i), 10))
						}
					}
					startTime := time.Now()
					for i := range requests {
						if err := requests[i].Acquire(startTime); err != nil {
							b.Fatal(err)
						}
					}
					acquireTimes = append(acquireTimes, time.Since(startTime))
					for i := range requests {
						requests[i].TakeIdle(startTime, 0)
						requests[i].RecordResponse(200)
					}
					startTime = time.Now()
					for i := range requests {
						requests[i].Release(startTime, Result{Conn: conn})
					}
					releaseTimes = append(releaseTimes, time.Since(startTime))
				}
				for unit, times := range map[string][]time.Duration{"ns/Acquire": acquireTimes, "ns/Release": releaseTimes} {
					slices.Sort(times)
					b.ReportMetric(float64(times[len(times)/2])/requestCount, unit)
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
