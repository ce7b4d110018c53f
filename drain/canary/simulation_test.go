// The race detector would make the simulations take minutes.

//go:build !race

package canary

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

// evaluationInterval is how often the gateway evaluates a canary.
const evaluationInterval = 250 * time.Millisecond

func TestSimulation_IdenticalReleasesPass(t *testing.T) {
	t.Parallel()
	bakeCount := 1000
	if testing.Short() {
		bakeCount = 250
	}
	reasonCounts, failedCount := map[string]int{}, 0
	for seed := range uint64(bakeCount) {
		if verdict, reason := newScenario(seed).runBake(t, nil); verdict != drain.Passed {
			reasonCounts[reason]++
			failedCount++
		}
	}
	t.Logf("%d of %d bakes failed: %v", failedCount, bakeCount, reasonCounts)
	if failedCount > bakeCount*2/100 {
		t.Error("expected at most 2% to fail")
	}
}

// An average over all scenarios could hide one scenario in which identical releases often fail. This
// test therefore checks each scenario separately. It computes the exact probability that the
// comparison of error rates, which has the highest alpha, fails a bake.
func TestEvaluate_IdenticalErrorRatesPassInEachScenario(t *testing.T) {
	t.Parallel()
	highestProbability := 0.0
	for _, newCount := range []int{20, 50, 200} {
		for _, oldCount := range []int{newCount, 4 * newCount, 19 * newCount} {
			for _, rate := range []float64{0.001, 0.003, 0.01, 0.02, 0.05, 0.1} {
				probability := 0.0
				for newErrors, newProbability := range listBinomial(newCount, rate) {
					for oldErrors, oldProbability := range listBinomial(oldCount, rate) {
						samples := upstream.Samples{
							New: upstream.Sample{StartedCount: newCount, ResultCount: newCount, FailureCount: newErrors},
							Old: upstream.Sample{StartedCount: oldCount, ResultCount: oldCount, FailureCount: oldErrors},
						}
						if verdict, _ := Evaluate(samples, drain.Thresholds{}, true); verdict != drain.Passed {
							probability += newProbability * oldProbability
						}
					}
				}
				if highestProbability = max(highestProbability, probability); probability > 0.02 {
					t.Errorf("with %d and %d attempts and the error rate %v, %.2f%% of bakes fail", newCount, oldCount, rate, 100*probability)
				}
			}
		}
	}
	t.Logf("at most %.2f%% of bakes fail", 100*highestProbability)
}

// listBinomial returns the probability of each number of events, except negligible ones.
func listBinomial(trialCount int, rate float64) map[int]float64 {
	probabilities := map[int]float64{}
	for k := range trialCount + 1 {
		if p := math.Exp(logChoose(trialCount, k) + float64(k)*math.Log(rate) + float64(trialCount-k)*math.Log1p(-rate)); p > 1e-7 {
			probabilities[k] = p
		}
	}
	return probabilities
}

func TestSimulation_FaultyReleasesFail(t *testing.T) {
	t.Parallel()
	const bakeCount = 20
	for name, c := range map[string]struct {
		fault
		affectedShare     float64
		minCanaryAttempts float64
		minDetectedCount  int
	}{
		"404 to everything": {func(a *attempt) { a.status = 404 }, 1, 0, bakeCount},
		"ten times as slow": {func(a *attempt) { a.latency = 10*a.latency + slow }, 1, 0, bakeCount},
		"no response":       {func(a *attempt) { a.latency = time.Hour }, 1, 0, bakeCount},
		"20% get 404":       {func(a *attempt) { a.status = 404 }, 0.2, 500, bakeCount * 8 / 10},
		"10% get 500":       {func(a *attempt) { a.status = 500 }, 0.1, 500, bakeCount * 8 / 10},
		"20% take 5 s more": {func(a *attempt) { a.latency += 5 * time.Second }, 0.2, 500, bakeCount * 8 / 10},
	} {
		detectedCount := 0
		for seed := range uint64(bakeCount) {
			s := newScenario(seed)
			s.canaryAttempts = max(s.canaryAttempts, c.minCanaryAttempts)
			verdict, _ := s.runBake(t, func(a *attempt) {
				if s.draw(c.affectedShare) {
					c.fault(a)
				}
			})
			if verdict == drain.Worse {
				detectedCount++
			}
		}
		t.Logf("%s: %d of %d bakes were worse", name, detectedCount, bakeCount)
		if detectedCount < c.minDetectedCount {
			t.Errorf("%s: expected at least %d", name, c.minDetectedCount)
		}
	}
}

