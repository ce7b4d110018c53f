package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"hash/crc32"
	"iter"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/upstream/backoff"
)

// A client sends one request at a time.
type client struct {
	name      string
	transport transport
	generate  func(*rand.Rand) requestSpec
}

// A transport is a way to connect to the gateway. Clients of the plain TCP listener also send HTTP
// requests.
type transport struct {
	tlsVersion                                                     uint16 // 0 selects plaintext
	usesHTTP2, usesTCPListener, closesAfterRequest, hasSmallWindow bool
}

func (t transport) usesTLS() bool { return t.tlsVersion != 0 }

var (
	keepAlive          = transport{}
	singleRequest      = transport{closesAfterRequest: true}
	tlsKeepAlive       = transport{tlsVersion: tls.VersionTLS13}
	tlsSingleRequest   = transport{tlsVersion: tls.VersionTLS13, closesAfterRequest: true}
	h2                 = transport{tlsVersion: tls.VersionTLS13, usesHTTP2: true}
	h2SmallWindow      = transport{tlsVersion: tls.VersionTLS13, usesHTTP2: true, hasSmallWindow: true}
	tls12KeepAlive     = transport{tlsVersion: tls.VersionTLS12}
	tls12SingleRequest = transport{tlsVersion: tls.VersionTLS12, closesAfterRequest: true}
	h2TLS12            = transport{tlsVersion: tls.VersionTLS12, usesHTTP2: true}
	h2c                = transport{usesHTTP2: true}
	plainTCP           = transport{usesTCPListener: true, closesAfterRequest: true}
)

// Requests last longer than the pauses between them, so that each fault affects running requests of
// every kind at little CPU cost.
var clientGroups = []struct {
	count int
	client
}{
	{4, client{"http1", keepAlive, newHTTPRequest}},
	{2, client{"oneshot", singleRequest, newHTTPRequest}},
	{2, client{"tls", tlsKeepAlive, newHTTPRequest}},
	{2, client{"tls12", tls12KeepAlive, newHTTPRequest}},
	{1, client{"tls-oneshot", tlsSingleRequest, newHTTPRequest}},
	{3, client{"h2", h2, newHTTPRequest}},
	{2, client{"h2-tls12", h2TLS12, newHTTPRequest}},
	{2, client{"h2c", h2c, newHTTPRequest}},
	{3, client{"grpc", h2, newGRPCCall}},
	{2, client{"tcp", plainTCP, newHTTPRequest}},
	{3, client{"http1-download", keepAlive, newDownload}},
	{2, client{"tls-download", tlsKeepAlive, newDownload}},
	{2, client{"h2-download", h2, newDownload}},
	{2, client{"tls12-compressed", tls12KeepAlive, newCompressedResponse}},
	{3, client{"h2-compressed", h2, newCompressedResponse}},
	{2, client{"tcp-download", plainTCP, newUnframedDownload}},
	{2, client{"http1-events", keepAlive, newEventStream}},
	{1, client{"h2-events", h2, newEventStream}},
	{1, client{"ws", singleRequest, newWebSocket}},
	{1, client{"wss", tlsSingleRequest, newWebSocket}},
	{1, client{"wss-tls12", tls12SingleRequest, newWebSocket}},
	{4, client{"http1-poll", keepAlive, newLongPoll}},
	{4, client{"h2-poll", h2, newLongPoll}},
	{4, client{"http1-slow-upload", keepAlive, newSlowUpload}},
	{4, client{"h2-slow-upload", h2TLS12, newSlowUpload}},
	{2, client{"http1-slow-download", keepAlive, newLargeSlowDownload}},
	{8, client{"h2-slow-download", h2SmallWindow, newSlowDownload}},
	{4, client{"http1-slow-response", keepAlive, newSlowResponse}},
	{4, client{"h2-slow-response", h2, newSlowResponse}},
	// The gateway retains a script's copy per pool and host. Each pool has only one group of page
	// clients, so that all requests for a script use the same copy.
	{2, client{"http1-pages", keepAlive, newPageGenerator(http1Pool)}},
	{2, client{"h2-pages", h2, newPageGenerator(http2Pool)}},
}

// All pools have the same upstreams, and differ in the upstream protocol. Each name is also the path of
// the pool's route.
const http1Pool, http2Pool, tlsHTTP1Pool, tlsHTTP2Pool = "h1", "h2", "tls-h1", "tls-h2"

