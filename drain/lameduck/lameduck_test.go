package lameduck

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// fixture runs a Duck's server on in-memory connections, in virtual time. A request's path is the
// duration of its handler, such as /9s. With the prefix /hijack, the handler also hijacks the
// connection.
type fixture struct {
	Duck
	t      *testing.T
	dials  chan net.Conn
	closed chan struct{}
	once   sync.Once

	startShutdown func()
	result        chan error
}

func runWithFixture(t *testing.T, script func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, dials: make(chan net.Conn), closed: make(chan struct{}), result: make(chan error, 1)}
		ctx, cancel := context.WithCancel(t.Context())
		f.startShutdown = func() { cancel(); synctest.Wait() }
		go func() { f.result <- f.Serve(ctx, &http.Server{Handler: f}, f) }()
		script(t, f)
		time.Sleep(time.Hour) // lets aborted handlers and jobs return
	})
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	durationText, hijack := strings.CutPrefix(r.URL.Path[1:], "hijack/")
	if hijack {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
	}
	duration, _ := time.ParseDuration(durationText)
	time.Sleep(duration)
}

func (f *fixture) Accept() (net.Conn, error) {
	select {
	case conn := <-f.dials:
		return conn, nil
	case <-f.closed:
		return nil, net.ErrClosed
	}
}

func (f *fixture) Addr() net.Addr { return &net.TCPAddr{} }

func (f *fixture) Close() error {
	f.once.Do(func() { close(f.closed) })
	return nil
}

func (f *fixture) isListening() bool { return f.Stopping().Err() == nil }

func (f *fixture) dial() net.Conn {
	client, server := net.Pipe()
	f.dials <- server
	f.t.Cleanup(func() { client.Close() })
	return client
}

func (f *fixture) send(conn net.Conn, path, headers string) net.Conn {
	f.t.Helper()
	if _, err := io.WriteString(conn, "POST "+path+" HTTP/1.1\r\nHost: app\r\n"+headers+"\r\n"); err != nil {
		f.t.Fatal(err)
	}
	synctest.Wait()
	return conn
}

func (f *fixture) expectResponse(conn net.Conn, isDraining bool) {
	f.t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		f.t.Fatal(err)
	}
	response.Body.Close()
	if response.StatusCode != http.StatusOK || (response.Header.Get(Header) != "") != isDraining || response.Close != isDraining {
		f.t.Fatalf("response is %+v, expected 200 with drain headers = %v", response, isDraining)
	}
}

// expectExit waits for Serve to return, and checks that this takes expectedDelay, or at most 50 ms
// longer.
func (f *fixture) expectExit(expectedDelay time.Duration) error {
	f.t.Helper()
	start := time.Now()
	err := <-f.result
	if elapsed := time.Since(start); elapsed < expectedDelay || elapsed > expectedDelay+50*time.Millisecond {
		f.t.Errorf("Serve returned after %v, expected %v", elapsed, expectedDelay)
	}
	return err
}

func (f *fixture) expectCleanExit(expectedDelay time.Duration) {
	f.t.Helper()
	if err := f.expectExit(expectedDelay); err != nil {
		f.t.Error(err)
	}
}

func TestServe_IdleServerExitsImmediately(t *testing.T) {
	runWithFixture(t, func(_ *testing.T, f *fixture) {
		f.expectResponse(f.send(f.dial(), "/0s", ""), false)
		time.Sleep(time.Minute)
		f.startShutdown()
		f.expectCleanExit(0)
	})
}

func TestServe_ListensUntilQuietPeriod(t *testing.T) {
	runWithFixture(t, func(_ *testing.T, f *fixture) {
		f.expectResponse(f.send(f.dial(), "/0s", ""), false)
		f.startShutdown()
		for range 8 {
			time.Sleep(quietPeriod - time.Millisecond)
			f.expectResponse(f.send(f.dial(), "/0s", ""), true)
		}
		time.Sleep(quietPeriod / 2)
		f.expectResponse(f.send(f.dial(), "/0s", "User-Agent: "+healthCheckUserAgent+"\r\n"), true) // a health check does not count as traffic
		f.expectCleanExit(quietPeriod / 2)
	})
}

