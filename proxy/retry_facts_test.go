package proxy

import (
	"io"
	"strconv"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/retry"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
)

func TestToRetryFailure_MapsEachCause(t *testing.T) {
	for _, c := range []struct {
		failure  *failure
		expected retry.Failure
	}{
		{failClientClosed, retry.ClientFailure},
		{failClientReadStall, retry.ClientFailure},
		{newRequestFailure(replay.ErrUnreadable), retry.ClientFailure},
		{newResponseHeadFailure(http2.ErrHeadTooLarge), retry.ClientFailure},
		{failDrainAbort, retry.DrainAbort},
		{failShutdownAbort, retry.ShutdownAbort},
		{failRejectedConnAbort, retry.ShutdownAbort},
		{failDeniedRequestAbort, retry.ShutdownAbort},
		{failDiscarded503, retry.Discarded503},
		{&failure{kindIncompleteResponse, errRangeMismatch}, retry.RangeMismatch},
		{failConnectTimeout, retry.Timeout},
		{failResponseTimeout, retry.Timeout},
		{failUpstreamReadStall, retry.Timeout},
		{failUpstreamUnresponsive, retry.Timeout},
		{newResponseHeadFailure(message.NewTooLargeError(1)), retry.HeadTooLarge},
		{newResponseHeadFailure(message.NewMalformedError("invalid status")), retry.MalformedResponse},
		{failDiscarded408, retry.ClosedBeforeHead},
		{newResponseHeadFailure(io.EOF), retry.ClosedBeforeHead},
		{newResponseHeadFailure(syscall.ECONNRESET), retry.ClosedBeforeHead},
		{newResponseHeadFailure(http2.ErrStreamRefused), retry.ClosedBeforeHead},
		{newResponseHeadFailure(io.ErrUnexpectedEOF), retry.ConnFailure},
		{&failure{kindConnRefused, syscall.ECONNREFUSED}, retry.ConnFailure},
	} {
		expect.Equal(t, "failure for "+strconv.Quote(c.failure.cause.Error()), toRetryFailure(c.failure), c.expected)
	}
}

func TestIsRepeatable_ByMethodAndConfig(t *testing.T) {
	const replayLimit = 100
	defaults, withKey := config.Retry{Sends: 2, ReplayLimit: replayLimit}, config.Retry{Sends: 2, ReplayLimit: replayLimit, IdempotencyKey: true}
	for name, c := range map[string]struct {
		method, key string
		length      int64
		cfg         config.Retry
		expected    bool
	}{
		"GET":                         {"GET", "", 0, defaults, true},
		"GET with one send":           {"GET", "", 0, config.Retry{Sends: 1}, false},
		"PUT at the replay limit":     {"PUT", "", replayLimit, defaults, true},
		"PUT over the replay limit":   {"PUT", "", replayLimit + 1, defaults, false},
		"PUT of unknown length":       {"PUT", "", message.UnknownLength, defaults, true},
		"POST":                        {"POST", "", 0, defaults, false},
		"PATCH":                       {"PATCH", "", 0, defaults, false},
		"POST with a key, option off": {"POST", "k", 0, defaults, false},
		"POST with a key, option on":  {"POST", "k", 0, withKey, true},
		"POST with an empty key":      {"POST", "", 0, withKey, false},
	} {
		t.Run(name, func(t *testing.T) {
			req := message.Request{Method: []byte(c.method), Length: c.length}
			req.Fields.Add(message.IdempotencyKey, []byte(c.key))
			expect.Equal(t, "isRepeatable", isRepeatable(&req, &c.cfg), c.expected)
		})
	}
}

// fakeStream is an upstream stream that has sent sentBytes of its request.
type fakeStream struct {
	upstreamconn.Stream
	sentBytes int64
	isReused  bool
}

func (s fakeStream) SentBytes() int64 { return s.sentBytes }
func (s fakeStream) IsReused() bool   { return s.isReused }