func pickPool(r *rand.Rand) string {
	return pickOne(r, http1Pool, http1Pool, http2Pool, tlsHTTP1Pool, tlsHTTP2Pool)
}

func newSmallBody(r *rand.Rand) bodySpec {
	return bodySpec{ChunkCount: 1, ChunkSize: pickBetween(r, 16, 4<<10)}
}

// newLargeBody returns a body above the 64 KiB that the gateway keeps in memory for a retry.
func newLargeBody(r *rand.Rand) bodySpec {
	return bodySpec{ChunkCount: 4, ChunkSize: pickBetween(r, 17<<10, 96<<10), Pause: pickBetween(r, 0, 30*time.Millisecond)}
}

func newLongBody(r *rand.Rand, size int) bodySpec {
	return bodySpec{ChunkCount: pickBetween(r, 6, 20), ChunkSize: pickBetween(r, 16, size), Pause: 40 * time.Millisecond}
}

func newHTTPRequest(r *rand.Rand) requestSpec {
	spec := requestSpec{
		Method: pickOne(r, http.MethodGet, http.MethodPut, http.MethodPost), Pool: pickPool(r), Framing: pickOne(r, framingLength, framingLength, framingChunked),
		Delay: pickBetween(r, 0, 80*time.Millisecond), ResponseBody: newSmallBody(r),
	}
	if spec.Method != http.MethodGet {
		spec.RequestBody = pickOne(r, newSmallBody, newSmallBody, newSmallBody, newLargeBody)(r)
	}
	return spec
}

func newGRPCCall(r *rand.Rand) requestSpec {
	spec := requestSpec{Method: http.MethodPost, Pool: pickOne(r, http2Pool, tlsHTTP2Pool), Framing: framingGRPC, RequestBody: newSmallBody(r), Delay: pickBetween(r, 0, 80*time.Millisecond), ResponseBody: newSmallBody(r)}
	switch r.IntN(16) {
	case 0:
		spec.RequestBody = newLargeBody(r)
	case 1:
		spec.ResponseBody = newLongBody(r, 1<<10)
	}
	return spec
}

func newDownload(r *rand.Rand) requestSpec {
	spec := requestSpec{Method: http.MethodGet, Pool: pickPool(r), Framing: pickOne(r, framingLength, framingChunked, framingResumable), ResponseBody: newLongBody(r, 32<<10)}
	if r.IntN(4) == 0 {
		spec.ResponseBody = bodySpec{ChunkCount: 1, ChunkSize: 1 << 20}
	}
	return spec
}

func newUnframedDownload(r *rand.Rand) requestSpec {
	return requestSpec{Method: http.MethodGet, Framing: framingClose, ResponseBody: newLongBody(r, 32<<10)}
}

func newEventStream(r *rand.Rand) requestSpec {
	return requestSpec{Method: http.MethodGet, Pool: pickPool(r), Framing: framingEvents, ResponseBody: newLongBody(r, 256)}
}

// newCompressedResponse returns a download or an event stream that the gateway compresses. The gateway
// never uses zstd for an event stream.
func newCompressedResponse(r *rand.Rand) requestSpec {
	spec := requestSpec{Method: http.MethodGet, Pool: pickPool(r), Framing: pickOne(r, framingLength, framingChunked, framingEvents), Encoding: encodingGzip, ResponseBody: newLongBody(r, 4<<10)}
	if spec.Framing != framingEvents {
		spec.Encoding = pickOne(r, encodingGzip, encodingZstd)
	}
	return spec
}

func newWebSocket(r *rand.Rand) requestSpec {
	return requestSpec{Method: http.MethodGet, Pool: pickOne(r, http1Pool, tlsHTTP1Pool), Framing: framingWebSocket, ResponseBody: newLongBody(r, 4<<10)}
}

func newLongPoll(r *rand.Rand) requestSpec {
	return requestSpec{Kind: kindLongPoll, Method: http.MethodGet, Pool: pickPool(r), Framing: framingLength, Delay: pickBetween(r, time.Second, 1500*time.Millisecond), ResponseBody: newSmallBody(r)}
}

