package admin

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// attempt is the scripted result of one request: err if it is set, and otherwise a response.
type attempt struct {
	delay  time.Duration
	status int
	body   string
	err    error
}

var (
	successfulAttempt = attempt{status: http.StatusOK, body: "{}"}
	supersededAttempt = attempt{status: statusSuperseded, body: `{"status": 421, "detail": "superseded"}`}
)

// scriptedTransport returns its attempts in order, and then repeats the last one.
type scriptedTransport struct {
	attempts []attempt
	requests []*http.Request
}

func (s *scriptedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	next := s.attempts[min(len(s.requests), len(s.attempts)-1)]
	s.requests = append(s.requests, request)
	time.Sleep(next.delay)
	if next.err != nil {
		return nil, next.err
	}
	return &http.Response{StatusCode: next.status, Body: io.NopCloser(strings.NewReader(next.body))}, nil
}

func newScriptedClient(attempts ...attempt) (*Client, *scriptedTransport) {
	transport := &scriptedTransport{attempts: attempts}
	return &Client{address: "admin.sock", http: &http.Client{Transport: transport}}, transport
}

func TestClient_RetryDecision(t *testing.T) {
	const get, put = http.MethodGet, http.MethodPut
	newDialError := func(err error) attempt { return attempt{err: &net.OpError{Op: "dial", Err: err}} }
	for name, test := range map[string]struct {
		method string
		first  attempt

		err             string // empty if the client is expected to retry
		isIndeterminate bool
	}{
		"superseded GET":          {get, supersededAttempt, "", false},
		"superseded PUT":          {put, supersededAttempt, "", false},
		"GET gets EOF":            {get, attempt{err: io.EOF}, "", false},
		"GET gets ECONNRESET":     {get, attempt{err: syscall.ECONNRESET}, "", false},
		"GET gets EPIPE":          {get, attempt{err: syscall.EPIPE}, "", false},
		"PUT gets EOF":            {put, attempt{err: io.EOF}, "no response from the gateway", true},
		"PUT gets ECONNRESET":     {put, attempt{err: syscall.ECONNRESET}, "no response from the gateway", true},
		"connection refused":      {get, newDialError(syscall.ECONNREFUSED), ErrNotRunning.Error(), false},
		"socket is missing":       {get, newDialError(syscall.ENOENT), ErrNotRunning.Error(), false},
		"permission denied":       {get, newDialError(syscall.EACCES), "no permission", false},
		"dial timeout":            {put, newDialError(syscall.ETIMEDOUT), "no response from the gateway", false},
		"status 503":              {get, attempt{status: 503, body: `{"status": 503, "detail": "no etcd"}`}, "no etcd", false},
		"indeterminate 503":       {put, attempt{status: 503, body: `{"status": 503, "detail": "no etcd", "indeterminate": true}`}, "no etcd", true},
		"status 431":              {put, attempt{status: 431}, "exceeds the size limit", false},
		"421 from another server": {get, attempt{status: 421, body: "<html>"}, "is not ebbgate's admin API", false},
		"truncated response":      {put, attempt{status: 200, body: `{"done":`}, "the response is incomplete", true},
	} {
		t.Run(name, func(t *testing.T) {
			client, transport := newScriptedClient(test.first, successfulAttempt)
			_, err := client.call[drain.Progress](t.Context(), test.method, "/v1/drains/a:1", nil)
			if test.err == "" {
				expect.NoError(t, err)
				expect.Len(t, "the requests", transport.requests, 2)
				return
			}
			expect.ErrorContains(t, err, test.err)
			expect.Len(t, "the requests", transport.requests, 1)
			_, isIndeterminate := errors.AsType[drain.IndeterminateError](err)
			expect.Equal(t, "whether the error is indeterminate", isIndeterminate, test.isIndeterminate)
		})
	}
}

func TestClient_RetryTimeout(t *testing.T) {
	supersededAfterWait := supersededAttempt
	supersededAfterWait.delay = time.Minute
	for name, test := range map[string]struct {
		attempts []attempt
		expected time.Duration
	}{
		"no generation serves":                  {[]attempt{supersededAttempt}, retryTimeout},
		"timeout restarts after a long attempt": {[]attempt{supersededAttempt, supersededAfterWait, supersededAttempt}, time.Minute + retryTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, _ := newScriptedClient(test.attempts...)
				start := time.Now()
				_, err := client.Status(t.Context())
				expect.ErrorContains(t, err, "no generation has accepted admin requests for 10s")
				expect.Between(t, "the elapsed time", time.Since(start), test.expected, test.expected+2*retryInterval)
			})
		})
	}
}

func TestClient_RetryWaitsOnlyForRemainingTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		supersededAfterWait := supersededAttempt
		supersededAfterWait.delay = 4*time.Second - retryInterval
		client, transport := newScriptedClient(supersededAfterWait, successfulAttempt)
		_, err := client.AwaitPaused(t.Context(), "app", time.Now().Add(10*time.Second))
		expect.NoError(t, err)
		for i, expected := range []string{"10s", "6s"} {
			expect.Equal(t, "the wait parameter", transport.requests[i].URL.Query().Get("wait"), expected)
			expect.Equal(t, retriesHeader, transport.requests[i].Header.Get(retriesHeader), "true")
		}
	})
}

func TestCallOrForward_ForwardsOnlyForClientThatDoesNotRetry(t *testing.T) {
	for name, test := range map[string]struct {
		localErr      error
		retriesHeader string
		expected      error
	}{
		"superseded":                 {drain.ErrSuperseded, "", nil},
		"superseded, client retries": {drain.ErrSuperseded, "true", drain.ErrSuperseded},
		"other error":                {drain.ErrRefused, "", drain.ErrRefused},
	} {
		t.Run(name, func(t *testing.T) {
			request := httptest.NewRequest(http.MethodGet, "/v1/status", nil)
			request.Header.Set(retriesHeader, test.retriesHeader)
			// Each generation is represented by the error that it returns.
			_, err := callOrForward(request, test.localErr, nil, func(err error) (Status, error) { return Status{}, err })
			expect.Equal(t, "the error", err, test.expected)
		})
	}
}

func TestSplitAddress_SelectsNetwork(t *testing.T) {
	for text, expected := range map[string]string{
		"127.0.0.1:9901":         "tcp 127.0.0.1:9901",
		"[::1]:9901":             "tcp [::1]:9901",
		"http://127.0.0.1:9901/": "tcp 127.0.0.1:9901",
		"/run/admin.sock":        "unix /run/admin.sock",
		"unix:/run/admin.sock":   "unix /run/admin.sock",
		"state:old/admin.sock":   "unix state:old/admin.sock",
	} {
		network, address := splitAddress(text)
		expect.Equal(t, "splitAddress of "+text, network+" "+address, expected)
	}
}
