package upstream

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// startSharingSuccessor returns a generation that has reserved all slots of f.
func (f *fixture) startSharingSuccessor(cfg config.Pool) *fixture {
	next := startFixture(f.t, cfg)
	next.Slots().BeginLeading()
	f.Slots().ClaimAll()
	f.reportSlots(next)
	return next
}

func (f *fixture) reportSlots(leader *fixture) {
	leader.Slots().Reserve("old", transferAsJSON(f.t, f.Slots().ListUsed()))
}

func TestSlotSharing_SumStaysWithinLimit(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		for seed := range uint64(50) {
			random := rand.New(rand.NewPCG(seed, 0))
			cfg := withMaxRequests(1+random.IntN(6), newPoolConfig(a))
			old := startFixture(t, cfg)
			var requests []*request
			startRequest := func(f *fixture) {
				req := f.beginRequest()
				_ = req.Acquire(time.Now()) // the request may be queued
				requests = append(requests, req)
			}
			for range random.IntN(8) {
				startRequest(old)
			}
			next := old.startSharingSuccessor(cfg)
			for step := range 60 {
				index := random.IntN(len(requests) + 1)
				switch action := random.IntN(5); {
				case step == 5:
					old.Mirror(Overrides{}, next.View())
				case index == len(requests) || action == 0:
					startRequest([]*fixture{old, next}[random.IntN(2)])
				case action == 1:
					old.reportSlots(next)
				case action == 2 && step > 5 && requests[index].pool.set == old.Set:
					requests[index] = old.handOver(requests[index], next)
				case requests[index].state == leaseActive:
					requests[index].respond(200)
					requests = slices.Delete(requests, index, index+1)
				default:
					_ = requests[index].Acquire(time.Now())
				}
				expect.AtMost(t, "requests in both generations", old.getStatus(a).InFlight+next.getStatus(a).InFlight, cfg.MaxRequests)
			}
		}
	})
}

func TestSlotSharing_FreedSlotGoesToSuccessor(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		cfg := withMaxRequests(1, newPoolConfig(a))
		cfg.Hold = config.Hold{} // only the sharing lets a request wait
		old := startFixture(t, cfg)
		running, next := old.acquireNew(), old.startSharingSuccessor(cfg)
		queued := next.enqueueRequest()
		old.Mirror(Overrides{}, next.View())
		old.reportSlots(next)
		synctest.Sleep(reservationTimeout / 2)
		next.expectQueued(queued)

		changed := old.Slots().Changed()
		running.respond(200)
		<-changed
		old.reportSlots(next)
		next.expectGranted(queued, a)
		expect.ErrorIs(t, next.beginRequest().Acquire(time.Now()), ErrQueueTimeout)
	})
}

func TestSlotSharing_WaitEndsWithSharing(t *testing.T) {
	cfg := withMaxRequests(1, newPoolConfig(a))
	for name, c := range map[string]struct {
		prepare      func(old, next *fixture) (waiting *fixture)
		expectedWait time.Duration
	}{
		"predecessor sends no report": {func(_, next *fixture) *fixture { return next }, reservationTimeout},
		"predecessor disconnects":     {func(_, next *fixture) *fixture { next.Slots().Reserve("old", nil); return next }, 0},
		"connection cannot move": {func(old, next *fixture) *fixture {
			old.Mirror(Overrides{}, next.View())
			time.AfterFunc(time.Millisecond, old.Slots().EndSharing)
			return old
		}, time.Millisecond},
		"sharing ends before the claim is reduced": {func(old, next *fixture) *fixture {
			old.Slots().EndSharing()
			old.Mirror(Overrides{}, next.View())
			return old
		}, 0},
		"predecessor ends the sharing": {func(old, next *fixture) *fixture {
			old.Slots().EndSharing()
			old.reportSlots(next)
			return next
		}, 0},
		"successor is an earlier version": {func(old, next *fixture) *fixture {
			view := next.View()
			view.SharesSlots = false
			old.Mirror(Overrides{}, view)
			return old
		}, 0},
		"upgrade fails": {func(old, next *fixture) *fixture {
			old.Mirror(Overrides{}, next.View())
			old.Slots().BeginLeading()
			return old
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				old, start := startFixture(t, cfg), time.Now()
				expect.NoError(t, c.prepare(old, old.startSharingSuccessor(cfg)).beginRequest().waitForUpstream())
				expect.Equal(t, "the wait", time.Since(start), c.expectedWait)
			})
		})
	}
}

func TestSlotSharing_LightLoadWaitsInNeitherGeneration(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		cfg := withMaxRequests(10, newPoolConfig(a))
		old := startFixture(t, cfg)
		next := old.startSharingSuccessor(cfg)
		old.Mirror(Overrides{}, next.View())
		old.reportSlots(next)
		for _, f := range []*fixture{old, next} {
			f.acquireMany(5)
			f.enqueueRequest()
		}
	})
}

// The proxy hands a queued request over only when the request runs.
func TestSlotSharing_QueuedRequestRunsWithReducedClaim(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		cfg := withMaxRequests(1, newPoolConfig(a))
		old := startFixture(t, cfg)
		old.acquireNew()
		queued := old.enqueueRequest()
		old.Mirror(Overrides{}, old.startSharingSuccessor(cfg).View())
		expect.True(t, "woken", queued.consumeWake())
		old.expectQueued(queued)
		expect.Equal(t, "the time until WaitDeadline", time.Until(queued.WaitDeadline()), sharingRecheckInterval)
	})
}

func TestSlotSharing_FreedSlotWaitsForQueueTransfer(t *testing.T) {
	for name, isOldestHandedOver := range map[string]bool{"oldest request arrives last": true, "oldest request cannot move": false} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				cfg := withMaxRequests(1, newPoolConfig(a))
				old := startFixture(t, cfg)
				running, oldest, newest := old.acquireNew(), old.enqueueRequest(), old.enqueueRequest()
				next := old.startSharingSuccessor(cfg)
				old.Mirror(Overrides{}, next.View())
				newest = old.handOver(newest, next)
				running.respond(200)
				old.reportSlots(next)
				next.expectQueued(newest)

				expected := newest
				if isOldestHandedOver {
					expected = old.handOver(oldest, next)
				} else {
					startedAt := time.Now()
					<-old.Slots().Changed()
					expect.Equal(t, "the delay", time.Since(startedAt), queueTransferTimeout)
				}
				old.reportSlots(next)
				next.expectGranted(expected, a)
			})
		})
	}
}
