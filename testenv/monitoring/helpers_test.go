// Package monitoring tests the metrics, and the dashboard in a real browser.
package monitoring

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// monitoredGateway is a gateway with a monitor listener.
type monitoredGateway struct {
	*fixture.Gateway
	monitorAddr string
}

func installMonitored(t *testing.T) monitoredGateway {
	return monitoredGateway{fixture.Install(t, ""), testenv.ReserveAddr(t)}
}

func startMonitored(t *testing.T, snippet string) monitoredGateway {
	g := installMonitored(t)
	g.configure(snippet)
	g.Start()
	return g
}

func (g monitoredGateway) configure(snippet string) {
	g.WriteConfig(snippet + fixture.FormatMonitor(g.monitorAddr))
}

// samples maps each series of a scrape, in PromQL notation, to its value.
type samples map[string]float64

// scrapeMetrics gets /metrics, and checks the response with Prometheus's parser and linter.
func (g monitoredGateway) scrapeMetrics() samples {
	g.T.Helper()
	response, err := (&http.Client{Timeout: testenv.DefaultTimeout}).Get("http://" + g.monitorAddr + "/metrics")
	expect.NoError(g.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	expect.NoError(g.T, err)
	if problems, err := promlint.New(bytes.NewReader(text)).Lint(); err != nil || len(problems) > 0 || response.StatusCode != http.StatusOK {
		g.T.Fatalf("status %s, lint error %v, lint problems %v in\n%s", response.Status, err, problems, text)
	}
	decoder := expfmt.SampleDecoder{Dec: expfmt.NewDecoder(bytes.NewReader(text), expfmt.ResponseFormat(response.Header)), Opts: &expfmt.DecodeOptions{}}
	scraped := samples{}
	for {
		var family model.Vector
		if err := decoder.Decode(&family); err != nil {
			return scraped // the linter found no syntax error, so err is io.EOF
		}
		for _, sample := range family {
			scraped[sample.Metric.String()] = float64(sample.Value)
		}
	}
}

// waitForSamples returns the first scrape that has the expected values. A wait is needed because the
// gateway counts a request after it has sent the response.
func (g monitoredGateway) waitForSamples(expected samples) (actual samples) {
	g.T.Helper()
	isMet := false
	defer func() {
		if !isMet {
			g.T.Logf("the last scrape: %v", actual)
		}
	}()
	testenv.WaitUntil(g.T, fmt.Sprint(expected), func() bool {
		actual = g.scrapeMetrics()
		for series, value := range expected {
			if actualValue, isPresent := actual[series]; !isPresent || actualValue != value {
				return false
			}
		}
		return true
	})
	isMet = true
	return actual
}

func (s samples) expectNoSeriesWith(t *testing.T, text string) {
	t.Helper()
	for series := range s {
		if strings.Contains(series, text) {
			t.Errorf("unexpected series %s", series)
		}
	}
}
