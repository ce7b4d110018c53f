//go:build !race

package proxy

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

// discardClient is a client that discards its response.
type discardClient struct{ message.Client }

func (discardClient) WriteHead(*message.Response) {}
func (discardClient) Write([]byte) error          { return nil }
func (discardClient) End(message.Fields)          {}
func (discardClient) Flush() error                { return nil }

func makeBrowserFields() (fields message.Fields) {
	for line := range strings.Lines(`Host: shop.example
		User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36
		Accept: text/html,application/xhtml+xml
		Accept-Encoding: gzip, deflate, br, zstd
		Accept-Language: en-GB,en;q=0.9
		Cookie: session=0123456789abcdef
		Referer: https://shop.example/
		Sec-Fetch-Mode: navigate
		traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01`) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		fields = append(fields, message.Field{Name: []byte(name), Value: []byte(value), Kind: message.KindOf([]byte(name))})
	}
	return fields
}

// ruleCases are routes to which the gateway responds itself. The cost of a rule is
// the difference between its case and "none".
var ruleCases = []struct {
	name, route string
	status      int
}{
	{"none", "respond: 200", 200},
	{"redirect", `redirect: "https://www.{host}{target}"`, 302},
	{"request_headers", `respond: 200, request_headers: {set: {Host: app, X-Real-IP: "{client}"}, remove: [X-Debug-*]}`, 200},
	{"response_headers", "respond: 200, response_headers: {set: {X-Frame-Options: DENY, Strict-Transport-Security: max-age=63072000}, remove: [Server]}", 200},
	{"deny_10000", "respond: 200, deny: [" + formatNetworks(10000) + "]", 200},
	{"rate_limit", "respond: 200, rate_limit: 999999999/s", 200},
	{"rate_limit_refusal", "respond: 200, rate_limit: 1/h", 429},
}

func formatNetworks(networkCount int) string {
	var networks []string
	for i := range networkCount {
		networks = append(networks, fmt.Sprintf("%d.%d.0.0/%d", 1+i>>8, i&255, 16+i%5*4))
	}
	return strings.Join(networks, ", ")
}

// newExchangeRunner returns a function that runs one exchange on route, without I/O.
func newExchangeRunner(t testing.TB, route string) (run func() (status int)) {
	path := filepath.Join(t.TempDir(), "ebbgate.yaml")
	if err := os.WriteFile(path, []byte("state_dir: .\nlisteners: [{address: :80}]\nroutes: [{"+route+"}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, log := must(config.Load(path)), hclog.NewNullLogger()
	server := must(New(cfg, upstream.New(cfg, upstream.Options{Log: log}), Options{Log: log}))
	c := clientConn{server: server}
	c.peer.listener = &listener{server: server, routeTable: server.router.tables[":80"]}
	c.peer.SetAddr(netip.MustParseAddr("192.0.2.1"), nil)
	waiter, fields := newStartedWaiter(), makeBrowserFields()
	method, target := []byte("GET"), []byte("/products/1234?colour=red")
	return func() int {
		x := newExchange(&c, &c.peer, waiter, discardClient{})
		defer x.free()
		x.request = message.Request{Method: method, Target: target, Host: fields[0].Value, Fields: append(x.request.Fields[:0], fields...)}
		x.finish(x.serve())
		if rules := x.route.requestRules; rules != nil {
			x.rewriter.ApplyRequestRules(rules) // as for a forwarded request
		}
		return x.record.Status
	}
}

func TestRouteRules_DoNotAllocate(t *testing.T) {
	for _, c := range ruleCases {
		run, status := newExchangeRunner(t, c.route), 0
		allocationCount := testing.AllocsPerRun(100, func() { status = run() })
		expect.Equal(t, "allocations for "+c.name, allocationCount, 0)
		expect.Equal(t, "status for "+c.name, status, c.status)
	}
}

func BenchmarkRules(b *testing.B) {
	for _, c := range ruleCases {
		b.Run(c.name, func(b *testing.B) {
			for run := newExchangeRunner(b, c.route); b.Loop(); {
				run()
			}
		})
	}
}

// noopTask finishes immediately, and then closes its channel.
type noopTask chan struct{}

func (noopTask) Run() time.Time { return taskDone }
func (t noopTask) OnFinish()    { close(t) }

// newStartedWaiter returns a Waiter whose Now is set.
func newStartedWaiter() *socket.Waiter {
	w, done := new(socket.Waiter), make(noopTask)
	w.Start(done)
	<-done
	return w
}
