package monitor

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ebbgate/ebbgate/drain/admin"
)

const (
	// maxConcurrentScrapes is small because the monitor requires no token, and each
	// scrape requests a report from every generation.
	maxConcurrentScrapes = 8
	scrapeTimeout        = 5 * time.Second
)

func newMetricsHandler(getStatus func(context.Context) (admin.Status, error)) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(statusCollector(getStatus))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxConcurrentScrapes})
}

// A statusCollector is a function that returns the gateway's status. It implements
// [prometheus.Collector] by converting that status to metrics.
type statusCollector func(context.Context) (admin.Status, error)

// Describe sends no descriptors. That makes this an unchecked collector, so Collect
// can declare each metric next to the code that sets it.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (getStatus statusCollector) Collect(output chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	status, err := getStatus(ctx)
	if err != nil {
		output <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	collectCounters(output, status.Traffic)
	collectGauges(output, status)
}
