//go:build linux

package handover

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// endlessResponse is a response body whose chunks contain their own index.
type endlessResponse struct {
	contentType string
	formatChunk func(index int) string
	interval    time.Duration // between chunks, at the upstream
}

var endlessResponses = map[string]endlessResponse{
	"/events": {"text/event-stream", func(index int) string { return fmt.Sprintf("id: %d\ndata: tick\n\n", index) }, 10 * time.Millisecond},
	// The client reads more slowly than the upstream writes, so the gateway always has buffered data.
	"/download": {"application/octet-stream", func(index int) string { return strings.Repeat(fmt.Sprintf("%15d\n", index), 2048) }, 0},
}

func (r endlessResponse) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", r.contentType)
	for index := 0; ; index++ {
		if _, err := io.WriteString(w, r.formatChunk(index)); err != nil || http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(r.interval)
	}
}

// A clientGroup is a set of clients that each keep one connection. A client fails the test if its
// connection closes or it receives wrong data.
type clientGroup struct {
	t          *testing.T
	ctx        context.Context
	goroutines sync.WaitGroup
	roundCount atomic.Int64
}

// startLoop calls round after each interval until g.ctx is canceled. It then calls round once more, to
// check that the connection still works.
func (g *clientGroup) startLoop(label string, interval time.Duration, round func(index int) error) {
	g.goroutines.Go(func() {
		for index, isLast := 0, false; !isLast; index++ {
			select {
			case <-time.After(interval):
			case <-g.ctx.Done():
				isLast = true
			}
			if err := round(index); err != nil {
				g.t.Errorf("%s, in round %d: %v", label, index, err)
				return
			}
			g.roundCount.Add(1)
		}
	})
}

func (g *clientGroup) startEchoClient(socket *testenv.WebSocket, interval time.Duration) {
	g.startLoop("a WebSocket", interval, func(index int) error {
		ctx, cancel := context.WithTimeout(context.Background(), testenv.DefaultTimeout)
		defer cancel()
		return loadgen.CheckEcho(ctx, socket.Conn, fmt.Sprintf("%p %d", socket, index))
	})
}

func (g *clientGroup) startStreamClient(client *testenv.Client, path string) {
	client.SendRequest("GET", path, "")
	response, err := http.ReadResponse(client.Reader(), nil)
	expect.NoError(g.t, err)
	g.startLoop(path, 10*time.Millisecond, func(index int) error {
		client.Reader() // renews the read deadline
		expected := endlessResponses[path].formatChunk(index)
		actual := make([]byte, len(expected))
		if _, err := io.ReadFull(response.Body, actual); err != nil || string(actual) == expected {
			return err
		}
		return fmt.Errorf("received %.40q, expected %.40q", actual, expected)
	})
}

func (g *clientGroup) startPostClient(client *testenv.Client) {
	g.startLoop("a keep-alive client", 2*time.Millisecond, func(index int) error {
		id := fmt.Sprintf("%p-%d", client, index)
		if err := client.TrySend(testenv.FormatRequest("POST", "/", id, sampleapp.IDHeader+": "+id)); err != nil {
			return err
		}
		return readEchoResponse(client.Reader(), id)
	})
}

func readEchoResponse(reader *bufio.Reader, id string) error {
	response, err := http.ReadResponse(reader, nil)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(response.Body)
	switch {
	case response.Close:
		return errors.New("the response has Connection: close")
	case err == nil && !strings.Contains(string(body), `"`+id+`"`):
		return fmt.Errorf("request %s received the response %q", id, body)
	}
	return err
}

// resourceUsage has the open file counts of the supervisor and the serving generation, and their total
// resident memory.
type resourceUsage struct{ supervisorFileCount, fileCount, residentKiB int }

func (f *handoverFixture) readResourceUsage() resourceUsage {
	pid := f.GetServingPID()
	return resourceUsage{len(listOpenFiles(f.PID())), len(listOpenFiles(pid)), readProcStatusField(f.T, f.PID(), "VmRSS") + readProcStatusField(f.T, pid, "VmRSS")}
}

