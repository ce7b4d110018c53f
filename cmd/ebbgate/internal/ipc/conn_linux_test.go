package ipc

import (
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

// dropCapabilities makes the calling goroutine's thread unprivileged. The thread exits with the goroutine.
func dropCapabilities(t *testing.T) {
	runtime.LockOSThread()
	var noCapabilities [2]unix.CapUserData
	expect.NoError(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &noCapabilities[0]))
}

func TestSend_WaitsUntilFewerDescriptorsAreInFlight(t *testing.T) {
	dropCapabilities(t)  // the limit does not apply to a privileged thread
	const fdLimit = 4096 // large, because the descriptors of other test processes count too
	var original syscall.Rlimit
	expect.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &original))
	expect.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: min(fdLimit, original.Cur), Max: original.Max}))
	defer func() { expect.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &original)) }()

	unread, other := newSocketPair(t)
	for range fdLimit/maxFDsPerFrame + 1 {
		// The error is ignored, because the last write may already exceed the limit.
		_, _, _ = other.WriteMsgUnix([]byte{0}, unix.UnixRights(slices.Repeat([]int{unix.Stderr}, maxFDsPerFrame)...), nil)
	}
	_, remote := newSocketPair(t)
	time.AfterFunc(5*inFlightLimitRetryInterval, func() { unread.Close() })
	expect.NoError(t, (&LeaderConn{UnixConn: remote}).Send(LeaderMessage{}, unix.Stderr))
}
