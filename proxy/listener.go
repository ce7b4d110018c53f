package proxy

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/clientlimit"
	"github.com/ebbgate/ebbgate/proxy/forwarded"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/route"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	// acceptRetryInterval is the delay after an accept error, such as running out
	// of file descriptors. New connections remain in the listen backlog meanwhile.
	acceptRetryInterval = 50 * time.Millisecond
	// maxAcceptsPerRun limits the connections that one Run accepts, so that a listener can stop even
	// if its backlog never becomes empty.
	maxAcceptsPerRun = 1 << 16
	// refusalLogInterval is the minimum time between a listener's log lines about refused connections.
	refusalLogInterval = 10 * time.Second
)

// listener is the socket.Task that accepts the connections of one address.
type listener struct {
	server     *Server
	cfg        *config.Listener
	tcpPool    *upstream.Pool // nil for an HTTP listener
	routeTable *route.Table   // nil for a TCP listener
	ipFilter   *clientlimit.IPFilter
	sock       *socket.Listener
	waiter     *socket.Waiter

	isStopping atomic.Bool
	isFailing  bool // an accept error has been logged; only Run uses this field

	refusalMu       sync.Mutex
	refusalCount    int // connections refused since refusalLoggedAt
	refusalLoggedAt time.Time
}

func (l *listener) isTCP() bool { return l.tcpPool != nil }

// expectsProxyHeader reports whether addr is in proxy_protocol.from.
func (l *listener) expectsProxyHeader(addr netip.Addr) bool {
	return forwarded.TrustedProxies(l.cfg.ProxyProtocolPeers).Contains(addr)
}

func (l *listener) newOpeningState() *handover.Opening {
	return &handover.Opening{IsTLS: l.cfg.TLS != nil, IsTCP: l.isTCP()}
}

// Run implements socket.Task.
func (l *listener) Run() time.Time {
	isLastRun := l.isStopping.Load()
	err := l.acceptBacklog()
	switch {
	case isLastRun:
		return taskDone
	case err == nil:
		l.waiter.Yield()
	case err == transport.ErrWouldBlock:
		l.isFailing = false
	default:
		if !l.isFailing {
			l.server.options.Log.Error("accept failed; new connections remain in the listen backlog", "listener", l.cfg.Address, "error", err)
		}
		l.isFailing = true
		return l.waiter.Now().Add(acceptRetryInterval)
	}
	return l.waiter.Now().Add(maxWait)
}

// OnFinish implements socket.Task.
func (l *listener) OnFinish() {
	l.waiter.Stop()
	l.sock.Close()
	l.server.acceptGroup.Done()
}

// acceptBacklog accepts up to maxAcceptsPerRun connections. It stops at the first error from Accept.
func (l *listener) acceptBacklog() error {
	for range maxAcceptsPerRun {
		sock, addr, err := l.sock.Accept()
		if err != nil {
			return err
		}
		newClientConn(l, sock, addr).start()
	}
	return nil
}

// logRefusal counts a refused connection, and logs the count at most once per refusalLogInterval.
func (l *listener) logRefusal(addr netip.Addr, cause error) {
	l.refusalMu.Lock()
	defer l.refusalMu.Unlock()
	if l.refusalCount++; time.Since(l.refusalLoggedAt) >= refusalLogInterval {
		l.server.options.Log.Warn("connections were refused", "listener", l.cfg.Address, "count", l.refusalCount,
			"last", addr.String(), "cause", cause.Error())
		l.refusalCount, l.refusalLoggedAt = 0, time.Now()
	}
}
