package failover

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

// startExpiredDrain starts a drain of addr whose deadline is immediate.
func startExpiredDrain(gateway *fixture.Gateway, addr string) *testenv.Process {
	return gateway.StartCommand("drain", "--json", "--force", "--timeout", "0s", addr)
}

// undrainOrigin undrains a scripted origin, and responds to its readiness check.
func undrainOrigin(gateway *fixture.Gateway, origin *testenv.Origin) {
	command := gateway.StartCommand("undrain", origin.Addr)
	origin.WaitForRequest().Respond(200, "")
	command.ExpectExit(0)
}

// beginDownload starts a GET of /file. It returns when the upstream has sent five bytes of the body
// and the client has read the head.
func (p originPair) beginDownload(fields ...string) (request *testenv.Request, response *testenv.Response, other *testenv.Origin) {
	p.client.SendRequest("GET", "/file", "", fields...)
	request, other = p.waitForRequest()
	request.Send(fullHeadV1 + "abcde")
	return request, p.client.ReadHead(), other
}

func TestDrainDeadline_RepeatsIdempotentRequest(t *testing.T) {
	t.Parallel()
	for method, body := range map[string]string{"GET": "", "PUT": "content"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			p := startOriginPair(t, "")
			p.client.SendRequest(method, "/poll", body)
			first, other := p.waitForRequest()
			first.ReadBody()
			fixture.ExpectDrained(t, startExpiredDrain(p.Gateway, first.Origin.Addr), 0, drain.Outcome{Retried: 1})
			first.ExpectClosed()

			second := other.WaitForRequest()
			expect.Equal(t, "the repeated request", second.Head+second.ReadBody(), first.Head+body)
			second.Respond(200, "event")
			p.client.ExpectStatus(200)
			expectAttemptResults(t, p.Gateway, "/poll", "retried", "answered")
		})
	}
}

func TestDrainDeadline_ReplaysIncompleteUpload(t *testing.T) {
	t.Parallel()
	const sentSize = 3 * mib // part of the replay copy is in a file
	p, body := startOriginPair(t, ""), fixture.GenerateBytes(sentSize+kib)
	p.client.Send("PUT /upload HTTP/1.1\r\nHost: app\r\nTransfer-Encoding: chunked\r\n\r\n")
	fixture.SendAsync(&p.client.RawConn, fmt.Sprintf("%x\r\n%s\r\n", sentSize, body[:sentSize]))
	first, other := p.waitForRequest()
	first.ReadChunks(sentSize)
	fixture.ExpectDrained(t, startExpiredDrain(p.Gateway, first.Origin.Addr), 0, drain.Outcome{Retried: 1})

	p.client.Send(fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", kib, body[sentSize:]))
	second := other.WaitForRequest()
	expect.EqualBytes(t, "the body", second.ReadBody(), body)
	second.Respond(204, "")
	p.client.ExpectStatus(204)
}

func TestDrainDeadline_AbortsRequestThatMustNotBeRepeated(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ method, settings string }{
		"POST":                   {"POST", ""},
		"retry.sends is 1":       {"GET", "retry: {sends: 1}"},
		"body over replay_limit": {"PUT", "retry: {replay_limit: 1KiB}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startOriginPair(t, c.settings)
			p.client.SendRequest(c.method, "/", strings.Repeat("x", 2*kib))
			request, other := p.waitForRequest()
			fixture.ExpectDrained(t, startExpiredDrain(p.Gateway, request.Origin.Addr), 3, drain.Outcome{Cut: 1})
			p.client.ExpectStatus(502)
			other.ExpectRequestCount(0)
		})
	}
}

// The number of failovers exceeds retry.sends, and the number of requests exceeds the retry budget.
func TestDrainDeadline_LongPollsSurviveRepeatedDrains(t *testing.T) {
	t.Parallel()
	const pollCount, drainCount = 60, 5
	apps := []*fixture.App{fixture.StartApp(t, "a", ""), fixture.StartApp(t, "b", "")}
	gateway := startGateway(t, "", apps[0].Addr, apps[1].Addr)
	gateway.MustRun("drain", apps[1].Addr)
	var clients []*testenv.Client
	for range pollCount {
		clients = append(clients, gateway.StartBlockedRequest(apps...))
	}
	for i := range drainCount {
		if i == drainCount/2 {
			gateway.Upgrade() // the requests move to the new generation
		}
		gateway.MustRun("undrain", apps[1-i%2].Addr)
		gateway.WaitForState(apps[1-i%2].Addr, upstream.StateReady)
		fixture.ExpectDrained(t, startExpiredDrain(gateway, apps[i%2].Addr), 0, drain.Outcome{Retried: pollCount})
	}
	apps[drainCount%2].Unblock()
	for _, client := range clients {
		client.ExpectStatus(200)
	}
}

func TestDrainDeadline_QueuesRequestAndCountsItAsCutWithoutUpstream(t *testing.T) {
	t.Parallel()
	gateway, origin := fixture.StartWithOrigin(t, "pool_defaults: {hold: {timeout: 1m}}")
	request := gateway.StartGet(origin, "/poll")
	fixture.ExpectDrained(t, startExpiredDrain(gateway, origin.Addr), 3, drain.Outcome{Cut: 1})
	undrainOrigin(gateway, origin)
	origin.WaitForRequest().Respond(200, "event")
	request.Client.ExpectStatus(200)
	expectAttemptResults(t, gateway, "/poll", "cut", "answered")
}

