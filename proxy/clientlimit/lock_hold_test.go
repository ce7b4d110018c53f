package clientlimit

import (
	"net/netip"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/config"
)

func getBenchmarkAddr(index int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 0, byte(index >> 8), byte(index)})
}

// BenchmarkLockHold_ConnLimiter measures the two critical sections of one connection, while 10,000
// other clients are connected.
func BenchmarkLockHold_ConnLimiter(b *testing.B) {
	const clientCount = 10000
	limiter := NewConnLimiter(10)
	for i := range clientCount {
		limiter.Acquire(getBenchmarkAddr(i))
	}
	for i := 0; b.Loop(); i++ {
		addr := getBenchmarkAddr(clientCount + i%clientCount)
		limiter.Acquire(addr)
		limiter.Release(addr)
	}
}

// BenchmarkLockHold_RateLimiter measures one request from any of 10,000 clients.
func BenchmarkLockHold_RateLimiter(b *testing.B) {
	limiter, now := NewRateLimiter(config.RateLimit{Requests: 1e6, Period: time.Second}), time.Now()
	for i := 0; b.Loop(); i++ {
		limiter.TakeToken(getBenchmarkAddr(i%10000), now)
	}
}
