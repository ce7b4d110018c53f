package accesslog

import (
	"strings"
	"testing"
)

func TestParseTraceID_RequiresValidTraceparent(t *testing.T) {
	const trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	const ids = "-" + trace + "-" + parent + "-01"
	for traceparent, expected := range map[string]string{
		"00" + ids:                               trace,
		"01" + ids + "-more":                     trace,
		"00" + ids + "-more":                     "",
		"01" + ids + "more":                      "",
		"ff" + ids:                               "",
		"0g" + ids:                               "",
		"0" + ids:                                "",
		"00" + strings.ToUpper(ids):              "",
		"00" + strings.ReplaceAll(ids, "-", "0"): "",
		"00" + strings.Replace(ids, trace, strings.Repeat("0", 32), 1):  "",
		"00" + strings.Replace(ids, parent, strings.Repeat("0", 16), 1): "",
	} {
		if actual := string(ParseTraceID([]byte(traceparent))); actual != expected {
			t.Errorf("ParseTraceID(%q) = %q, expected %q", traceparent, actual, expected)
		}
	}
}