// A scenario is a random application and its traffic.
type scenario struct {
	*rand.Rand
	canary         drain.Canary
	canaryAttempts float64 // the expected number of attempts on the new set
	pinnedShare    float64 // the share of attempts that pinned clients send, in bursts

	medianLatency              time.Duration
	latencySigma               float64 // of the log-normal distribution
	longPollShare              float64
	errorRate, clientErrorRate float64

	coldStart     time.Duration    // the initial period in which the new set is slow
	pauses        [2]time.Duration // when the old and the new set each pause
	pauseDuration time.Duration
	outage        time.Duration // when a shared dependency fails for a second; may be after the bake
}

// An attempt is a simulated request. Its start is relative to the start of the bake.
type attempt struct {
	start, latency time.Duration
	status         int     // zero if the client disconnects first
	client         *client // nil for a client without cookies
}

// A client loads a page, and is then pinned to the set that served it.
type client struct {
	address     netip.Addr
	pin         upstream.ReleasePin
	slowdown    float64
	fixedStatus int // if not zero, the status of every response
}

// A fault changes an attempt on the new set.
type fault func(*attempt)

const meanBurstSize = 12

func newScenario(seed uint64) *scenario {
	s := &scenario{Rand: rand.New(rand.NewPCG(seed, 1))}
	s.canary = drain.Canary{Percent: s.choose(5, 10, 20, 50), Bake: drain.Seconds(s.choose(2, 5, 10, 30))}
	s.canaryAttempts = s.drawLogUniform(40, 50*s.canary.Percent)
	if s.pinnedShare = s.choose(0, 0, 0.5, 1); s.pinnedShare > 0 {
		s.canaryAttempts = max(s.canaryAttempts, 15*meanBurstSize) // otherwise the canary may get no client
	}
	s.medianLatency, s.latencySigma = time.Duration(s.drawLogUniform(3e5, 5e8)), 0.3+1.2*s.Float64()
	s.longPollShare = s.choose(0, 0, 0.02, 0.05, 0.2)
	s.errorRate, s.clientErrorRate = s.choose(0, 0.001, 0.005, 0.01, 0.03, 0.05), s.choose(0, 0.01, 0.03, 0.05, 0.1)
	bake := s.canary.Bake.Duration()
	s.coldStart, s.pauses, s.outage = s.drawTime(bake/10), [2]time.Duration{s.drawTime(bake), s.drawTime(bake)}, s.drawTime(10*bake)
	s.pauseDuration = min(300*time.Millisecond, bake*3/100) // a longer pause is a slow tail, which must fail a canary
	return s
}

func (s *scenario) choose(values ...float64) float64 { return values[s.IntN(len(values))] }
func (s *scenario) draw(probability float64) bool    { return s.Float64() < probability }

func (s *scenario) drawTime(limit time.Duration) time.Duration {
	return time.Duration(s.Int64N(int64(limit)))
}

func (s *scenario) drawLogUniform(low, high float64) float64 {
	return low * math.Pow(high/low, s.Float64())
}

func (s *scenario) drawLogNormal(sigma float64) float64 { return math.Exp(sigma * s.NormFloat64()) }

// generateAttempts returns the attempts of a bake without their results, ordered by their start.
func (s *scenario) generateAttempts() (attempts []attempt) {
	bake := s.canary.Bake.Duration()
	totalCount := s.canaryAttempts * 100 / s.canary.Percent
	for range int(totalCount * (1 - s.pinnedShare)) {
		attempts = append(attempts, attempt{start: s.drawTime(bake)})
	}
	for range int(totalCount * s.pinnedShare / meanBurstSize) {
		next, interval := attempt{start: s.drawTime(bake), client: s.drawClient()}, time.Duration(s.drawLogUniform(2e6, 5e8))
		for range 1 + int(meanBurstSize*s.drawLogNormal(1)/math.Sqrt(math.E)) {
			attempts = append(attempts, next)
			next.start += interval
		}
	}
	slices.SortFunc(attempts, func(a, b attempt) int { return cmp.Compare(a.start, b.start) })
	return attempts
}

// drawClient returns a new client. Some clients are much slower than others, and some get the same
// error for every request.
func (s *scenario) drawClient() *client {
	c := &client{address: netip.AddrFrom4([4]byte{10, 1, byte(s.Uint32()), byte(s.Uint32())}), slowdown: s.drawLogNormal(0.7)}
	if s.draw(s.clientErrorRate / 2) {
		c.fixedStatus = 401
	} else if s.draw(s.errorRate / 2) {
		c.fixedStatus = 500
	}
	return c
}