func TestHandover_RepeatedUpgradesUnderLoadCloseNoConnection(t *testing.T) {
	const otherClientCount = 4 * 4
	upgradeCount, tunnelCount := 50, 1000
	if testenv.IsRaceEnabled() {
		upgradeCount, tunnelCount = 10, 100 // the full load would leave a two-core machine no CPU time for upgrades
	} else if testing.Short() {
		upgradeCount = 15
	}
	f, app := installFixture(t), http.NewServeMux()
	app.Handle("/", sampleapp.App{})
	for path, body := range endlessResponses {
		app.Handle(path, body)
	}
	echoUpstream := testenv.ServeSample(t, "echoes")
	f.startWithConfig(longStreamGrace + fmt.Sprintf(`log: {format: json, access: false}
		routes: [{pool: app}, {path: /socket, pool: sockets}]
		pools: {app: {upstreams: [%q]}, sockets: {upstreams: [%q]}}`, testenv.Serve(t, app).Addr, echoUpstream.Addr))

	ctx, stop := context.WithCancel(t.Context())
	clients := &clientGroup{t: t, ctx: ctx}
	defer clients.goroutines.Wait()
	defer stop()
	sockets := f.dialWebSockets(tunnelCount, "/socket")
	for i, socket := range sockets {
		clients.startEchoClient(socket, time.Duration(20+3*i)*time.Millisecond)
	}
	for i := range otherClientCount / 4 {
		f.useTLS = i%2 == 1
		clients.startStreamClient(f.dial(), "/events")
		clients.startStreamClient(f.dial(), "/download")
		clients.startPostClient(f.dial())
		clients.startPostClient(f.dial())
	}
	drainCommand := f.startLongDrain(echoUpstream.Addr)

	var earlyUsage resourceUsage
	var durations []time.Duration
	for i := range upgradeCount {
		startTime := time.Now()
		f.callUpgrade()
		f.WaitForOneGeneration()
		durations = append(durations, time.Since(startTime).Round(time.Millisecond))
		if status := f.GetStatus(); t.Failed() || status.Generations[0].Connections != tunnelCount+otherClientCount || status.Orders[0].InFlight != tunnelCount {
			t.Fatalf("after upgrade %d: %+v, and the drain has %d in flight", i+1, status.Generations, status.Orders[0].InFlight)
		}
		if i == upgradeCount/5 {
			earlyUsage = f.readResourceUsage()
		}
	}
	finalUsage := f.readResourceUsage()
	stop()
	clients.goroutines.Wait()

	slices.Sort(durations)
	t.Logf("%d upgrades with %d connections and %d exchanges", upgradeCount, tunnelCount+otherClientCount, clients.roundCount.Load())
	t.Logf("from the upgrade request to the old generation's exit: median %v, maximum %v", durations[upgradeCount/2], durations[upgradeCount-1])
	t.Logf("resource usage after a fifth of the upgrades: %+v; after the last: %+v", earlyUsage, finalUsage)
	// The margins allow for short-lived connections and uncollected garbage.
	expect.AtMost(t, "the supervisor's open file count", finalUsage.supervisorFileCount, earlyUsage.supervisorFileCount+4)
	expect.AtMost(t, "the generation's open file count", finalUsage.fileCount, earlyUsage.fileCount+otherClientCount)
	expect.AtMost(t, "the resident memory in KiB", finalUsage.residentKiB, earlyUsage.residentKiB*3/2)

	f.ExpectDrainPending(echoUpstream.Addr)
	for _, socket := range sockets {
		socket.Conn.CloseNow()
	}
	expect.Equal(t, "the count of aborted requests", expect.DecodeJSON[[]drain.Progress](t, drainCommand.ExpectExit(0).Stdout)[0].Cut, 0)
}
