package migration

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const denyAdminRoutes = "routes: [{pool: app}, {path: /admin, pool: app, deny: 127.0.0.1}]\n"

func TestMigration_DeniedRequestEndsWithoutItsConnection(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "")
		client := newHTTPClient(t, g.Addr, protocol)
		denied := client.startRequest("GET", "/admin", nil)
		origin.WaitForRequest()
		allowedClient := client
		if protocol == protocolHTTP1 {
			allowedClient = newHTTPClient(t, g.Addr, protocol)
		}
		allowed := allowedClient.startRequest("POST", "/public", nil)
		received := origin.WaitForRequest()
		for _, timeout := range []string{"2s", "1h"} { // the second upgrade must keep the first deadline
			g.WriteConfig(testenv.FormatAppPool(origin.Addr) + denyAdminRoutes + fmt.Sprintf("shutdown: {timeout: %s}", timeout))
			upgradeAndWait(g)
		}

		denied.waitForResponse(http.StatusBadGateway)
		_, err := denied.readBody(1024)
		expect.NoError(t, err)
		expect.Contains(t, expectOneRecord(g, "/admin").Cause, "a reload whose routes deny the request")
		received.Respond(http.StatusOK, "done")
		allowed.expectResponse(http.StatusOK, "done")
		allowedClient.startRequest("GET", "/admin/next", nil).waitForResponse(http.StatusForbidden)
		g.MustRun("stop")
	})
}

func TestMigration_AbortOnRejectedConnectionNamesReload(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, protocol clientProtocol) {
		g, origin := fixture.StartWithOrigin(t, "shutdown: {timeout: 500ms}")
		request := newHTTPClient(t, g.Addr, protocol).startRequest("GET", "/rejected", nil)
		origin.WaitForRequest()
		g.WriteConfig(fmt.Sprintf("listeners: [{address: %q, deny: 127.0.0.1}]\n", g.Addr) + testenv.FormatAppPool(origin.Addr))
		upgradeAndWait(g)

		request.waitForResponse(http.StatusBadGateway)
		expect.Contains(t, expectOneRecord(g, "/rejected").Cause, "a reload whose config rejects the connection")
		g.MustRun("stop")
	})
}
