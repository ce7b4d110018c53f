package upstream

import (
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// handOver moves req to another fixture. The snapshot passes through gob.
func (f *fixture) handOver(req *request, to *fixture) *request {
	return to.adopt(req, expect.GobRoundTrip(f.t, req.Snapshot()))
}

// adopt continues req in f from snapshot, and then ends req as a committed transfer does.
func (f *fixture) adopt(req *request, snapshot LeaseSnapshot) *request {
	expect.NoError(f.t, snapshot.Validate())
	moved := &request{wakeSignal: make(chan struct{}, 1)}
	f.Adopt(&moved.Lease, snapshot, moved, time.Now())
	if snapshot.HasAttempt() {
		req.release(HandedOver)
	} else {
		req.CancelWait()
	}
	return moved
}

// startRenamedFixtures returns two generations whose only route uses the pools oldPool and nextPools[0].
func startRenamedFixtures(t *testing.T, oldPool config.Pool, nextPools ...config.Pool) (old, next *fixture) {
	old, next = startFixture(t, oldPool), startFixture(t, nextPools...)
	old.routes, next.routes = map[string]string{"/": oldPool.Name}, map[string]string{"/": nextPools[0].Name}
	return old, next
}

func TestAdopt_DrainWaitsForAdoptedRequest(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startFixture(t, newPoolConfig(a)), startFixture(t, newPoolConfig(a))
		req, overrides := old.acquireNew(), newDrainOverrides(a)
		old.Apply(overrides)
		next.Apply(overrides)
		synctest.Sleep(time.Second)

		req = old.handOver(req, next)
		expect.DeepEqual(t, "the old progress", old.Progress()[1], ProcessProgress{})
		expect.DeepEqual(t, "the new progress", next.Progress()[1], ProcessProgress{InFlight: 1})
		expect.DeepEqual(t, "the deadline", req.DrainDeadline().AbortAt, overrides.Drains[0].Deadline)
		next.expectState(a, StateDraining)
		req.release(Finished)
		expect.DeepEqual(t, "the new progress", next.Progress()[1], ProcessProgress{Finished: 1})
	})
}

func TestAdopt_UnconfiguredUpstreamExistsUntilRequestsEnd(t *testing.T) {
	for _, name := range []string{"app", "another"} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				old, next := startFixture(t, newPoolConfig(a)), startFixture(t, newNamedPoolConfig(name, b))
				req := old.handOver(old.acquireNew(), next)
				next.Apply(Overrides{})
				synctest.Sleep(time.Hour)
				expect.DeepEqual(t, "the drain deadline", req.DrainDeadline(), nil)
				expect.DeepEqual(t, "distribution", next.distributeRequests(4), map[string]int{b: 4})
				expect.DeepEqual(t, "the pools covered", next.FindCoveredPools(parseTarget(a)), []string{"app"})
				pools := next.Status()
				last := pools[len(pools)-1].Upstreams
				expect.DeepEqual(t, "in flight", last[len(last)-1].InFlight, 1)

				next.Apply(newDrainOverrides(a))
				expect.True(t, "woken", req.consumeWake())
				expect.DeepEqual(t, "the progress", next.Progress()[1], ProcessProgress{InFlight: 1})
				req.release(Reconnected)
				expect.DeepEqual(t, "the progress", next.Progress()[1], ProcessProgress{Reconnected: 1})
				expect.DeepEqual(t, "the pools covered", next.FindCoveredPools(parseTarget(a)), nil)
				expect.DeepEqual(t, "pools", len(next.Status()), 1)
			})
		})
	}
}

func TestSnapshot_CoversEveryLeaseField(t *testing.T) {
	exported := []string{
		"pool", "sequence", "triedUpstreams", "affinity", "preferredUpstream", "release", "adoption", "upstream", "acquiredAt", "status",
		"wasUnsent", "isInDispatchWindow", "waitTime", "pacedTime", "waitingSince", "state", "isStreaming", "contentionRole", "canary",
	}
	local := []string{
		"waker", "pacingStart", "waitDeadline", "retryAt", "resourceErr", "prefetchedConn", "grantedUpstream", "waitList", "index",
		"backlogSlot", "breakerEpoch",
	}
	for field := range reflect.TypeFor[Lease]().Fields() {
		expect.True(t, "Lease."+field.Name+" is in Snapshot or applies to one process", slices.Contains(exported, field.Name) || slices.Contains(local, field.Name))
	}
}

