//go:build linux

package handover

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/coder/websocket"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// sendPost returns the response to a POST, and the name of the sample upstream that sent it.
func sendPost(t *testing.T, client *testenv.Client) (*testenv.Response, string) {
	t.Helper()
	client.SendRequest("POST", "/", "order")
	response := client.ExpectStatus(200)
	return response, fixture.DecodeUpstreamName(t, response)
}

func TestHandover_AppliesNewConfig(t *testing.T) {
	runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
		a, b := testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b")
		f.startWithConfig(testenv.FormatAppPool(a.Addr))
		client, socket := f.dial(), f.dialWebSocket("/")
		sendPost(t, client)
		f.Configure(fmt.Sprintf("routes: [{pool: other}]\npools: {other: {upstreams: [%q]}}", b.Addr))
		f.handOverTwice()
		_, upstream := sendPost(t, client)
		expect.Equal(t, "the upstream", upstream, "b")

		// The tunnel's pool is no longer in the config, but status and drain still count the tunnel.
		socket.ExpectEcho("untouched")
		expect.Contains(t, f.MustRun("status").Stdout, a.Addr)
		drainCommand := f.StartCommand("drain", a.Addr, "--json", "--timeout", "2s")
		socket.ExpectClose(websocket.StatusGoingAway)
		expect.Equal(t, "the streams that reconnected", expect.DecodeJSON[[]drain.Progress](t, drainCommand.ExpectExit(0).Stdout)[0].Reconnected, 1)
	})
}

func TestHandover_GracefullyClosesConnectionRejectedByConfig(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(f *handoverFixture, snippet string){
		"no listener": func(f *handoverFixture, snippet string) {
			f.Addr, f.TLSAddr = testenv.ReserveAddr(f.T), testenv.ReserveAddr(f.T)
			f.Configure(snippet)
		},
		"denied": func(f *handoverFixture, snippet string) { f.Configure(snippet, "deny: [127.0.0.0/8]") },
	} {
		t.Run(name, func(t *testing.T) {
			runOnEachListener(t, func(t *testing.T, f *handoverFixture) {
				snippet := testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr) + "pool_defaults: {stream_grace: 10ms}"
				f.startWithConfig(snippet)
				client, socket := f.dial(), f.dialWebSocket("/")
				sendPost(t, client)
				change(f, snippet)
				expect.Equal(t, "the connections moved", f.callUpgrade().Moved, 0)
				socket.ExpectClose(websocket.StatusGoingAway)
				client.ExpectClosed()
				client.Close()
				f.WaitForOneGeneration()
			})
		})
	}
}

func TestHandover_UnknownFormatKeepsConnectionsInOldGeneration(t *testing.T) {
	f := installWithFailpoints(t)
	f.startWithConfig(testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr))
	client, sockets := f.dial(), f.dialWebSockets(2, "/")
	sendPost(t, client)
	// In a binary built with -tags=faults, this file makes a new generation require a later handover
	// format.
	markerPath := filepath.Join(f.StateDir, "next-format")
	fixture.WriteFile(t, markerPath, "")
	if upgraded := f.callUpgrade(); upgraded.Moved != 0 || upgraded.Remaining != 3 {
		t.Fatalf("the upgrade reports %+v", upgraded)
	}
	response, _ := sendPost(t, client)
	expect.Equal(t, "Connection", response.Header("Connection"), "close")
	client.ExpectClosed()
	client.Close()
	expectEchoes(sockets)
	expect.Equal(t, "the old generation's tunnels", f.GetStatus().Generations[0].Tunnels, 2)
	f.WaitForRemaining("other_format", 2)

	expect.NoError(t, os.Remove(markerPath)) // simulates a rollback to an ebbgate version that reads the format
	f.callUpgrade()
	f.WaitForOneGeneration()
	expectEchoes(sockets)
}

func expectEchoes(sockets []*testenv.WebSocket) {
	for i, socket := range sockets {
		socket.ExpectEcho(fmt.Sprint("message ", i))
	}
}