func TestDrainDeadline_CountsRequestAsCutIfOtherUpstreamIsDown(t *testing.T) {
	t.Parallel()
	p := startOriginPair(t, "hold: {timeout: 100ms}")
	p.client.SendRequest("GET", "/poll", "")
	request, other := p.waitForRequest()
	other.Stop()
	fixture.ExpectDrained(t, startExpiredDrain(p.Gateway, request.Origin.Addr), 3, drain.Outcome{Cut: 1})
	p.client.ExpectStatus(503)
}

func TestDrainDeadline_ResumesDownload(t *testing.T) {
	t.Parallel()
	for _, upgradeCount := range []int{0, 2} {
		t.Run(fmt.Sprint(upgradeCount, " upgrades"), func(t *testing.T) {
			t.Parallel()
			p := startOriginPair(t, "")
			first, response, other := p.beginDownload("Cookie: session=1")
			for range upgradeCount {
				p.Upgrade()
				p.WaitForOneGeneration()
			}
			command := startExpiredDrain(p.Gateway, first.Origin.Addr)
			second := expectRange(t, other.WaitForRequest(), "bytes=5-25")
			expect.HasPrefix(t, second.Head, strings.TrimSuffix(first.Head, "\r\n"))
			second.Send(formatPartialHeadV1(5, 25))
			fixture.ExpectDrained(t, command, 0, drain.Outcome{Retried: 1})

			second.FinishResponse(alphabet[5:])
			p.expectBody(t, response, alphabet)
			expectAttemptResults(t, p.Gateway, "/file", "retried", "resumed")
		})
	}
}

func TestDrainDeadline_CountsFailedResumptionAsCut(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings string
		fail     func(other *testenv.Origin)
		verdict  string
	}{
		"new ETag":    {"", func(other *testenv.Origin) { other.WaitForRequest().Respond(200, "new", `ETag: "v2"`) }, "not_resumed"},
		"no response": {"response_timeout: 3s", func(other *testenv.Origin) { other.WaitForRequest() }, "timed_out"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startOriginPair(t, c.settings)
			first, response, other := p.beginDownload()
			command := startExpiredDrain(p.Gateway, first.Origin.Addr)
			c.fail(other)
			fixture.ExpectDrained(t, command, 3, drain.Outcome{Cut: 1})
			expect.Equal(t, "the body", p.client.ExpectTruncatedBody(response), "abcde")
			expectAttemptResults(t, p.Gateway, "/file", "cut", c.verdict)
		})
	}
}

// The client reads nothing until the drain is complete, so the gateway has unsent bytes in its buffers or
// in a splice pipe. limits.replay_space prevents it from reading the rest of the body ahead.
func TestDrainDeadline_ResumesDownloadOfBlockedClient(t *testing.T) {
	t.Parallel()
	content := fixture.GenerateBytes(12 * mib)
	for _, c := range []struct {
		client, scheme string
		compress       bool
	}{{"http", "http", false}, {"https", "http", true}, {"h2", "h2c", false}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Parallel()
			file := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("ETag", `"v1"`)
				http.ServeContent(w, r, "file.txt", time.Time{}, strings.NewReader(content))
			})
			gateway, response := startDownload(t, c.client, testenv.FormatAppPool(serveFile(t, c.scheme, file))+
				fmt.Sprintf("routes: [{pool: app, compress: %v}]\nlimits: {replay_space: 1MiB}", c.compress))
			defer response.Body.Close()
			deployed := gateway.MustRun("deploy", "app", serveFile(t, c.scheme, file), "--timeout", "300ms", "--json")
			expect.Equal(t, "the count of retried requests", expect.DecodeJSON[drain.DeployProgress](t, deployed.Stdout).Drained.Retried, 1)

			actual, err := io.ReadAll(response.Body)
			expect.NoError(t, err)
			expect.EqualBytes(t, "the body", string(actual), content)
		})
	}
}

func TestDrainDeadline_CountsRequestAsCutIfOtherUpstreamIsFull(t *testing.T) {
	t.Parallel()
	p := startOriginPair(t, "max_requests: 1, hold: {timeout: 1m}")
	p.client.SendRequest("GET", "/poll", "")
	first, other := p.waitForRequest()
	blocker := p.StartGet(other, "/blocker")
	fixture.ExpectDrained(t, startExpiredDrain(p.Gateway, first.Origin.Addr), 3, drain.Outcome{Cut: 1})

	blocker.Respond(200, "")
	other.WaitForRequest().Respond(200, "event")
	p.client.ExpectStatus(200)
}

// A download is not confirmed before its range response, because the restart may change the content.
func TestDrainDeadline_CountsRequestsThatWaitInPausedPool(t *testing.T) {
	t.Parallel()
	gateway, origin := fixture.StartWithOrigin(t, "")
	poll, download := gateway.StartGet(origin, "/poll"), gateway.StartGet(origin, "/file")
	download.Send(fullHeadV1 + "abcde")
	download.Client.ReadHead()
	gateway.StartCommand("pause", "app")
	gateway.WaitForStatus("the pause", func(status admin.Status) bool { return len(status.Pauses) == 1 })
	command := startExpiredDrain(gateway, origin.Addr)
	fixture.ExpectDrained(t, command, 3, drain.Outcome{Retried: 1, Cut: 1})
	expect.Contains(t, command.Stderr(), "may still complete")

	download.Client.Reset()
	gateway.WaitForQueueLength(1)
	undrainOrigin(gateway, origin)
	gateway.MustRun("resume", "app")
	origin.WaitForRequest().Respond(200, "event")
	poll.Client.ExpectStatus(200)
	expectAttemptResults(t, gateway, "/poll", "retried", "answered")
}
