package upstream

import (
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/dnscache"
	"github.com/ebbgate/ebbgate/upstream/rendezvous"
)

// Endpoint is the dial address of an upstream. The caller must not modify it.
type Endpoint struct {
	Scheme     config.Scheme
	ServerName string // the member's host name or IP address; empty for a Unix socket

	Path string // the path of a Unix socket, or empty
	// Addrs has the TCP addresses to try, in order. Only localhost has two: 127.0.0.1 and ::1. They
	// form one upstream, because a local server may listen on either.
	Addrs []netip.AddrPort
}

// identity is an upstream's key in its pool. Members that resolve to the same address
// share an upstream only if they could share a connection.
type identity struct {
	address       config.Address // includes the scheme
	tlsServerName string         // for TLS, the name that the certificate must match
	isStandby     bool           // see standby.go
}

func newIdentity(address, member config.Address) identity {
	id := identity{address: address}
	if address.Scheme == config.HTTPS {
		id.tlsServerName = member.Host
	}
	return id
}

func (id identity) String() string {
	text := id.address.String() + " " + id.tlsServerName
	if id.isStandby {
		text += " standby"
	}
	return text
}

// Upstream is one address in one pool. In contrast, a member is an entry from the config, an operator
// or service discovery. A member with a host name can resolve to several upstreams.
type Upstream struct {
	// Every request writes these fields, with Pool.mu held. The padding keeps them out
	// of the cache lines of the fields that requests only read.
	scheduleKey
	leases             []*Lease
	idle               idleStacks
	failureRate        failureRate
	hasFinishedRequest bool // since the last health check
	_                  cpu.CacheLinePad

	// Set once.
	pool     *Pool
	identity identity
	address  config.Address // an IP address, localhost or a socket path, without scheme
	name     string
	endpoint Endpoint
	hashSeed uint64 // for rendezvous hashing

	// Written with Pool.mu held, and read without it.
	tokens           atomic.Pointer[[]string] // one for each cookie secret
	drainDeadline    atomic.Pointer[DrainDeadline]
	reconnectSince   atomic.Pointer[time.Time]
	isUnresponsive   atomic.Bool
	isKnownReachable atomic.Bool // see publishReachability
	contention       upstreamContention

	protocolState atomic.Value // see ProtocolState

	// Pool.mu guards the remaining fields.
	members         []config.Address  // the members that resolve to the upstream, or that most recently did
	dnsEntry        *dnscache.Entry   // nil unless its address came from a lookup
	outcomeCounters []*outcomeCounter // one for each drain and removal that covers the upstream

	pinnedConns       map[Conn]struct{} // idle connections that each belong to one client
	exportedConnCount int               // pinned connections that are being handed over

	index         int // index in Pool.upstreams
	creationOrder uint64

	priority        uint16
	countedPriority uint16 // its key in priorityTiers.readyCounts, if isCountedReady
	isCountedReady  bool

	weight    int
	slowStart slowStart

	isVerified   bool      // a dial or a health check has succeeded
	restartedAt  time.Time // when its last shutdown signal was cleared
	serviceEntry serviceEntry

	inputs stateInputs
	// recomputeState derives these fields from inputs.
	state      State
	stateSince time.Time // when state last changed
	rank       rank
	viewKey    viewKey
	timer      *time.Timer // fires at the next timed change of rank or slow start

	checker healthChecker
}

func newUpstream(p *Pool, id identity, member config.Address) *Upstream {
	address := id.address.WithoutScheme()
	u := &Upstream{pool: p, identity: id, address: address, name: address.String(), rank: rankIneligible}
	u.hashSeed, u.slowStart.isExempt = rendezvous.Hash([]byte(id.String())), !p.isStarted
	u.checker.upstream = u
	u.endpoint = Endpoint{Scheme: member.Scheme, ServerName: member.Host, Path: address.Path}
	for _, ip := range dnscache.GetStaticAddrs(address.Host) {
		u.endpoint.Addrs = append(u.endpoint.Addrs, netip.AddrPortFrom(ip, address.Port))
	}
	return u
}

// Name returns the upstream's address in the form that logs and commands use.
func (u *Upstream) Name() string { return u.name }

// Endpoint returns the upstream's dial address.
func (u *Upstream) Endpoint() Endpoint { return u.endpoint }

// PoolConfig returns the config of the upstream's pool.
func (u *Upstream) PoolConfig() *config.Pool { return u.pool.Config() }

// ProtocolState returns the slot in which package upstreamconn stores its state for u, such as
// its HTTP/2 connections. This package never reads the slot.
func (u *Upstream) ProtocolState() *atomic.Value { return &u.protocolState }

// isBusy reports whether a request, a health check or a handover may have a connection to u.
func (u *Upstream) isBusy() bool {
	return len(u.leases) > 0 || u.checker.probeCount > 0 || u.exportedConnCount > 0
}

// isUsable reports whether u can take ordinary requests. It returns false while u's circuit breaker is
// open, even if u could take a trial request.
func (u *Upstream) isUsable() bool { return u.rank < rankIneligible && u.state != StateUnreachable }

// publishReachability records whether a successful dial would leave u's state unchanged. The caller holds
// Pool.mu.
func (u *Upstream) publishReachability() {
	u.isKnownReachable.Store(u.isVerified && !u.inputs.breaker.isOpen())
}

// wakeLeases makes u's requests read their DrainDeadline, ReconnectSince and IsUpstreamUnresponsive again.
func (u *Upstream) wakeLeases() {
	for _, l := range u.leases {
		l.waker.Wake()
	}
}
