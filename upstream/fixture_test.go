package upstream

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/dnscache"
)

const (
	a = "10.0.0.1:80"
	b = "10.0.0.2:80"
	c = "10.0.0.3:80"
	d = "10.0.0.4:80"
)

var errRefused = errors.New("connection refused")

// fixture is a Set with a fake resolver and a fake prober. Most tests use it inside synctest.
type fixture struct {
	*Set
	dnscache.Resolver // nil; supplies LookupSRV, which these tests never call
	t                 *testing.T

	mu            sync.Mutex
	dnsRecords    map[string][]netip.Addr
	lookupCount   int
	checkHandlers map[string]func(context.Context) error // by address; an address without a handler passes
	checks        map[string][]Check
	events        []Event
	log           bytes.Buffer
}

func runSynctest(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	synctest.Test(t, test)
}

func newFixture(t *testing.T, pools ...config.Pool) *fixture {
	f := &fixture{
		t:             t,
		dnsRecords:    make(map[string][]netip.Addr),
		checkHandlers: make(map[string]func(context.Context) error),
		checks:        make(map[string][]Check),
	}
	f.Set = New(&config.Config{DNS: config.DNS{Refresh: 5 * time.Second}, Pools: pools}, Options{
		Log:      hclog.New(&hclog.LoggerOptions{Output: &f.log, Mutex: &f.mu}),
		Prober:   f,
		Resolver: f,
		OnEvent:  func(e Event) { f.runLocked(func() { f.events = append(f.events, e) }) },
	})
	t.Cleanup(f.Close)
	return f
}

func startFixture(t *testing.T, pools ...config.Pool) *fixture {
	f := newFixture(t, pools...)
	f.start()
	return f
}

func (f *fixture) start() {
	f.Start()
	synctest.Wait()
}

func (f *fixture) runLocked(work func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	work()
}

func newPoolConfig(members ...string) config.Pool { return newNamedPoolConfig("app", members...) }

func newNamedPoolConfig(name string, members ...string) config.Pool {
	p := config.NewDefaultPool(name)
	for _, member := range members {
		p.Upstreams = append(p.Upstreams, parseAddress(member))
	}
	return p
}

func withHealthCheck(p config.Pool) config.Pool {
	p.Health = &config.Health{Path: "/health", Interval: time.Second, Timeout: 2 * time.Second, Rise: 2, Fall: 2}
	return p
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parseAddress(text string) config.Address { return must(config.ParseAddress(text)) }
func parseTarget(text string) Target          { return must(ParseTarget(text)) }

func newDrainTiming(number uint64) DrainTiming {
	return DrainTiming{Number: number, Start: time.Now(), Deadline: time.Now().Add(30 * time.Second)}
}

// newDrainOverrides returns a drain for each target, numbered from 1.
func newDrainOverrides(targets ...string) (overrides Overrides) {
	for i, text := range targets {
		overrides.Drains = append(overrides.Drains, DrainedTarget{newDrainTiming(uint64(i + 1)), parseTarget(text)})
	}
	return overrides
}

func (f *fixture) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lookupCount++
	if f.dnsRecords[host] == nil {
		return nil, errors.New("no such host")
	}
	return f.dnsRecords[host], nil
}

func (f *fixture) setDNSRecords(host string, ips ...string) {
	var addrs []netip.Addr
	for _, ip := range ips {
		addrs = append(addrs, netip.MustParseAddr(ip))
	}
	f.runLocked(func() { f.dnsRecords[host] = addrs })
}

func (f *fixture) Probe(ctx context.Context, check Check) error {
	address := "unix:" + check.Endpoint.Path
	if check.Endpoint.Path == "" {
		address = check.Endpoint.Addrs[0].String()
	}
	f.mu.Lock()
	f.checks[address] = append(f.checks[address], check)
	handler := f.checkHandlers[address]
	f.mu.Unlock()
	if handler == nil {
		return nil
	}
	return handler(ctx)
}

func (f *fixture) setCheckHandler(upstream string, handler func(context.Context) error) {
	f.runLocked(func() { f.checkHandlers[upstream] = handler })
}

func (f *fixture) failChecks(upstream string) {
	f.setCheckHandler(upstream, func(context.Context) error { return errors.New("status 500") })
}

func (f *fixture) passChecks(upstream string) { f.setCheckHandler(upstream, nil) }

