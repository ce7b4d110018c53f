package worker

import (
	"context"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/drain/admin"
)

const (
	maxMonitorHeaderBytes = 16 << 10
	// maxAdminHeaderBytes is large because a deploy lists its upstreams in the query string.
	maxAdminHeaderBytes = 2 << 20
	controlReadTimeout  = 10 * time.Second
)

// controlServers are the HTTP servers for the admin API and the monitor. They disable
// keep-alive, so they never close an idle connection that a client is about to reuse.
type controlServers struct {
	errorLog   *log.Logger
	servers    map[net.Listener]*http.Server
	activeWork sync.WaitGroup // accept loops and connections
	connCount  atomic.Int64
}

func newControlServers(logger hclog.Logger) *controlServers {
	return &controlServers{
		errorLog: logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
		servers:  map[net.Listener]*http.Server{},
	}
}

// add takes ownership of listeners. It must be called before start.
func (c *controlServers) add(handler http.Handler, maxHeaderBytes int, listeners ...net.Listener) {
	for _, listener := range listeners {
		server := &http.Server{
			Handler: trackRequests(handler), ErrorLog: c.errorLog, ConnState: c.countConn, ConnContext: withControlConn,
			ReadTimeout: controlReadTimeout, MaxHeaderBytes: maxHeaderBytes,
		}
		server.SetKeepAlivesEnabled(false)
		c.servers[&controlListener{Listener: listener, maxConns: getControlLimits().maxConns}] = server
	}
}

func (c *controlServers) start() {
	for listener, server := range c.servers {
		c.activeWork.Go(func() { _ = server.Serve(listener) }) // returns when the listener closes
	}
}

func withControlConn(ctx context.Context, conn net.Conn) context.Context {
	trackedConn := conn.(*controlConn)
	return admin.WithPeer(context.WithValue(ctx, controlConnKey{}, trackedConn), trackedConn.Conn)
}

func (c *controlServers) countConn(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		c.activeWork.Add(1)
		c.connCount.Add(1)
	case http.StateClosed:
		c.connCount.Add(-1)
		c.activeWork.Done()
	}
}

// stopAccepting closes the listeners. idle is closed when every accepted connection
// has received its response. [http.Server.Shutdown] is not used, because it drops a
// request that it has just read.
func (c *controlServers) stopAccepting() (idle <-chan struct{}) {
	for listener := range c.servers {
		listener.Close()
	}
	done := make(chan struct{})
	go func() {
		c.activeWork.Wait()
		close(done)
	}()
	return done
}
