// Package testenv runs the real ebbgate binary in tests, with scripted clients
// and upstreams:
//
//	origin := testenv.NewOrigin(t)
//	gateway := testenv.Start(t, testenv.FormatAppPool(origin.Addr))
//	client := gateway.Dial()
//
//	client.Send("GET /report HTTP/1.1\r\nHost: app\r\n\r\n")
//	request := origin.WaitForRequest()
//	gateway.Upgrade()
//	request.FinishResponse("HTTP/1.1 204 No Content\r\n\r\n")
//	client.ExpectStatus(204)
//
// Each process, port and directory belongs to one test and is released when that
// test ends, so tests may run in parallel. All traffic is on loopback. Every wait
// is for a condition, and fails the test after [DefaultTimeout]. A failed test
// prints the logs of its processes. The scripted peers share no code with the
// gateway's HTTP parser.
//
// testenv/expect has the assertions, and testenv/fixture has the set-up that
// needs the admin API.
package testenv

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/subprocess"
)

// DefaultTimeout limits every wait. A long value does not slow the tests, because only a failing test
// reaches it.
const DefaultTimeout = 20 * time.Second

// StreamAllRequests is the config for a test that sends part of a request body, and expects the
// upstream to receive that part.
const StreamAllRequests = "pool_defaults: {buffer_requests: never}"

// WaitUntil polls condition until it returns true. After [DefaultTimeout], it fails the test with
// "timed out waiting for" and description.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(DefaultTimeout); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", description)
		}
	}
}

// RequireProgram returns the path of an external program. If the program is missing, or older than its
// entry in versionRequirements, it calls [SkipOutsideCI].
func RequireProgram(t testing.TB, program string) string {
	t.Helper()
	return RequireVersion(t, program, versionRequirements[filepath.Base(program)].minimum)
}

// SkipOutsideCI skips a test whose prerequisite is missing. In CI, which must run every test, it fails
// the test instead. reason completes the phrase "the test", as in "needs root".
func SkipOutsideCI(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("the test %s; .ci/run must provide that", reason)
	}
	t.Skip(reason)
}

// RequireIOUring skips the test if io_uring is unavailable. Unlike [SkipOutsideCI], it also skips in
// CI, because .ci/run cannot change the kernel or the seccomp filter of its machine.
func RequireIOUring(t testing.TB) {
	t.Helper()
	if err := CheckIOUring(); err != nil {
		t.Skip("needs io_uring: ", err)
	}
}

// ReserveAddr returns a loopback address that no other test can use. Connections to it are refused
// while the test is not listening on it.
func ReserveAddr(t testing.TB) string {
	t.Helper()
	port, err := subprocess.ReservePort()
	failOnError(t, err)
	t.Cleanup(port.Release)
	return port.Addr()
}

// TempDir is like t.TempDir, but its path is short enough to contain a Unix socket.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := subprocess.MakeTempDir()
	failOnError(t, err)
	t.Cleanup(func() { failOnError(t, dir.Close()) })
	return dir.Path
}

func failOnError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
