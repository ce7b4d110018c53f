package monitoring

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const status200Series = `ebbgate_requests_total{code="200", pool="app"}`

func TestMetrics_LabelsContainNoClientInput(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g := startMonitored(t, testenv.FormatAppPool(origin.Addr)+"routes: [{host: app, pool: app}]")
	g.waitForSamples(samples{status200Series: 0, `ebbgate_requests_total{code="502", pool="app"}`: 0})

	client := g.Dial()
	for _, status := range []int{200, 200, 418} {
		client.SendRequest("CUSTOM", "/custom", "", "User-Agent: custom")
		origin.WaitForRequest().Respond(status, "")
		client.ExpectStatus(status)
	}
	client.Send("GET / HTTP/1.1\r\nHost: custom\r\n\r\n")
	client.ExpectStatus(404)
	malformed := g.Dial()
	malformed.Send("custom\r\n\r\n")
	malformed.ExpectStatus(400)

	actual := g.waitForSamples(samples{
		status200Series: 2,
		`ebbgate_requests_total{code="418", pool="app"}`:                       1,
		`ebbgate_requests_total{code="404", pool=""}`:                          1,
		`ebbgate_requests_total{code="400", pool=""}`:                          1,
		`ebbgate_request_errors_total{error="destination_not_found", pool=""}`: 1,
		`ebbgate_request_duration_seconds_count{pool="app"}`:                   3,
	})
	actual.expectNoSeriesWith(t, "custom")
	actual.expectNoSeriesWith(t, "CUSTOM")
}

func TestMetrics_CountSlowRequestInFlightAndInHistogram(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g := startMonitored(t, testenv.FormatAppPool(origin.Addr))
	client, startTime := g.Dial(), time.Now()
	client.SendRequest("GET", "/", "")
	request := origin.WaitForRequest()
	g.waitForSamples(samples{`ebbgate_requests_in_flight{pool="app"}`: 1, "ebbgate_client_connections": 1})
	client.ExpectIdle(30 * time.Millisecond)
	request.Respond(200, "")
	client.ExpectStatus(200)

	actual := g.waitForSamples(samples{
		`ebbgate_requests_in_flight{pool="app"}`:                          0,
		`ebbgate_request_duration_seconds_bucket{le="0.025", pool="app"}`: 0,
		`ebbgate_request_duration_seconds_bucket{le="60", pool="app"}`:    1,
	})
	expect.Between(t, "the duration sum in seconds", actual[`ebbgate_request_duration_seconds_sum{pool="app"}`], 0.03, time.Since(startTime).Seconds())
}

func TestMetrics_CountRetriesQueuedRequestsAndDrains(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	g := startMonitored(t, testenv.FormatAppPool(origin.Addr))
	g.MustRun("drain", "--force", origin.Addr)
	client := g.Dial()
	client.SendRequest("GET", "/", "")
	actual := g.waitForSamples(samples{
		`ebbgate_requests_held{pool="app"}`:                                                          1,
		`ebbgate_drains{state="drained"}`:                                                            1,
		`ebbgate_upstreams{pool="app", state="ready"}`:                                               0,
		fmt.Sprintf(`ebbgate_upstream_state{pool="app", state="drained", upstream=%q}`, origin.Addr): 1,
	})
	ageSeries := fmt.Sprintf(`ebbgate_drain_age_seconds{pool="", state="drained", target=%q}`, origin.Addr)
	if first, second := actual[ageSeries], g.scrapeMetrics()[ageSeries]; first <= 0 || second <= first {
		t.Errorf("the drain's age went from %v to %v", first, second)
	}

	g.MustRun("undrain", "--no-wait", origin.Addr)
	for wasClosed := false; ; {
		request := origin.WaitForRequest()
		if request.Header("X-Request-Id") == "" { // the health check that undrain starts
			request.Respond(200, "")
		} else if wasClosed = !wasClosed; wasClosed {
			request.Close()
		} else {
			request.Respond(200, "")
			break
		}
	}
	client.ExpectStatus(200)
	g.waitForSamples(samples{
		status200Series: 1,
		`ebbgate_held_requests_total{pool="app"}`:                   1,
		`ebbgate_retries_total{pool="app", verdict="may_have_run"}`: 1,
		`ebbgate_drains{state="drained"}`:                           0,
	}).expectNoSeriesWith(t, "drain_age")
}

