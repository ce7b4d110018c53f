package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// funcTask is a socket.Task that runs once.
type funcTask struct{ run, onFinish func() }

func (t funcTask) Run() time.Time {
	t.run()
	return taskDone
}

func (t funcTask) OnFinish() { t.onFinish() }

// runAsTask calls run in a task of w, and waits until it has returned.
func runAsTask(w *socket.Waiter, run func()) {
	done := make(chan struct{})
	w.Start(funcTask{run, func() { close(done) }})
	<-done
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(handoverTestTimeout); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting for %s", handoverTestTimeout, description)
		}
	}
}

// exportNewConn opens a connection, and exports it before it has sent anything. It starts a new generation.
func (f *handoverFixture) exportNewConn() (*net.TCPConn, *Transfer) {
	client, err := net.DialTCP("tcp", nil, f.listener.Addr().(*net.TCPAddr))
	expect.NoError(f.t, err)
	f.t.Cleanup(func() { client.Close() })
	expect.NoError(f.t, client.SetDeadline(time.Now().Add(handoverTestTimeout)))
	waitUntil(f.t, "the accepted connection", func() bool { return f.server.Stats().ConnectionCount > 0 })
	previous, transfers := f.startGeneration(), newTransferQueue()
	previous.StartHandover(func(transfer *Transfer) { transfers <- transfer })
	defer previous.StopHandover()
	return client, <-transfers
}

// waitUntilReadable waits for data or a reset on the only socket of transfer.
func waitUntilReadable(t *testing.T, transfer *Transfer) {
	waitUntil(t, "a readable socket", func() bool {
		readyCount, _ := unix.Poll([]unix.PollFd{{Fd: int32(transfer.FDs.List()[0]), Events: unix.POLLIN}}, 0)
		return readyCount > 0
	})
}

func TestRollback_ReadsInputBeforeCheckingDeadline(t *testing.T) {
	f := newHandoverFixture(t)
	client, transfer := f.exportNewConn()
	_, err := io.WriteString(client, "GET / HTTP/1.1\r\nHost: app\r\n\r\n")
	expect.NoError(t, err)
	waitUntilReadable(t, transfer)
	transfer.Group.Clients[0].Deadline = monotime.FromTime(time.Now()) // the deadline expires during the transfer

	// The rollback runs in a task, so the scheduler could start the connection's task without polling first.
	// This also happens in a busy process.
	runAsTask(new(socket.Waiter), transfer.Rollback)
	response, err := http.ReadResponse(bufio.NewReader(client), nil)
	expect.NoError(t, err)
	defer response.Body.Close()
	expect.Equal(t, "the status", response.StatusCode, http.StatusOK)
}

// The kernel reports a reset only once. If a write has received it, a later read returns EOF.
func TestExportGroup_KeepsResetThatWriteReceived(t *testing.T) {
	f := newHandoverFixture(t)
	client, transfer := f.exportNewConn()
	defer transfer.Commit()
	expect.NoError(t, client.SetLinger(0))
	client.Close()
	waitUntilReadable(t, transfer)

	first, err := importGroup(f.server, transfer.Group, transfer.FDs, f.server.listeners)
	expect.NoError(t, err)
	conn := first.clients[0].conn
	_, writeErr := conn.sock.Write([]byte("x"), nil)
	expect.NotEqual(t, "the error of Write", writeErr, nil)
	_, expectedErr := conn.sock.Read(make([]byte, 1))
	expect.ErrorIs(t, expectedErr, unix.ECONNRESET)

	var exported *Transfer
	exporter := new(connExporter)
	runAsTask(&exporter.waiter, func() {
		exported = exportGroup(exporter, &connGroup{members: []*groupMember{{conn: conn}}})
		exported.finishExport()
	})
	group, fds := f.copyTransfer(exported)
	exported.FDs.Close()
	second, err := importGroup(f.server, group, fds, f.server.listeners)
	expect.NoError(t, err)
	defer second.discard()
	_, err = second.clients[0].conn.sock.Read(make([]byte, 1))
	expect.ErrorIs(t, err, unix.ECONNRESET)
}

func TestHandover_StreamOpenedDuringSuspensionUsesNewConfig(t *testing.T) {
	f := newHandoverFixture(t)
	// A rejected request blocks in OnFailure, so its connection cannot finish suspending.
	isBlocked, isUnblocked := make(chan struct{}), make(chan struct{})
	unblock := sync.OnceFunc(func() { close(isUnblocked) })
	defer unblock()
	f.server.options.OnFailure = func(record *accesslog.Record) {
		x := (*exchange)(unsafe.Add(unsafe.Pointer(record), -int(unsafe.Offsetof(exchange{}.record)))) // record is a field of its exchange
		close(isBlocked)
		x.waiter.RunBlocking(func() { <-isUnblocked })
	}
	f.server.Stats() // its locks order the write before the server's first connection
	client, statuses := f.newClient(), make(chan int, 1)
	sendRequest := func(method string) (status int) {
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+f.listener.Addr().String(), nil)
		if err != nil {
			return 0
		}
		response, err := client.RoundTrip(request)
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		return response.StatusCode
	}
	expect.Equal(t, "the status under the old config", sendRequest(http.MethodGet), http.StatusOK)
	go sendRequest(http.MethodConnect)
	<-isBlocked

	newOrigin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) }))
	t.Cleanup(newOrigin.Close)
	cfg, err := config.FromFlags([]string{f.listener.Addr().String()}, []string{newOrigin.URL})
	expect.NoError(t, err)
	f.cfg = cfg
	previous, transfers := f.startGeneration(), newTransferQueue()

	// The exporter's task starts last, so that suspensionTimeout cannot resume the group.
	exporter := &connExporter{server: previous, enqueue: func(transfer *Transfer) { transfers <- transfer }}
	exporter.groups.init(&exporter.waiter)
	previous.hasStartedHandover.Store(true)
	previous.exporter.Store(exporter)
	defer previous.StopHandover()
	waitForGroup := func(description string, condition func(*connGroup) bool) {
		waitUntil(t, description, func() bool {
			exporter.groups.mu.Lock()
			defer exporter.groups.mu.Unlock()
			for group := range exporter.groups.groups {
				return condition(group)
			}
			return false
		})
	}
	exporter.wakeConns()
	waitForGroup("a group", func(*connGroup) bool { return true })
	go func() { statuses <- sendRequest(http.MethodGet) }()
	waitForGroup("a suspended stream", func(g *connGroup) bool { return len(g.members[0].streams) == 1 })
	unblock()
	waitForGroup("a suspended group", (*connGroup).isSuspended)
	exporter.waiter.Start(exporter)

	transfer := <-transfers
	expect.NoError(t, f.server.ImportGroup(f.copyTransfer(transfer)))
	transfer.Commit()
	expect.Equal(t, "the status under the new config", <-statuses, http.StatusAccepted)
}