func TestServe_ListensForAtMostFifthOfTimeout(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		first := f.send(f.dial(), "/1ms", "")
		f.startShutdown()
		start := time.Now()
		f.expectResponse(first, false)
		for ; f.isListening(); synctest.Wait() {
			f.expectResponse(f.send(f.dial(), "/70ms", ""), true)
		}
		if elapsed := time.Since(start); elapsed.Round(time.Second) != DefaultTimeout/5 {
			t.Errorf("the server listened for %v, expected %v", elapsed, DefaultTimeout/5)
		}
		f.expectCleanExit(0)
	})
}

// http.Server.Shutdown alone would close these connections.
func TestServe_ServesOpenConnsAfterListenerCloses(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		usedConn, unusedConn, idleConn := f.dial(), f.dial(), f.dial()
		f.expectResponse(f.send(usedConn, "/0s", ""), false)
		f.expectResponse(f.send(idleConn, "/0s", ""), false)
		f.startShutdown()
		time.Sleep(time.Second)
		if f.isListening() {
			t.Fatal("the server is still listening 1s after the shutdown began")
		}
		f.expectResponse(f.send(usedConn, "/0s", ""), true)
		f.expectResponse(f.send(unusedConn, "/0s", ""), true)
		f.expectCleanExit(minIdleBeforeClose - time.Second)
	})
}

func TestServe_RunsClosersInOrderAfterWork(t *testing.T) {
	for path, jobDuration := range map[string]time.Duration{"/9s": time.Second, "/hijack/9s": time.Second, "/0s": 9 * time.Second} {
		runWithFixture(t, func(t *testing.T, f *fixture) {
			var closed []string
			errCloseFailed := errors.New("broken")
			f.OnExit("queue", func() error { closed = append(closed, "queue"); return errCloseFailed })
			f.OnExit("database", func() error { closed = append(closed, "database"); return nil })
			f.Go(func() { f.Go(func() { time.Sleep(jobDuration) }) })
			conn := f.send(f.dial(), path, "Connection: close\r\n")
			go func() { _, _ = io.Copy(io.Discard, conn) }()
			f.startShutdown()
			err := f.expectExit(9 * time.Second)
			if !errors.Is(err, errCloseFailed) || err.Error() != "closing queue: broken" || !slices.Equal(closed, []string{"queue", "database"}) {
				t.Errorf("%s: closed %q, with error %v", path, closed, err)
			}
		})
	}
}

func TestServe_TimeoutReservesTimeForClosers(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.OnExit("queue", func() error { time.Sleep(4 * time.Second); return nil })
		f.OnExit("database", func() error { time.Sleep(time.Minute); return nil })
		f.OnExit("tracer", func() error { t.Error("the tracer's closer ran before the database's returned"); return nil })
		f.Go(func() { time.Sleep(time.Minute) })
		f.send(f.dial(), "/1m", "")
		f.startShutdown()
		const expected = "work was aborted at the deadline (requests: 1, background jobs: 1)\nclosing database: context deadline exceeded"
		if err := f.expectExit(DefaultTimeout); !errors.Is(err, ErrCut) || err.Error() != expected {
			t.Errorf("error is %v, expected %s", err, expected)
		}
	})
}

func TestServe_ReturnsAcceptErrorAfterRequestsFinish(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		conn := f.send(f.dial(), "/1s", "")
		f.Close()
		f.expectResponse(conn, false)
		if err := f.expectExit(minIdleBeforeClose); !errors.Is(err, net.ErrClosed) {
			t.Errorf("error is %v, expected net.ErrClosed", err)
		}
	})
}

func TestRun_ReturnsOneIfListenFails(t *testing.T) {
	listener, err := Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if code := new(Duck).Run(&http.Server{Addr: listener.Addr().String()}); code != 1 {
		t.Errorf("exit code is %d, expected 1", code)
	}
}