func (f *fixture) getChecks(upstream string) (checks []Check) {
	f.runLocked(func() { checks = f.checks[upstream] })
	return checks
}

func (f *fixture) countLogLines(text string) (count int) {
	f.runLocked(func() { count = strings.Count(f.log.String(), text) })
	return count
}

// getStatus returns an upstream's status in the first pool, or the zero value if it is not there.
func (f *fixture) getStatus(upstream string) Status {
	for _, s := range f.Status()[0].Upstreams {
		if s.Address == parseAddress(upstream) {
			return s
		}
	}
	return Status{}
}

func (f *fixture) expectState(upstream string, expected State) {
	f.t.Helper()
	if actual := f.getStatus(upstream); actual.State != expected {
		f.t.Fatalf("%s is %q (%s), expected %q", upstream, actual.State, actual.Reason, expected)
	}
}

// request uses a Lease as the proxy does.
type request struct {
	Lease
	wakeSignal     chan struct{}
	schedulerIndex int
}

func beginRequest(p *Pool) *request {
	req := &request{wakeSignal: make(chan struct{}, 1)}
	req.Begin(p, req)
	return req
}

func (f *fixture) beginRequest() *request { return beginRequest(f.pools[0]) }

func (r *request) SchedulerIndex() int { return r.schedulerIndex }

func (r *request) Wake() {
	select {
	case r.wakeSignal <- struct{}{}:
	default:
	}
}

func (r *request) consumeWake() bool {
	select {
	case <-r.wakeSignal:
		return true
	default:
		return false
	}
}

// waitForUpstream calls Acquire until the request is no longer queued.
func (r *request) waitForUpstream() error {
	for {
		if err := r.Acquire(time.Now()); !errors.Is(err, ErrQueued) {
			return err
		}
		select {
		case <-r.wakeSignal:
		case <-time.After(time.Until(r.WaitDeadline())):
		}
	}
}

// connect repeats Acquire and dial until a dial succeeds or Acquire fails.
func (r *request) connect(dial func(upstream string) error) error {
	for {
		if err := r.waitForUpstream(); err != nil {
			return err
		}
		err := dial(r.upstreamName())
		if err == nil {
			r.RecordConnection()
			return nil
		}
		r.Release(time.Now(), Result{Outcome: Unreachable, Cause: err})
	}
}

func (r *request) upstreamName() string    { return r.Upstream().Name() }
func (r *request) release(outcome Outcome) { r.Release(time.Now(), Result{Outcome: outcome}) }

func (r *request) respond(status int) {
	r.RecordResponse(status)
	r.release(Finished)
}

func (f *fixture) acquire(req *request) *request {
	f.t.Helper()
	if err := req.Acquire(time.Now()); err != nil {
		f.t.Fatalf("Acquire: %v", err)
	}
	return req
}

func (f *fixture) acquireNew() *request {
	f.t.Helper()
	return f.acquire(f.beginRequest())
}

func (f *fixture) acquireOn(upstream string) *request {
	f.t.Helper()
	for range 20 {
		req := f.acquireNew()
		if req.upstreamName() == upstream {
			return req
		}
		defer req.release(NotUpstreamError)
	}
	f.t.Fatalf("none of 20 requests went to %s", upstream)
	return nil
}

func (f *fixture) enqueueRequest() *request {
	f.t.Helper()
	req := f.beginRequest()
	if err := req.Acquire(time.Now()); !errors.Is(err, ErrQueued) {
		f.t.Fatalf("Acquire = %v, expected ErrQueued", err)
	}
	return req
}

// distributeRequests serves requestCount requests sequentially, and returns the count for each upstream.
func (f *fixture) distributeRequests(requestCount int) map[string]int {
	f.t.Helper()
	counts := make(map[string]int)
	for range requestCount {
		req := f.acquireNew()
		counts[req.upstreamName()]++
		req.respond(200)
	}
	return counts
}

type fakeConn struct{ isClosed atomic.Bool }

func (c *fakeConn) Close() error {
	if c.isClosed.Swap(true) {
		panic("closed twice")
	}
	return nil
}

// releaseWithConn ends the request and leaves its connection idle.
func (r *request) releaseWithConn(idleTimeout time.Duration) *fakeConn {
	c := new(fakeConn)
	r.Release(time.Now(), Result{Conn: c, IdleTimeout: idleTimeout})
	return c
}
