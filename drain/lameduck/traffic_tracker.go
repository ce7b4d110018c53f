package lameduck

import (
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// quietPeriod is how long the server must have no request before it stops listening.
	quietPeriod = 500 * time.Millisecond
	// minIdleBeforeClose is how long a connection must be idle before it is safe to close. ebbgate may
	// send a POST on a connection for up to one second after its last response.
	minIdleBeforeClose = 1250 * time.Millisecond

	// healthCheckUserAgent identifies ebbgate's health checks. They do not count as traffic, because
	// they continue during the shutdown.
	healthCheckUserAgent = "ebbgate-health"
)

// trafficTracker tracks a server's active requests and idle connections.
type trafficTracker struct {
	isDraining         atomic.Bool
	activeRequestCount atomic.Int64 // running handlers, including those that hijacked their connection

	mu             sync.Mutex
	lastRequestEnd time.Time
	idleSince      map[net.Conn]time.Time // the zero time for an active connection
}

// instrumentServer wraps server.Handler and server.ConnState to update t.
func (t *trafficTracker) instrumentServer(server *http.Server) {
	handler, connStateHook := server.Handler, server.ConnState
	if handler == nil {
		handler = http.DefaultServeMux
	}
	t.idleSince = make(map[net.Conn]time.Time)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.UserAgent() != healthCheckUserAgent {
			t.activeRequestCount.Add(1)
			defer t.finishRequest()
		}
		if t.isDraining.Load() {
			setDrainHeaders(w.Header(), r)
		}
		handler.ServeHTTP(w, r)
	})
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		t.updateConnState(conn, state)
		if connStateHook != nil {
			connStateHook(conn, state)
		}
	}
}

// setDrainHeaders sets Header. It also sets "Connection: close" for clients that do not recognize
// Header. Over HTTP/2, net/http converts that to a GOAWAY.
func setDrainHeaders(header http.Header, r *http.Request) {
	header.Set(Header, "1")
	if r.Header.Get("Upgrade") == "" {
		header.Set("Connection", "close")
	}
}

func (t *trafficTracker) finishRequest() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastRequestEnd = time.Now()
	t.activeRequestCount.Add(-1)
}

func (t *trafficTracker) updateConnState(conn net.Conn, state http.ConnState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch state {
	case http.StateNew, http.StateIdle:
		t.idleSince[conn] = time.Now()
	case http.StateActive:
		t.idleSince[conn] = time.Time{}
	case http.StateHijacked, http.StateClosed:
		delete(t.idleSince, conn)
	}
}

// isTrafficIdle reports whether no request has been active for quietPeriod. If so, every gateway has
// seen Header or has nothing to send.
//
// An active request keeps the listener open. A gateway may have only one long-running response from
// this server, which started before the shutdown. That gateway can see Header only on a health check.
func (t *trafficTracker) isTrafficIdle() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.activeRequestCount.Load() == 0 && time.Since(t.lastRequestEnd) >= quietPeriod
}

// canCloseConns reports whether no handler is running and every connection has been idle for
// minIdleBeforeClose.
func (t *trafficTracker) canCloseConns() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, since := range t.idleSince {
		if since.IsZero() || time.Since(since) < minIdleBeforeClose {
			return false
		}
	}
	return t.activeRequestCount.Load() == 0
}