// newSlowUpload returns an upload that takes about 2 s. The gateway spools an upload that takes over 1
// s.
func newSlowUpload(r *rand.Rand) requestSpec {
	return requestSpec{
		Kind: kindSlowUpload, Method: pickOne(r, http.MethodPost, http.MethodPut), Pool: pickPool(r), Framing: framingLength,
		RequestBody: bodySpec{ChunkCount: pickBetween(r, 18, 22), ChunkSize: pickBetween(r, 1<<10, 10<<10), Pause: 100 * time.Millisecond}, ResponseBody: newSmallBody(r),
	}
}

// newSlowDownload returns a download that is eight times as large as the window of h2SmallWindow. The
// response has no ETag, so a range request cannot resume it. It survives a drain's deadline only if
// the gateway has read it ahead.
func newSlowDownload(r *rand.Rand) requestSpec {
	return requestSpec{
		Kind: kindSlowDownload, Method: http.MethodGet, Pool: pickPool(r), Framing: framingLength,
		ResponseBody: bodySpec{ChunkCount: 16, ChunkSize: 32 << 10}, ReadPause: pickBetween(r, 100*time.Millisecond, 130*time.Millisecond),
	}
}

// newLargeSlowDownload returns a download that exceeds the kernel's socket buffers.
func newLargeSlowDownload(r *rand.Rand) requestSpec {
	spec := newSlowDownload(r)
	spec.Kind = kindLargeDownload
	spec.Framing, spec.ResponseBody.ChunkSize = pickOne(r, framingLength, framingChunked, framingResumable), maxBodySize/spec.ResponseBody.ChunkCount
	return spec
}

func newSlowResponse(r *rand.Rand) requestSpec {
	return requestSpec{
		Kind: kindSlowResponse, Method: http.MethodGet, Pool: pickPool(r), Framing: framingResumable,
		ResponseBody: bodySpec{ChunkCount: pickBetween(r, 8, 12), ChunkSize: pickBetween(r, 16, 16<<10), Pause: 150 * time.Millisecond},
	}
}

// newPageGenerator returns a generator of requests for pages and for their scripts, in random order. A
// script may belong to a recent page or an old one. The upstream pauses while it sends a script, so
// that faults truncate some responses while the gateway is storing a copy.
func newPageGenerator(pool string) func(*rand.Rand) requestSpec {
	return func(r *rand.Rand) requestSpec {
		return requestSpec{
			Kind: pickOne(r, kindPage, kindScript, kindScript), PageAge: pickOne(r, 0, r.IntN(4), r.IntN(100)), Method: http.MethodGet, Pool: pool, Framing: framingLength,
			ResponseBody: bodySpec{ChunkCount: 3, ChunkSize: 8 << 10, Pause: 20 * time.Millisecond},
		}
	}
}

// generateRequests yields the client's requests, each with the pause that follows it.
func (c client) generateRequests(seed uint64) iter.Seq2[requestSpec, time.Duration] {
	return func(yield func(requestSpec, time.Duration) bool) {
		r := rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(c.name)))))
		for n := 0; ; n++ {
			spec := c.generate(r)
			spec.ID = fmt.Sprintf("%s-%d", c.name, n)
			if !yield(spec, pickBetween(r, 5*time.Millisecond, 40*time.Millisecond)) {
				return
			}
		}
	}
}

// startClients returns a function that stops the clients and waits for their running requests.
func startClients(seed uint64, cluster *cluster) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, group := range clientGroups {
		conn := cluster.newClientConn(group.transport)
		for n := range group.count {
			if !group.transport.usesHTTP2 { // the HTTP/2 clients of one group share a connection
				conn = cluster.newClientConn(group.transport)
			}
			c, conn := group.client, conn
			c.name = fmt.Sprintf("%s.%d", c.name, n)
			running.Go(func() { c.run(ctx, seed, conn, cluster.requestLog) })
		}
	}
	return func() {
		cancel()
		running.Wait()
	}
}

func (c client) run(ctx context.Context, seed uint64, conn *clientConn, requestLog *requestLog) {
	var pages openPages
	for spec, pause := range c.generateRequests(seed) {
		spec = pages.selectScript(spec)
		requestLog.recordStart(spec)
		result := conn.sendRequest(spec)
		requestLog.recordResult(spec.ID, result)
		pages.addScript(result.pageScriptName)
		if sleep(ctx, pause) != nil {
			return
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	backoff.Sleep(ctx, d)
	return ctx.Err()
}
