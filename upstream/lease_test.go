package upstream

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// BenchmarkParallelExchanges shows contention with -cpu and -mutexprofile. Each
// processor keeps several requests in flight, as it does in a gateway.
func BenchmarkParallelExchanges(b *testing.B) {
	for _, size := range []int{3, 100, 5000} {
		b.Run(fmt.Sprint(size, " upstreams"), func(b *testing.B) {
			p := New(&config.Config{Pools: []config.Pool{newLargePoolConfig(size)}}, Options{Log: hclog.NewNullLogger()}).pools[0]
			b.RunParallel(func(pb *testing.PB) {
				var inFlight [16]struct {
					request
					conn Conn
				}
				now := time.Now()
				for i := 0; pb.Next(); i++ {
					req := &inFlight[i%len(inFlight)]
					if req.conn != nil {
						req.RecordResponse(200)
						req.Release(now, Result{Conn: req.conn})
					}
					req.Begin(p, req)
					if err := req.Acquire(now); err != nil {
						b.Error(err)
					}
					if req.conn = req.TakeIdle(now, 0); req.conn == nil {
						req.conn = new(fakeConn)
					}
				}
			})
		})
	}
}

func TestLeaseState_Transitions(t *testing.T) {
	type step struct {
		action   string
		expected leaseState
	}
	actions := map[string]func(*fixture, *request){
		"acquire": func(_ *fixture, req *request) { _ = req.Acquire(time.Now()) }, // the state shows the result
		"cancel":  func(_ *fixture, req *request) { req.CancelWait() },
		"finish":  func(_ *fixture, req *request) { req.respond(200) },
		"exhaust": func(_ *fixture, req *request) { req.release(ResourceExhausted) },
		"drain":   func(f *fixture, _ *request) { f.Apply(newDrainOverrides(a)) },
		"undrain": func(f *fixture, _ *request) { f.Apply(Overrides{}) },
		"backoff": func(*fixture, *request) { time.Sleep(minResourceBackoff) },
		"timeout": func(*fixture, *request) { time.Sleep(10 * time.Second) }, // hold.timeout
	}
	queued := []step{{"drain", leaseIdle}, {"acquire", leaseQueued}}
	granted := slices.Concat(queued, []step{{"undrain", leaseGranted}})
	for name, steps := range map[string][]step{
		"ready upstream":       {{"acquire", leaseActive}, {"finish", leaseIdle}},
		"spurious wake":        slices.Concat(queued, []step{{"acquire", leaseQueued}}),
		"canceled in queue":    slices.Concat(queued, []step{{"cancel", leaseIdle}}),
		"timed out in queue":   slices.Concat(queued, []step{{"timeout", leaseQueued}, {"acquire", leaseIdle}}),
		"grant accepted":       slices.Concat(granted, []step{{"acquire", leaseActive}}),
		"canceled after grant": slices.Concat(granted, []step{{"cancel", leaseIdle}}),
		"drained after grant":  slices.Concat(granted, []step{{"drain", leaseGranted}, {"acquire", leaseQueued}}),
		"resource exhaustion": {
			{"acquire", leaseActive}, {"exhaust", leaseWaitingForResources}, {"acquire", leaseWaitingForResources},
			{"backoff", leaseWaitingForResources}, {"acquire", leaseActive},
		},
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				f := startFixture(t, newPoolConfig(a))
				req := f.beginRequest()
				for i, s := range steps {
					actions[s.action](f, req)
					synctest.Wait()
					label, expectedInFlight := fmt.Sprintf("after step %d (%s)", i, s.action), 0
					if s.expected == leaseGranted || s.expected == leaseActive {
						expectedInFlight = 1
					}
					expect.Equal(t, "in flight "+label, f.getStatus(a).InFlight, expectedInFlight)
					expect.Equal(t, "state "+label, req.state, s.expected)
				}
			})
		})
	}
}
