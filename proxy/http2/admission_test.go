package http2

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestRequestProfile_MarksExclusiveRequests(t *testing.T) {
	kilobyte := strings.Repeat("x", 1000)
	for name, c := range map[string]struct {
		request  *message.Request
		expected bool
	}{
		"small body":        {newRequest(100), false},
		"gRPC call":         {newGRPCRequest(), false},
		"UTF-8 value":       {newRequest(0, "A", "é"), false},
		"splittable cookie": {newRequest(0, "Cookie", strings.Repeat(kilobyte+"; ", 6)+"a"), false},
		"large cookie":      {newRequest(0, "Cookie", strings.Repeat(kilobyte, 6)), true},
		"large head":        {newRequest(0, slices.Repeat([]string{"A", kilobyte}, 9)...), true},
		"many fields":       {newRequest(0, slices.Repeat([]string{"A", "b"}, 100)...), true},
		"Latin-1 value":     {newRequest(0, "A", "\xe9"), true},
		"declared trailers": {newRequest(100, "Trailer", "Sum"), true},
		"unknown length":    {newRequest(message.UnknownLength), true},
		"large body":        {newRequest(maxSharedBodySize + 1), true},
	} {
		expect.Equal(t, name+": IsExclusive", NewRequestProfile(c.request, true).IsExclusive, c.expected)
	}
}

func TestHasInvalidEscape_KnownTargets(t *testing.T) {
	for target, expected := range map[string]bool{
		"/": false, "/%2F%e9": false, "/?%zz": false, "/%20?a=100%": false,
		"/%zz": true, "/%20%2": true, "/%": true, "/%2?a": true,
	} {
		expect.Equal(t, target, hasInvalidEscape([]byte(target)), expected)
	}
}

func TestExclusiveStream_BlocksOtherStreams(t *testing.T) {
	f, exclusive := newClientFixture(t), newRequest(message.UnknownLength)
	stream := f.sendRequest(newRequest(0))
	f.expectNoAdmission(exclusive)
	stream.Close()
	stream = f.sendRequest(exclusive)
	f.expectNoAdmission(newRequest(0))
	stream.Close()
	f.sendRequest(newRequest(0))
}

func TestResets_NeverExceedLimit(t *testing.T) {
	f := newClientFixture(t)
	for range resetLimit/2 - 1 {
		f.sendRequest(newRequest(0)).Close()
	}
	var streams []ClientStream
	for stream, ok := f.tryRequest(newRequest(0)); ok; stream, ok = f.tryRequest(newRequest(0)) {
		streams = append(streams, stream)
	}
	for _, stream := range streams[1:] {
		stream.Close()
	}
	expect.NoError(t, f.advanceClock(0))
	expect.Equal(t, "the RST_STREAM count with one stream left", f.countFrames(xhttp2.FrameRSTStream), resetLimit-1)
	f.expectNoAdmission(newRequest(0))
}

func TestEarlyResponses_ShutDownConnectionByBodySize(t *testing.T) {
	for bodySize, expected := range map[int64]int{1 << 10: 480, 32 << 10: 120, maxSharedBodySize: 60} {
		f, requestCount := newClientFixture(t), 0
		for ; !f.IsShuttingDown(); requestCount++ {
			stream := f.sendRequest(newRequest(bodySize))
			f.receive(f.server.WriteRSTStream(stream.id, xhttp2.ErrCodeNo))
			stream.Close()
		}
		expect.Equal(t, fmt.Sprint("the number of requests with bodies of ", bodySize, " bytes"), requestCount, expected)
	}
}

func TestUnreadUpload_LeavesWindowToOpenStreams(t *testing.T) {
	f := newClientFixture(t)
	unread, other := f.sendRequest(newGRPCRequest()), f.sendRequest(newGRPCRequest())
	expect.Equal[error](t, "the result of a write past the window", unread.Write(make([]byte, 2*initialWindow)), transport.ErrWouldBlock)
	f.expectNoAdmission(newGRPCRequest())
	expect.NoError(t, other.Write(make([]byte, initialWindow/8)))
	expect.NoError(t, other.Flush())

	other.Close()
	expect.Equal[error](t, "the result of the next flush", unread.Flush(), transport.ErrWouldBlock)
	expect.Equal(t, "the window left by the only upload", f.sendFlow.window, 0)
}

func TestRequestProfile_AllocatesNothing(t *testing.T) {
	req := newRequest(0, "Cookie", "a=b")
	req.Target = []byte("/a%20b")
	expect.Equal(t, "the allocation count", testing.AllocsPerRun(10, func() { NewRequestProfile(req, true) }), 0)
}
