package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// A workload is one unit of work, repeated.
type workload struct {
	name, title string

	Method       string
	Path         string // a location in conf/origin.conf
	Headers      []string
	RequestSize  int
	ResponseSize int
	AccessLog    bool // enables an access log file, in the proxy's usual format
	Metrics      bool // enables ebbgate's metrics; the peers have only the access log

	Pool int // the number of origin addresses that the proxy balances over; zero means one

	MaxRequests    int  // the limit on requests to the origin, for the proxies that queue the rest: ebbgate and HAProxy
	BuffersRequest bool // ebbgate and nginx receive the whole body before they forward the request

	Routes int // the number of routes that the requests are spread over; zero means one default route

	TLS, HTTP2     bool // the protocol from the client to the proxy
	TLS12          bool // the client offers TLS 1.2 instead of 1.3
	TLSUpstream    bool // the proxy uses TLS to the origin, with the client's HTTP version
	ResumesSession bool // each client resumes a TLS session on every connection after its first
	GRPC           bool // the proxy uses h2c to the origin, and a request is one message
	Echo           bool // the unit of work is a message and its echo, on a gRPC stream or else a WebSocket
	HasOneStream   bool // a gRPC connection has one stream instead of http2Concurrency
	HasEventStream bool // each HTTP/2 connection also has an open event stream

	Clients int // the number of connections; zero means --connections
	Rate    int // total requests a second; zero means unlimited

	ClientSpeed int // bytes a second on each connection, after its first request; zero means unlimited

	Compresses bool // the proxy compresses the response with gzip
	LimitsRate bool // the proxy counts the client's requests against a limit that is never reached
	ReadsAhead bool // nginx writes a response to a temporary file if the client is slow

	Peers           []string // the peers that have the feature; nil means all
	HasFloor        bool     // a relay can run the workload, because it needs no parsing and has small messages
	MeasuresLatency bool     // the workload belongs to the suite latency
}

func (w workload) String() string { return w.name }

// Scheme returns the URL scheme of the proxy's listener.
func (w workload) Scheme() string {
	if w.TLS {
		return "https"
	}
	return "http"
}

// getUpstreams returns the pool's loopback addresses, each with port.
func (w workload) getUpstreams(port int) (addrs []string) {
	switch {
	case w.TLSUpstream && w.HTTP2:
		return []string{fmt.Sprint("127.0.255.2:", port)} // see conf/origin.conf
	case w.TLSUpstream:
		return []string{fmt.Sprint("127.0.255.1:", port)}
	}
	for i := range max(w.Pool, 1) {
		addrs = append(addrs, fmt.Sprintf("127.0.%d.%d:%d", i/250, 1+i%250, port))
	}
	return addrs
}

// UpstreamScheme returns the URL scheme of the origin, as ebbgate and Traefik write it.
func (w workload) UpstreamScheme() string {
	switch {
	case w.GRPC:
		return "h2c"
	case w.TLSUpstream:
		return "https"
	}
	return "http"
}

func (w workload) buildBody() string { return strings.Repeat("x", w.RequestSize) }

// reconnects reports whether each request has a connection of its own.
func (w workload) reconnects() bool { return slices.Equal(w.Headers, closeHeaders) }

func (w workload) usesBuiltinOrigin() bool {
	return w.Echo || w.GRPC || w.HasEventStream || w.Rate > 0 || w.MeasuresLatency
}

// runsAlone reports whether the workload has too many connections for all proxies to run at once.
func (w workload) runsAlone() bool { return max(w.Clients, w.Pool) > 1000 }

// hasLongRounds reports whether a round takes far longer than --duration.
func (w workload) hasLongRounds() bool { return w.runsAlone() || w.ClientSpeed > 0 }

// MaxConnections returns the number of client connections that a peer must allow.
func (w workload) MaxConnections() int { return max(4096, w.Clients+256) }

// HasLargeBody makes the peers' templates use large buffers and splicing, which would slow down small
// bodies.
func (w workload) HasLargeBody() bool { return max(w.RequestSize, w.ResponseSize) >= mib }

const (
	kib = 1 << 10
	mib = 1 << 20
)

