package admin

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

// readTestParameters calls each getter once, and returns the formatted values by parameter name.
func readTestParameters(rawQuery string) (map[string]string, error) {
	q := parseQuery(&http.Request{URL: &url.URL{RawQuery: rawQuery}})
	return map[string]string{
		"upstream": fmt.Sprint(q.getAll("upstream")),
		"reason":   q.getString("reason"),
		"follow":   fmt.Sprint(q.getBool("follow", true)),
		"after":    fmt.Sprint(q.getUint("after")),
		"weight":   fmt.Sprint(q.getWeight()),
		"max":      fmt.Sprint(q.getDuration("max", time.Minute)),
		"timeout":  fmt.Sprint(q.getOptionalDuration("timeout")),
		"wait":     fmt.Sprint(q.getWaitTimeout(time.Second, time.Hour)),
		"canary":   fmt.Sprint(q.getParsed("canary", 0, ParsePercent, percentDescription)),
	}, q.validate()
}

func TestQuery_ValidParameters(t *testing.T) {
	for _, test := range []struct{ rawQuery, name, expected string }{
		{"", "upstream", "[]"},
		{"upstream=a:1&upstream=h2c:%2F%2Fb:2", "upstream", "[a:1 h2c://b:2]"},
		{"", "reason", ""},
		{"reason=disk+swap&reason=ignored", "reason", "disk swap"},
		{"", "follow", "true"},
		{"follow=false", "follow", "false"},
		{"after=18446744073709551615", "after", "18446744073709551615"},
		{"", "weight", "0"},
		{"weight=1000", "weight", "1000"},
		{"", "max", "1m0s"},
		{"max=0", "max", "0s"},
		{"", "timeout", "<nil>"},
		{"timeout=0s", "timeout", "0s"},
		{"timeout=1m30s", "timeout", "1m30s"},
		{"", "wait", "1s"},
		{"wait=true", "wait", "1h0m0s"},
		{"wait=false", "wait", "0s"},
		{"wait=250ms", "wait", "250ms"},
		{"canary=0.5", "canary", "0.5"},
		{"canary=5%25", "canary", "5"},
	} {
		t.Run(test.name+" in ?"+test.rawQuery, func(t *testing.T) {
			values, err := readTestParameters(test.rawQuery)
			expect.NoError(t, err)
			expect.Equal(t, test.name, values[test.name], test.expected)
		})
	}
}

func TestQuery_InvalidParameters(t *testing.T) {
	for rawQuery, expected := range map[string]string{
		"timout=5m":           `unknown parameter "timout"; this request accepts [after canary follow max reason timeout upstream wait weight]`,
		"reason=%zz":          "invalid URL escape",
		"max=1s;wait=true":    "invalid semicolon",
		"follow":              `follow="" must be true or false`,
		"follow=yes":          `follow="yes" must be true or false`,
		"after=-1":            `after="-1" must be a number`,
		"weight=0":            `weight="0" must be a whole number from 1 to 1000`,
		"weight=1001":         `weight="1001" must be a whole number from 1 to 1000`,
		"timeout=30":          `timeout="30" must be a duration`,
		"timeout=-1s":         `timeout="-1s" must be a duration`,
		"wait=1":              `wait="1" must be true, false or a duration`,
		"canary=100":          `canary="100" must be a percentage`,
		"canary=NaN":          `canary="NaN" must be a percentage`,
		"wait=x&max=y&typo=1": `max="y" must be`, // max is the first of these parameters that is read
	} {
		t.Run(rawQuery, func(t *testing.T) {
			_, err := readTestParameters(rawQuery)
			expect.ErrorContains(t, err, expected)
			expect.Equal(t, "the status", toProblem(err).Status, http.StatusBadRequest)
		})
	}
}
