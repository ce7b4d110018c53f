// Package stats counts finished requests for each pool, by status, duration, error, retry and asset
// source. The metrics endpoint and the dashboard show these counts.
package stats

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// DurationBounds are the upper bounds of the duration histogram's buckets, in ascending order.
var DurationBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second,
	10 * time.Second, 30 * time.Second, time.Minute,
}

// maxStatus is the highest valid status (RFC 9110 §15). A higher status is counted as maxStatus.
const maxStatus = 599

// Registry maps each pool name to its counters. The key "" counts requests without a pool. A nil
// Registry disables counting.
type Registry map[string]*PoolCounters

// NewRegistry returns nil if cfg has neither a monitor address nor an admin address, since nothing
// could read the counters.
func NewRegistry(cfg *config.Config) Registry {
	if cfg.Monitor.Address == "" && cfg.Admin.Address == "" {
		return nil
	}
	registry := Registry{"": newPoolCounters(socket.SchedulerCount)}
	for _, pool := range cfg.Pools {
		registry[pool.Name] = newPoolCounters(socket.SchedulerCount)
	}
	return registry
}

// Snapshot returns the current counts of this process.
func (r Registry) Snapshot() Traffic {
	traffic := make(Traffic, len(r))
	for pool, counters := range r {
		traffic[pool] = counters.takeSnapshot()
	}
	return traffic
}

// PoolCounters counts one pool's finished requests. It is safe for concurrent use.
type PoolCounters struct {
	shards []atomic.Pointer[shard] // by scheduler; each is allocated on first use
}

func newPoolCounters(schedulerCount int) *PoolCounters {
	return &PoolCounters{make([]atomic.Pointer[shard], schedulerCount)}
}

// CountRequest counts r, which ran on the given scheduler. The duration of a tunnel is not counted,
// because it depends on the client and does not measure latency.
func (c *PoolCounters) CountRequest(schedulerIndex int, r *accesslog.Record, isTunnel bool) {
	slot := &c.shards[schedulerIndex]
	if slot.Load() == nil {
		slot.CompareAndSwap(nil, &shard{statuses: make([]statusCount, 0, initialStatusCapacity)})
	}
	s := slot.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.countStatus(min(r.Status, maxStatus))
	if !isTunnel {
		s.countDuration(r.Duration)
	}
	if r.QueueTime > 0 {
		s.queuedCount++
	}
	if r.Error != "" || len(r.Attempts) > 1 || r.AssetSource != 0 {
		s.countErrors(r)
	}
}

func (c *PoolCounters) takeSnapshot() Counts {
	sum := Counts{Statuses: map[string]uint64{}, Durations: map[string]uint64{}}
	for i := range c.shards {
		if s := c.shards[i].Load(); s != nil {
			s.addTo(&sum)
		}
	}
	return sum
}

// initialStatusCapacity makes shard.statuses fill whole cache lines, so that two shards share none.
const initialStatusCapacity = 8

// shard has one scheduler's counts for one pool. Only a snapshot contends for its mutex.
type shard struct {
	mu                      sync.Mutex
	statuses                []statusCount // a pool has few distinct statuses, and a table of all would be 5 KB
	durations               [len(DurationBounds) + 1]uint64
	durationSumMicros       uint64
	queuedCount             uint64
	errors, retries, assets map[string]uint64
	_                       [56]byte // padding to four cache lines
}

type statusCount struct {
	status int
	count  uint64
}

func (s *shard) countStatus(status int) {
	for i := range s.statuses {
		if s.statuses[i].status == status {
			s.statuses[i].count++
			return
		}
	}
	s.statuses = append(s.statuses, statusCount{status, 1})
}

func (s *shard) countDuration(d time.Duration) {
	bucket := 0
	for bucket < len(DurationBounds) && d > DurationBounds[bucket] {
		bucket++
	}
	s.durations[bucket]++
	// After an import from handover format 1, the duration is based on the wall clock, so it can be negative.
	s.durationSumMicros += uint64(max(d.Microseconds(), 0))
}

func (s *shard) countErrors(r *accesslog.Record) {
	if s.errors == nil {
		s.errors, s.retries, s.assets = map[string]uint64{}, map[string]uint64{}, map[string]uint64{}
	}
	if r.Error != "" {
		s.errors[r.Error]++
	}
	if r.AssetSource != 0 {
		s.assets[r.AssetSource.String()]++
	}
	for _, retried := range r.Attempts[:max(len(r.Attempts)-1, 0)] {
		s.retries[string(retried.Verdict)]++
	}
}

func (s *shard) addTo(sum *Counts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range s.statuses {
		sum.Statuses[strconv.Itoa(entry.status)] += entry.count
	}
	for bucket, count := range s.durations {
		if count > 0 {
			sum.Durations[FormatBucketKey(bucket)] += count
		}
	}
	sum.DurationSumMicros += s.durationSumMicros
	sum.QueuedCount += s.queuedCount
	if s.errors != nil {
		sum.Errors = addDeltas(sum.Errors, nil, s.errors)
		sum.Retries = addDeltas(sum.Retries, nil, s.retries)
		sum.Assets = addDeltas(sum.Assets, nil, s.assets)
	}
}

// FormatBucketKey returns the key in [Counts.Durations] for DurationBounds[i], or "+Inf" if i is
// len(DurationBounds).
func FormatBucketKey(i int) string {
	if i == len(DurationBounds) {
		return "+Inf"
	}
	return strconv.FormatFloat(DurationBounds[i].Seconds(), 'f', -1, 64)
}
