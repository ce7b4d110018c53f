//go:build linux

package handover

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// handoverFixture is a gateway with a plaintext listener and a TLS 1.3 listener.
type handoverFixture struct {
	*fixture.TLSGateway
	useTLS bool // selects the listener for dial and dialWebSocket
}

func installFixture(t *testing.T) *handoverFixture {
	t.Parallel()
	return &handoverFixture{TLSGateway: fixture.InstallTLS(t)}
}

// runOnEachListener runs test once for each listener, with a gateway that has not started.
func runOnEachListener(t *testing.T, test func(*testing.T, *handoverFixture)) {
	t.Parallel()
	for _, name := range []string{"plain", "tls"} {
		t.Run(name, func(t *testing.T) {
			f := installFixture(t)
			f.useTLS = name == "tls"
			test(t, f)
		})
	}
}

func (f *handoverFixture) startWithConfig(snippet string, listenerKeys ...string) {
	f.Configure(snippet, listenerKeys...)
	f.Start()
}

// startWithOrigin starts the gateway with one scripted upstream.
func (f *handoverFixture) startWithOrigin(snippet string) *testenv.Origin {
	origin := testenv.NewOrigin(f.T)
	f.startWithConfig(testenv.FormatAppPool(origin.Addr) + snippet)
	return origin
}

// startWithImmovableRequest starts the gateway, and a request that an upgrade cannot hand over.
func (f *handoverFixture) startWithImmovableRequest(snippet string) fixture.PendingRequest {
	origin := testenv.NewOrigin(f.T)
	f.Configure(testenv.FormatAppPool(origin.Addr) + snippet)
	f.Start(fixture.WithFIPSMode)
	return fixture.StartRequest(f.DialTLS13(), origin, http.MethodGet, "/slow")
}

func (f *handoverFixture) dial() *testenv.Client {
	if f.useTLS {
		return f.DialTLS13()
	}
	return f.Dial()
}

func (f *handoverFixture) dialWebSocket(path string) *testenv.WebSocket {
	if f.useTLS {
		return f.DialWebSocketTLS13(path)
	}
	return f.DialWebSocket(path)
}

// dialWebSockets opens count WebSockets, half of them over TLS.
func (f *handoverFixture) dialWebSockets(count int, path string) (sockets []*testenv.WebSocket) {
	for i := range count {
		f.useTLS = i%2 == 1
		sockets = append(sockets, f.dialWebSocket(path))
	}
	f.useTLS = false
	return sockets
}

// startGet sends a GET on a new connection, and returns when origin has received the head.
func (f *handoverFixture) startGet(origin *testenv.Origin, target string, fields ...string) (*testenv.Client, *testenv.Request) {
	pending := fixture.StartRequest(f.dial(), origin, http.MethodGet, target, fields...)
	return pending.Client, pending.Request
}

// callUpgrade upgrades the gateway through the admin API.
func (f *handoverFixture) callUpgrade() admin.Upgraded {
	f.T.Helper()
	upgraded, err := f.NewAdminClient().Upgrade(fixture.NewContext(f.T), false)
	expect.NoError(f.T, err)
	return upgraded
}

// handOverTwice upgrades twice. The second upgrade tests that a generation can hand over a connection
// that it received in a handover.
func (f *handoverFixture) handOverTwice() {
	f.T.Helper()
	for range 2 {
		f.callUpgrade()
		f.WaitForOneGeneration()
	}
}

func (f *handoverFixture) waitForConnectionCount(expected int) {
	f.T.Helper()
	f.WaitForStatus(fmt.Sprintf("%d accepted connections", expected), func(status admin.Status) bool { return status.Generations[0].Connections == expected })
}

// startLongDrain starts a drain whose timeout does not expire during a test.
func (f *handoverFixture) startLongDrain(target string) *testenv.Process {
	return f.StartDrain(target, "--timeout", "2h")
}

// longStreamGrace keeps a drain from closing streams during a test.
const longStreamGrace = "pool_defaults: {stream_grace: 1h, drain_timeout: 2h}\n"

// installCopy installs a copy of binary as the gateway's binary, and returns the copy's path.
func (f *handoverFixture) installCopy(binary string) string {
	program, err := os.ReadFile(binary)
	expect.NoError(f.T, err)
	path := filepath.Join(testenv.TempDir(f.T), "ebbgate")
	syscall.ForkLock.RLock() // see testenv.WriteScript
	err = os.WriteFile(path, program, 0o700)
	syscall.ForkLock.RUnlock()
	expect.NoError(f.T, err)
	f.SwapBinary(path)
	return path
}
