package migration

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// startUpload starts a request with a body of unknown length, which the test writes.
func startUpload(client *httpClient, method, target string) (*clientRequest, *io.PipeWriter) {
	reader, writer := io.Pipe()
	client.t.Cleanup(func() { writer.Close() })
	return client.startRequest(method, target, reader), writer
}

func writeBody(t *testing.T, body io.Writer, part string) {
	t.Helper()
	_, err := io.WriteString(body, part)
	expect.NoError(t, err)
}

func waitForOneRequest(g *fixture.Gateway) {
	g.T.Helper()
	testenv.WaitUntil(g.T, "a request in the gateway", func() bool { return g.GetStatus().Generations[0].Requests == 1 })
}

func TestMigration_MovesUploadThatIsBeingBuffered(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "pool_defaults: {buffer_requests: always}")
		content := fixture.GenerateBytes(3 << 20) // the spool continues in a file
		request, body := startUpload(newHTTPClient(t, g.Addr, protocol), "POST", "/upload")
		writeBody(t, body, content[:100])
		waitForOneRequest(g)
		upgradeAndWait(g)
		writeBody(t, body, content[100:len(content)-1])
		g.WriteConfig(testenv.FormatAppPool(origin.Addr) + "pool_defaults: {buffer_requests: never, retry: {replay_limit: 1KiB}}")
		upgradeAndWait(g)
		origin.ExpectRequestCount(0)

		writeBody(t, body, content[len(content)-1:])
		body.Close()
		received := origin.WaitForRequest()
		expect.Equal(t, "Content-Length", received.Header("Content-Length"), fmt.Sprint(len(content)))
		expect.EqualBytes(t, "request body", received.ReadBody(), content)
		received.Respond(http.StatusOK, "stored")
		request.expectResponse(http.StatusOK, "stored")
		expect.EqualSlices(t, "verdicts", expectOneRecord(g, "/upload").Verdicts(), []string{"answered"})
	})
}

func TestMigration_MaxBodyCountsBytesBeforeTheMove(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "pool_defaults: {buffer_requests: never}\nroute_defaults: {max_body: 1KiB}")
		request, body := startUpload(newHTTPClient(t, g.Addr, protocol), "POST", "/upload")
		writeBody(t, body, strings.Repeat("x", 1000))
		origin.WaitForRequest().ReadChunks(1000)
		upgradeAndWait(g)
		writeBody(t, body, strings.Repeat("x", 25))
		request.waitForResponse(http.StatusRequestEntityTooLarge)
	})
}

func TestMigration_StaticResponseWaitsForTheRestOfTheBody(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g := fixture.Start(t, "routes: [{respond: {body: old}}]")
		client := newHTTPClient(t, g.Addr, protocol)
		request, body := startUpload(client, "POST", "/static")
		writeBody(t, body, "first")
		waitForOneRequest(g)
		g.WriteConfig("routes: [{respond: {body: new}}]")
		upgradeAndWait(g)
		writeBody(t, body, "second")
		body.Close()
		request.expectResponse(http.StatusOK, "old")
		expectOneRecord(g, "/static")
		client.startRequest("GET", "/", nil).expectResponse(http.StatusOK, "new")
	})
}

func TestMigration_RestartsDialWithoutFailedAttempt(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		listener, err := net.Listen("tcp", testenv.ReserveAddr(t))
		expect.NoError(t, err)
		defer listener.Close()
		g := fixture.Start(t, testenv.FormatAppPool("https://"+listener.Addr().String())+
			"    tls: {insecure_skip_verify: true}\n    health: false\n    connect_timeout: 30s\n")
		request := newHTTPClient(t, g.Addr, protocol).startRequest("POST", "/order", strings.NewReader("once"))
		unanswered, err := listener.Accept()
		expect.NoError(t, err)
		defer unanswered.Close()

		upgradeAndWait(g)

		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })}
		tlsListener := tls.NewListener(listener, testenv.NewCA(t).Issue("127.0.0.1").NewServerConfig())
		go func() { _ = server.Serve(tlsListener) }() // returns when the server closes
		defer server.Close()
		request.expectResponse(http.StatusOK, "once")
		expect.EqualSlices(t, "verdicts", expectOneRecord(g, "/order").Verdicts(), []string{"answered"})
	})
}

