package discovery

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

func formatEntries(entries []upstream.Entry, err error) string {
	if err != nil {
		return err.Error()
	}
	var descriptions []string
	for _, e := range entries {
		descriptions = append(descriptions, e.Address.String()+[]string{"", " terminating", " not serving"}[e.Status])
	}
	slices.Sort(descriptions)
	return strings.Join(descriptions, ", ")
}

func TestParseInstance_CuratorJSON(t *testing.T) {
	for _, c := range []struct {
		data     string
		useTLS   bool
		expected string
	}{
		{`{"address":"Web-1.Internal","port":80,"sslPort":null,"payload":null}`, false, "web-1.internal:80"},
		{`{"address":"10.0.0.1","port":80,"sslPort":443,"payload":"any text"}`, true, "10.0.0.1:443"},
		{`{"address":"::1","port":8443}`, true, "[::1]:8443"},
		{`{"address":"a","port":80,"enabled":false}`, false, "a:80 not serving"},
		{`{"address":"a","port":80,"payload":{"metadata":{"instance_status":"OUT_OF_SERVICE"}}}`, false, "a:80 not serving"},
		{`{"address":"a","port":null,"sslPort":443}`, false, `invalid address "a" or port 0`},
		{`{"address":"a b","port":80}`, false, `invalid address "a b" or port 80`},
		{`{"address":"a","port":70000}`, false, "invalid Curator ServiceInstance JSON"},
	} {
		entry, err := parseInstance([]byte(c.data), c.useTLS)
		if actual := formatEntries([]upstream.Entry{entry}, err); actual != c.expected && (err == nil || !strings.HasPrefix(actual, c.expected)) {
			t.Errorf("parseInstance(%s) = %q, expected %q", c.data, actual, c.expected)
		}
	}
}

func TestSliceCache_MergesSlices(t *testing.T) {
	cache := &sliceCache{slices: map[string]endpointSlice{}}
	apply := func(kind, name, family, port, endpoints, expected string) {
		t.Helper()
		var e watchEvent
		err := json.Unmarshal(fmt.Appendf(nil, `{"type":%q,"object":{"metadata":{"name":%q},"addressType":%q,"message":"too old",
			"ports":[{"name":%q,"port":80,"protocol":"TCP"},{"name":"http","port":53,"protocol":"UDP"}],"endpoints":[%s]}}`, kind, name, family, port, endpoints), &e)
		if err == nil {
			err = cache.apply(e)
		}
		actual := formatEntries(cache.listEntries("http"))
		if err != nil {
			actual = err.Error()
		}
		if actual != expected {
			t.Errorf("after %s %s: %q, expected %q", kind, name, actual, expected)
		}
	}
	apply("ADDED", "old", "IPv6", "web", `{"addresses":["fd00::9"]}`, `the pods have the TCP ports [web:80]; set "port" to the name or the number of one`)
	apply("ADDED", "six", "IPv6", "http", `{"addresses":["fd00::1"]}`, "[fd00::1]:80")
	apply("ADDED", "four", "IPv4", "http", `{"addresses":["10.0.0.1","10.0.0.9"]},
		{"addresses":["10.0.0.2"],"conditions":{"ready":false,"terminating":true}},
		{"addresses":["10.0.0.3"],"conditions":{"ready":true,"serving":false,"terminating":true}},
		{"addresses":["10.0.0.4"],"conditions":{"ready":false}}`, "10.0.0.1:80, 10.0.0.2:80 terminating, 10.0.0.3:80 not serving, 10.0.0.4:80 not serving")
	apply("DELETED", "four", "IPv4", "http", "", "[fd00::1]:80")
	apply("BOOKMARK", "six", "", "", "", "[fd00::1]:80")
	apply("ERROR", "", "", "", "", "the API server ended the watch: too old")
}

func TestConvertSRVRecords_PreservesWeightRatios(t *testing.T) {
	for _, c := range []struct{ weights, expected []int }{
		{[]int{3, 1}, []int{3, 1}},
		{[]int{0, 0}, []int{1, 1}},
		{[]int{2, 1, 0}, []int{1000, 500, 1}},
		{[]int{60000, 6000, 1}, []int{1000, 100, 1}},
	} {
		records := []*net.SRV{{Target: ".", Port: 80, Weight: uint16(c.weights[0])}}
		for _, weight := range c.weights {
			records = append(records, &net.SRV{Target: "a.test.", Port: 80, Weight: uint16(weight)})
		}
		var actual []int
		for _, e := range convertSRVRecords(records) {
			actual = append(actual, e.Weight)
		}
		expect.EqualSlices(t, fmt.Sprint("converted weights of ", c.weights), actual, c.expected)
	}
}
