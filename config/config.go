// Package config parses a YAML file or command-line flags into a validated Config. Loading uses
// neither the network nor a running gateway. It applies every default and makes every path absolute. A
// Config is never modified after it is loaded.
//
// A file is loaded in three steps: parseYAML builds a tree of nodes, the schema from newRootSchema
// decodes the nodes into the Config, and decoder.validate checks the relations between keys.
package config

import (
	"net/netip"
	"time"
)

// Config is the complete configuration of one generation (worker process).
type Config struct {
	Path    string // the file that was read; empty when built from flags
	Digest  string // the SHA-256 of the file, to detect that it changed on disk
	Content []byte // the file's bytes, for [Parse]

	StateDir       string
	IO             IO
	Log            Log
	Admin          Admin
	Monitor        Monitor
	DNS            DNS
	TrustedProxies []netip.Prefix
	Shutdown       Shutdown
	Upgrade        Upgrade
	Limits         Limits
	Listeners      []Listener
	RouteDefaults  Rules // already merged into each route
	Routes         []Route
	Pools          []Pool // in the file's order
	Fleet          Fleet

	TrustClientCertHeader bool // accept the Client-Cert header from TrustedProxies
}

// Format is the format of log lines.
type Format string

// The log formats.
const (
	Text Format = "text"
	JSON Format = "json"
)

// Stdout is the value of Log.Access that selects standard output.
const Stdout = "stdout"

// Log configures the gateway's own log and the access log.
type Log struct {
	Level  string // trace, debug, info, warn or error
	Format Format
	Access string // Stdout, a path, or empty for no access log
}

// Admin configures the admin API's listeners and access control.
type Admin struct {
	Socket    string
	Group     string // the group that may use Socket; if empty, only the owner may
	Address   string // the TCP address; empty disables it
	TokenFile string // always set when Address is
}

// Monitor configures the listener for /livez, /readyz and /metrics.
type Monitor struct {
	Address string // empty disables it
}

// DNS configures the resolution of upstream host names.
type DNS struct {
	Servers []netip.AddrPort // if empty, the system's resolver is used
	Refresh time.Duration
}

// Shutdown configures graceful shutdown.
type Shutdown struct {
	Delay   time.Duration // how long connections are still accepted after /readyz starts to fail
	Timeout time.Duration // includes Delay
}

// Upgrade limits how long a new generation may take to start, how long old generations keep running,
// and how many generations run at once.
type Upgrade struct {
	Timeout        time.Duration
	Linger         time.Duration
	MaxGenerations int
}

// Limits bound the resources that one client or upstream can consume.
type Limits struct {
	Head         int // the maximum size in bytes of a request or response head
	HeadTimeout  time.Duration
	StallTimeout time.Duration
	IdleTimeout  time.Duration
	ReplaySpace  int64 // the bytes that the whole process may use to buffer request bodies for retries
	Streams      int   // the maximum number of concurrent streams on one HTTP/2 client connection

	ConnectionsPerClient int // zero means no limit
}

// Listener is an address on which clients connect.
type Listener struct {
	Name string // unique, or empty

	// Address is host:port in canonical form, so that a new generation finds the inherited socket even
	// if the file spells the address differently.
	Address string
	TLS     *ListenerTLS // nil means plaintext
	Pool    string       // if set, the listener proxies plain TCP to this pool

	IPAccess           IPAccessList
	ProxyProtocolPeers []netip.Prefix // the peers whose connections start with a PROXY protocol header

	// IsRedirectOnly excludes this listener from routes that have no "listeners" key. It marks a
	// plaintext listener that only redirects. It is set only when the listeners have different access
	// rules.
	IsRedirectOnly bool
}

// Route specifies how the requests for a host and a path prefix are handled.
type Route struct {
	Host      string // lower-case ASCII with no port or trailing dot; "*.example" for subdomains; empty for any host
	Path      string // starts with a slash and, unless it is "/", does not end with one
	StripPath bool
	Listeners []string // listener names; empty selects the default set (see [Route.UsesListener])

	ReconnectStreams bool // clients reopen a response of unknown length, so a drain may end it

	// Exactly one of these is set.
	Pool     string
	Redirect *Redirect
	Respond  *Respond

	Rules
}
