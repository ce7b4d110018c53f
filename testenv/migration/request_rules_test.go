package migration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestMigration_RequestFinishesUnderTheRulesOfItsRoute(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, `routes: [{path: /api, strip_path: true, pool: app, compress: true,
			 request_headers: {add: {X-Config: old}}, response_headers: {remove: [X-Secret], add: {X-Config: "old {path}"}}}]`)
		g.MustRun("pause", "app")
		client := newHTTPClient(t, g.Addr, protocol)
		request := client.startRequest("GET", "/api/items", nil, "Accept-Encoding: gzip")
		g.WaitForQueueLength(1)
		g.WriteConfig(testenv.FormatAppPool(origin.Addr) +
			"routes: [{path: /other, pool: app, request_headers: {add: {X-Config: new}}, response_headers: {add: {X-Config: new}}}]")
		upgradeAndWait(g)
		g.MustRun("resume", "app")
		origin.WaitForRequest().Close()
		received := origin.WaitForRequest()
		upgradeAndWait(g)

		expect.Equal(t, "target", received.Target, "/items")
		expect.EqualSlices(t, "X-Config of the request", received.HeaderValues("X-Config"), []string{"old"})
		received.Respond(http.StatusOK, strings.Repeat("x", 2000), "Content-Type: text/plain", "X-Secret: 1")
		header := request.waitForResponse(http.StatusOK).Header
		expect.Len(t, "X-Config of the response", header.Values("X-Config"), 1)
		expect.HasPrefix(t, header.Get("X-Config"), "old /")
		expect.Equal(t, "X-Secret", header.Get("X-Secret"), "")
		expect.Equal(t, "Content-Encoding", header.Get("Content-Encoding"), "gzip")
		_, err := request.readBody(2000)
		expect.NoError(t, err)
		expectOneRecord(g, "/api/items")

		client.startRequest("GET", "/api/items", nil).waitForResponse(http.StatusNotFound)
	})
}

func TestMigration_RequestKeepsItsResponseTimeout(t *testing.T) {
	t.Parallel()
	t.Run("shorter in the new config", func(t *testing.T) {
		t.Parallel()
		g, origin := fixture.StartWithOrigin(t, "")
		request := newHTTPClient(t, g.Addr, protocolHTTP1).startRequest("POST", "/", nil)
		received := origin.WaitForRequest()
		g.WriteConfig(testenv.FormatAppPool(origin.Addr) + "pool_defaults: {response_timeout: 1ms}")
		upgradeAndWait(g)
		upgradeAndWait(g)
		received.Respond(http.StatusOK, "late")
		request.expectResponse(http.StatusOK, "late")
	})
	t.Run("longer in the new config", func(t *testing.T) {
		t.Parallel()
		g, origin := fixture.StartWithOrigin(t, "pool_defaults: {response_timeout: 2s}")
		request := newHTTPClient(t, g.Addr, protocolHTTP1).startRequest("POST", "/", nil)
		origin.WaitForRequest()
		g.WriteConfig(testenv.FormatAppPool(origin.Addr) + "pool_defaults: {response_timeout: 1h}")
		upgradeAndWait(g)
		request.waitForResponse(http.StatusGatewayTimeout)
	})
}
