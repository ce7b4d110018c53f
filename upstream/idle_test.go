package upstream

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestIdle_CountMatchesPeakConcurrency(t *testing.T) {
	for name, tc := range map[string]struct {
		maxIdle   time.Duration
		dialCount int
	}{
		"any age":     {0, 200},
		"recent only": {time.Second, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				f := startFixture(t, newPoolConfig(a))
				dialCount := 0
				for round := range 5 {
					burst := make(map[*request]Conn)
					for i := range 200 {
						req := f.acquireOnScheduler(i * round % 70)
						if burst[req] = req.TakeIdle(time.Now(), tc.maxIdle); burst[req] == nil {
							burst[req] = new(fakeConn)
							dialCount++
						}
					}
					for req, c := range burst {
						req.Release(time.Now(), Result{Conn: c})
					}
					expect.DeepEqual(t, "idle connections", f.getStatus(a).Idle, 200)
					synctest.Sleep(2 * time.Second)
				}
				expect.DeepEqual(t, "dials", dialCount, tc.dialCount)
			})
		})
	}
}

func TestTakeIdle_ReturnsNewestUnexpiredConn(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a))
		first, second, third := f.acquireNew(), f.acquireNew(), f.acquireNew()
		oldest, middle, expired := first.releaseWithConn(0), second.releaseWithConn(0), third.releaseWithConn(100*time.Millisecond)
		synctest.Sleep(100 * time.Millisecond)

		req := f.acquireNew()
		expect.Equal[Conn](t, "first idle connection", req.TakeIdle(time.Now(), 0), middle)
		expect.True(t, "expired connection closed", expired.isClosed.Load())
		expect.Equal[Conn](t, "second idle connection", req.TakeIdle(time.Now(), 0), oldest)
		expect.DeepEqual(t, "third idle connection", req.TakeIdle(time.Now(), 0), nil)
	})
}

func (f *fixture) acquireOnScheduler(schedulerIndex int) *request {
	req := f.beginRequest()
	req.schedulerIndex = schedulerIndex
	return f.acquire(req)
}

// addIdleConns makes one connection idle on each of the schedulers.
func (f *fixture) addIdleConns(schedulerIndexes ...int) (conns []*fakeConn) {
	var requests []*request
	for _, index := range schedulerIndexes {
		requests = append(requests, f.acquireOnScheduler(index))
	}
	for _, req := range requests {
		conns = append(conns, req.releaseWithConn(0))
	}
	return conns
}

func TestTakeIdle_PrefersOwnSchedulerAndThenAnyOther(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a))
		conns := f.addIdleConns(5, 5, 0, 63)
		req := f.acquireOnScheduler(5)
		for _, index := range []int{1, 0, 3, 2} {
			expect.True(t, fmt.Sprint("TakeIdle returns connection ", index), req.TakeIdle(time.Now(), 0) == conns[index])
		}
		expect.DeepEqual(t, "connection after the last", req.TakeIdle(time.Now(), 0), nil)
	})
}

func TestTakeIdle_UsesOtherSchedulerIfOwnConnExceedsMaxIdle(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a))
		running, old := f.acquireOnScheduler(2), f.addIdleConns(0, 1)
		synctest.Sleep(2 * time.Second)
		recent := running.releaseWithConn(0)
		expect.Equal[Conn](t, "connection", f.acquireOnScheduler(1).TakeIdle(time.Now(), time.Second), recent)
		expect.True(t, "own connection closed", old[1].isClosed.Load())
		expect.Equal(t, "idle connections", f.getStatus(a).Idle, 1)
	})
}

func TestIdle_RemovalCoversEveryScheduler(t *testing.T) {
	for name, event := range map[string]func(*fixture){
		"drain":   func(f *fixture) { f.Apply(newDrainOverrides(a)) },
		"timeout": func(*fixture) { synctest.Sleep(defaultIdleTimeout + sweepInterval) },
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				f := startFixture(t, newPoolConfig(a))
				conns := f.addIdleConns(7, 0, 3, 100)
				expect.True(t, "RemoveIdle", f.pools[0].upstreams[0].RemoveIdle(conns[0]))
				event(f)
				for i, conn := range conns {
					expect.Equal(t, fmt.Sprint("whether connection ", i, " is closed"), conn.isClosed.Load(), i > 0)
				}
			})
		})
	}
}