func TestMetrics_CountTunnelsWithoutDuration(t *testing.T) {
	t.Parallel()
	g := installMonitored(t)
	tcpAddr := testenv.ReserveAddr(t)
	g.configure(testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr) + fmt.Sprintf("listeners: [{address: %q}, {address: %q, pool: app}]", g.Addr, tcpAddr))
	g.Start()
	socket, tcpClient := g.DialWebSocket("/"), testenv.Dial(t, tcpAddr)
	tcpClient.SendRequest("GET", "/", "", "Connection: close")
	tcpClient.ExpectStatus(200)
	tcpClient.ExpectClosed()
	tcpClient.Close()
	g.waitForSamples(samples{"ebbgate_tunnels": 1, status200Series: 1})

	g.Upgrade()
	socket.ExpectEcho("ping")
	socket.Conn.CloseNow()
	g.waitForSamples(samples{
		"ebbgate_tunnels": 0,
		`ebbgate_requests_total{code="101", pool="app"}`:     1,
		`ebbgate_request_duration_seconds_count{pool="app"}`: 0,
	})
}

func TestMetrics_MatchManual(t *testing.T) {
	t.Parallel()
	app, next, certificate := testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b"), testenv.NewCA(t).Issue("app")
	g := installMonitored(t)
	unresolvedPool := fmt.Sprintf("  found: {discover: {dns: {name: _http._tcp.found.test, type: srv}}}\ndns: {servers: [%q]}\n", testenv.ReserveAddr(t))
	g.configure(testenv.FormatAppPool(app.Addr) + unresolvedPool + g.FormatTLSListener(certificate.FormatYAML()))
	g.Start()
	g.MustRun("deploy", "app", next.Addr)
	g.MustRun("drain", "--force", next.Addr)
	g.MustRun("pause", "app")
	expiry := fmt.Sprintf(`ebbgate_certificate_expiry_timestamp_seconds{name="app", source=%q}`, certificate.CertPath)
	actual := g.waitForSamples(samples{
		expiry: float64(certificate.Leaf.NotAfter.Unix()),
		`ebbgate_deploy_phase{phase="done", pool="app"}`: 1,
		`ebbgate_paused{pool="app"}`:                     1,
	})

	manual := fixture.ReadFile(t, "../../docs/monitoring.md")
	exported := map[string]bool{}
	for series := range actual {
		name, _, _ := strings.Cut(series, "{")
		exported[regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(name, "")] = true
	}
	for _, row := range regexp.MustCompile("(?m)^\\| `(ebbgate_\\w+)`").FindAllStringSubmatch(manual, -1) {
		if !exported[row[1]] {
			t.Errorf("the manual lists %s, which /metrics lacks", row[1])
		}
		delete(exported, row[1])
	}
	if len(exported) > 0 {
		t.Errorf("the manual lacks %v", exported)
	}
}

func TestCounters_AreDisabledWithoutMonitorOrDashboard(t *testing.T) {
	t.Parallel()
	g := fixture.Start(t, testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr))
	expect.Equal(t, "the status", g.Get("/").Status, http.StatusOK)
	expect.NotContains(t, g.MustRun("status", "--json").Stdout, `"traffic"`)
}

func TestMetrics_ShowReplaySpaceOfAllGenerations(t *testing.T) {
	t.Parallel()
	const series, sentBytes = "ebbgate_replay_space_used_bytes", 512 << 10
	g, ca := installMonitored(t), testenv.NewCA(t)
	g.configure(testenv.FormatAppPool(testenv.NewOrigin(t).Addr) + g.FormatTLSListener(ca.Issue("app").FormatYAML()))
	g.Start(fixture.WithFIPSMode)
	g.waitForSamples(samples{series: 0})
	client := g.DialTLS(ca.NewClientConfig("app"))
	client.Send("POST / HTTP/1.1\r\nHost: app\r\nContent-Length: 1000000\r\n\r\n" + fixture.GenerateBytes(sentBytes))
	testenv.WaitUntil(t, "the buffered bytes", func() bool { return g.scrapeMetrics()[series] >= sentBytes/2 })
	g.Upgrade() // FIPS mode keeps the upload in the old generation
	testenv.WaitUntil(t, "the old generation's bytes", func() bool { return g.scrapeMetrics()[series] >= sentBytes/2 })
	expect.Between(t, series, g.scrapeMetrics()[series], sentBytes/2, 2*sentBytes)
	client.Close()
	g.waitForSamples(samples{series: 0})
}