func TestMigration_RetriesUploadFromItsReplayCopy(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "pool_defaults: {buffer_requests: never}")
		request, body := startUpload(newHTTPClient(t, g.Addr, protocol), "PUT", "/upload")
		writeBody(t, body, "first")
		failing := origin.WaitForRequest()
		expect.Equal(t, "first part", failing.ReadChunks(5), "first")
		for _, part := range []string{"second", "third"} {
			upgradeAndWait(g)
			writeBody(t, body, part)
			expect.Equal(t, "part after an upgrade", failing.ReadChunks(len(part)), part)
		}
		failing.Reset()

		retried := origin.WaitForRequest()
		upgradeAndWait(g)
		body.Close()
		expect.Equal(t, "body of the retry", retried.ReadBody(), "firstsecondthird")
		expect.Equal(t, "X-Request-Id", retried.Header("X-Request-Id"), failing.Header("X-Request-Id"))
		retried.Respond(http.StatusOK, "stored")
		request.expectResponse(http.StatusOK, "stored")
		expect.EqualSlices(t, "verdicts", expectOneRecord(g, "/upload").Verdicts(), []string{"may_have_run", "answered"})
	})
}

func TestMigration_DoesNotRepeatPOSTOrExceedSends(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "pool_defaults: {retry: {sends: 2}}")
		post := newHTTPClient(t, g.Addr, protocol).startRequest("POST", "/post", strings.NewReader("once"))
		receivedPost := origin.WaitForRequest()
		receivedPost.ReadBody()
		get := newHTTPClient(t, g.Addr, protocol).startRequest("GET", "/get", nil)
		origin.WaitForRequest().Close()
		receivedGet := origin.WaitForRequest()

		upgradeAndWait(g)

		receivedPost.Close()
		receivedGet.Close()
		post.waitForResponse(http.StatusBadGateway)
		get.waitForResponse(http.StatusBadGateway)
		origin.ExpectRequestCount(3)
		expect.EqualSlices(t, "verdicts of the POST", expectOneRecord(g, "/post").Verdicts(), []string{"may_have_run"})
		expect.EqualSlices(t, "verdicts of the GET", expectOneRecord(g, "/get").Verdicts(), []string{"may_have_run", "may_have_run"})
	})
}

func TestMigration_FailsOverAtDrainDeadlineAfterTheMove(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, drained := fixture.StartWithOrigin(t, "")
		get := newHTTPClient(t, g.Addr, protocol).startRequest("GET", "/get", nil)
		post := newHTTPClient(t, g.Addr, protocol).startRequest("POST", "/post", nil)
		drained.WaitForRequest()
		drained.WaitForRequest()
		upgradeAndWait(g)

		other := testenv.Serve(t, newContentHandler("text/plain", "other"))
		g.MustRun("add", "app", other.Addr)
		fixture.ExpectDrained(t, g.StartDrain("--timeout", "10ms", "--allow-cut", drained.Addr), 0, drain.Outcome{Retried: 1, Cut: 1})
		get.expectResponse(http.StatusOK, "other")
		post.waitForResponse(http.StatusBadGateway)
		expect.EqualSlices(t, "verdicts of the POST", expectOneRecord(g, "/post").Verdicts(), []string{"cut"})
	})
}

func TestMigration_HalfClosedClientKeepsItsProbeByte(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "")
	g.MustRun("pause", "app")
	client := g.Dial()
	client.SendRequest("POST", "/order", "once")
	g.WaitForQueueLength(1)
	client.CloseWrite()
	client.Expect("H") // the gateway sends the first bytes early, to detect whether the client still reads
	upgradeAndWait(g)

	g.MustRun("resume", "app")
	received := origin.WaitForRequest()
	upgradeAndWait(g)
	expect.Equal(t, "request body", received.ReadBody(), "once")
	received.Respond(http.StatusOK, "done")
	client.Expect("TTP/1.1 200 OK\r\n")
	expect.Greater(t, "held_ms", expectOneRecord(g, "/order").HeldMS, 0)
}
