package relay

import (
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// startDeclaredStream returns a relay for a response on a route with reconnect_streams. fields has header
// lines, separated by "|".
func startDeclaredStream(method string, status int, fields string, src *fakeSource, dst *fakeSink) *Relay {
	req, resp := &message.Request{Method: []byte(method)}, &message.Response{Status: status}
	for line := range strings.SplitSeq(fields, "|") {
		name, value, _ := strings.Cut(line, ": ")
		resp.Fields.Append([]byte(name), []byte(value), message.KindOf([]byte(name)))
	}
	r := new(Relay)
	r.StartDownload(src, dst, message.UnknownLength, false, new(socket.Waiter))
	r.TrackStream(req, resp)
	r.DeclareStream(req, resp, resp.Fields.HasGRPCType())
	return r
}

func TestDeclareStream_SkipsFiniteResponses(t *testing.T) {
	for fields, status := range map[string]int{
		"Content-Type: text/event-stream":              500,
		"Content-Type: Text/HTML; charset=utf-8":       200,
		`ETag: W/"1"`:                                  200,
		"Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT": 200,
		"Content-Disposition: Attachment; filename=a":  200,
	} {
		expect.False(t, "CanReconnect with "+fields, startDeclaredStream("GET", status, fields, nil, nil).CanReconnect())
	}
}

func TestEndStream_EndsDeclaredStreamAtBoundary(t *testing.T) {
	const prefix = "\x00\x00\x00\x00\x02"
	grpcStatus := message.Fields{{Name: []byte("grpc-status"), Value: []byte("14")}}
	for name, c := range map[string]struct {
		method, fields string
		// The field before has the bytes that are relayed before StopAtBoundary. The field rest
		// completes the last message.
		before, rest string
		isEnded      bool
		trailers     message.Fields
	}{
		"events":           {"GET", "Content-Type: text/event-stream", "data: a\n", "\n", true, nil},
		"events of a POST": {"POST", "Content-Type: text/event-stream", "data: a\n", "\n", false, nil},
		"gRPC":             {"POST", "Content-Type: application/grpc+proto", prefix[:2], prefix[2:] + "hi", true, grpcStatus},
		"gRPC-Web":         {"POST", "Content-Type: application/grpc-web+proto", "\x00\x00\x00\x00\x00" + prefix + "h", "i", false, nil},
		"Connect":          {"POST", "Content-Type: application/connect+json", prefix + "\n", "i", false, nil},
		"JSON lines":       {"GET", "Content-Type: application/json;stream=watch", "{}\n{", "}\n", false, nil},
		"JSON, no lines":   {"GET", "Content-Type: application/json", "{}", "", false, nil},
		"compressed":       {"GET", "Content-Type: text/event-stream|Content-Encoding: gzip", "a\nb", "", false, nil},
		"unknown format":   {"GET", "Content-Type: audio/mpeg", "a\nb", "", false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			src, dst := &fakeSource{chunks: []string{c.before}, err: transport.ErrWouldBlock}, new(fakeSink)
			r := startDeclaredStream(c.method, 200, c.fields, src, dst)
			r.Download.Copy()
			expect.True(t, "CanReconnect", r.CanReconnect())
			r.StopAtBoundary()
			src.chunks = []string{c.rest + "next\n\n"}
			r.Download.Copy()
			outcome, _ := r.Outcome(UploadOptional)
			expect.Equal(t, "outcome", outcome, StoppedAtBoundary)

			r.TryEndStream(grpcStatus, false)
			expect.Equal(t, "body", dst.body, c.before+c.rest)
			expect.Equal(t, "isEnded", dst.isEnded, c.isEnded)
			expect.DeepEqual(t, "trailers", dst.trailers, c.trailers)
		})
	}
}

func TestGetReconnectTime_ByTriggerAndAge(t *testing.T) {
	const never = -1
	toTime := func(seconds float64) time.Time {
		if seconds == never {
			return time.Time{}
		}
		return time.Unix(1000, 0).Add(time.Duration(seconds * float64(time.Second)))
	}
	for name, c := range map[string]struct{ announcedAt, reconnectAt, abortAt, notBefore, expected float64 }{
		"no trigger":                      {never, never, never, 2, never},
		"announcement":                    {10, never, never, 2, 11},
		"drain":                           {never, 5, 30, 2, 6},
		"announcement before a drain":     {2, 5, 30, 2, 3},
		"short drain":                     {never, 0, 1.25, 0, 0.5},
		"new response, announcement":      {0, never, never, 20, 20},
		"new response, drain":             {never, 5, 30, 20, 20},
		"new response, near the deadline": {never, 5, 30, 31, 30},
	} {
		t.Run(name, func(t *testing.T) {
			r := Relay{stream: &StreamState{Place: 0.5, Declared: &DeclaredStream{NotBefore: monotime.FromTime(toTime(c.notBefore))}}}
			actual := r.GetReconnectTime(toTime(c.announcedAt), upstream.DrainDeadline{ReconnectAt: toTime(c.reconnectAt), AbortAt: toTime(c.abortAt)})
			expect.Equal(t, "reconnect time", actual.Round(0), toTime(c.expected))
		})
	}
}
