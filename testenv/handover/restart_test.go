//go:build linux

package handover

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// crashServingGeneration kills the serving generation while a connection is in its listen backlog, and
// returns the name of the upstream that serves that connection.
func (f *handoverFixture) crashServingGeneration() string {
	f.T.Helper()
	pid := f.GetServingPID()
	expect.NoError(f.T, syscall.Kill(pid, syscall.SIGSTOP))
	testenv.WaitUntil(f.T, "every thread to stop", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		for _, thread := range threads {
			if status, _ := os.ReadFile(thread); !strings.Contains(string(status), "State:\tT") {
				return false
			}
		}
		return true
	})
	client, startTime := f.Dial(), time.Now()
	defer client.Close()
	expect.NoError(f.T, syscall.Kill(pid, syscall.SIGKILL))
	_, upstream := sendPost(f.T, client)
	f.T.Logf("a client waited %v for the restart", time.Since(startTime).Round(time.Millisecond))
	return upstream
}

func TestRestart_ReusesBinaryAndConfigAndRefusesNoConnection(t *testing.T) {
	f, a, b := installFixture(t), testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b")
	binary := f.installCopy(testenv.BuildBinary(t))
	f.startWithConfig(testenv.FormatAppPool(a.Addr, b.Addr))
	f.MustRun("drain", a.Addr)
	f.callUpgrade()
	expect.NoError(t, os.Remove(binary))
	f.SwapBinary(testenv.WriteScript(t, "exit 1"))
	f.StartCommand("upgrade").ExpectExit(1)
	f.WriteConfig("pools: [")

	crashesDone, dialResult := make(chan struct{}), make(chan error, 1)
	go func() { dialResult <- dialUntilRefused(f.Addr, crashesDone) }()
	expect.Equal(t, "the upstream", f.crashServingGeneration(), "b")
	expect.Equal(t, "the upstream", f.crashServingGeneration(), "b")
	close(crashesDone)
	expect.NoError(t, <-dialResult)

	if status := f.GetStatus(); status.Generation != 4 || status.PID != f.PID() || !status.Binary.Changed || !status.Config.Changed {
		t.Fatalf("status is %+v", status)
	}
	expect.Equal(t, "the generation's process name", readProcFile(t, f.GetServingPID(), "comm"), "ebbgate")
	f.Configure(testenv.FormatAppPool(a.Addr, b.Addr))
	expect.Contains(t, f.MustRun("events").Stdout, "restarted, because generation 3")
	f.SwapBinary(testenv.BuildBinary(t))
	expect.Equal(t, "the next generation", f.callUpgrade().Generation, 5)
}

// dialUntilRefused connects repeatedly until done is closed, and returns the first ECONNREFUSED.
func dialUntilRefused(addr string, done <-chan struct{}) error {
	for {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
		select {
		case <-done:
			return nil
		case <-time.After(time.Millisecond):
		}
	}
}

// A connection stays in generation 1 until its TLS handshake ends.
func TestRestart_ReceivesConnectionsFromLingeringGeneration(t *testing.T) {
	f := installFixture(t)
	origin := f.startWithOrigin("limits: {head_timeout: 1m}")
	config := f.CA.NewClientConfig("app")
	config.VerifyConnection = func(tls.ConnectionState) error {
		killProcess(t, f.callUpgrade().PID)
		f.WaitForLog(`"serving"`, `"generation":3`)
		return nil
	}
	client := testenv.DialTLS(t, f.TLSAddr, config)
	f.WaitForOneGeneration()
	expectConnectionReusable(t, client, origin)
}

func TestRestart_StopsAfterThirdCrashInAMinute(t *testing.T) {
	f := installFixture(t)
	slowRequest := f.startWithImmovableRequest("")
	client := slowRequest.Client
	f.callUpgrade()
	for range 3 {
		killProcess(t, f.GetServingPID())
	}
	f.WaitForLog("stopping", "3 crashes in a minute")
	testenv.WaitUntil(t, "the listener to close", func() bool { return !fixture.IsListening(f.Addr) })
	slowRequest.Respond(200, "")
	client.ExpectStatus(200)
	client.Close()
	expect.Contains(t, f.ExpectExit(1).Stderr, "ebbgate: generation 4")
}

func TestRestart_ReportsFailure(t *testing.T) {
	f := installFixture(t)
	f.startWithOrigin("")
	expect.NoError(t, os.Remove(f.Certificate.KeyPath))
	killProcess(t, f.GetServingPID())
	_, errorMessage, _ := strings.Cut(f.ExpectExit(1).Stderr, "\nebbgate: ")
	expect.Contains(t, errorMessage, "could not start", f.Certificate.KeyPath)
}

func TestRestart_RejectsSuccessorOfCrashedGeneration(t *testing.T) {
	f := installFixture(t)
	f.startWithConfig(testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr))
	barrier := f.InstallStartBarrier()
	f.Signal(syscall.SIGHUP)
	barrier.WaitForSuccessor()
	f.crashServingGeneration()
	barrier.Release()
	f.WaitForLog("no longer expects this generation")
	expect.Equal(t, "the next generation", f.callUpgrade().Generation, 3)
}

// Every epoll set that contains a listener is woken for each new connection.
func TestListener_IsWatchedByOnePoller(t *testing.T) {
	f := installFixture(t)
	f.startWithOrigin("")
	f.handOverTwice()
	var inode uint64
	for line := range strings.Lines(readProcFile(t, f.PID(), "net/tcp")) {
		if fields := strings.Fields(line); fields[3] == "0A" && strings.HasSuffix(fields[1], fmt.Sprintf(":%04X", netip.MustParseAddrPort(f.Addr).Port())) { // 0A is LISTEN
			inode, _ = strconv.ParseUint(fields[9], 10, 64)
		}
	}
	watcherCount := 0
	for _, pid := range []int{f.PID(), f.GetServingPID()} {
		infos, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
		for _, path := range infos {
			info, _ := os.ReadFile(path)
			watcherCount += strings.Count(string(info), fmt.Sprintf(" ino:%x ", inode))
		}
	}
	expect.Equal(t, "the count of epoll sets with the listener", watcherCount, 1)
}
