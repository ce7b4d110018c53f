package grpcframe

import (
	"sync/atomic"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// These constants limit the memory for buffered gRPC messages. A message that would exceed
// maxProcessBytes or maxConnectionBytes is forwarded without buffering.
const (
	maxProcessBytes = 64 << 20
	// maxConnectionBytes prevents one client from exhausting maxProcessBytes. A message stays reserved
	// until it is sent, so a client that does not read keeps its reservations.
	maxConnectionBytes = 16 << 20
	// maxUncountedSize is the largest message that needs no reservation. A stream's receive window can
	// buffer this much anyway.
	maxUncountedSize = transport.LargeBufferSize
)

var processBytes atomic.Int64

// Budget counts the bytes that are buffered for the calls of one client connection.
type Budget struct{ reservedBytes atomic.Int64 }

// reserve reports whether a message of size bytes may be buffered. If so, call release later.
func (b *Budget) reserve(size int64) bool {
	if size <= maxUncountedSize {
		return true
	}
	if !addWithinLimit(&b.reservedBytes, size, maxConnectionBytes) {
		return false
	}
	if !addWithinLimit(&processBytes, size, maxProcessBytes) {
		b.reservedBytes.Add(-size)
		return false
	}
	return true
}

// forceReserve is like reserve, but ignores the limits.
func (b *Budget) forceReserve(size int64) { b.addBytes(size, size) }

func (b *Budget) release(size int64) { b.addBytes(size, -size) }

// addBytes adds delta to the counters if a message of size bytes needs a reservation.
func (b *Budget) addBytes(size, delta int64) {
	if size > maxUncountedSize {
		b.reservedBytes.Add(delta)
		processBytes.Add(delta)
	}
}

// addWithinLimit adds size to counter unless the sum would exceed limit, and reports whether it did.
func addWithinLimit(counter *atomic.Int64, size, limit int64) bool {
	if counter.Add(size) > limit {
		counter.Add(-size)
		return false
	}
	return true
}
