package deploys_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// startQueuedRequest sends a POST to the paused pool, and returns when it is queued.
func (f *deployFixture) startQueuedRequest() *testenv.Client {
	client := f.Dial()
	client.SendRequest(http.MethodPost, "/", "order")
	f.waitForPauseQueue(1)
	return client
}

func (f *deployFixture) waitForPauseQueue(expectedLength int) {
	f.T.Helper()
	f.WaitForStatus(fmt.Sprintf("a pause with %d queued requests", expectedLength), func(status admin.Status) bool {
		return len(status.Pauses) == 1 && status.Pauses[0].Held == expectedLength
	})
}

// shortHoldTimeout sets hold.timeout to 50 ms, and adds the pool that waitForHoldTimeout needs.
const shortHoldTimeout = `  empty: {}
routes: [{pool: app}, {path: /empty, pool: empty}]
pool_defaults: {hold: {timeout: 50ms}}`

// waitForHoldTimeout returns when hold.timeout has passed for every request that is
// already queued. It sends a request to a pool without upstreams, and waits for that
// request to time out.
func (f *deployFixture) waitForHoldTimeout() {
	f.T.Helper()
	expect.Equal(f.T, "the status from the empty pool", f.Get("/empty").Status, http.StatusServiceUnavailable)
	expect.AtLeast(f.T, "held_ms in the empty pool", f.WaitForAccessRecord("/empty").HeldMS, 50)
}

func TestPause_QueuesRequestsAndLosesNone(t *testing.T) {
	f := startFixture(t, "a", shortHoldTimeout)
	socket, blockedClient, load := f.DialWebSocket("/"), f.startBlockedRequest(), f.StartLoad(mixedClients...)
	socket.ExpectEcho("before")
	f.Upgrade() // the pause must also ignore a WebSocket that was handed over
	pause := f.StartCommand("pause", "app", "--reason=migration")
	pause.WaitForLog("1 in flight")
	f.unblockApps()
	blockedClient.ExpectStatus(http.StatusOK)
	expect.Contains(t, pause.ExpectExit(0).Stdout, "app is paused for up to")

	servedCount := f.getApp("a").ServedCount.Load()
	f.waitForPauseQueue(6)
	f.waitForHoldTimeout()
	socket.ExpectEcho("during")
	f.ExpectCommand(0, strings.Fields("pause app"), "no request in flight")
	f.ExpectCommand(0, strings.Fields("status"), "pause of app", "6 queued", "migration")
	expect.Equal(t, "the count of requests served during the pause", f.getApp("a").ServedCount.Load()-servedCount, 0)
	for range 2 {
		f.ExpectCommand(0, strings.Fields("resume app"), "app is forwarding requests")
	}
	f.expectNoLoss(load)
}

func TestPause_ExpiresAtMax(t *testing.T) {
	f := startFixture(t, "a")
	f.startBlockedRequest()
	load := f.StartLoad(mixedClients...)
	f.ExpectCommand(1, strings.Fields("pause app --max=300ms"), "ended before its requests did")
	f.expectNoLoss(load)
	f.ExpectCommand(0, strings.Fields("events"), "resumed app, because its pause expired")
}

func TestPause_PersistsAcrossSIGKILL(t *testing.T) {
	f := startFixture(t, "a")
	f.MustRun("pause", "app")
	f.KillAndRestart()
	queuedClient := f.startQueuedRequest()
	f.MustRun("resume", "app")
	queuedClient.ExpectStatus(http.StatusOK)
}

func TestStop_DoesNotWaitForPauseLongerThanTimeout(t *testing.T) {
	f := startFixture(t, "a", "shutdown: {timeout: 10m}")
	f.MustRun("pause", "app", "--max=1h")
	queuedClient := f.startQueuedRequest()
	f.ExpectCommand(3, strings.Fields("stop"), "1 aborted")
	expect.Contains(t, queuedClient.ExpectStatus(http.StatusBadGateway).Header("Proxy-Status"), "connection_terminated")
	expect.Equal(t, "the count of requests served during the pause", f.getApp("a").ServedCount.Load(), 0)
}

func TestStop_WaitsForPauseShorterThanTimeout(t *testing.T) {
	f := startFixture(t, "a", "shutdown: {timeout: 10m}")
	f.MustRun("pause", "app", "--max=5m")
	queuedClient, stop := f.startQueuedRequest(), f.StartCommand("stop")
	testenv.WaitUntil(t, "the stop to begin", func() bool { return f.GetStatus().Stopping })
	f.MustRun("resume", "app")
	queuedClient.ExpectStatus(http.StatusOK)
	stop.ExpectExit(0)
}
