package backends

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// A load is a set of clients that each use one connection, and fail the test if it closes.
type load struct {
	t           *testing.T
	isStopping  atomic.Bool
	goroutines  sync.WaitGroup
	roundCounts []*atomic.Int64
}

// startClient calls runRound repeatedly, until it fails or the load stops.
func (l *load) startClient(name string, runRound func(ctx context.Context, index int) error) {
	roundCount := new(atomic.Int64)
	l.roundCounts = append(l.roundCounts, roundCount)
	l.goroutines.Go(func() {
		for index := 0; !l.isStopping.Load(); index++ {
			ctx, cancel := context.WithTimeout(l.t.Context(), testenv.DefaultTimeout)
			err := runRound(ctx, index)
			cancel()
			if err != nil {
				l.t.Errorf("%s, in round %d: %v", name, index, err)
				return
			}
			roundCount.Add(1)
			time.Sleep(10 * time.Millisecond) // leaves CPU time for the upgrade
		}
	})
}

// waitForRounds waits until every client has started and finished another round.
func (l *load) waitForRounds() {
	l.t.Helper()
	for _, roundCount := range l.roundCounts {
		expectedCount := roundCount.Load() + 2
		testenv.WaitUntil(l.t, "a client to finish a round", func() bool { return roundCount.Load() >= expectedCount || l.t.Failed() })
	}
}

func (l *load) stop() {
	l.isStopping.Store(true)
	l.goroutines.Wait()
}

// startHTTP1Client sends depth pipelined POSTs of bodySize bytes in each round, and verifies their echoes.
func (l *load) startHTTP1Client(name string, client *testenv.Client, depth, bodySize int) {
	l.startClient(name, func(_ context.Context, round int) error {
		var requests strings.Builder
		for i := range depth {
			requests.WriteString(testenv.FormatRequest("POST", fixture.NewEchoTarget(fixture.EchoPoolHTTP1), formatBlock(round*depth+i, bodySize)))
		}
		sendErr := make(chan error, 1)
		go func() { sendErr <- client.TrySend(requests.String()) }()
		for i := range depth {
			response, err := http.ReadResponse(client.Reader(), nil)
			if err != nil {
				return err
			}
			body, err := io.ReadAll(response.Body)
			if err := errors.Join(err, verifyBlock(body, round*depth+i, bodySize)); err != nil {
				return err
			}
		}
		return <-sendErr
	})
}

func (l *load) startWebSocketClient(name string, socket *testenv.WebSocket) {
	l.startClient(name, func(ctx context.Context, index int) error {
		return loadgen.CheckEcho(ctx, socket.Conn, formatBlock(index, 64))
	})
}

// The upgrades go from epoll to the back end, from the back end to itself, and back to epoll.
func TestUpgrade_BetweenBackendsKeepsEveryConnection(t *testing.T) {
	t.Parallel()
	for _, threadCount := range []int{1, 2, 16} {
		setting := fmt.Sprint("GOMAXPROCS=", threadCount)
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			runOnEachBackend(t, func(t *testing.T, backend config.IO) {
				testUpgradesUnderLoad(t, []config.IO{backend, backend, config.IOEpoll}, testenv.WithEnv(setting))
			})
		})
	}
}

func testUpgradesUnderLoad(t *testing.T, laterBackends []config.IO, option testenv.Option) {
	g := installGateway(t)
	echo := fixture.StartEchoBackend(t, g.CA)
	g.startWithConfig(config.IOEpoll, testenv.StreamAllRequests+fmt.Sprintf(`
		routes: [{pool: app}, {path: /http1, pool: http1}, {path: /h2c, pool: h2c}]
		pools: {app: {upstreams: [%q]}, http1: {upstreams: [%q]}, h2c: {upstreams: ["h2c://%s"]}}`,
		testenv.ServeSample(t, "app").Addr, echo.Addrs[fixture.EchoPoolHTTP1], echo.Addrs[fixture.EchoPoolH2C]), option)

	clients := &load{t: t}
	defer clients.stop()
	clients.startHTTP1Client("HTTP/1", g.Dial(), 1, 64)
	clients.startHTTP1Client("HTTP/1 over TLS", g.DialTLS13(), 1, 64)
	clients.startHTTP1Client("pipeline", g.Dial(), 8, 1<<10)
	clients.startHTTP1Client("pipeline over TLS", g.DialTLS12(), 8, 1<<10)
	clients.startHTTP1Client("large upload", g.Dial(), 1, 256<<10)
	clients.startWebSocketClient("WebSocket", g.DialWebSocket("/socket"))
	clients.startWebSocketClient("WebSocket over TLS", g.DialWebSocketTLS13("/socket"))
	http2Conn := echo.Dial(g.TLSAddr, "h2", tls.VersionTLS13)
	uploads := []*fixture.EchoStream{fixture.StartEchoStream(t, echo.Dial(g.TLSAddr, "http/1.1", tls.VersionTLS13), fixture.EchoPoolHTTP1, false)}
	for _, pool := range []string{fixture.EchoPoolHTTP1, fixture.EchoPoolH2C} {
		uploads = append(uploads, fixture.StartEchoStream(t, http2Conn, pool, false))
		clients.startClient("HTTP/2 to "+pool, func(ctx context.Context, _ int) error {
			return fixture.CallEcho(ctx, http2Conn, fixture.NewEchoTarget(pool), false)
		})
	}

	clients.waitForRounds()
	for _, backend := range laterBackends {
		g.upgradeTo(backend)
		clients.waitForRounds()
	}
	for _, upload := range uploads {
		upload.Finish()
	}
}