func TestAdopt_KeepsQueueOrderBeyondHoldMax(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		cfg := withMaxRequests(1, newPoolConfig(a))
		cfg.Hold.Max = 3
		first, second, third := startFixture(t, cfg), startFixture(t, cfg), startFixture(t, cfg)
		running := first.acquireNew()
		queued := []*request{first.enqueueRequest(), first.enqueueRequest(), first.enqueueRequest()}

		for _, move := range [][2]*fixture{{first, second}, {second, third}} {
			running = move[0].handOver(running, move[1])
			arrived := move[1].enqueueRequest()
			for i := range slices.Backward(queued) {
				queued[i] = move[0].handOver(queued[i], move[1])
				move[1].expectQueued(queued[i])
			}
			queued = append(queued, arrived)
		}
		for _, req := range queued {
			running.respond(200)
			third.expectGranted(req, a)
			running = req
		}
	})
}

func TestAdopt_KeepsRemainingHoldTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		nextTimeout, pause, expectedWait time.Duration
	}{
		"same timeout":    {10 * time.Second, 0, 10 * time.Second},
		"shorter timeout": {time.Second, 0, 10 * time.Second},
		"longer timeout":  {time.Hour, 0, 10 * time.Second},
		"paused":          {10 * time.Second, time.Minute, time.Minute + resumeGrace + 10*time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				overrides, cfg, start := newDrainOverrides(a), newPoolConfig(a), time.Now()
				if c.pause > 0 {
					overrides = withPause(c.pause, overrides)
				}
				cfg.Hold.Timeout = 10 * time.Second
				f := startFixture(t, cfg)
				f.Apply(overrides)
				req := f.enqueueRequest()
				for cfg.Hold.Timeout = c.nextTimeout; time.Since(start) < 6*time.Second; {
					synctest.Sleep(2 * time.Second)
					next := startFixture(t, cfg)
					next.Apply(overrides)
					req, f = f.handOver(req, next), next
				}
				expect.ErrorIs(t, req.waitForUpstream(), ErrQueueTimeout)
				expect.Equal(t, "the wait", time.Since(start), c.expectedWait)
			})
		})
	}
}

func TestAdopt_KeepsGraceAfterPause(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		cfg := newPoolConfig(a)
		cfg.Hold.Timeout = 0
		old, next := startFixture(t, cfg), startFixture(t, cfg)
		old.Apply(withPause(time.Minute, newDrainOverrides(a)))
		req := old.enqueueRequest()
		old.Apply(newDrainOverrides(a))
		next.Apply(newDrainOverrides(a))
		start := time.Now()
		expect.ErrorIs(t, old.handOver(req, next).waitForUpstream(), ErrQueueTimeout)
		expect.Equal(t, "the wait", time.Since(start), resumeGrace)
	})
}

func TestAdopt_GrantedRequestAvoidsDrainedUpstream(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startFixture(t, withMaxRequests(1, newPoolConfig(a))), startFixture(t, newPoolConfig(a, b))
		running, req := old.acquireNew(), old.enqueueRequest()
		running.respond(200)
		old.Apply(newDrainOverrides(a))
		next.Apply(newDrainOverrides(a))
		next.expectGranted(old.handOver(req, next), b)
		expect.True(t, "the drain is done in both generations", old.Progress()[1].IsDone() && next.Progress()[1].IsDone())
	})
}

