package drain

import (
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestFiguresString_NoExponentNotation(t *testing.T) {
	for latency, expected := range map[Seconds]string{0.00000002: "0.0000200ms", 0.000181: "0.181ms", 0.0212: "21.2ms", 0.9999: "1000ms", 1.48: "1.48s", 3600: "3600s"} {
		expect.Contains(t, Figures{P50: latency, P99: latency}.String(), "p50 "+expected+", p99 "+expected)
	}
	expect.Equal(t, "FormatPercent(0.00001)", FormatPercent(0.00001), "0.00001%")
}
