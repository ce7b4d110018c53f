package upstream

import (
	"runtime"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/cpu"
	"golang.org/x/time/rate"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/dnscache"
)

// lockYieldInterval is how many upstreams a loop processes before it briefly releases Pool.mu, so that
// requests can run. A pool with fewer upstreams is updated atomically.
const lockYieldInterval = 128

// Pool is a set of interchangeable upstreams, with the queue of requests that wait for one.
type Pool struct {
	// Set once.
	set      *Set
	config   *config.Pool
	log      hclog.Logger
	registry *registryState // nil unless the pool uses service discovery

	// Requests read the fields above without the lock, and write the fields below. The
	// fields that every request uses come first, so that they occupy few cache lines.
	_ cpu.CacheLinePad

	mu                sync.Mutex // guards the fields below, and the pool's upstreams
	requestCount      uint64
	pendingSweepCount int // see requestSweeps
	retryBudget       retryBudget
	balancer          balancer
	queue             waitQueue

	usableCount         int // upstreams for which isUsable is true
	tiers               priorityTiers
	streamReconnector   streamReconnector
	contention          poolContention
	resourceLogThrottle rate.Sometimes
	failoverLimiter     *rate.Limiter // see ClaimRetry

	isStarted, isClosed bool
	generation          generationRole
	mirror              *poolMirror // nil unless the members come from another generation

	members           []config.Address
	assumedHealthy    map[config.Address]bool // members, without scheme, that need no first health check
	unresolvedMembers []unresolvedMember
	upstreams         []*Upstream // unordered; includes retired upstreams while they are busy
	byIdentity        map[identity]*Upstream
	createdCount      uint64 // upstreams created so far
	changeClock       changeClock

	recoveredAssets RecoveredAssets
}

func newPool(s *Set, cfg *config.Pool) *Pool {
	p := &Pool{
		set:                 s,
		config:              cfg,
		log:                 s.options.Log.With("pool", cfg.Name),
		retryBudget:         maxRetryBudget,
		failoverLimiter:     rate.NewLimiter(minFailoversPerSecond, failoverBurst),
		balancer:            balancer{isRoundRobin: cfg.Balance == config.RoundRobin, tokens: make(tokenIndex)},
		tiers:               priorityTiers{readyCounts: make(map[uint16]int)},
		streamReconnector:   streamReconnector{shuttingDown: make(map[*Upstream]bool)},
		resourceLogThrottle: rate.Sometimes{Interval: resourceLogInterval},
		assumedHealthy:      make(map[config.Address]bool),
		byIdentity:          make(map[identity]*Upstream),
	}
	p.queue = waitQueue{pool: p, window: newDispatchWindow(), limiter: newRequestLimiter(cfg.MaxRequests)}
	if cfg.Discover != nil {
		p.registry = &registryState{Source: cfg.Discover.String(), refreshTrigger: dnscache.NewRefreshTrigger()}
	}
	if cfg.Health == nil {
		for _, member := range cfg.Upstreams {
			p.assumedHealthy[member.WithoutScheme()] = true
		}
	}
	return p
}

// Config returns the pool's settings. The caller must not modify them.
func (p *Pool) Config() *config.Pool { return p.config }

func (p *Pool) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isStarted, p.changeClock.isRunning = true, true
	p.updateAll()
}

func (p *Pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isClosed = true
	p.updateAll()
}

// yieldLock briefly releases p.mu every lockYieldInterval steps. Call it after step i of a pass over
// the pool.
func (p *Pool) yieldLock(i int) {
	if (i+1)%lockYieldInterval == 0 {
		p.runUnlocked(runtime.Gosched)
	}
}

func (p *Pool) runUnlocked(work func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	work()
}

// getOrCreateByIdentity returns the upstream for one address of member. The caller holds
// Set.mu and p.mu.
func (p *Pool) getOrCreateByIdentity(id identity, member config.Address) *Upstream {
	u := p.byIdentity[id]
	if u == nil {
		u = newUpstream(p, id, member)
		u.inputs.isRetired = true // markListed clears this
		p.byIdentity[id] = u
		p.issueTokens(u)
		p.createdCount++
		u.index, u.creationOrder = len(p.upstreams), p.createdCount
		p.upstreams = append(p.upstreams, u)
	}
	return u
}

func (p *Pool) deleteUpstream(u *Upstream) {
	if p.byIdentity[u.identity] != u {
		return // u's timer fired after u was deleted
	}
	delete(p.byIdentity, u.identity)
	p.balancer.tokens.remove(u)
	last := len(p.upstreams) - 1
	moved := p.upstreams[last]
	p.upstreams[u.index], moved.index = moved, u.index
	p.upstreams = slices.Delete(p.upstreams, last, last+1)
}
