package monitor

import (
	"maps"
	"slices"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/stats"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func newTraffic(requestCount uint64) stats.Traffic {
	return stats.Traffic{"app": {Statuses: map[string]uint64{"200": requestCount}}}
}

func TestCounterAggregator_CountsEachRequestOnce(t *testing.T) {
	var aggregator CounterAggregator
	expectTotal := func(when string, expected uint64) {
		t.Helper()
		expect.Equal(t, "the total "+when, aggregator.CollectTotal()["app"].Statuses["200"], expected)
	}
	counters := stats.NewRegistry(&config.Config{Monitor: config.Monitor{Address: "127.0.0.1:0"}, Pools: []config.Pool{{Name: "app"}}})
	countLocalRequest := func() { counters["app"].CountRequest(0, &accesslog.Record{Status: 200}, false) }

	aggregator.Open(CounterSnapshot{newTraffic(10), map[string]stats.Traffic{"old": newTraffic(4)}}, "self", counters)
	countLocalRequest()
	aggregator.AddReport("old", newTraffic(6))
	aggregator.AddReport("old", newTraffic(6))
	expectTotal("after a repeated report", 13)
	aggregator.AddReport("orphan", newTraffic(1000))
	aggregator.AddReport("orphan", newTraffic(1001))
	expectTotal("after an unknown generation's reports", 14)

	snapshot := aggregator.Close([]string{"self", "old"})
	countLocalRequest()
	aggregator.AddReport("old", newTraffic(7))
	expectTotal("while the aggregator is closed", 14)
	expect.EqualSlices(t, "the generations in the snapshot", slices.Sorted(maps.Keys(snapshot.LastReports)), []string{"old", "self"})

	aggregator.Open(snapshot, "self", counters)
	aggregator.AddReport("old", newTraffic(7))
	expectTotal("after a failed upgrade", 16)
}
