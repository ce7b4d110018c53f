package migration

import (
	"compress/gzip"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// unreadBodySize exceeds the capacity of the sockets and buffers between the gateway and an
// httpClient.
const unreadBodySize = 8 << 20

func TestMigration_MovesPartialAndInterimResponseHeads(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "")
		client := newHTTPClient(t, g.Addr, protocol)
		request := client.startRequest("HEAD", "/head", nil)
		received := origin.WaitForRequest()
		received.Send(fixture.ExpandCRLF("HTTP/1.1 103 Early Hints|Link: </a.css>||HTTP/1.1 200 OK|Content-Le"))
		upgradeAndWait(g)
		received.FinishResponse(fixture.ExpandCRLF("ngth: 5||"))
		expect.Equal(t, "Content-Length", request.expectResponse(http.StatusOK, "").Get("Content-Length"), "5")
		expect.EqualSlices(t, "verdicts", expectOneRecord(g, "/head").Verdicts(), []string{"answered"})

		next := client.startRequest("GET", "/next", nil)
		origin.WaitForRequest().Respond(http.StatusOK, "next")
		next.expectResponse(http.StatusOK, "next")
	})
}

func TestMigration_MovesDownloadBetweenRangeAttempts(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "")
		request := newHTTPClient(t, g.Addr, protocol).startRequest("GET", "/file", nil)
		received := origin.WaitForRequest()
		received.Send(fixture.ExpandCRLF(`HTTP/1.1 200 OK|ETag: "v1"|Content-Length: 9||abc`))
		request.waitForResponse(http.StatusOK)
		request.expectBytes("abc")
		for index, part := range []string{"def", "ghi"} {
			offset := 3 * (index + 1)
			upgradeAndWait(g)
			received.Close()
			received = origin.WaitForRequest()
			expect.Equal(t, "Range", received.Header("Range"), fmt.Sprintf("bytes=%d-8", offset))
			upgradeAndWait(g)
			received.Send(fixture.ExpandCRLF(fmt.Sprintf(
				`HTTP/1.1 206 Partial Content|ETag: "v1"|Content-Range: bytes %d-8/9|Content-Length: %d||%s`, offset, 9-offset, part)))
			request.expectBytes(part)
		}
		request.expectResponse(http.StatusOK, "")
		expect.EqualSlices(t, "verdicts", expectOneRecord(g, "/file").Verdicts(), []string{"may_have_run", "may_have_run", "resumed"})
	})
}

func TestMigration_MovesCompressedSpool(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		content := hex.EncodeToString([]byte(fixture.GenerateBytes(unreadBodySize)))
		server := testenv.Serve(t, newContentHandler("text/plain", content))
		g := fixture.Start(t, testenv.FormatAppPool(server.Addr)+"route_defaults: {compress: true}")
		request := newHTTPClient(t, g.Addr, protocol).startRequest("GET", "/file", nil, "Accept-Encoding: gzip")
		reader, err := gzip.NewReader(request.waitForResponse(http.StatusOK).Body)
		expect.NoError(t, err)
		reader.Multistream(false)

		g.WriteConfig(testenv.FormatAppPool(server.Addr))
		upgradeAndWait(g)
		fixture.ExpectDrained(t, g.StartDrain(server.Addr), 0, drain.Outcome{Finished: 1})
		server.Stop()
		upgradeAndWait(g)

		actual, err := io.ReadAll(reader)
		expect.NoError(t, err)
		expect.EqualBytes(t, "body", string(actual), content)
		expect.EqualSlices(t, "verdicts", expectOneRecord(g, "/file").Verdicts(), []string{"answered"})
	})
}

func TestMigration_SpoolOfFailedResponseStaysTruncated(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "")
		content := fixture.GenerateBytes(unreadBodySize)
		request := newHTTPClient(t, g.Addr, protocol).startRequest("GET", "/file", nil)
		received := origin.WaitForRequest()
		received.Send(fixture.ExpandCRLF(fmt.Sprintf("HTTP/1.1 200 OK|Content-Length: %d||", len(content)+1)))
		request.waitForResponse(http.StatusOK)
		drainCommand := g.StartDrain(origin.Addr) // makes the download read ahead
		received.Send(content)
		received.Close()
		drainCommand.WaitForExit()

		upgradeAndWait(g)

		// A reset may discard the last bytes before the client has read them.
		request.expectBytes(content[:len(content)/2])
		_, err := request.readBody(unreadBodySize)
		expect.True(t, "the body ends with an error", err != nil)
		expect.Equal(t, "error", expectOneRecord(g, "/file").Error, "http_response_incomplete")
	})
}

func TestMigration_MovesBlockedErrorPage(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		page, path := strings.Repeat("error page\n", maxPageSize/11), filepath.Join(t.TempDir(), "502.html")
		fixture.WriteFile(t, path, page)
		g, origin := fixture.StartWithOrigin(t, fmt.Sprintf("route_defaults: {error_pages: {502: %q}}", path))
		request := newHTTPClient(t, g.Addr, protocol).startRequest("POST", "/order", nil)
		received := origin.WaitForRequest()
		g.WriteConfig(testenv.FormatAppPool(origin.Addr))
		upgradeAndWait(g)
		received.Close()
		request.waitForResponse(http.StatusBadGateway)

		upgradeAndWait(g)

		request.expectResponse(http.StatusBadGateway, page)
		record := expectOneRecord(g, "/order")
		expect.Equal(t, "error", record.Error, "connection_terminated")
		expect.Equal(t, "cause", record.Cause, "the upstream closed the connection without a response")
	})
}

// maxPageSize is the largest error page that a config accepts.
const maxPageSize = 1 << 20

func newContentHandler(contentType, content string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		_, _ = io.WriteString(w, content) // the client detects a missing part
	}
}
