package stats

import (
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestCountRequest_ClampsExtremeValues(t *testing.T) {
	counters := newPoolCounters(2)
	for i, d := range []time.Duration{-time.Second, time.Millisecond, time.Millisecond + 1, time.Hour} {
		counters.CountRequest(i%2, &accesslog.Record{Status: 999, Duration: d}, false)
	}
	actual := counters.takeSnapshot()
	expect.DeepEqual(t, "durations", actual.Durations, map[string]uint64{"0.001": 2, "0.0025": 1, "+Inf": 1})
	expect.DeepEqual(t, "statuses", actual.Statuses, map[string]uint64{"599": 4})
	expect.Equal(t, "duration sum", actual.DurationSumMicros, 3600_002_000)
}

func TestSnapshot_SumsSchedulers(t *testing.T) {
	counters := newPoolCounters(4)
	for _, schedulerIndex := range []int{0, 3, 3} {
		counters.CountRequest(schedulerIndex, &accesslog.Record{Status: 502, Error: "connection_refused", QueueTime: 1}, false)
		counters.CountRequest(schedulerIndex, &accesslog.Record{Status: 101}, true)
	}
	actual := counters.takeSnapshot()
	expect.DeepEqual(t, "statuses", actual.Statuses, map[string]uint64{"101": 3, "502": 3})
	expect.DeepEqual(t, "errors", actual.Errors, map[string]uint64{"connection_refused": 3})
	expect.DeepEqual(t, "durations", actual.Durations, map[string]uint64{"0.001": 3})
	expect.Equal(t, "queued count", actual.QueuedCount, 3)
}

func TestTraffic_SumsRecoveredAssetsOfGenerations(t *testing.T) {
	registry := Registry{"app": newPoolCounters(2)}
	miss, answer := accesslog.Attempt{Verdict: accesslog.VerdictAssetMiss}, accesslog.Attempt{Verdict: accesslog.VerdictAnswered}
	fromCopy := &accesslog.Record{Status: 200, Attempts: []accesslog.Attempt{miss}, AssetSource: accesslog.AssetFromCopy}
	registry["app"].CountRequest(1, fromCopy, false)
	before := registry.Snapshot()
	registry["app"].CountRequest(1, fromCopy, false)
	registry["app"].CountRequest(0, &accesslog.Record{Status: 200, Attempts: []accesslog.Attempt{miss, answer}, AssetSource: accesslog.AssetFromOtherRelease}, false)

	sum := Traffic{"app": {Assets: map[string]uint64{"copy": 10}}}.AddDelta(before, registry.Snapshot())["app"]
	expect.DeepEqual(t, "assets", sum.Assets, map[string]uint64{"copy": 11, "other_release": 1})
	expect.DeepEqual(t, "retries", sum.Retries, map[string]uint64{"asset_miss": 1})
}

func BenchmarkCountRequest(b *testing.B) {
	counters := newPoolCounters(2)
	r := &accesslog.Record{Status: 200, Duration: 3 * time.Millisecond, Attempts: make([]accesslog.Attempt, 1)}
	for b.Loop() {
		counters.CountRequest(0, r, false)
	}
}
