package byterange

import (
	"strconv"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
)

const (
	etagHeader         = `|ETag: "v1"`
	lastModifiedHeader = "|Last-Modified: Mon, 01 Jan 2024 10:00:00 GMT"
	dateAfter60s       = "|Date: Mon, 01 Jan 2024 10:01:00 GMT"
	dateAfter59s       = "|Date: Mon, 01 Jan 2024 10:00:59 GMT"
)

// parseResponse parses "status length|Name: value|...".
func parseResponse(text string) *message.Response {
	lines := strings.Split(text, "|")
	status, length, _ := strings.Cut(lines[0], " ")
	resp := new(message.Response)
	resp.Status, _ = strconv.Atoi(status)
	resp.Length, _ = strconv.ParseInt(length, 10, 64)
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ": ")
		resp.Fields = append(resp.Fields, message.Field{Name: []byte(name), Value: []byte(value), Kind: message.KindOf([]byte(name))})
	}
	return resp
}

func getRangeAfterTenBytes(firstResponse string) (RemainingRange, bool) {
	var m Metadata
	m.Capture(parseResponse(`206 1|ETag: "stale"|Content-Encoding: br|Content-Range: bytes 0-0/1`))
	m.Capture(parseResponse(firstResponse))
	return m.GetRemainingRange(10)
}

func TestRemainingRange_RequestHeaders(t *testing.T) {
	for first, expected := range map[string]string{
		"200 100" + etagHeader:                               `bytes=10-99 "v1"`,
		"200 -1" + etagHeader:                                `bytes=10- "v1"`,
		"200 100|Content-Encoding: gzip" + etagHeader:        `bytes=10-99 "v1"`,
		"206 50|Content-Range: bytes 20-69/100" + etagHeader: `bytes=30-69 "v1"`,
		"206 50|Content-Range: bytes 20-69/*" + etagHeader:   `bytes=30-69 "v1"`,
		"200 100" + lastModifiedHeader + dateAfter60s:        "bytes=10-99 Mon, 01 Jan 2024 10:00:00 GMT",

		"200 100":                           "",
		"200 10" + etagHeader:               "",
		"404 100" + etagHeader:              "",
		"200 100|ETag: v1":                  "",
		`200 100|ETag: "`:                   "",
		"200 100" + etagHeader + etagHeader: "",
		`200 100|ETag: W/"v1"` + lastModifiedHeader + dateAfter60s: "",
		"200 100" + lastModifiedHeader:                             "",
		"200 100" + lastModifiedHeader + dateAfter59s:              "",
		"200 -1" + lastModifiedHeader + dateAfter60s:               "",
		"200 -1|Content-Encoding: gzip" + etagHeader:               "",
		"200 -1|Trailer: Digest" + etagHeader:                      "",
		"206 100|Content-Type: multipart/byteranges" + etagHeader:  "",
		"206 51|Content-Range: bytes 20-69/100" + etagHeader:       "",
		"206 50|Content-Range: bytes 20-69/69" + etagHeader:        "",
		"206 50|Content-Range: items 20-69/100" + etagHeader:       "",
	} {
		var actual []string
		if remaining, ok := getRangeAfterTenBytes(first); ok {
			req := message.Request{Fields: parseResponse(`|range: bytes=-80|if-range: "old"`).Fields}
			remaining.SetRangeHeaders(&req)
			for _, f := range req.Fields {
				actual = append(actual, string(f.Value))
			}
		}
		if strings.Join(actual, " ") != expected {
			t.Errorf("first response %s: range headers are %q, expected %q", first, actual, expected)
		}
	}
}

func TestValidateResponse_RequiresSameContentAndRange(t *testing.T) {
	const partial = "206 90|Content-Range: bytes 10-99/100"
	for _, c := range []struct{ first, second, expectedError string }{
		{"200 100" + etagHeader, partial + etagHeader, ""},
		{"200 100" + etagHeader + lastModifiedHeader, partial + etagHeader, ""},
		{"200 -1" + etagHeader, partial + etagHeader, ""},
		{"200 100" + lastModifiedHeader + dateAfter60s, partial + lastModifiedHeader, ""},

		{"200 100" + etagHeader, "200 100" + etagHeader, "status is 200"},
		{"200 100" + etagHeader, partial, "validator"},
		{"200 100" + etagHeader, partial + `|ETag: "v2"`, "validator"},
		{"200 100" + etagHeader, partial + `|ETag: W/"v1"`, "validator"},
		{"200 100" + lastModifiedHeader + dateAfter60s, partial, "validator"},
		{"200 100" + etagHeader, partial + etagHeader + "|Content-Encoding: gzip", "Content-Encoding"},
		{"200 100|Content-Encoding: gzip" + etagHeader, partial + etagHeader, "Content-Encoding"},
		{"200 100" + etagHeader, "206 90" + etagHeader, "Content-Range"},
		{"200 100" + etagHeader, "206 91|Content-Range: bytes 9-99/100" + etagHeader, "Content-Range"},
		{"200 100" + etagHeader, "206 89|Content-Range: bytes 10-98/100" + etagHeader, "Content-Range"},
		{"200 100" + etagHeader, "206 90|Content-Range: bytes 10-99/101" + etagHeader, "Content-Range"},
		{"200 100" + etagHeader, "206 -1|Content-Range: bytes 10-99/100" + etagHeader, "Content-Length"},
		{"200 -1" + etagHeader, "206 40|Content-Range: bytes 10-49/100" + etagHeader, "Content-Range"},
		{"200 -1" + etagHeader, "206 90|Content-Range: bytes 10-99/*" + etagHeader, "Content-Range"},
	} {
		remaining, _ := getRangeAfterTenBytes(c.first)
		if err := remaining.ValidateResponse(parseResponse(c.second)); (err == nil) != (c.expectedError == "") || err != nil && !strings.Contains(err.Error(), c.expectedError) {
			t.Errorf("%s, then %s: error = %v, expected %q", c.first, c.second, err, c.expectedError)
		}
	}
}
