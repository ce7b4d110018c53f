package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv"
)

// This file builds the gateway's config, which changes at each upgrade.

// emptyPool has no upstreams, and small queue limits.
const emptyPool = "empty"

// The gateway sets revisionHeader in each request and response. An upstream copies the request's value
// to echoedRevisionHeader.
const revisionHeader, echoedRevisionHeader = "Config-Revision", "Request-Config-Revision"

// configTemplate uses the default settings, except that stream_grace is shorter than a stream's
// duration. Each successful upgrade loads its next revision.
const configTemplate = `state_dir: $stateDir
$ioLine
log: {format: json}
listeners:
  - {address: "$httpAddr"}
  - {address: "$tlsAddr", tls: {local: true, redirect: false}}
  - {address: "$tcpAddr", pool: tcp}
limits: $limits
route_defaults:
  request_headers: {set: {Config-Revision: "$revision"}}
  response_headers: {set: {Config-Revision: "$revision"}}
  compress: {min_size: 1B, encodings: $encodings}
routes:
  - {path: /h1, pool: h1}
  - {path: /h2, pool: h2}
  - {path: /tls-h1, pool: $tlsHTTP1Pool, strip_path: $stripsPath}
  - {path: /tls-h2, pool: $tlsHTTP2Pool, rate_limit: $rateLimit}
  - {path: /empty, pool: empty}
pool_defaults: {stream_grace: 50ms}
pools:
  h1: {upstreams: [$httpUpstreams], health: {path: /health}}
  h2: {upstreams: [$h2cUpstreams], balance: $balance}
  $tlsHTTP1Pool: {upstreams: [$httpsUpstreams], tls: {insecure_skip_verify: true}, http_version: "1.1"}
  $tlsHTTP2Pool: {upstreams: [$httpsUpstreams], tls: {insecure_skip_verify: true}}
  tcp: {upstreams: [$httpUpstreams]}
  empty: {hold: {max: $holdMax, timeout: $holdTimeout}}
`

// revisedSettings lists, for each variable of configTemplate, its values in successive revisions. The
// lists differ in length, so that the settings change in many combinations. No value may cause a
// request to fail.
var revisedSettings = map[string][]string{
	"limits":       {"{}", "{streams: 32, head: 16KiB}", "{streams: 1000, head: 1MiB, connections_per_client: 10000}"},
	"encodings":    {"[zstd, gzip]", "[gzip, zstd]"},
	"stripsPath":   {"false", "true"},
	"rateLimit":    {"false", "10000/s", "10000/s", "20000/s"},
	"balance":      {"least_requests", "round_robin"},
	"tlsHTTP1Pool": {"tls-h1", "tls-h1", "renamed-h1"},
	"tlsHTTP2Pool": {"tls-h2", "renamed-h2", "renamed-h2", "tls-h2"},
}

// alternateIO is the value of --io that changes the back end in each revision.
const alternateIO = "alternate"

func getDefaultIO() string {
	if setting := os.Getenv(config.IOEnv); setting != "" {
		return setting
	}
	if testenv.CheckIOUring() != nil {
		return string(config.IOAuto)
	}
	return alternateIO
}

// getIOSetting returns the value of the key "io" in c.configRevision.
func (c *cluster) getIOSetting() config.IO {
	if c.io == alternateIO {
		return []config.IO{config.IOUring, config.IOEpoll}[c.configRevision%2]
	}
	return config.IO(c.io)
}

// buildConfig returns the config of c.configRevision.
func (c *cluster) buildConfig() []byte {
	values := map[string]string{
		"stateDir": stateDir, "httpAddr": c.httpAddr, "tlsAddr": c.tlsAddr, "tcpAddr": c.tcpAddr, "revision": strconv.Itoa(c.configRevision),
		"httpUpstreams": c.formatUpstreams("http"), "h2cUpstreams": c.formatUpstreams("h2c"), "httpsUpstreams": c.formatUpstreams("https"),
		"holdMax": strconv.Itoa(holdMax), "holdTimeout": holdTimeout.String(),
	}
	if setting := c.getIOSetting(); setting != config.IOAuto { // earlier ebbgate versions have no such key
		values["ioLine"] = "io: " + string(setting)
	}
	for name, choices := range revisedSettings {
		values[name] = choices[c.configRevision%len(choices)]
	}
	return []byte(os.Expand(configTemplate, func(name string) string { return values[name] }))
}

func (c *cluster) formatUpstreams(scheme string) string {
	var addresses []string
	for _, u := range c.upstreams {
		addresses = append(addresses, fmt.Sprintf(`"%s://%s"`, scheme, u.addr))
	}
	return strings.Join(addresses, ", ")
}