func TestAdopt_PacedRequestsStayPaced(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startFixture(t, newPoolConfig(a)), startFixture(t, newPoolConfig(a))
		old.Apply(newPauseOverrides(time.Minute))
		var queued []*request
		for range 5 * initialWindowSize {
			queued = append(queued, old.enqueueRequest())
		}
		old.Apply(Overrides{})
		for _, req := range slices.Backward(queued[2*initialWindowSize:]) {
			old.handOver(req, next)
		}
		synctest.Sleep(roundInterval)
		expect.Equal(t, "requests dispatched in the first round", next.getStatus(a).InFlight, initialWindowSize)
	})
}

func TestAdopt_KeepsTriedUpstreams(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		f := startFixture(t, newPoolConfig(a, b, c, d))
		req, seen := f.beginRequest(), map[string]bool{}
		for range 4 {
			between, during := startFixture(t, newPoolConfig(a, b, c, d)), startFixture(t, newPoolConfig(a, b, c, d))
			req = between.handOver(between.acquire(f.handOver(req, between)), during)
			seen[req.upstreamName()] = true
			expect.Equal(t, "ClaimRetry", req.ClaimRetry(), len(seen) < 4)
			req.release(Broken)
			f = during
		}
		expect.Equal(t, "distinct upstreams", len(seen), 4)
	})
}

func TestAdopt_KeepsAffinityInRenamedPool(t *testing.T) {
	for name, c := range map[string]struct {
		balance config.Balance
		prefer  func(req *request, first *Upstream)
	}{
		"hash":              {config.ByHash, func(req *request, _ *Upstream) { req.PreferKey([]byte("key")) }},
		"cookie":            {config.ByCookie, func(req *request, first *Upstream) { req.PreferToken([]byte(first.Token())) }},
		"pinned connection": {config.RoundRobin, func(req *request, first *Upstream) { req.PreferUpstream(first) }},
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				old, next := startRenamedFixtures(t, withBalance(c.balance, newNamedPoolConfig("shop", a, b, d)), withBalance(c.balance, newPoolConfig(a, b, d)))
				old.Mirror(Overrides{}, next.View())
				first := old.beginRequest()
				first.PreferKey([]byte("key"))
				old.acquire(first)
				for range 3 {
					req := old.beginRequest()
					c.prefer(req, first.Upstream())
					expect.Equal(t, "upstream", next.acquire(old.handOver(req, next)).upstreamName(), first.upstreamName())
				}
			})
		})
	}
}

func TestAdopt_RetriesInPoolThatRouteNowUses(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startRenamedFixtures(t, newNamedPoolConfig("blue", a, b), newNamedPoolConfig("green", c), newNamedPoolConfig("blue", a))
		req := old.acquireOn(a)
		old.Mirror(Overrides{}, next.View())
		req = old.handOver(req, next)
		expect.Equal(t, "the pool of the attempt", req.Upstream().PoolConfig().Name, "blue")
		expect.True(t, "ClaimRetry", req.ClaimRetry())
		req.release(Broken)
		expect.Equal(t, "the upstream of the retry", next.acquire(req).upstreamName(), c)
	})
}

func TestAdopt_RemovalFromRenamedPoolWaitsForRequest(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startRenamedFixtures(t, newNamedPoolConfig("shop", a, b), newPoolConfig(a, b))
		req := old.acquireOn(a)
		overrides := Overrides{Pools: map[string]PoolOverrides{"app": {Removed: []RemovedMember{{newDrainTiming(1), parseAddress(a)}}}}}
		next.Apply(overrides)
		old.Mirror(overrides, next.View())
		old.handOver(req, next)
		expect.DeepEqual(t, "the new progress", next.Progress()[1], ProcessProgress{InFlight: 1})
	})
}

func TestAdopt_RollbackUsesOwnPool(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startRenamedFixtures(t, withMaxRequests(1, newNamedPoolConfig("shop", a)), newPoolConfig(a))
		old.Mirror(Overrides{}, next.View())
		running, first, second := old.acquireNew(), old.enqueueRequest(), old.enqueueRequest()
		second, running = old.adopt(second, second.Snapshot()), old.adopt(running, running.Snapshot())
		expect.Len(t, "pools", old.Status(), 1)
		old.expectQueued(second)
		running.respond(200)
		old.expectGranted(first, a)
	})
}

