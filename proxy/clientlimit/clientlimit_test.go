package clientlimit

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

var parseAddr = netip.MustParseAddr

func makeAddr(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func parseNetworks(text string) (networks []netip.Prefix) {
	for field := range strings.FieldsSeq(text) {
		network, _ := netip.ParsePrefix(field) // "all" gives the zero prefix
		networks = append(networks, network)
	}
	return networks
}

func TestIPFilter_LongestPrefixWins(t *testing.T) {
	for _, c := range []struct{ allow, deny, allowed, denied string }{
		{"", "", "10.0.0.1 ::1", ""},
		{"10.0.0.0/8", "", "10.0.0.1", "11.0.0.1 a00::1"},
		{"", "10.0.0.0/8 2001:db8::/32", "11.0.0.1 2001:db9::1", "10.0.0.1 2001:db8::1"},
		{"10.0.0.0/8 10.1.1.1/32", "10.1.0.0/16", "10.0.0.1 10.1.1.1", "10.1.1.2 11.0.0.1"},
		{"10.0.0.0/8", "all", "10.0.0.1", "11.0.0.1 ::1"},
		{"all 10.0.0.0/8", "10.0.0.0/8", "11.0.0.1 ::1", "10.0.0.1"},
	} {
		f := NewIPFilter(config.IPAccessList{Allow: parseNetworks(c.allow), Deny: parseNetworks(c.deny)})
		for expected, addrs := range map[bool]string{true: c.allowed, false: c.denied} {
			for a := range strings.FieldsSeq(addrs) {
				if f.Allows(parseAddr(a)) != expected {
					t.Errorf("allow %q, deny %q: Allows(%s) = %t, expected %t", c.allow, c.deny, a, !expected, expected)
				}
			}
		}
	}
}

func TestRateLimiter_AllowsBurstThenRate(t *testing.T) {
	r := NewRateLimiter(config.RateLimit{Requests: 10, Period: time.Second, Burst: 2})
	const ms = time.Millisecond
	for i, step := range []struct{ elapsed, expectedDelay time.Duration }{
		{0, 0}, {0, 0}, {0, 100 * ms}, {99 * ms, ms}, {100 * ms, 0}, {100 * ms, 100 * ms},
		{time.Hour, 0}, {time.Hour, 0}, {time.Hour, 100 * ms},
	} {
		expect.Equal(t, fmt.Sprintf("delay of request %d", i), r.TakeToken(makeAddr(1), r.epoch.Add(step.elapsed)), step.expectedDelay)
	}
}

func TestRateLimiter_FullTableKeepsLimitedClientAndAllowsNewOnes(t *testing.T) {
	r := NewRateLimiter(config.RateLimit{Requests: 2, Period: time.Hour})
	limitedClient := parseAddr("192.0.2.1")
	r.TakeToken(limitedClient, r.epoch)
	r.TakeToken(limitedClient, r.epoch)
	for n := range 4 * shardCount * maxSetsPerShard * bucketsPerSet {
		if r.TakeToken(makeAddr(n), r.epoch) != 0 {
			t.Fatalf("new client %d was rejected", n)
		}
	}
	if r.TakeToken(limitedClient, r.epoch) == 0 {
		t.Error("the bucket of the limited client was evicted")
	}
}

func TestConnLimiter_CountsPerIPv6NetworkAndDeletesEntries(t *testing.T) {
	limiter := NewConnLimiter(1)
	clients := []netip.Addr{parseAddr("2001:db8::1"), parseAddr("2001:db8:0:1::1"), makeAddr(1), makeAddr(2)}
	for _, a := range clients {
		if !limiter.Acquire(a) {
			t.Errorf("Acquire(%v) = false, expected true", a)
		}
	}
	if limiter.Acquire(parseAddr("2001:db8::2")) {
		t.Error("Acquire allowed a second connection from one /64")
	}
	for _, a := range clients {
		limiter.Release(a)
	}
	if len(limiter.connCounts) != 0 {
		t.Errorf("connCounts is %v after Release, expected no entries", limiter.connCounts)
	}
}

func TestRateLimiter_KeepsBucketsWhenTableGrows(t *testing.T) {
	limiter, now := NewRateLimiter(config.RateLimit{Requests: 1, Period: time.Hour}), time.Now()
	for round := range 2 {
		for i := range 2000 {
			if isRejected := limiter.TakeToken(makeAddr(i), now) > 0; isRejected != (round == 1) {
				t.Fatalf("request %d of %v: isRejected is %v", round+1, makeAddr(i), isRejected)
			}
		}
	}
}
