package clientlimit

import (
	"encoding/json"
	"net/netip"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

var sharedClient = netip.MustParseAddr("192.0.2.1")

// generation has the limiters of one process.
type generation struct {
	*Sharing
	rates *RateLimiter
	conns *ConnLimiter
}

func newGeneration(key string, limit config.RateLimit) generation {
	g := generation{rates: NewRateLimiter(limit), conns: NewConnLimiter(3)}
	g.Sharing = NewSharing(g.conns)
	g.AddRateLimiter(g.rates, key)
	return g
}

func (g generation) applyAsJSON(t *testing.T, report Report, now time.Time) {
	encoded, err := json.Marshal(report)
	expect.NoError(t, err)
	g.Apply("old", expect.DecodeJSON[Report](t, string(encoded)), now)
}

// takeAllTokens returns the number of requests that sharedClient can send at now.
func (g generation) takeAllTokens(now time.Time) (count int) {
	for g.rates.TakeToken(sharedClient, now) == 0 {
		count++
	}
	return count
}

// countFreeSlots returns the number of connections that sharedClient can open.
func (g generation) countFreeSlots() (count int) {
	for g.conns.Acquire(sharedClient) {
		defer g.conns.Release(sharedClient)
		count++
	}
	return count
}

var tenPerMinute = config.RateLimit{Requests: 10, Period: time.Minute}

func TestSharing_RestoresUsedTokens(t *testing.T) {
	for name, c := range map[string]struct {
		key           string
		limit         config.RateLimit
		delay         time.Duration
		expectedCount int
	}{
		"same limit":    {"route", tenPerMinute, 0, 4},
		"refill":        {"route", tenPerMinute, 13 * time.Second, 6},
		"larger burst":  {"route", config.RateLimit{Requests: 100, Period: time.Hour}, 0, 94},
		"smaller burst": {"route", config.RateLimit{Requests: 2, Period: time.Minute}, 31 * time.Second, 1},
		"other route":   {"other", tenPerMinute, 0, 10},
	} {
		t.Run(name, func(t *testing.T) {
			old, next, now := newGeneration("route", tenPerMinute), newGeneration(c.key, c.limit), time.Now()
			for range 6 {
				old.rates.TakeToken(sharedClient, now)
			}
			next.applyAsJSON(t, old.Snapshot(now), now.Add(c.delay))
			expect.Equal(t, "requests", next.takeAllTokens(now.Add(c.delay+time.Millisecond)), c.expectedCount)
		})
	}
}

func TestSharing_SubtractsTokensThatBothGenerationsGranted(t *testing.T) {
	old, next, now := newGeneration("route", tenPerMinute), newGeneration("route", tenPerMinute), time.Now()
	next.applyAsJSON(t, old.Snapshot(now), now)
	changed := old.Changed()
	expect.Equal(t, "requests in both generations", old.takeAllTokens(now)+next.takeAllTokens(now), 20)
	<-changed
	next.applyAsJSON(t, old.TakeChanges(), now)
	next.applyAsJSON(t, old.TakeChanges(), now)
	expect.Equal(t, "the delay", next.rates.TakeToken(sharedClient, now), 66*time.Second)
}

func TestSharing_SnapshotIsBoundedAndKeepsLimitedClient(t *testing.T) {
	old, next, now := newGeneration("route", tenPerMinute), newGeneration("route", tenPerMinute), time.Now()
	other := NewRateLimiter(tenPerMinute)
	old.AddRateLimiter(other, "other")
	old.takeAllTokens(now)
	for i := range 1 << 18 {
		addr := netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
		old.rates.TakeToken(addr, now)
		other.TakeToken(addr, now)
	}
	snapshot := old.Snapshot(now)
	expect.AtMost(t, "encoded bytes", len(snapshot.Rates[0].Tokens)+len(snapshot.Rates[1].Tokens), 1536<<10)
	next.Apply("old", snapshot, now)
	expect.Equal(t, "requests of the limited client", next.takeAllTokens(now), 0)
}

func TestSharing_CountsEachConnectionOnce(t *testing.T) {
	old, next, now := newGeneration("route", tenPerMinute), newGeneration("route", tenPerMinute), time.Now()
	old.conns.Acquire(sharedClient)
	sendChanges := func() { next.applyAsJSON(t, old.TakeChanges(), now) }
	for _, step := range []struct {
		name          string
		run           func()
		expectedCount int
	}{
		{"the snapshot", func() { next.applyAsJSON(t, old.Snapshot(now), now) }, 2},
		{"a late connection to the old generation", func() { old.conns.Acquire(sharedClient); sendChanges() }, 1},
		{"an adoption", func() { next.conns.Adopt(sharedClient) }, 1},
		{"its commit", func() { old.conns.Release(sharedClient); sendChanges() }, 1},
		{"the adoption of an unreported connection", func() { old.conns.Acquire(sharedClient); next.conns.Adopt(sharedClient); sendChanges() }, 0},
		{"its commit", func() { old.conns.Release(sharedClient); sendChanges() }, 0},
		{"a crash of the old generation", func() { next.RemoveGeneration("old") }, 1},
		{"adoptions above the limit", func() { next.conns.Adopt(sharedClient); next.conns.Adopt(sharedClient) }, 0},
	} {
		step.run()
		expect.Equal(t, "free slots after "+step.name, next.countFreeSlots(), step.expectedCount)
	}
}

func TestSharing_IgnoresMalformedEntries(t *testing.T) {
	next, now := newGeneration("route", tenPerMinute), time.Now()
	key := getClientKey(sharedClient)
	tokens := append(encodeEntries([]usedTokens{{key, -5}}), 1, 2, 3)
	next.Apply("old", Report{Conns: []byte{1}, Rates: []RateReport{{[]string{"route"}, tokens}}}, now)
	expect.Equal(t, "requests", next.takeAllTokens(now), 10)
	expect.Equal(t, "free slots", next.countFreeSlots(), 3)
}
