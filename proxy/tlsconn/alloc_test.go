//go:build !race

package tlsconn

import (
	"crypto/tls"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// newTransferFunc returns a function that writes size bytes to one connection and reads them from the
// other.
func newTransferFunc(from, to *Conn, size int) func() {
	data, buf := make([]byte, size), make([]byte, min(max(size, transport.SmallBufferSize), transport.LargeBufferSize))
	return func() {
		for rest := data; len(rest) > 0; {
			rest = rest[must(from.Write(nil, rest)):]
			for to.IsReadable() {
				must(to.Read(buf))
			}
		}
	}
}

func importPairWithSuite(s cipherSuite) *connPair {
	return importPair(newState(s.id))
}

func TestConn_ReadAndWriteDoNotAllocate(t *testing.T) {
	for _, suite := range cipherSuites {
		p := importPairWithSuite(suite)
		for _, size := range []int{100, 200_000} {
			if allocs := testing.AllocsPerRun(20, newTransferFunc(p.server, p.client, size)); allocs > 0 {
				t.Errorf("%s, %d bytes: %v allocations, expected 0", tls.CipherSuiteName(suite.id), size, allocs)
			}
		}
	}
}

func TestRead_WouldBlockDoesNotAllocate(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		c, buf := connectPair(t, version).server, make([]byte, 10)
		if allocs := testing.AllocsPerRun(20, func() { _, _ = c.Read(buf) }); allocs > 0 {
			t.Errorf("%v allocations, expected 0", allocs)
		}
	})
}

func measureLiveHeap() int {
	runtime.GC()
	runtime.GC() // a sync.Pool is emptied by the second collection
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// If an idle connection retained a buffer or a tls.Conn, it would use several times the memory that
// this test allows.
func TestConn_IdleMemoryIsBounded(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		forEachRole(t, func(t *testing.T, isClient bool) { expectBoundedIdleMemory(t, version, isClient) })
	})
}

func expectBoundedIdleMemory(t *testing.T, version uint16, isClient bool) {
	server, client := newConfigs(version)
	connectPairWith(t, server, client).expectRoundTrip(t) // allocates what all connections share
	idleConns := make([]*Conn, 50)
	before := measureLiveHeap()
	for i := range idleConns {
		p := connectPairWith(t, server, client)
		p.expectRoundTrip(t)
		newTransferFunc(p.client, p.server, 100_000)()
		newTransferFunc(p.server, p.client, 100_000)()
		idleConns[i], _ = p.selectEnds(isClient)
		*p.serverPipe, *p.clientPipe = pipe{}, pipe{}
	}
	activeBytes := (measureLiveHeap() - before) / len(idleConns)
	for _, c := range idleConns {
		c.ReleaseCipherState()
	}
	releasedBytes := (measureLiveHeap() - before) / len(idleConns)
	runtime.KeepAlive(idleConns)
	t.Logf("%d bytes per connection, %d after ReleaseCipherState", activeBytes, releasedBytes)
	expect.AtMost(t, "bytes per connection", activeBytes, 2500)
	expect.AtMost(t, "bytes per connection after ReleaseCipherState", releasedBytes, 900)
}

// BenchmarkTransfer encrypts at one end and decrypts at the other, without system calls.
func BenchmarkTransfer(b *testing.B) {
	pairs := map[string]*connPair{"crypto-tls-1.2": connectStdlibPair(b, tls.VersionTLS12)}
	for _, suite := range cipherSuites {
		pairs[tls.CipherSuiteName(suite.id)] = importPairWithSuite(suite)
	}
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		for _, size := range []int{100, 1 << 10, 1 << 20} {
			b.Run(fmt.Sprintf("%s/%d", name, size), func(b *testing.B) {
				transfer := newTransferFunc(pairs[name].server, pairs[name].client, size)
				b.SetBytes(int64(size))
				b.ReportAllocs()
				for b.Loop() {
					transfer()
				}
			})
		}
	}
}

// BenchmarkHandshake runs both ends of a resumed handshake.
func BenchmarkHandshake(b *testing.B) {
	server, client := newConfigs(tls.VersionTLS13)
	b.ReportAllocs()
	for b.Loop() {
		connectPairWith(b, server, client).expectRoundTrip(b)
	}
}

// BenchmarkTransferAfterReleaseCipherState repeats the smallest case of BenchmarkTransfer, but
// recreates the AEAD objects in each iteration.
func BenchmarkTransferAfterReleaseCipherState(b *testing.B) {
	p := importPairWithSuite(cipherSuites[0])
	transfer := newTransferFunc(p.server, p.client, 100)
	b.ReportAllocs()
	for b.Loop() {
		p.server.ReleaseCipherState()
		p.client.ReleaseCipherState()
		transfer()
	}
}

func BenchmarkExportImport(b *testing.B) {
	p := importPairWithSuite(cipherSuites[0])
	b.ReportAllocs()
	for b.Loop() {
		p.server = must(Import(p.serverPipe, p.server.Export()))
	}
}