var workloads = []workload{
	{name: "minimal", title: "HTTP/1.1, minimal head", Method: http.MethodGet, Path: "/small", ResponseSize: kib, HasFloor: true},
	{name: "browser", title: "HTTP/1.1, browser-sized head", Method: http.MethodGet, Path: "/page?category=boots&sort=price", Headers: browserHeaders, ResponseSize: kib, HasFloor: true},
	{name: "logged", title: "Access log on", Method: http.MethodGet, Path: "/small", ResponseSize: kib, AccessLog: true},
	{name: "observed", title: "Access log and metrics on", Method: http.MethodGet, Path: "/small", ResponseSize: kib, AccessLog: true, Metrics: true},
	{name: "tls", title: "HTTP/1.1 over TLS", Method: http.MethodGet, Path: "/small", ResponseSize: kib, TLS: true},
	{name: "h2", title: "HTTP/2 over TLS", Method: http.MethodGet, Path: "/small", ResponseSize: kib, TLS: true, HTTP2: true},
	{name: "grpc", title: "gRPC unary", Method: http.MethodPost, Path: "/bench.Echo/Call", Headers: grpcHeaders, RequestSize: kib, ResponseSize: kib, TLS: true, HTTP2: true, GRPC: true},
	{name: "grpc-stream", title: "gRPC stream message", TLS: true, HTTP2: true, GRPC: true, Echo: true, Method: http.MethodPost, Path: grpcStreamPath, Headers: grpcHeaders, RequestSize: grpcPrefixSize + echoSize},
	{name: "websocket", title: "WebSocket message", Path: "/echo", Echo: true, Method: http.MethodGet, Headers: webSocketHeaders, HasFloor: true},
	{name: "connect", title: "A new connection per request", Method: http.MethodGet, Path: "/small", Headers: closeHeaders, ResponseSize: kib},
	{name: "handshake", title: "A full TLS handshake per request", Method: http.MethodGet, Path: "/small", Headers: closeHeaders, ResponseSize: kib, TLS: true},
	{name: "resumed", title: "A resumed TLS handshake per request", Method: http.MethodGet, Path: "/small", Headers: closeHeaders, ResponseSize: kib, TLS: true, ResumesSession: true},
	{name: "routes", title: "1,000 routes", Method: http.MethodGet, Path: "/item", ResponseSize: kib, Routes: 1000},
	{name: "pool-3", title: "3 upstreams", Method: http.MethodGet, Path: "/small", ResponseSize: kib, Pool: 3},
	{name: "pool-5000", title: "5,000 upstreams", Method: http.MethodGet, Path: "/small", ResponseSize: kib, Pool: 5000},
	{name: "clients", title: "5,000 clients at one request a second", Method: http.MethodGet, Path: "/small", ResponseSize: kib, Clients: 5000, Rate: 5000},
	{name: "download", title: "1 MiB response", Method: http.MethodGet, Path: "/large", ResponseSize: mib},
	{name: "tls-download", title: "1 MiB response over TLS", Method: http.MethodGet, Path: "/large", ResponseSize: mib, TLS: true},
	{name: "h2-download", title: "1 MiB response over HTTP/2", Method: http.MethodGet, Path: "/large", ResponseSize: mib, TLS: true, HTTP2: true},
	{name: "post-64k", title: "64 KiB POST", Method: http.MethodPost, Path: "/upload", RequestSize: 64 * kib, ResponseSize: kib},
	{name: "put-64k", title: "64 KiB PUT", Method: http.MethodPut, Path: "/upload", RequestSize: 64 * kib, ResponseSize: kib},
	{name: "post-1m", title: "1 MiB POST", Method: http.MethodPost, Path: "/upload", RequestSize: mib, ResponseSize: kib},
	{name: "put-1m", title: "1 MiB PUT", Method: http.MethodPut, Path: "/upload", RequestSize: mib, ResponseSize: kib},
	{name: "buffered-64k", title: "64 KiB POST, buffered", Method: http.MethodPost, Path: "/upload", RequestSize: 64 * kib, ResponseSize: kib, BuffersRequest: true, Peers: []string{"nginx"}},
	{name: "buffered-1m", title: "1 MiB POST, buffered", Method: http.MethodPost, Path: "/upload", RequestSize: mib, ResponseSize: kib, BuffersRequest: true, Peers: []string{"nginx"}},
	{name: "asset", title: "A script with a content hash", Method: http.MethodGet, Path: "/assets/index-D4kx9aQ2.js", ResponseSize: kib},
	{name: "queued", title: "A limit of 16 concurrent requests", Method: http.MethodGet, Path: "/small", ResponseSize: kib, MaxRequests: 16, Peers: []string{"haproxy"}},
	{name: "slow-upload", title: "128 KiB POST at 100 KiB/s", Method: http.MethodPost, Path: "/upload", RequestSize: 128 * kib, ResponseSize: kib, ClientSpeed: 100 * kib, BuffersRequest: true, Peers: []string{"nginx"}},
	// The request limit makes requests queue, and ebbgate reads ahead only then.
	{name: "slow-download", title: "8 MiB response at 8 MiB/s, read ahead", Method: http.MethodGet, Path: "/huge", ResponseSize: hugeSize, ClientSpeed: 8 * mib, Clients: 16, MaxRequests: 4, ReadsAhead: true, Peers: []string{"nginx"}},
	{name: "tls12", title: "HTTP/1.1 over TLS 1.2", Method: http.MethodGet, Path: "/small", ResponseSize: kib, TLS: true, TLS12: true},
	{name: "https-upstream", title: "HTTP/1.1 to a TLS upstream", Method: http.MethodGet, Path: "/small", ResponseSize: kib, TLSUpstream: true},
	{name: "h2-upstream", title: "HTTP/2 over TLS on both sides", Method: http.MethodGet, Path: "/small", ResponseSize: kib, TLS: true, HTTP2: true, TLSUpstream: true},
	{name: "gzip", title: "16 KiB of HTML, compressed with gzip", Method: http.MethodGet, Path: "/text", Headers: []string{"Accept-Encoding: gzip"}, ResponseSize: textSize, Compresses: true},
	{name: "rate-limit", title: "A rate limit for each client", Method: http.MethodGet, Path: "/small", ResponseSize: kib, LimitsRate: true, Peers: []string{"nginx", "haproxy", "traefik"}},

	newLatencyWorkload("conns-1", "1 connection", 1, 0),
	newLatencyWorkload("conns-4", "4 connections", 4, 0),
	newLatencyWorkload("rate-1k", "1,000 requests a second", 0, 1000),
	newLatencyWorkload("rate-10k", "10,000 requests a second", 0, 10000),
	newLatencyWorkload("rate-30k", "30,000 requests a second", 0, 30000),
}

