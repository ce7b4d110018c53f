package main

import (
	"bufio"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
)

// BenchmarkFleet measures the time until every member has confirmed the drain of an idle
// upstream, and counts etcd's work for it:
//
//	go test ./testenv/bench -run - -bench Fleet -benchtime 50x
func BenchmarkFleet(b *testing.B) {
	for _, memberCount := range []int{5, 20} {
		b.Run(fmt.Sprint(memberCount, "-members"), func(b *testing.B) { benchmarkFleet(b, memberCount) })
	}
}

func benchmarkFleet(b *testing.B, memberCount int) {
	requireNoError := func(err error) {
		if b.Helper(); err != nil {
			b.Fatal(err)
		}
	}
	etcd, drained, other := testenv.StartEtcd(b), testenv.ServeSample(b, "a"), testenv.ServeSample(b, "b")
	var client *admin.Client
	for i := range memberCount {
		g := testenv.Start(b, testenv.FormatAppPool(drained.Addr, other.Addr)+fmt.Sprintf("fleet: {etcd: [%q], name: edge, member: gateway-%d}", etcd.URL, i))
		client = admin.NewClient(filepath.Join(g.StateDir, "admin.sock"), "")
	}
	// testenv.Start requested each member's status, which makes that member temporarily watch the
	// other members.
	testenv.WaitUntil(b, "each member to watch only the operations and the member changes", func() bool {
		time.Sleep(100 * time.Millisecond)
		return scrapeMetrics(b, etcd)["watchers"] == float64(2*memberCount)
	})
	const idleDuration = 10 * time.Second
	beforeIdle := scrapeMetrics(b, etcd)
	time.Sleep(idleDuration)
	afterIdle := scrapeMetrics(b, etcd)

	var drainDurations []time.Duration
	totals, subject := map[string]float64{}, drain.Subject{Target: drained.Addr}
	for b.Loop() {
		before, startTime := scrapeMetrics(b, etcd), time.Now()
		_, err := client.Drain(b.Context(), drain.Request{Subject: subject})
		requireNoError(err)
		progress, err := client.AwaitDrained(b.Context(), subject, startTime.Add(testenv.DefaultTimeout))
		if requireNoError(err); !progress.Done {
			b.Fatalf("still waiting for %v", progress.Waiting)
		}
		drainDurations = append(drainDurations, time.Since(startTime))
		for name, after := range scrapeMetrics(b, etcd) {
			totals[name] += after - before[name]
		}

		_, err = client.Admit(b.Context(), drain.Admission{Subject: subject})
		requireNoError(err)
		testenv.WaitUntil(b, "every member to cancel the drain", func() bool {
			status, err := client.Status(b.Context())
			requireNoError(err)
			return !slices.ContainsFunc(status.Fleet.Members, func(m drain.MemberStatus) bool { return m.State != drain.MemberCurrent })
		})
	}
	slices.Sort(drainDurations)
	b.ReportMetric(0, "ns/op") // suppresses ns/op, which would include the undrain
	b.ReportMetric(drainDurations[len(drainDurations)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(drainDurations[len(drainDurations)-1].Seconds()*1000, "worst-ms")
	for _, name := range []string{"requests", "writes", "events", "bytes-in", "bytes-out"} {
		b.ReportMetric(totals[name]/float64(len(drainDurations)), name+"/drain")
		b.ReportMetric((afterIdle[name]-beforeIdle[name])/idleDuration.Seconds(), "idle-"+name+"/s")
	}
}

var etcdMetrics = map[string]string{
	"grpc_server_msg_received_total":                "requests",
	"etcd_server_proposals_committed_total":         "writes",
	"etcd_debugging_mvcc_events_total":              "events",
	"etcd_debugging_mvcc_watcher_total":             "watchers",
	"etcd_network_client_grpc_received_bytes_total": "bytes-in",
	"etcd_network_client_grpc_sent_bytes_total":     "bytes-out",
}

// scrapeMetrics sums each of etcdMetrics over its labels.
func scrapeMetrics(b *testing.B, etcd *testenv.Etcd) map[string]float64 {
	response, err := http.Get(etcd.URL + "/metrics")
	if err != nil {
		b.Fatal(err)
	}
	defer response.Body.Close()
	metrics := map[string]float64{}
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		series, text, _ := strings.Cut(lines.Text(), " ")
		metric, _, _ := strings.Cut(series, "{")
		if value, err := strconv.ParseFloat(text, 64); err == nil && etcdMetrics[metric] != "" {
			metrics[etcdMetrics[metric]] += value
		}
	}
	if len(metrics) < len(etcdMetrics) {
		b.Fatalf("etcd has only these metrics: %v", metrics)
	}
	return metrics
}
