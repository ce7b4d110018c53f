package clientlimit

import (
	"net/netip"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/config"
)

func TestIPFilter_UnknownAddressMatchesNoNetwork(t *testing.T) {
	for _, c := range []struct {
		allow, deny string
		expected    bool
	}{
		{"10.0.0.0/8", "", false},
		{"0.0.0.0/0 ::/0", "", false},
		{"", "all", false},
		{"all", "", true},
		{"", "10.0.0.0/8", true},
	} {
		filter := NewIPFilter(config.IPAccessList{Allow: parseNetworks(c.allow), Deny: parseNetworks(c.deny)})
		if isAllowed := filter.Allows(netip.Addr{}); isAllowed != c.expected {
			t.Errorf("allow %q, deny %q: Allows = %v, expected %v", c.allow, c.deny, isAllowed, c.expected)
		}
	}
}

func TestLimiters_UnknownAddressesAreOneClient(t *testing.T) {
	rateLimiter, connLimiter := NewRateLimiter(config.RateLimit{Requests: 1, Period: time.Hour}), NewConnLimiter(1)
	for i, step := range []struct {
		client   netip.Addr
		expected bool
	}{{netip.Addr{}, true}, {netip.Addr{}, false}, {netip.IPv6Loopback(), true}} {
		isWithinRateLimit, isWithinConnLimit := rateLimiter.TakeToken(step.client, rateLimiter.epoch) == 0, connLimiter.Acquire(step.client)
		if isWithinRateLimit != step.expected || isWithinConnLimit != step.expected {
			t.Errorf("request %d from %v: rate limit passed %v, connection limit passed %v, expected %v", i, step.client, isWithinRateLimit, isWithinConnLimit, step.expected)
		}
	}
}
