package assets

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
)

// maxFetchCount limits the anonymous fetches that run at once, in all pools. A fetch above the limit
// is skipped, and a later request for the asset starts it.
const maxFetchCount = 1024

// fetcher starts and stops the anonymous fetches of a process.
type fetcher struct {
	pools     *upstream.Set
	limits    *config.Limits
	getTLS    func(pool string) *tls.Config
	ctx       context.Context // cancelled when the process exits
	cancel    context.CancelFunc
	taskGroup sync.WaitGroup
	taskCount atomic.Int32
}

func newFetcher(pools *upstream.Set, limits *config.Limits, getTLS func(pool string) *tls.Config) *fetcher {
	f := &fetcher{pools: pools, limits: limits, getTLS: getTLS}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	return f
}

// startFetch starts an anonymousFetch that sends req and records the response in s. resp is the
// response that a client has received for the same asset. The fetch is skipped if s.fetchHistory shows
// that it ran recently.
func (f *fetcher) startFetch(s *Store, req *Request, resp *message.Response, now time.Time) {
	// After an upgrade, the upstream of a moved request may be in a pool that the config no longer has.
	if f.pools.Pool(req.Upstream.PoolConfig().Name) != s.pool {
		return
	}
	key := computeFetchKey(s, req, resp)
	if f.taskCount.Add(1) > maxFetchCount || !s.fetchHistory.tryAdd(key, now) {
		f.taskCount.Add(-1)
		return
	}
	f.taskGroup.Add(1)
	task := &anonymousFetch{fetcher: f, store: s, key: key, request: req, expected: summarizeContent(resp)}
	task.start(now)
}

func (f *fetcher) finishFetch() {
	f.taskCount.Add(-1)
	f.taskGroup.Done()
}

func (f *fetcher) newDialer(pool string, waiter Waiter, wait func() error) *upstreamconn.Dialer {
	getTLS := func() (tlsConfig *tls.Config) {
		waiter.RunBlocking(func() { tlsConfig = f.getTLS(pool) })
		return tlsConfig
	}
	return &upstreamconn.Dialer{Limits: f.limits, TLS: getTLS, Wait: wait}
}

// close waits for the running fetches. It aborts them after timeout.
func (f *fetcher) close(timeout time.Duration) {
	defer time.AfterFunc(timeout, f.cancel).Stop()
	f.taskGroup.Wait()
}

const (
	// fetchRepeatInterval is the minimum time between two identical fetches. An asset that requires a login
	// never gets a copy. Without this interval, each request for that asset would cause another fetch.
	fetchRepeatInterval = 10 * time.Minute
	// fetchRetryInterval replaces fetchRepeatInterval after a failure that may be temporary.
	fetchRetryInterval = time.Second
	// maxFetchHistorySize is the number of keys at which a fetchHistory is cleared.
	maxFetchHistorySize = 16 << 10
)

// computeFetchKey returns the key in a fetchHistory for req and resp. A new key allows another fetch
// immediately. The key changes when the pool changes, because a new release of the application may
// have other access rules. The key also changes after a purge, because a purge drops the fetched copy.
func computeFetchKey(s *Store, req *Request, resp *message.Response) digest {
	var purgeNumber uint64
	if state := s.poolState.Load(); state != nil && len(state.Purges) > 0 {
		purgeNumber = state.Purges[len(state.Purges)-1].Number
	}
	return computeDigest(fmt.Appendln(nil,
		req.computeResourceKey(), newVariant(req.Fields, resp.Fields), computeFingerprint(resp), s.pool.LastChange().UnixNano(), purgeNumber))
}

// fetchHistory records when each anonymous fetch may be repeated.
type fetchHistory struct {
	mu          sync.Mutex
	expiryTimes map[digest]time.Time
}

// tryAdd adds key for fetchRepeatInterval. It returns false if key is present and has not expired.
func (h *fetchHistory) tryAdd(key digest, now time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.Before(h.expiryTimes[key]) {
		return false
	}
	if h.expiryTimes == nil || len(h.expiryTimes) >= maxFetchHistorySize {
		h.expiryTimes = map[digest]time.Time{}
	}
	h.expiryTimes[key] = now.Add(fetchRepeatInterval)
	return true
}

// recordFailure makes key, which tryAdd has added, expire after fetchRetryInterval.
func (h *fetchHistory) recordFailure(key digest, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.expiryTimes[key] = now.Add(fetchRetryInterval)
}