func TestMirror_ReusesConnOnlyForLimitedPeriod(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a))
		conn, startTime := f.addIdleConns(0)[0], time.Now()
		for !conn.isClosed.Load() && time.Since(startTime) < time.Minute {
			f.Mirror(Overrides{}, nil) // a later call must not extend the period
			req := f.acquireNew()
			expect.Equal[Conn](t, "connection", req.TakeIdle(time.Now(), 0), conn)
			req.Release(time.Now(), Result{Conn: conn})
			synctest.Sleep(10 * time.Millisecond)
		}
		expect.Equal(t, "time until the connection closed", time.Since(startTime), supersededReusePeriod)
		expect.True(t, "later connection closed", f.addIdleConns(0)[0].isClosed.Load())
	})
}

func TestMirror_ClosesIdleConn(t *testing.T) {
	for name, tc := range map[string]struct {
		maxRequests int
		event       func(*fixture)
		isClosed    bool
	}{
		"during the reuse period": {0, func(*fixture) {}, false},
		"max_requests":            {4, func(*fixture) {}, true},
		"drain":                   {0, func(f *fixture) { f.Mirror(newDrainOverrides(a), nil) }, true},
		"idle timeout":            {0, func(*fixture) { synctest.Sleep(2 * supersededIdleTimeout) }, true},
		"failed upgrade": {0, func(f *fixture) {
			f.StopMirroring()
			synctest.Sleep(2 * supersededReusePeriod)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				cfg := newPoolConfig(a)
				cfg.MaxRequests = tc.maxRequests
				f := startFixture(t, cfg)
				running := f.acquireNew()
				f.Mirror(Overrides{}, nil)
				conn := running.releaseWithConn(0)
				tc.event(f)
				expect.Equal(t, "whether the connection is closed", conn.isClosed.Load(), tc.isClosed)
			})
		})
	}
}

func TestSweeper_RunsOnlyWhileConnIsIdle(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a))
		for range 2 {
			conn := f.addIdleConns(0)[0]
			synctest.Sleep(defaultIdleTimeout + 3*sweepInterval)
			expect.True(t, "closed", conn.isClosed.Load())
			// A sweeper that waits for its timer would not receive the request.
			f.wakeSweeper()
			synctest.Wait()
			expect.Equal(t, "unreceived sweep requests", len(f.sweepRequests), 0)
		}
	})
}

func TestIdle_ExpiresWithoutTraffic(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a))
		idle := f.acquireNew().releaseWithConn(0)
		synctest.Sleep(defaultIdleTimeout - time.Millisecond)
		expect.False(t, "closed early", idle.isClosed.Load())
		synctest.Sleep(sweepInterval)
		expect.True(t, "closed", idle.isClosed.Load())
	})
}

func TestRemoveIdle_SucceedsOnlyForIdleConn(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a))
		first, second := f.acquireNew(), f.acquireNew()
		idle, taken := first.releaseWithConn(0), second.releaseWithConn(0)
		f.acquireNew().TakeIdle(time.Now(), 0)

		u := first.Upstream()
		expect.False(t, "RemoveIdle(taken)", u.RemoveIdle(taken))
		expect.True(t, "RemoveIdle(idle)", u.RemoveIdle(idle))
		expect.False(t, "RemoveIdle(idle) again", u.RemoveIdle(idle))
		expect.False(t, "closed by the pool", idle.isClosed.Load())
	})
}

func TestIdle_ClosedAfterRefusedDialOrClose(t *testing.T) {
	for name, event := range map[string]func(*fixture){
		"refusal": func(f *fixture) { f.acquireNew().release(Unreachable) },
		"close":   (*fixture).Close,
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				f := startFixture(t, newPoolConfig(a))
				running := f.acquireNew()
				idle := f.acquireNew().releaseWithConn(0)
				event(f)
				expect.True(t, "idle connection closed", idle.isClosed.Load())
				expect.True(t, "connection closed when it is released later", running.releaseWithConn(0).isClosed.Load())
			})
		})
	}
}
