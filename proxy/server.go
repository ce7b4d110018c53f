package proxy

import (
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/cpu"
	"golang.org/x/time/rate"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/assets"
	"github.com/ebbgate/ebbgate/proxy/clientlimit"
	"github.com/ebbgate/ebbgate/proxy/edgetls"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/stats"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream"
)

// Options holds a Server's dependencies.
type Options struct {
	Log       hclog.Logger
	AccessLog *accesslog.Logger // nil disables the access log
	Counters  stats.Registry    // nil disables request metrics
	TLS       *edgetls.Manager
	Assets    *assets.Manager // nil retains no assets
	// OnFailure, unless nil, is called for each failed request. It must return
	// quickly, and must copy any part of the record that it retains.
	OnFailure func(*accesslog.Record)
}

// Server serves one config. Call Listen for each listener and then Start.
type Server struct {
	// Set once.
	options     Options
	cfg         *config.Config
	pools       *upstream.Set
	router      *router
	connLimiter *clientlimit.ConnLimiter // nil without limits.connections_per_client
	replayQuota *replay.Quota
	conns       *connRegistry
	done        chan struct{}

	// Read by every connection.
	isKeepAliveDisabled atomic.Bool
	hasStartedHandover  atomic.Bool                  // set by the first StartHandover, and not cleared by StopHandover
	shutdown            atomic.Pointer[shutdown]     // nil before Shutdown
	exporter            atomic.Pointer[connExporter] // nil except during a handover

	_ cpu.CacheLinePad // requests write the fields below, and only read those above

	abortedCount, tunnelCount atomic.Int64
	spoolWarningThrottle      rate.Sometimes

	acceptGroup sync.WaitGroup // counts running listeners and calls of ImportGroup

	mu        sync.Mutex
	listeners []*listener
	isStarted bool
}

// New returns a Server that stores its replay files in cfg.StateDir.
func New(cfg *config.Config, pools *upstream.Set, options Options) (*Server, error) {
	router, err := newRouter(cfg, pools, options.TLS, options.Counters)
	if err != nil {
		return nil, err
	}
	s := &Server{
		options:     options,
		cfg:         cfg,
		pools:       pools,
		router:      router,
		connLimiter: clientlimit.NewConnLimiter(cfg.Limits.ConnectionsPerClient),
		replayQuota: replay.NewQuota(cfg.StateDir, cfg.Limits.ReplaySpace, func(err error) {
			options.Log.Warn("cannot store a request body; it is streamed instead of being buffered or kept for a retry", "error", err)
		}),
		spoolWarningThrottle: rate.Sometimes{Interval: spoolWarningInterval},
		done:                 make(chan struct{}),
	}
	s.conns = newConnRegistry(socket.SchedulerCount, func() { close(s.done) })
	return s, nil
}

// Listen adds a listener, which accepts no connection before Start. It duplicates
// the file descriptor, so the caller must still close ln.
func (s *Server) Listen(cfg config.Listener, ln syscall.Conn) error {
	waiter := new(socket.Waiter)
	sock, err := socket.Listen(ln, waiter)
	if err != nil {
		return fmt.Errorf("listener %s: %w", cfg.Address, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, &listener{
		server: s, cfg: &cfg, tcpPool: s.pools.Pool(cfg.Pool), routeTable: s.router.tables[cfg.Address],
		ipFilter: clientlimit.NewIPFilter(cfg.IPAccess), sock: sock, waiter: waiter,
	})
	return nil
}

// Start begins accepting connections.
func (s *Server) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isStarted = true
	for _, l := range s.listeners {
		s.acceptGroup.Add(1)
		l.waiter.Start(l)
	}
}

// StopAccepting closes this process's listening sockets. It first accepts the
// connections in their backlogs, which the kernel would reset if no other process
// had the sockets open.
func (s *Server) StopAccepting() {
	s.mu.Lock()
	for _, l := range s.listeners {
		l.isStopping.Store(true)
		l.waiter.Wake()
		if !s.isStarted {
			l.sock.Close()
		}
	}
	s.listeners = nil
	s.mu.Unlock()

	s.acceptGroup.Wait()
	s.conns.stop()
}

// DisableKeepAlive makes every later response the last on its connection. An idle
// connection stays open until its next response or its idle timeout, because
// closing it could race with a request in transit (RFC 9112 §9.5).
func (s *Server) DisableKeepAlive() {
	s.isKeepAliveDisabled.Store(true)
	for c := range s.allConns() {
		c.waiter.Wake() // an HTTP/2 connection sends GOAWAY immediately
	}
}

// Shutdown stops accepting and disables keep-alive. Idle connections have shutdownIdleTimeout to start
// a last request. After their pool's stream_grace, WebSockets and other streams are ended so that
// their clients reconnect. Requests that are still running at deadline are aborted.
//
// Shutdown does not wait for the connections; use Done. A later call can only make the deadline
// earlier.
func (s *Server) Shutdown(deadline time.Time) {
	s.DisableKeepAlive()
	s.StopAccepting()

	s.mu.Lock()
	defer s.mu.Unlock()
	next := shutdown{time.Now(), deadline, failShutdownAbort}
	if previous := s.shutdown.Load(); previous != nil {
		next.startedAt, next.deadline = previous.startedAt, transport.Earliest(previous.deadline, deadline)
	}
	s.shutdown.Store(&next)
	for c := range s.allConns() {
		c.waiter.Wake()
	}
}

// Done returns a channel that is closed when the server has stopped accepting and has no connections.
func (s *Server) Done() <-chan struct{} { return s.done }

// Stats is a snapshot of a Server's load.
type Stats struct {
	ConnectionCount int
	RequestCount    int // requests in flight, excluding tunnels
	TunnelCount     int
	AbortedCount    int   // requests that Shutdown has aborted so far
	ReplaySpaceUsed int64 // bytes of limits.replay_space
}

// Stats returns the current counts.
func (s *Server) Stats() Stats {
	snapshot := Stats{TunnelCount: int(s.tunnelCount.Load()), AbortedCount: int(s.abortedCount.Load())}
	snapshot.ReplaySpaceUsed = s.replayQuota.GetUsedBytes()
	for c := range s.allConns() {
		snapshot.ConnectionCount++
		snapshot.RequestCount += int(c.peer.exchangeCount.Load())
	}
	snapshot.RequestCount = max(snapshot.RequestCount-snapshot.TunnelCount, 0)
	return snapshot
}

// allConns returns the client connections. None is added or removed during the loop.
func (s *Server) allConns() iter.Seq[*clientConn] { return s.conns.all() }

// addConn registers c before its task starts.
func (s *Server) addConn(c *clientConn) { s.conns.add(c, c.waiter.SchedulerIndex()) }

func (s *Server) removeConn(c *clientConn) { s.conns.remove(c) }