func newLatencyWorkload(name, title string, clientCount, rate int) workload {
	return workload{name: name, title: title, Method: http.MethodGet, Path: "/small", ResponseSize: kib, Clients: clientCount, Rate: rate, HasFloor: true, MeasuresLatency: true}
}

const grpcStreamPath = "/bench.Echo/Stream"

var webSocketHeaders = []string{"Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAECAwQFBgcICQoLDA0ODw=="}

var closeHeaders = []string{"Connection: close"}

var grpcHeaders = []string{"Content-Type: application/grpc", "TE: trailers"}

// browserHeaders are about 850 bytes, like those of a signed-in user's page request.
var browserHeaders = []string{
	"Connection: keep-alive",
	`sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"`,
	"sec-ch-ua-mobile: ?0",
	`sec-ch-ua-platform: "Linux"`,
	"Upgrade-Insecure-Requests: 1",
	"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
	"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8",
	"Sec-Fetch-Site: same-origin",
	"Sec-Fetch-Mode: navigate",
	"Sec-Fetch-User: ?1",
	"Sec-Fetch-Dest: document",
	"Referer: https://shop.example/catalogue/autumn?page=2",
	"Accept-Encoding: gzip, deflate, br, zstd",
	"Accept-Language: en-GB,en;q=0.9,de;q=0.8",
	"Cookie: session=7f3a9c1e5b8d4f60a2c7e9b1d3f5a7c9e1b3d5f7a9c1e3b5d7f9a1c3e5b7d9f1; basket=4821-0937-5564; " +
		"consent=essential%2Canalytics; visitor=1.2.1830462957.1767225600; theme=dark",
}
