package backends

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func readProcFile(t *testing.T, pid int, name string) string {
	t.Helper()
	return fixture.ReadFile(t, fmt.Sprintf("/proc/%d/%s", pid, name))
}

// readCPUTime returns the CPU time of all threads of a process; see clock_getcpuclockid(3).
func readCPUTime(t *testing.T, pid int) time.Duration {
	t.Helper()
	var cpuTime unix.Timespec
	expect.NoError(t, unix.ClockGettime(int32(^pid<<3|2), &cpuTime))
	return time.Duration(cpuTime.Nano())
}

// waitUntilConstant waits until getValue returns the same value at both ends of an interval.
func waitUntilConstant[T comparable](t *testing.T, description string, interval time.Duration, getValue func() T) {
	t.Helper()
	testenv.WaitUntil(t, description, func() bool {
		initialValue := getValue()
		time.Sleep(interval)
		return getValue() == initialValue
	})
}

// openIdleConnections opens client and upstream connections that stay open.
func (g *gateway) openIdleConnections() {
	g.T.Helper()
	for _, client := range []*testenv.Client{g.Dial(), g.DialTLS13()} {
		client.SendRequest("GET", "/", "")
		client.ExpectStatus(200)
	}
	g.DialWebSocket("/socket").ExpectEcho("hello")
}

func TestIdleGateway_UsesNoCPU(t *testing.T) {
	t.Parallel()
	runOnEachBackend(t, func(t *testing.T, backend config.IO) {
		g := startWithSample(t, backend)
		g.openIdleConnections()
		g.upgradeTo(backend)
		g.openIdleConnections()
		pid := g.GetServingPID()
		waitUntilConstant(t, "the gateway to use no CPU time", 400*time.Millisecond, func() time.Duration {
			return readCPUTime(t, pid) + readCPUTime(t, g.PID())
		})
	})
}

// The kernel destroys a ring asynchronously, after its process has exited. A listener that the ring
// refers to would keep its port until then.
func TestKill_ReleasesPortAtOnce(t *testing.T) {
	t.Parallel()
	runOnEachBackend(t, func(t *testing.T, backend config.IO) {
		g := startWithSample(t, backend)
		for range 3 {
			g.openIdleConnections()
			pids := []int{g.PID(), g.GetServingPID()}
			g.Kill()
			testenv.WaitUntil(t, "the processes to exit", func() bool { return hasExited(pids[0]) && hasExited(pids[1]) })
			expectBindable(t, g.Addr)
			expectBindable(t, g.TLSAddr)
			g.Start()
		}
	})
}

func hasExited(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err != nil || strings.Contains(string(status), "State:\tZ") && strings.Contains(string(status), "Threads:\t1\n")
}

// expectBindable does not listen, because a child that another test is forking could inherit the
// socket and keep the port in use.
func expectBindable(t *testing.T, addr string) {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	expect.NoError(t, err)
	defer unix.Close(fd)
	expect.NoError(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	address := netip.MustParseAddrPort(addr)
	expect.NoError(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}))
}

// Only some kernel versions count a ring as locked memory, so either back end may be selected.
func TestAuto_ServesWithoutLockedMemory(t *testing.T) {
	testenv.RequireIOUring(t)
	t.Parallel()
	// A user namespace removes CAP_IPC_LOCK, which would exempt root from the limit.
	attributes := testenv.RequireNamespaces(t, 0, exec.Command("true"))
	g := installGateway(t)
	g.SwapBinary(testenv.WriteScript(t, fmt.Sprintf(`ulimit -l 0; exec %s "$@"`, testenv.BuildBinary(t))))
	g.startWithConfig(config.IOAuto, testenv.FormatAppPool(testenv.ServeSample(t, "app").Addr), testenv.WithAttributes(attributes))
	g.expectServing()
	status := g.getServingIO()
	t.Logf("%+v", status)
	if status.Backend == "epoll" {
		expect.Contains(t, status.Reason, "the locked-memory limit is 0 KiB")
	}
}
