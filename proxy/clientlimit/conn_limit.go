package clientlimit

import (
	"net/netip"
	"sync"
)

// ConnLimiter limits the number of open connections per client. It has entries only for clients with
// an open connection. During an upgrade, the limit also covers the connections in older generations; see
// [Sharing].
type ConnLimiter struct {
	maxPerClient int

	mu         sync.Mutex
	connCounts map[clientKey]int
	older      *olderConns // nil unless an older generation has reported connections
	unreported *changeLog  // nil in the leader; counts the calls of Release
}

// NewConnLimiter returns nil if maxPerClient is zero, which means no limit.
func NewConnLimiter(maxPerClient int) *ConnLimiter {
	if maxPerClient == 0 {
		return nil
	}
	return &ConnLimiter{maxPerClient: maxPerClient, connCounts: map[clientKey]int{}}
}

// Acquire returns false if the client is at the limit. Otherwise it counts a connection, and the
// caller must call Release.
func (l *ConnLimiter) Acquire(addr netip.Addr) bool {
	key := getClientKey(addr)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.connCounts[key]+l.older.getCount(key) >= l.maxPerClient {
		return false
	}
	l.connCounts[key]++
	l.unreported.add(key, 0)
	return true
}

// HasOlderConns reports whether an older generation has reported connections of the client.
func (l *ConnLimiter) HasOlderConns(addr netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.older.getCount(getClientKey(addr)) > 0
}

// Adopt counts a connection that has been handed over, even if the client is at the limit. The caller
// must call Release.
func (l *ConnLimiter) Adopt(addr netip.Addr) {
	key := getClientKey(addr)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.connCounts[key]++
	l.unreported.add(key, 0)
	if l.older != nil {
		l.older.adoptedCounts[key]++
	}
}

// Release decrements the count that Acquire or Adopt incremented.
func (l *ConnLimiter) Release(addr netip.Addr) {
	key := getClientKey(addr)
	l.mu.Lock()
	defer l.mu.Unlock()
	setCount(l.connCounts, key, l.connCounts[key]-1)
	l.unreported.add(key, 1)
}

// setCount stores count if it is positive, and otherwise deletes the entry.
func setCount(counts map[clientKey]int, key clientKey, count int) {
	if count > 0 {
		counts[key] = count
	} else {
		delete(counts, key)
	}
}
