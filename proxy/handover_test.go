package proxy

import (
	"bufio"
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

const handoverTestTimeout = time.Minute

// handoverFixture runs the generations of a gateway in one process, in front of an h2c upstream that
// echoes each request body.
type handoverFixture struct {
	t        *testing.T
	listener *net.TCPListener
	cfg      *config.Config
	server   *Server // the serving generation
}

func newH2CProtocols() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

func echoLines(w http.ResponseWriter, r *http.Request) {
	for lines := bufio.NewScanner(r.Body); lines.Scan(); {
		fmt.Fprintln(w, lines.Text())
		w.(http.Flusher).Flush()
	}
}

func newHandoverFixture(t *testing.T) *handoverFixture {
	origin := httptest.NewUnstartedServer(http.HandlerFunc(echoLines))
	origin.Config.Protocols = newH2CProtocols()
	origin.Start()
	t.Cleanup(origin.Close)
	return newHandoverFixtureFor(t, origin.Listener.Addr(), func(*config.Pool) {})
}

// newHandoverFixtureFor uses the h2c upstream at originAddr. configure may change the pool's settings.
func newHandoverFixtureFor(t *testing.T, originAddr net.Addr, configure func(*config.Pool)) *handoverFixture {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	t.Setenv("STATE_DIRECTORY", t.TempDir())
	cfg, err := config.FromFlags([]string{listener.Addr().String()}, []string{"h2c://" + originAddr.String()})
	expect.NoError(t, err)
	configure(&cfg.Pools[0])
	f := &handoverFixture{t: t, listener: listener, cfg: cfg}
	f.startGeneration()
	return f
}

// startGeneration replaces f.server, and returns the previous one, which has stopped accepting.
func (f *handoverFixture) startGeneration() (previous *Server) {
	log := hclog.NewNullLogger()
	pools := upstream.New(f.cfg, upstream.Options{Log: log})
	pools.Start()
	server, err := New(f.cfg, pools, Options{Log: log})
	expect.NoError(f.t, err)
	expect.NoError(f.t, server.Listen(f.cfg.Listeners[0], f.listener))
	server.Start()
	f.t.Cleanup(func() {
		server.Shutdown(time.Now())
		pools.Close()
	})
	if previous, f.server = f.server, server; previous != nil {
		previous.StopAccepting()
	}
	return previous
}

// copyTransfer returns what another process would receive.
func (f *handoverFixture) copyTransfer(transfer *Transfer) (*handover.Group, *fdtable.Table) {
	var encoded bytes.Buffer
	group, fds := new(handover.Group), new(fdtable.Table)
	expect.NoError(f.t, gob.NewEncoder(&encoded).Encode(transfer.Group))
	expect.NoError(f.t, gob.NewDecoder(&encoded).Decode(group))
	for _, fd := range transfer.FDs.List() {
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		expect.NoError(f.t, err)
		fds.Add(duplicate)
	}
	return group, fds
}

// moveAll moves every connection of previous to f.server, and returns the size of the largest group.
func (f *handoverFixture) moveAll(previous *Server, transfers chan *Transfer) (maxClientCount int) {
	previous.StartHandover(func(transfer *Transfer) { transfers <- transfer })
	for timeout := time.After(handoverTestTimeout); ; {
		select {
		case transfer := <-transfers:
			maxClientCount = max(maxClientCount, len(transfer.Group.Clients))
			expect.NoError(f.t, f.server.ImportGroup(f.copyTransfer(transfer)))
			transfer.Commit()
		case <-previous.Done():
			previous.StopHandover()
			return maxClientCount
		case <-timeout:
			f.t.Fatalf("connections remain after %v: %v", handoverTestTimeout, previous.CountConnsByReason())
		}
	}
}

// newClient returns a transport that fails if it needs a second connection, as it would after GOAWAY.
func (f *handoverFixture) newClient() *http.Transport {
	var hasDialed atomic.Bool
	client := &http.Transport{Protocols: newH2CProtocols(), DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		if hasDialed.Swap(true) {
			return nil, fmt.Errorf("the client needs a second connection to %s", addr)
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}}
	f.t.Cleanup(client.CloseIdleConnections)
	return client
}

// echoCall is a full-duplex request. It is a gRPC call so that it shares its upstream connection.
type echoCall struct {
	input     *io.PipeWriter
	output    *bufio.Reader
	lineCount int
}

func (f *handoverFixture) startCall(client *http.Transport) (*echoCall, error) {
	body, input := io.Pipe()
	ctx, cancel := context.WithTimeout(f.t.Context(), handoverTestTimeout)
	f.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+f.listener.Addr().String(), body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/grpc")
	go input.Write(formatEchoMessage(0))       //nolint:errcheck // RoundTrip reports the error
	response, err := client.RoundTrip(request) //nolint:bodyclose // finish reads to the end, or ctx is cancelled
	if err != nil {
		return nil, err
	}
	call := &echoCall{input: input, output: bufio.NewReader(response.Body)}
	return call, call.readEcho()
}

// formatEchoMessage returns a gRPC message whose only newline is its last byte.
func formatEchoMessage(number int) []byte {
	return fmt.Appendf([]byte{0, 0, 0, 0, 8}, "%07d\n", number)
}

func (c *echoCall) readEcho() error {
	line, err := c.output.ReadBytes('\n')
	if expected := formatEchoMessage(c.lineCount); err == nil && !bytes.Equal(line, expected) {
		err = fmt.Errorf("received %q, expected %q", line, expected)
	}
	c.lineCount++
	return err
}

func (c *echoCall) checkEcho() error {
	if _, err := c.input.Write(formatEchoMessage(c.lineCount)); err != nil {
		return err
	}
	return c.readEcho()
}

func (c *echoCall) finish() error {
	c.input.Close()
	rest, err := io.ReadAll(c.output)
	if len(rest) > 0 {
		return fmt.Errorf("received %q after the last message", rest)
	}
	return err
}

// startCalls opens callsPerClient calls on each of clientCount new connections. The calls of one
// connection are not consecutive, so they may use different upstream connections.
func (f *handoverFixture) startCalls(clientCount, callsPerClient int) (clients []*http.Transport, calls []*echoCall) {
	for range clientCount {
		clients = append(clients, f.newClient())
	}
	for index := range clientCount * callsPerClient {
		call, err := f.startCall(clients[index%clientCount])
		expect.NoError(f.t, err)
		calls = append(calls, call)
	}
	return clients, calls
}

// sendShortCalls keeps each client busy until the result is called.
func (f *handoverFixture) sendShortCalls(clients []*http.Transport) (stop func()) {
	var isStopped atomic.Bool
	var senders sync.WaitGroup
	for _, client := range clients {
		senders.Go(func() {
			for !isStopped.Load() {
				call, err := f.startCall(client)
				if err == nil {
					err = call.finish()
				}
				if err != nil {
					f.t.Errorf("short call: %v", err)
					return
				}
			}
		})
	}
	stop = func() {
		isStopped.Store(true)
		senders.Wait()
	}
	f.t.Cleanup(stop)
	return stop
}

func expectEchoes(t *testing.T, calls []*echoCall) {
	t.Helper()
	for _, call := range calls {
		expect.NoError(t, call.checkEcho())
	}
}

func newTransferQueue() chan *Transfer { return make(chan *Transfer, 4*transferSlotCount) }

func TestHandover_GroupHasOnlyLinkedClients(t *testing.T) {
	for name, test := range map[string]struct{ callsPerClient, expectedClientCount int }{
		"one upstream connection for each client": {1, 120},
		"a group that exceeds the transfer slots": {2, 300},
	} {
		t.Run(name, func(t *testing.T) {
			f := newHandoverFixture(t)
			_, calls := f.startCalls(300, test.callsPerClient)
			expect.Equal(t, "clients in the largest group", f.moveAll(f.startGeneration(), newTransferQueue()), test.expectedClientCount)
			expectEchoes(t, calls)
		})
	}
}

func TestHandover_InterruptedSuspensionLosesNothing(t *testing.T) {
	f := newHandoverFixture(t)
	clients, calls := f.startCalls(8, 2)
	stop := f.sendShortCalls(clients[:4])
	for range 20 {
		previous, transfers := f.startGeneration(), newTransferQueue()
		// A connection is rolled back at most twice, which is less than maxRefusalCount.
		for range 2 {
			previous.StartHandover(func(transfer *Transfer) { transfers <- transfer })
			time.Sleep(rand.N(500 * time.Microsecond)) // selects the step at which the suspension is interrupted
			previous.StopHandover()
			for pendingCount := len(transfers); pendingCount > 0; pendingCount-- {
				(<-transfers).Rollback()
			}
		}
		f.moveAll(previous, transfers)
		expectEchoes(t, calls)
	}
	stop()
	for _, call := range calls {
		expect.NoError(t, call.finish())
	}
}

func TestImportGroup_FailureLeavesConnectionsIntact(t *testing.T) {
	for name, corrupt := range map[string]func(*handover.Group){
		"descriptor index":        func(g *handover.Group) { g.Clients[2].Socket = 1000 },
		"client stream index":     func(g *handover.Group) { g.Clients[2].Streams[1].Index = 1000 },
		"stream without a task":   func(g *handover.Group) { g.Clients[2].Streams = g.Clients[2].Streams[:1] },
		"missing client":          func(g *handover.Group) { g.Clients = g.Clients[:2] },
		"missing upstream":        func(g *handover.Group) { g.SharedConns = nil },
		"upstream without socket": func(g *handover.Group) { g.SharedConns[0].Transport.Socket = 0 },
	} {
		t.Run(name, func(t *testing.T) {
			f := newHandoverFixture(t)
			_, calls := f.startCalls(3, 2)
			previous, transfers := f.startGeneration(), newTransferQueue()
			previous.StartHandover(func(transfer *Transfer) { transfers <- transfer })
			transfer := <-transfers
			group, fds := f.copyTransfer(transfer)
			corrupt(group)
			expect.NotEqual(t, "the error of ImportGroup", f.server.ImportGroup(group, fds), nil)
			expect.Equal(t, "the receiver's statistics", f.server.Stats(), Stats{})

			transfer.Rollback()
			expect.DeepEqual(t, "reasons", previous.CountConnsByReason(), map[handover.Reason]int{handover.ReasonRefused: 3})
			expectEchoes(t, calls)
			f.moveAll(previous, transfers)
			expectEchoes(t, calls)
		})
	}
}

func TestRollback_ClosesConnectionOnlyAfterRepeatedRefusals(t *testing.T) {
	f := newHandoverFixture(t)
	_, calls := f.startCalls(1, 1)
	previous, transfers := f.startGeneration(), newTransferQueue()
	for refusalCount := 1; refusalCount <= maxRefusalCount; refusalCount++ {
		previous.StartHandover(func(transfer *Transfer) { transfers <- transfer })
		(<-transfers).Rollback()
		expectEchoes(t, calls)
		conns := slices.Collect(previous.allConns())
		expect.Len(t, "connections", conns, 1)
		expect.Equal(t, "whether GOAWAY has begun", conns[0].http2.IsShuttingDown(), refusalCount == maxRefusalCount)
	}
	f.moveAll(previous, transfers)
	expectEchoes(t, calls)
}

func TestGroupSet_ResumesGroupThatDoesNotStop(t *testing.T) {
	var groups groupSet
	groups.init(new(socket.Waiter))
	c, startTime := &clientConn{waiter: new(socket.Waiter)}, time.Now()
	expect.True(t, "tryJoin", groups.tryJoin(c))
	_, deadline := groups.takeSuspended(startTime)
	expect.Equal(t, "the timeout", deadline.Sub(startTime), suspensionTimeout)

	groups.takeSuspended(deadline.Add(-1))
	expect.Equal(t, "free slots before the deadline", groups.getFreeSlotCount(), transferSlotCount-1)
	suspended, _ := groups.takeSuspended(deadline)
	expect.Len(t, "suspended groups", suspended, 0)
	expect.Equal(t, "free slots after the deadline", groups.getFreeSlotCount(), transferSlotCount)
	expect.Equal(t, "the delay", c.exportDelay.Load().retryAt.Sub(deadline), suspensionRetryDelay)
	expect.False(t, "recordSuspendedConn for a task that stops late", groups.recordSuspendedConn(c))
}