// drawResult sets the latency and the status of a.
func (s *scenario) drawResult(a *attempt, isNewSet bool) {
	a.latency, a.status = time.Duration(float64(s.medianLatency)*s.drawLogNormal(s.latencySigma)), 200
	switch {
	case s.draw(s.longPollShare):
		a.latency = s.drawTime(30 * time.Second)
	case s.draw(0.01): // a Pareto tail
		a.latency = time.Duration(float64(a.latency) * 10 / max(s.Float64(), 1e-3))
	}
	switch {
	case s.draw(s.errorRate), a.start > s.outage && a.start < s.outage+time.Second:
		a.status = 500
	case s.draw(s.clientErrorRate):
		a.status = 404
	case s.draw(0.01):
		a.status = 0
	}
	if a.client != nil {
		a.latency, a.status = time.Duration(float64(a.latency)*a.client.slowdown), cmp.Or(a.client.fixedStatus, a.status)
	}
	pause := s.pauses[0]
	if isNewSet {
		pause = s.pauses[1]
		a.latency += max(s.coldStart-a.start, 0)
	}
	if a.start > pause {
		a.latency += max(pause+s.pauseDuration-a.start, 0)
	}
}

// runBake sends the scenario's traffic through a real pool in virtual time. It evaluates the pool's
// samples at each interval, and returns the first result. injectFault may be nil.
func (s *scenario) runBake(t *testing.T, injectFault fault) (verdict drain.Verdict, reason string) {
	synctest.Test(t, func(t *testing.T) {
		pools := startCanaryPool(t, s.canary)
		attempts, bakeStart := s.generateAttempts(), time.Now()
		for elapsed := evaluationInterval; verdict == ""; elapsed += evaluationInterval {
			for ; len(attempts) > 0 && attempts[0].start < elapsed; attempts = attempts[1:] {
				time.Sleep(attempts[0].start - time.Since(bakeStart))
				s.startAttempt(t, pools.Pool(poolName), attempts[0], injectFault)
			}
			synctest.Sleep(elapsed - time.Since(bakeStart))
			verdict, reason = Evaluate(*pools.Progress()[deployNumber].Canary, drain.Thresholds{}, elapsed >= s.canary.Bake.Duration())
		}
	})
	return verdict, reason
}

// startAttempt makes the calls that the forwarding loop makes for a request.
func (s *scenario) startAttempt(t *testing.T, pool *upstream.Pool, a attempt, injectFault fault) {
	lease := new(upstream.Lease)
	lease.Begin(pool, stubNetwork{})
	if c := a.client; c != nil {
		lease.SetClient(c.address)
		lease.Releases().PreferRelease(upstream.ReleaseRequest{Pin: c.pin, IsPageLoad: c.pin.Number == 0})
	}
	expect.NoError(t, lease.Acquire(time.Now()))
	if a.client != nil && a.client.pin.Number == 0 {
		a.client.pin = lease.Releases().GetReleasePin()
	}
	isNewSet := lease.Upstream().Name() == newMember
	s.drawResult(&a, isNewSet)
	if isNewSet && injectFault != nil {
		injectFault(&a)
	}
	time.AfterFunc(a.latency, func() {
		outcome := upstream.NotUpstreamError
		if a.status != 0 {
			lease.RecordResponse(a.status)
			outcome = upstream.Finished
		}
		lease.Release(time.Now(), upstream.Result{Outcome: outcome})
	})
}

const (
	poolName             = "app"
	oldMember, newMember = "127.0.0.1:8001", "127.0.0.1:8002"
	deployNumber         = 1
)

// startCanaryPool returns a set with one pool, whose canary is ready.
func startCanaryPool(t *testing.T, canary drain.Canary) *upstream.Set {
	parseMembers := func(member string) []config.Address {
		address, err := config.ParseAddress(member)
		expect.NoError(t, err)
		return []config.Address{address}
	}
	pool := config.NewDefaultPool(poolName)
	pool.Upstreams = parseMembers(oldMember)
	pools := upstream.New(&config.Config{Pools: []config.Pool{pool}}, upstream.Options{Log: hclog.NewNullLogger(), Prober: stubNetwork{}})
	t.Cleanup(pools.Close)
	pools.Start()
	staging := upstream.Staging{Number: deployNumber, Members: parseMembers(newMember), Percent: canary.Percent, WarmUp: canary.WarmUp()}
	pools.Apply(upstream.Overrides{Pools: map[string]upstream.PoolOverrides{poolName: {Added: staging.Members, Staging: staging}}})
	synctest.Wait()
	return pools
}

// stubNetwork passes every health check. It ignores calls to wake a queued request, because these
// tests queue none.
type stubNetwork struct{}

func (stubNetwork) Probe(context.Context, upstream.Check) error { return nil }
func (stubNetwork) SchedulerIndex() int                         { return 0 }
func (stubNetwork) Wake()                                       {}