func TestAdopt_PauseWaitsOnlyForNonStreamingRequest(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startFixture(t, newPoolConfig(a)), startFixture(t, newPoolConfig(a))
		stream, req := old.acquireNew(), old.acquireNew()
		stream.MarkStreaming()
		old.Apply(newPauseOverrides(time.Minute))
		next.Apply(newPauseOverrides(time.Minute))
		for _, moving := range []*request{stream, req, old.enqueueRequest()} {
			old.handOver(moving, next)
		}
		expect.DeepEqual(t, "the old progress", old.Progress()[1], ProcessProgress{})
		expect.DeepEqual(t, "the new progress", next.Progress()[1], ProcessProgress{InFlight: 1, Queued: 1})
	})
}

func TestAdopt_SlowDownloadIsWokenForQueuedRequest(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startFixture(t, newPoolConfig(a)), startFixture(t, withMaxRequests(1, newPoolConfig(a)))
		download := old.acquireNew()
		download.RecordResponse(200)
		download.Contention().WatchReleaseReason()
		download = old.handOver(download, next)
		expect.False(t, "woken without contention", download.consumeWake())
		next.enqueueRequest()
		expect.True(t, "woken", download.consumeWake())
	})
}

func TestAdopt_KeepsReconnectTime(t *testing.T) {
	for name, members := range map[string][]string{"listed": {a, b}, "not listed": {b}} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				old, next := startFixture(t, newPoolConfig(a, b)), newFixture(t, newPoolConfig(members...))
				old.failChecks(a)
				next.failChecks(a)
				stream, start := old.acquireOn(a), time.Now()
				stream.RecordShutdownSignal("response has the header Ebbgate-Drain")
				synctest.Sleep(100 * time.Millisecond)
				next.Restore(old.Snapshot())
				next.start()
				expect.Equal(t, "the delay of ReconnectSince", old.handOver(stream, next).ReconnectSince().Sub(start), 0)
			})
		})
	}
}

func TestAdopt_CanaryCountsAttemptOnce(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startCanaryFixture(t), startCanaryFixture(t)
		waiting, responding := old.acquireNew(), old.beginRequest()
		responding.SetClient(netip.MustParseAddr("192.0.2.1"))
		responding.Releases().PreferRelease(ReleaseRequest{Pin: ReleasePin{Number: 1, IsNewSet: true}})
		old.acquire(responding).RecordResponse(200)
		synctest.Sleep(2 * time.Second)
		waiting, responding = old.handOver(waiting, next), old.handOver(responding, next)
		synctest.Sleep(time.Second)
		waiting.respond(200)
		responding.release(Broken)

		sum := old.getSamples().New
		sum.Add(next.getSamples().New)
		expect.DeepEqual(t, "the sum", sum.AttemptCounts, AttemptCounts{
			StartedCount: 2, ResultCount: 2, FailureCount: 1, Latency: Histogram{FindBucket(0): 1, FindBucket(3 * time.Second): 1},
		})
		expect.Equal(t, "failures outside the client's group", sum.ClientGroups[IndependentGroup].FailureCount, 0)
	})
}

func TestAdopt_KeepsReleasePin(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startCanaryFixture(t), startCanaryFixture(t)
		req := old.beginRequest()
		req.Releases().PreferRelease(ReleaseRequest{Pin: ReleasePin{Number: 1}})
		expect.Equal(t, "upstream", next.acquire(old.handOver(req, next)).upstreamName(), a)
	})
}

func TestAdopt_PreviewStaysPrivateAfterItsDeployEnds(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startFixture(t, newPoolConfig(a)), startFixture(t, newPoolConfig(a))
		added := []config.Address{parseAddress(b)}
		old.applyToPool(PoolOverrides{Added: added, Staging: Staging{Number: 1, Members: added, PreviewToken: "token"}})
		req := old.beginRequest()
		req.Releases().PreferRelease(ReleaseRequest{PreviewNumber: 1})
		expect.True(t, "IsPreview", old.handOver(old.acquire(req), next).Releases().IsPreview())
	})
}

