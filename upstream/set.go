// Package upstream is the load balancer. It picks an upstream for each request, queues
// requests that no upstream can take, tracks health and counts requests in flight. It
// implements no protocol: connections and health checks use [Conn] and [Prober].
//
// It guarantees that:
//
//   - Picking an upstream and counting the request on it are one atomic step, so a
//     drain never misses a request. See [Lease].
//   - After [Set.Apply] returns, a drained upstream gets no new lease or health check
//     and has no idle connection. Only a later Apply reverses that.
//   - The queue is limited by hold.timeout and hold.max, and is served oldest first.
//   - No method of Lease blocks. While upstreams respond, none allocates, sets a timer
//     or (except during a canary) reads the clock. A pick takes O(log n) time.
//
// The lock order is Set.mu, then Pool.mu.
package upstream

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/dnscache"
	"github.com/ebbgate/ebbgate/upstream/notify"
)

// startupLookupTimeout is how long Start waits for names to resolve.
const startupLookupTimeout = time.Second

// Options holds the dependencies of a [Set].
type Options struct {
	// Log is called with a pool's lock held, so its output must not block.
	Log    hclog.Logger
	Prober Prober
	// Resolver looks up names. If it is nil, the config's dns section selects the servers.
	Resolver dnscache.Resolver
	// OnEvent is optional, and is called when an upstream's state changes. It runs
	// with a pool's lock held, so it must not block or call the Set.
	OnEvent func(Event)
	// OnTLSChange is optional, and must not call the Set. It is called before a pool mirrors members
	// for which another generation has different TLS settings. It is also called when a temporary pool
	// (see temporary_pool.go) with https upstreams adopts a request.
	OnTLSChange func(pool string, settings config.UpstreamTLS)
}

// Set holds all pools of one generation. Call [New], then [Set.Apply] with the current
// overrides, then [Set.Restore] if there is a previous generation, then [Set.Start].
// Its methods are safe for concurrent use.
type Set struct {
	// Set once.
	options Options
	pools   []*Pool // in config order
	byName  map[string]*Pool
	ctx     context.Context // canceled by Close
	cancel  context.CancelFunc

	routes            map[string]string // see mapRoutesToPools
	accessRulesDigest string            // see digestAccessRules

	workers          sync.WaitGroup
	changes          notify.Broadcaster // see Changed
	discoveryChanges notify.Broadcaster // see DiscoveryChanged
	viewChanges      notify.Broadcaster // see ViewChanged
	checkThrottle    checkThrottle
	nameUpdates      chan struct{} // see scheduleNameUpdate
	sweepRequests    chan struct{} // see wakeSweeper
	slots            SlotSharing
	canaryIndex      atomic.Pointer[CanaryIndex] // see GetCanaryIndex

	mu              sync.Mutex // guards the fields below
	overrides       Overrides
	outcomeCounters map[uint64]*outcomeCounter // by operation number
	temporaryPools  []*Pool                    // not in the config; see Adopt
	dns             *dnscache.Cache
	view            *View    // nil unless another generation runs the health checks and lookups
	cookieSecrets   []string // see SetCookieSecrets
	supersededReuse supersededReuse
}

// New builds the pools of cfg. It does not use the network before [Set.Start].
func New(cfg *config.Config, options Options) *Set {
	if options.Resolver == nil {
		options.Resolver = dnscache.NewResolver(cfg.DNS.Servers)
	}
	s := &Set{
		options:           options,
		byName:            make(map[string]*Pool, len(cfg.Pools)),
		routes:            mapRoutesToPools(cfg),
		accessRulesDigest: digestAccessRules(cfg),
		checkThrottle:     newCheckThrottle(),
		nameUpdates:       make(chan struct{}, 1),
		sweepRequests:     make(chan struct{}, 1),
		cookieSecrets:     []string{rand.Text()},
	}
	s.slots.set = s
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.dns = dnscache.New(s.ctx, dnscache.Options{
		Resolver:        options.Resolver,
		RefreshInterval: cfg.DNS.Refresh,
		Log:             options.Log,
		Lock:            &s.mu,
		OnChange: func() {
			s.reconcile()
			s.discoveryChanges.Notify()
		},
	})
	for i := range cfg.Pools {
		p := newPool(s, &cfg.Pools[i])
		s.pools = append(s.pools, p)
		s.byName[p.config.Name] = p
	}
	s.Apply(Overrides{})
	return s
}

// Pool returns the pool with that name, or nil.
func (s *Set) Pool(name string) *Pool { return s.byName[name] }

// Start begins DNS lookups and health checks. It first waits up to 1s for the lookups, because a drain
// of a host name must also cover the members that are configured with that name's IP addresses. A
// failed lookup is logged and retried.
func (s *Set) Start() {
	ctx, cancel := context.WithTimeout(s.ctx, startupLookupTimeout)
	defer cancel()

	s.mu.Lock()
	s.dns.Start()
	s.reconcile()
	s.mu.Unlock()
	s.workers.Go(s.runNameUpdates)
	s.waitUntil(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.dns.HasAllResults()
	})

	for _, p := range s.pools {
		p.recordRolloutAtStartup()
		p.start()
	}
	s.workers.Go(s.runSweeper)
}

// Close stops all health checks and lookups, and closes the idle connections. Active
// leases can still be released afterwards.
func (s *Set) Close() {
	s.mu.Lock()
	s.cancel()
	for _, p := range s.pools {
		p.close()
	}
	s.mu.Unlock()
	s.viewChanges.Notify()
	s.workers.Wait()
	s.dns.Wait()
}

// Changed returns a channel that is closed when an upstream's state or the result of
// [Set.Progress] next changes. Call it before reading either, so that no change is missed.
func (s *Set) Changed() <-chan struct{} { return s.changes.Next() }

// waitUntil blocks until condition returns true or ctx is done.
func (s *Set) waitUntil(ctx context.Context, condition func() bool) {
	for changed := s.Changed(); !condition(); changed = s.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
