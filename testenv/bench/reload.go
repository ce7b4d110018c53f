package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	reloadCount = 10
	// revisionHeader is the response header in which each proxy's config states its revision.
	revisionHeader = "X-Revision"
)

var (
	reloadRequestWorkloads = []workload{
		{name: "HTTP/1.1 requests", Method: http.MethodPost, Path: "/upload", RequestSize: kib, ResponseSize: kib, TLS: true},
		{name: "HTTP/2 requests", Method: http.MethodPost, Path: "/upload", RequestSize: kib, ResponseSize: kib, TLS: true, HTTP2: true},
	}
	reloadStreamWorkloads = []workload{
		{name: "WebSockets", Method: http.MethodGet, Path: "/echo", Headers: webSocketHeaders, Echo: true},
		{name: "gRPC streams", TLS: true, HTTP2: true, GRPC: true, Echo: true, HasOneStream: true},
	}
)

// reloadResult is what the clients of one proxy observe, over all workloads.
type reloadResult struct {
	requestCount, failedCount, closedCount atomic.Int64

	streamCount, cutCount int
	oldProcessCount       int // the maximum over the workloads
}

// runReload reports how config reloads affect the clients of each proxy. It covers the proxies that
// reload on a signal.
func (b *bench) runReload(ctx context.Context, table io.Writer) error {
	fmt.Fprint(table, "| | Requests failed | Connections closed | Streams cut | Old processes left |\n|---|--:|--:|--:|--:|\n")
	for _, p := range b.getProxies(roleBuild, rolePeer) {
		if p.reloadSignal == nil {
			continue
		}
		var r reloadResult
		for _, w := range reloadRequestWorkloads {
			if err := b.reloadWithRequests(ctx, p, w, &r); err != nil {
				return fmt.Errorf("%v, %v: %w", p, w, err)
			}
		}
		for _, w := range reloadStreamWorkloads {
			if err := b.reloadWithStreams(ctx, p, w, &r); err != nil {
				return fmt.Errorf("%v, %v: %w", p, w, err)
			}
		}
		fmt.Fprintf(table, "| %s | %d of %s | %d | %d of %d | %d |\n",
			p.title, r.failedCount.Load(), humanize.Comma(r.requestCount.Load()), r.closedCount.Load(), r.cutCount, r.streamCount, r.oldProcessCount)
	}
	_, err := fmt.Fprintf(table, "\nEach workload has %d reloads, %v apart. HTTP/1.1 and HTTP/2 each have %d clients.\n", reloadCount, b.Pause, b.Connections)
	return err
}

// reloadWithRequests counts the failed requests and the closed connections.
func (b *bench) reloadWithRequests(ctx context.Context, p program, w workload, r *reloadResult) error {
	proxy, err := b.start(ctx, p, b.ProxyCPU, w)
	if err != nil {
		return err
	}
	defer proxy.stop()
	done := make(chan struct{})
	var clients sync.WaitGroup
	defer clients.Wait()
	defer close(done)
	for range b.Connections {
		clients.Go(func() { sendRequestsUntil(ctx, done, proxy, w, r) })
	}
	return b.reloadRepeatedly(ctx, p, proxy, func() error { return nil })
}

// sendRequestsUntil runs one client. Like any net/http client, it reconnects when its connection
// closes. It repeats a POST only if the proxy cannot have processed it.
func sendRequestsUntil(ctx context.Context, done <-chan struct{}, proxy *server, w workload, r *reloadResult) {
	var dialCount atomic.Int64
	transport := newTransport(w)
	transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dialCount.Add(1) > 1 {
			r.closedCount.Add(1)
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	defer transport.CloseIdleConnections()
	for {
		requestContext, cancel := context.WithTimeout(ctx, defaultTimeout)
		if r.requestCount.Add(1); w.roundTrip(requestContext, transport, proxy.getURL(w)) != nil {
			r.failedCount.Add(1)
		}
		cancel()
		select {
		case <-time.After(requestInterval):
		case <-done:
			return
		}
	}
}

// reloadWithStreams opens a stream before each reload. At the end, it counts the broken streams, and
// the old processes that are still running.
func (b *bench) reloadWithStreams(ctx context.Context, p program, w workload, r *reloadResult) error {
	proxy, err := b.start(ctx, p, b.ProxyCPU, w)
	if err != nil {
		return err
	}
	defer proxy.stop()
	initialProcesses, err := readCPUTimes(proxy.PID())
	if err != nil {
		return err
	}
	var streams clientPool
	defer func() { streams.closeAll() }()
	err = b.reloadRepeatedly(ctx, p, proxy, func() error {
		opened, err := connectAll(ctx, proxy, w, 1)
		streams = append(streams, opened...)
		return err
	})
	finalProcesses, listErr := readCPUTimes(proxy.PID())
	r.oldProcessCount = max(r.oldProcessCount, len(finalProcesses)-len(initialProcesses))
	for _, stream := range streams {
		if r.streamCount++; stream.exchange() != nil {
			r.cutCount++
		}
	}
	return errors.Join(err, listErr)
}

// reloadRepeatedly changes and reloads the config reloadCount times. It pauses for b.Pause before
// and after each reload, because HAProxy loses a signal that arrives just after it has started.
func (b *bench) reloadRepeatedly(ctx context.Context, p program, proxy *server, beforeReload func() error) error {
	time.Sleep(b.Pause)
	for range reloadCount {
		if err := beforeReload(); err != nil {
			return err
		}
		if err := proxy.reloadConfig(ctx, p); err != nil {
			return err
		}
		time.Sleep(b.Pause)
	}
	return nil
}

// reloadConfig writes the next revision of the config, and returns when a new connection gets that revision.
func (s *server) reloadConfig(ctx context.Context, p program) error {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	s.settings.Revision++
	if err := errors.Join(renderTemplates(s.dir, s.settings, p.files), s.Signal(p.reloadSignal)); err != nil {
		return err
	}
	return s.WaitUntil(ctx, func() bool { return s.fetchRevision(ctx) == strconv.Itoa(s.settings.Revision) })
}

// fetchRevision returns the revision header of any response, or an empty string if the request fails.
func (s *server) fetchRevision(ctx context.Context) string {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.getURL(s.settings.workload), nil)
	if err != nil {
		return ""
	}
	request.Close = true
	response, err := newTransport(s.settings.workload).RoundTrip(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	return response.Header.Get(revisionHeader)
}