func TestCollectFailureFacts_RetriesOnlyUnprocessedPOST(t *testing.T) {
	unsent, sent, sentOnReused := fakeStream{}, fakeStream{sentBytes: 1}, fakeStream{sentBytes: 1, isReused: true}
	for name, c := range map[string]struct {
		stream         upstreamconn.Stream
		failure        *failure
		action         retry.Action
		requireNewConn bool
	}{
		"dial refused":                  {nil, &failure{kindConnRefused, syscall.ECONNREFUSED}, retry.Retry, false},
		"connect timeout":               {nil, failConnectTimeout, retry.Retry, false},
		"drain deadline during dial":    {nil, failDrainAbort, retry.Retry, false},
		"shutdown deadline during dial": {nil, failShutdownAbort, retry.Stop, false},
		"closed before the first byte":  {unsent, failUpstreamClosed, retry.Retry, false},
		"closed after the first byte":   {sent, failUpstreamClosed, retry.Stop, false},
		"reused connection closed":      {sentOnReused, failUpstreamClosed, retry.Stop, true},
		"response timeout":              {sent, failResponseTimeout, retry.Stop, false},
		"drain deadline after send":     {sent, failDrainAbort, retry.Stop, false},
		"stream cancelled":              {sent, newResponseHeadFailure(http2.ErrStreamCancelled), retry.Stop, false},
		"stream refused":                {sentOnReused, newResponseHeadFailure(http2.ErrStreamRefused), retry.Retry, false},
		"HTTP/1.1 required":             {sentOnReused, newResponseHeadFailure(http2.ErrHTTP1Required), retry.Retry, false},
		"stream unprocessed":            {sentOnReused, newResponseHeadFailure(http2.ErrUnprocessed), retry.Retry, true},
	} {
		t.Run(name, func(t *testing.T) {
			x := new(exchange)
			x.request.Method = []byte("POST")
			x.pool, x.attempt.stream = &config.Pool{Retry: config.Retry{Sends: 3}}, c.stream
			decision := retry.Classify(new(x.collectFailureFacts(c.failure)))
			expect.Equal(t, "action", decision.Action, c.action)
			expect.Equal(t, "RequireNewConn", decision.RequireNewConn, c.requireNewConn)
		})
	}
}

// fakeBody returns the same chunk from every call of Next.
type fakeBody struct{ message.Source }

func (fakeBody) Next() ([]byte, error) { return []byte("chunk"), nil }

func TestClaimRetry_CopiesBodyOnlyForRetry(t *testing.T) {
	for name, c := range map[string]struct {
		action                                   retry.Action
		replayLimit                              int64
		hasStarted, shouldRetry, isReplayEnabled bool
	}{
		"stop":                              {action: retry.Stop, isReplayEnabled: true},
		"body within limit":                 {action: retry.Retry, replayLimit: 100, shouldRetry: true, isReplayEnabled: true},
		"body over limit":                   {action: retry.Retry},
		"over limit, budget is not charged": {action: retry.RetryWithinBudget},
		"range request":                     {action: retry.Retry, hasStarted: true, shouldRetry: true, isReplayEnabled: true},
	} {
		t.Run(name, func(t *testing.T) {
			x := new(exchange)
			x.pool, x.responder.hasStarted = new(config.Pool), c.hasStarted
			x.body.Begin(fakeBody{}, message.UnknownLength, replay.NewQuota(t.TempDir(), 1<<20, func(err error) { t.Error(err) }), tasktest.DirectWaiter{})
			defer x.body.Close()
			x.body.Rewind(fakeStream{sentBytes: 1}, c.replayLimit)
			_, err := x.body.Next()
			expect.NoError(t, err)

			// With a replayLimit of 0, an attempt to copy the chunk disables replay.
			expect.True(t, "CanReplayBody", x.collectRequestFacts().CanReplayBody)
			expect.Equal(t, "claimRetry", x.claimRetry(c.action), c.shouldRetry)
			expect.Equal(t, "IsReplayEnabled", x.body.IsReplayEnabled(), c.isReplayEnabled)
		})
	}
}
