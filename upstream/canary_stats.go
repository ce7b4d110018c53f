package upstream

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/ebbgate/ebbgate/upstream/rendezvous"
)

// clientGroupCount is the number of keys in Sample.ClientGroups, not counting IndependentGroup.
const clientGroupCount = 32

// attemptStats is a Sample that can be updated without allocating. Pool.mu guards it.
type attemptStats struct {
	groups        [clientGroupCount + 1]groupStats
	warmUpEnd     time.Time // zero before the first attempt
	warmUpLatency histogramCounter
}

type groupStats struct {
	isUsed  bool          // an attempt has started in this group, or has been adopted into it
	counts  AttemptCounts // without Latency and WaitingLatency
	latency histogramCounter
}

// canaryAttempt holds the fields of a Lease that are used for a canary's statistics. Pool.mu guards it
// after the first Acquire.
type canaryAttempt struct {
	stats       *attemptStats // the statistics that include the request's last counted attempt, or nil
	clientGroup uint8         // see SetClient
	group       uint8         // the index in stats.groups

	isExcluded    bool // see BeginInternalRequest
	isCounting    bool // the current attempt is counted in stats
	isWaiting     bool // the attempt's latency has not been recorded
	isWarmUp      bool
	isClientError bool // the attempt is counted in ClientErrorCount
}

// SetClient identifies the request's client for the statistics of a canary. Call it after Begin
// if the pool has a canary.
func (l *Lease) SetClient(client netip.Addr) {
	address := client.As16()
	l.canary.clientGroup = findClientGroup(rendezvous.Hash(address[:]))
}

// findClientGroup maps hash to a client group. It uses the low bits of the mixed hash, because the
// high bits select the old or the new set.
func findClientGroup(hash uint64) uint8 { return uint8(1 + rendezvous.Mix(hash)%clientGroupCount) }

// selectGroup returns the group in which l's attempt is counted. If all requests of l's client or hash
// key go to one set, the result is the group of that client or key. Otherwise the result is
// IndependentGroup.
func (c *canary) selectGroup(l *Lease) uint8 {
	switch {
	case c.isPreview(), l.release != nil && l.release.Pin.Number == c.Number, l.affinity.token != nil, l.preferredUpstream != nil:
		return l.canary.clientGroup
	case l.affinity.hasKey:
		return findClientGroup(l.affinity.key)
	default:
		return IndependentGroup
	}
}

// recordStart counts the attempt that l has started. An attempt that follows an asset miss is not
// counted, because the two sets miss different assets and their results would not be comparable.
func (c *canary) recordStart(l *Lease) {
	if l.canary.isExcluded || l.Releases().HasMissed() {
		return
	}
	stats := &c.oldStats
	if l.upstream.inputs.role.isNewSet() {
		stats = &c.newStats
	}
	if stats.warmUpEnd.IsZero() {
		stats.warmUpEnd = l.acquiredAt.Add(c.WarmUp)
	}
	l.canary = canaryAttempt{
		stats: stats, clientGroup: l.canary.clientGroup, group: c.selectGroup(l),
		isCounting: true, isWaiting: true, isWarmUp: l.acquiredAt.Before(stats.warmUpEnd),
	}
	stats.groups[l.canary.group].isUsed = true
	l.canary.getCounts().StartedCount++
}

func (a *canaryAttempt) getCounts() *AttemptCounts { return &a.stats.groups[a.group].counts }

func (a *canaryAttempt) recordLatency(latency time.Duration) {
	a.isWaiting = false
	a.stats.groups[a.group].latency.add(latency)
	if a.isWarmUp {
		a.stats.warmUpLatency.add(latency)
	}
}

// recordResponse counts an attempt when its response head arrives, because the response body may last
// longer than the canary.
func (a *canaryAttempt) recordResponse(status int, latency time.Duration) {
	a.recordLatency(latency)
	counts := a.getCounts()
	counts.ResultCount++
	if isFailureStatus(status) {
		counts.FailureCount++
	}
	if a.isClientError = status >= http.StatusBadRequest && !isFailureStatus(status); a.isClientError {
		counts.ClientErrorCount++
	}
}

// RecordClientError reports that the response rejects the request although its HTTP status is a
// success, as in gRPC. A canary counts it as a 4xx. Call it at most once, before Release.
func (l *Lease) RecordClientError() {
	if !l.canary.isCounting || l.status >= http.StatusBadRequest {
		return
	}
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.canary.getCounts().ClientErrorCount++
}

// recordOutcome counts what recordResponse has not counted. status is zero if there was no response.
func (a *canaryAttempt) recordOutcome(outcome Outcome, status int, duration time.Duration) {
	a.isCounting = false
	if a.isWaiting {
		a.recordLatency(duration)
	}
	if outcome != Unreachable && outcome != Broken && outcome != StaleConn && outcome != ApplicationError {
		return
	}
	if status == 0 {
		a.getCounts().ResultCount++
	}
	if !isFailureStatus(status) {
		a.getCounts().FailureCount++
	}
}

// recordHandover stops counting the attempt, because the adopting process counts the rest of it. If
// the attempt has no response yet, its start is also subtracted here and added in the adopting
// process. Otherwise that process's sample could have more results than starts.
func (a *canaryAttempt) recordHandover() {
	if a.isWaiting {
		a.getCounts().StartedCount--
	}
	*a = canaryAttempt{}
}

// recordRecovery counts a resolved asset miss, which is then no longer a client error.
func (a *canaryAttempt) recordRecovery(recovery RecoveredAssets) {
	if a.stats == nil {
		return
	}
	a.getCounts().Assets.Add(recovery)
	if a.isClientError {
		a.isClientError = false
		a.getCounts().ClientErrorCount--
	}
}

// takeSamples returns the statistics of c, which is p's canary. The caller holds p.mu.
func (c *canary) takeSamples(p *Pool) *Samples {
	now := time.Now()
	return &Samples{Old: c.oldStats.takeSample(p, now), New: c.newStats.takeSample(p, now)}
}

func (s *attemptStats) takeSample(p *Pool, now time.Time) Sample {
	sample := Sample{WarmUpLatency: s.warmUpLatency.toHistogram()}
	groups := map[int]AttemptCounts{}
	for key := range s.groups {
		if counts := s.groups[key].counts; s.groups[key].isUsed {
			counts.Latency = s.groups[key].latency.toHistogram()
			groups[key] = counts
		}
	}
	for _, u := range p.upstreams {
		for _, l := range u.leases {
			switch a, key := &l.canary, int(l.canary.group); {
			case a.stats != s:
			case a.isWaiting:
				bucket := FindBucket(now.Sub(l.acquiredAt))
				counts, waiting := groups[key], Histogram{bucket: 1}
				counts.add(AttemptCounts{Latency: waiting, WaitingLatency: waiting})
				groups[key] = counts
				if a.isWarmUp {
					sample.WarmUpLatency[bucket]++
				}
			case a.isClientError && l.Releases().HasMissed(): // omitted for now, because the other release may resolve the miss
				counts := groups[key]
				counts.add(AttemptCounts{StartedCount: -1, ResultCount: -1, ClientErrorCount: -1})
				groups[key] = counts
			}
		}
	}
	for key, counts := range groups {
		sample.add(counts)
		groups[key] = counts.reduceResolution()
		if key != IndependentGroup {
			sample.ClientGroups = groups
		}
	}
	return sample
}
