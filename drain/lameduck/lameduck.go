// Package lameduck lets a Go HTTP service behind ebbgate shut down without losing a request. It
// depends only on the standard library. On SIGTERM, a [Duck] does the following:
//
//  1. It adds [Header] to every response, and continues to serve until traffic has moved to other
//     upstreams.
//  2. It stops listening, and waits for its requests and background jobs to finish.
//  3. It runs its closers (the functions passed to [Duck.OnExit]), in order.
//
// The shutdown is safe even if a gateway has not seen the header. That gateway's next connection
// is refused, and it selects another upstream. A gateway may also send a non-retryable request on a
// recently used connection, so the shutdown waits until the open connections have been idle.
package lameduck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Header is the response header that signals to ebbgate that an upstream is shutting down.
const Header = "Ebbgate-Drain"

// DefaultTimeout is shorter than the default termination grace period of Kubernetes, 30 s.
const DefaultTimeout = 25 * time.Second

// ErrCut means that requests or background jobs were still running at their deadline, and were
// aborted.
var ErrCut = errors.New("work was aborted at the deadline")

// Duck runs one server and shuts it down gracefully. The zero value is ready to use, and its methods
// are safe for concurrent use.
type Duck struct {
	// Timeout limits the whole shutdown. Zero means DefaultTimeout. The server keeps listening for at
	// most the first 20% of Timeout. The last 20% is reserved for the closers.
	Timeout time.Duration

	traffic  trafficTracker
	jobCount atomic.Int64

	mu                sync.Mutex
	closers           []closer
	stoppingCtx       context.Context
	cancelStoppingCtx context.CancelFunc
}

type closer struct {
	name  string
	close func() error
}

// Go runs work in a new goroutine. The shutdown waits for work to return before it runs the closers.
func (d *Duck) Go(work func()) {
	d.jobCount.Add(1)
	go func() {
		defer d.jobCount.Add(-1)
		work()
	}()
}

// OnExit adds a closer, which runs after those that were added earlier. name identifies it in errors.
func (d *Duck) OnExit(name string, closeFunc func() error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closers = append(d.closers, closer{name, closeFunc})
}

// Stopping returns a context that is canceled when the server stops listening. Use it to end work that
// would otherwise run indefinitely, such as a worker loop or a stream.
func (d *Duck) Stopping() context.Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stoppingCtx == nil {
		d.stoppingCtx, d.cancelStoppingCtx = context.WithCancel(context.Background())
	}
	return d.stoppingCtx
}

// Run listens on server.Addr, and calls [Duck.Serve] until SIGTERM or SIGINT. During the shutdown, a
// further SIGINT terminates the process immediately. Run logs any error and returns the exit code: 0
// for success, 3 if work was aborted, and 1 for any other failure.
func (d *Duck) Run(server *http.Server) int {
	ctx, stopSignals := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stopSignals()
	defer context.AfterFunc(ctx, func() { signal.Reset(os.Interrupt) })()

	listener, err := Listen(cmp.Or(server.Addr, ":http"))
	if err == nil {
		err = d.Serve(ctx, server, listener)
	}
	if err == nil {
		return 0
	}
	slog.Error("lameduck: " + err.Error())
	if errors.Is(err, ErrCut) {
		return 3
	}
	return 1
}

// Serve serves on listener until ctx is done or accepting fails, and then shuts down gracefully. It
// wraps server.Handler and server.ConnState. It serves TLS if server.TLSConfig is set, which must then
// contain the certificates.
func (d *Duck) Serve(ctx context.Context, server *http.Server, listener net.Listener) error {
	d.traffic.instrumentServer(server)
	serveCtx, cancelServe := context.WithCancelCause(context.Background())
	go func() { cancelServe(serve(server, listener)) }()
	select {
	case <-ctx.Done():
	case <-serveCtx.Done():
	}

	serveErr := context.Cause(serveCtx)
	timeout := cmp.Or(d.Timeout, DefaultTimeout)
	start := time.Now()
	d.traffic.isDraining.Store(true)
	if serveErr == nil {
		waitUntil(start.Add(timeout/5), d.traffic.isTrafficIdle)
	}
	listener.Close()
	<-serveCtx.Done() // after this, every accepted connection is tracked
	d.Stopping()
	d.cancelStoppingCtx()
	return errors.Join(serveErr, d.waitForWork(server, start.Add(timeout-timeout/5)), d.runClosers(start.Add(timeout)))
}

func serve(server *http.Server, listener net.Listener) error {
	if server.TLSConfig != nil {
		return server.ServeTLS(listener, "", "")
	}
	return server.Serve(listener)
}

// waitForWork waits for requests and background jobs. It calls server.Shutdown only after all
// connections are safe to close. An earlier call would lose requests: Shutdown drops a request that
// the server has just read, and closes idle connections that are about to be used. Shutdown also does
// not wait for hijacked connections.
func (d *Duck) waitForWork(server *http.Server, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	waitUntil(deadline, d.traffic.canCloseConns)
	_ = server.Shutdown(ctx) // unfinished work is counted below
	waitUntil(deadline, func() bool { return d.jobCount.Load() == 0 })

	requestCount, jobCount := d.traffic.activeRequestCount.Load(), d.jobCount.Load()
	server.Close()
	if requestCount > 0 || jobCount > 0 {
		return fmt.Errorf("%w (requests: %d, background jobs: %d)", ErrCut, requestCount, jobCount)
	}
	return nil
}

// runClosers runs the closers in order. It continues after a closer that fails. It stops at one that
// exceeds deadline, because later closers may depend on it.
func (d *Duck) runClosers(deadline time.Time) (errs error) {
	d.mu.Lock()
	closers := d.closers
	d.mu.Unlock()
	timeout := time.After(time.Until(deadline))
	for _, c := range closers {
		closeResult := make(chan error, 1)
		go func() { closeResult <- c.close() }()
		select {
		case err := <-closeResult:
			if err != nil {
				errs = errors.Join(errs, fmt.Errorf("closing %s: %w", c.name, err))
			}
		case <-timeout:
			return errors.Join(errs, fmt.Errorf("closing %s: %w", c.name, context.DeadlineExceeded))
		}
	}
	return errs
}

// waitUntil polls condition until it returns true or deadline passes. It polls because most conditions
// depend on elapsed idle time, which has no event to wait for.
func waitUntil(deadline time.Time, condition func() bool) {
	for !condition() && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
}