func TestAdopt_KeepsClaimOfStandby(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startFixture(t, newPoolConfig(a)), startFixture(t, newPoolConfig(a))
		for _, f := range []*fixture{old, next} {
			f.applyToPool(PoolOverrides{Standby: []config.Address{parseAddress(b)}})
		}
		req := old.acquireNew()
		expect.True(t, "the first claim", req.Releases().ClaimOtherRelease())
		req.respond(404)
		req = next.acquire(old.handOver(req, next))
		expect.Equal(t, "upstream", req.upstreamName(), b)
		expect.False(t, "a claim after both releases have missed", req.Releases().ClaimOtherRelease())
	})
}

func TestAdoptDeferredOutcome_CountsOutcomeOnce(t *testing.T) {
	for name, c := range map[string]struct {
		delayBefore, delayAfter   time.Duration
		outcome                   Outcome
		oldProgress, nextProgress ProcessProgress
	}{
		"resolved":           {time.Second, 0, Retried, ProcessProgress{}, ProcessProgress{Retried: 1}},
		"expires afterwards": {time.Second, failoverConfirmationTimeout - time.Second, Aborted, ProcessProgress{}, ProcessProgress{Aborted: 1}},
		"has expired":        {failoverConfirmationTimeout, 0, Aborted, ProcessProgress{Aborted: 1}, ProcessProgress{}},
	} {
		t.Run(name, func(t *testing.T) {
			runSynctest(t, func(t *testing.T) {
				old, next := startFixture(t, newPoolConfig(a, b)), startFixture(t, newPoolConfig(a, b))
				deferred := old.deferOnDrained(true)
				next.Apply(newDrainOverrides(a))
				synctest.Sleep(c.delayBefore)
				adopted := AdoptDeferredOutcome(next.Set, expect.GobRoundTrip(t, deferred.Export()))
				isPending := c.oldProgress.Aborted == 0
				expect.Equal(t, "the new generation waits", !next.Progress()[1].IsDone(), isPending)
				synctest.Sleep(c.delayAfter)
				expect.Equal(t, "the old generation waits until the commit", !old.Progress()[1].IsDone(), isPending)
				deferred.Resolve(HandedOver)

				expect.Equal(t, "outcome", adopted.Resolve(Retried), c.outcome)
				expect.Equal(t, "the old progress", old.Progress()[1], c.oldProgress)
				expect.Equal(t, "the new progress", next.Progress()[1], c.nextProgress)
			})
		})
	}
}

func TestExportPinned_DrainWaitsForTransfer(t *testing.T) {
	runSynctest(t, func(t *testing.T) {
		old, next := startFixture(t, newPoolConfig(a)), startFixture(t, newPoolConfig(a))
		req, conn := old.acquireNew(), new(fakeConn)
		req.Pin(conn)
		req.respond(401)
		snapshot, isOpen := ExportPinned(req.Upstream(), conn)
		expect.True(t, "exported", isOpen)
		old.Apply(newDrainOverrides(a))
		next.Apply(newDrainOverrides(a))
		expect.Equal(t, "the progress during the transfer", old.Progress()[1], ProcessProgress{Pending: 1})

		_, u := expect.GobRoundTrip(t, snapshot).Find(next.Set)
		AdoptPinned(u, conn)
		EndPinnedExport(req.Upstream())
		expect.True(t, "closed by the new generation", conn.isClosed.Load())
		expect.Equal(t, "the final progress", old.Progress()[1], ProcessProgress{})
	})
}

func TestLeaseSnapshot_ValidateRejectsBadValues(t *testing.T) {
	for message, request := range map[string]*RequestSnapshot{
		"canary group 200":       {Canary: CanarySnapshot{Group: 200}},
		"not a resolved address": {TemporaryPool: &PoolSnapshot{Upstreams: []ID{{Address: parseAddress("app.example:80")}}}},
	} {
		expect.ErrorContains(t, (&LeaseSnapshot{Request: request}).Validate(), message)
	}
}
