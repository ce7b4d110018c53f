package install

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// echoClients are the combinations of client and upstream protocols in the rollback test.
var echoClients = []struct {
	protocol   string
	tlsVersion uint16
	pool       string
	isGRPC     bool
}{
	{"h2", tls.VersionTLS13, fixture.EchoPoolH2C, true},
	{"h2", tls.VersionTLS12, fixture.EchoPoolHTTP2TLS, true},
	{"h2", tls.VersionTLS13, fixture.EchoPoolHTTP1, false},
	{"http/1.1", tls.VersionTLS12, fixture.EchoPoolHTTP1TLS, false},
}

// startEchoLoad sends POSTs with each of echoClients, which reconnect when the gateway asks them to. A
// failed request fails the test. waitForProgress waits for more requests of every client.
func startEchoLoad(gateway *fixture.TLSGateway, backend *fixture.EchoBackend) (waitForProgress func()) {
	t := gateway.T
	ctx := t.Context()
	var clientGroup sync.WaitGroup
	t.Cleanup(clientGroup.Wait)
	requestCounts := make([]atomic.Int64, len(echoClients))
	for i, client := range echoClients {
		transport := backend.NewTransport(gateway.TLSAddr, client.protocol, client.tlsVersion)
		clientGroup.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
				if err := fixture.CallEcho(ctx, transport, fixture.NewEchoTarget(client.pool), client.isGRPC); err != nil && ctx.Err() == nil {
					t.Errorf("a request of the client %+v failed: %v", client, err)
				}
				requestCounts[i].Add(1)
			}
		})
	}
	return func() {
		t.Helper()
		for i := range requestCounts {
			expectedCount := requestCounts[i].Load() + 5
			testenv.WaitUntil(t, fmt.Sprintf("requests of the client %+v", echoClients[i]), func() bool { return requestCounts[i].Load() >= expectedCount })
		}
	}
}

func startEchoStreams(gateway *fixture.TLSGateway, backend *fixture.EchoBackend) (streams []*fixture.EchoStream, conns []*http.ClientConn) {
	for _, client := range echoClients {
		conn := backend.Dial(gateway.TLSAddr, client.protocol, client.tlsVersion)
		streams, conns = append(streams, fixture.StartEchoStream(gateway.T, conn, client.pool, client.isGRPC)), append(conns, conn)
	}
	return streams, conns
}

func TestRollback_ToPreviousReleaseAndForwardFailsNoRequest(t *testing.T) {
	t.Parallel()
	gateway := fixture.InstallTLS(t)
	backend := fixture.StartEchoBackend(t, gateway.CA)
	gateway.Configure(backend.FormatConfig())
	gateway.Start()
	waitForProgress := startEchoLoad(gateway, backend)
	firstStreams, _ := startEchoStreams(gateway, backend)
	waitForProgress()

	gateway.SwapBinary(testenv.BuildReleasedBinary(t))
	gateway.Upgrade()
	waitForProgress()
	gateway.WaitForGenerations(1, 2)
	secondStreams, secondConns := startEchoStreams(gateway, backend)

	// After this upgrade, generation 1 can hand over its streams. Generation 2 runs the previous
	// ebbgate version, which cannot hand over these streams.
	gateway.SwapBinary(testenv.BuildBinary(t))
	gateway.Upgrade()
	waitForProgress()
	gateway.WaitForGenerations(2, 3)
	gateway.WaitForRemaining("old_version", len(secondStreams))
	expect.Contains(t, gateway.MustRun("status").Stdout, "Connections remaining in generation 2: 4, because its ebbgate version cannot move HTTP/2")

	for i, stream := range secondStreams {
		stream.Finish()
		secondConns[i].Close()
	}
	gateway.WaitForOneGeneration()
	gateway.Upgrade()
	gateway.WaitForOneGeneration()
	waitForProgress()
	for _, stream := range firstStreams {
		stream.Finish()
	}
}
