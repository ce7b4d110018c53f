package deploys_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/drain/journal"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

// A restartStub is a restart command for "ebbgate roll". Each run blocks until the test gives it an
// exit code.
type restartStub struct {
	*deployFixture
	dir, path string
}

func (f *deployFixture) newRestartStub() restartStub {
	dir := testenv.TempDir(f.T)
	return restartStub{f, dir, testenv.WriteScript(f.T, fmt.Sprintf(
		`cd %s; echo "$@" >new.$$; mv new.$$ request.$$; until [ -e code.$$ ]; do sleep 0.01; done; exit $(cat code.$$)`, dir))}
}

// waitForRestart waits for a run of the stub, and abruptly stops the app whose port is in the stub's
// arguments. It returns that app and a function that makes the stub exit.
func (r restartStub) waitForRestart() (_ *fixture.App, exit func(code int)) {
	var requestPaths []string
	testenv.WaitUntil(r.T, "a restart", func() bool {
		requestPaths, _ = filepath.Glob(filepath.Join(r.dir, "request.*"))
		return len(requestPaths) > 0
	})
	arguments := fixture.ReadFile(r.T, requestPaths[0])
	expect.NoError(r.T, os.Remove(requestPaths[0]))
	for _, a := range r.apps {
		if slices.Contains(strings.Fields(arguments), fixture.ExtractPort(a.Addr)) {
			a.Stop()
			return a, func(code int) {
				// The rename keeps the stub from reading an incomplete file.
				temporaryPath := filepath.Join(r.dir, "temporary")
				fixture.WriteFile(r.T, temporaryPath, strconv.Itoa(code))
				expect.NoError(r.T, os.Rename(temporaryPath, strings.Replace(requestPaths[0], "request.", "code.", 1)))
			}
		}
	}
	r.T.Fatalf("no app has the port in %q", arguments)
	return nil, nil
}

// restartBatch completes batchSize concurrent restarts, and calls whileStopped while those apps are
// stopped.
func (r restartStub) restartBatch(batchSize int, whileStopped func()) {
	for range batchSize {
		a, exit := r.waitForRestart()
		defer exit(0)
		defer a.ResumeListening()
	}
	whileStopped()
}

func (r restartStub) startRoll(flags ...string) *testenv.Process {
	return r.StartCommand(slices.Concat([]string{"roll", "app"}, flags, []string{"--", r.path, "{port}", "--at={host}", "{addr};"})...)
}

func TestRoll_LosesNoRequest(t *testing.T) {
	f := startFixture(t, "abcd")
	f.MustRun("drain", f.getApp("d").Addr)
	r, load := f.newRestartStub(), f.StartLoad(mixedClients...)
	roll := r.startRoll("--batch=2")
	r.restartBatch(2, func() { load.WaitForRequests(3) })
	r.restartBatch(1, f.Upgrade)
	result := roll.ExpectExit(0)
	t.Log(result.Stdout)
	expect.Contains(t, result.Stdout, f.getApp("c").Addr+" was restarted", f.getApp("d").Addr+" was skipped")
	expect.Contains(t, result.Stderr, "--at=127.0.0.1 "+f.getApp("a").Addr+";")
	f.expectNoLoss(load)
	expect.Len(t, "the list of drains (only the operator's remains)", f.GetStatus().Orders, 1)
}

func TestRoll_QueuesRequestsForSingleUpstream(t *testing.T) {
	f := startFixture(t, "a", shortHoldTimeout)
	r, load := f.newRestartStub(), f.StartLoad(mixedClients...)
	roll := r.startRoll()
	r.restartBatch(1, func() {
		f.waitForPauseQueue(6)
		f.waitForHoldTimeout()
	})
	roll.ExpectExit(0)
	f.expectNoLoss(load)
}

func TestRoll_StopsAtFailureAndResumes(t *testing.T) {
	f := startFixture(t, "ab")
	r, load := f.newRestartStub(), f.StartLoad(mixedClients...)
	for message, fail := range map[string]func(*testenv.Process, func(int)){
		"exit status 7":      func(_ *testenv.Process, exit func(int)) { exit(7) },
		"connection refused": func(_ *testenv.Process, exit func(int)) { exit(0) },
		"interrupted":        func(roll *testenv.Process, _ func(int)) { roll.Signal(syscall.SIGINT) },
	} {
		roll := r.startRoll("--health-timeout=300ms", "--json")
		_, exit := r.waitForRestart()
		fail(roll, exit)
		result := roll.ExpectExit(1)
		expect.Contains(t, result.Stderr, message, "left drained: "+f.getApp("a").Addr)
		expect.Contains(t, result.Stdout, `"left_drained":["`+f.getApp("a").Addr)
		f.WaitForState(f.getApp("a").Addr, upstream.StateDrained)
	}
	roll := r.startRoll()
	for range 2 {
		r.restartBatch(1, func() {})
	}
	roll.ExpectExit(0)
	f.expectServedBy("ab")
	f.expectNoLoss(load)
}

func TestRoll_KeepsConcurrentOperatorDrains(t *testing.T) {
	f := startFixture(t, "abc")
	r := f.newRestartStub()
	roll := r.startRoll()
	r.restartBatch(1, func() { f.MustRun("drain", f.getApp("a").Addr, f.getApp("b").Addr) })
	r.restartBatch(1, func() { f.MustRun("pause", "app") })
	result := roll.ExpectExit(0)
	expect.Contains(t, result.Stdout, f.getApp("a").Addr+" was skipped", f.getApp("b").Addr+" was skipped", f.getApp("c").Addr+" was restarted")
	status := f.GetStatus()
	expect.Len(t, "the list of drains", status.Orders, 2)
	expect.Len(t, "the list of pauses", status.Pauses, 1)
}

func TestRoll_BlocksOtherRollsAndDeploysOfItsUpstreams(t *testing.T) {
	f := installFixture(t, "")
	f.WriteConfig(testenv.FormatAppPool(f.getAddrs("c")...) + fmt.Sprintf("  shared: {upstreams: [%q]}\n  separate: {upstreams: [%q]}", f.getApp("a").Addr, f.getApp("d").Addr))
	f.Start()
	f.MustRun(f.buildDeployArgs("ab")...)
	r := f.newRestartStub()
	roll := r.startRoll()
	r.restartBatch(1, func() {
		f.Upgrade()
		for _, command := range []string{
			"roll app -- true", "deploy app " + f.getApp("c").Addr, "rollback app", "roll shared -- true", "deploy separate " + f.getApp("a").Addr,
		} {
			f.ExpectCommand(1, strings.Fields(command), `a roll of pool "app"`, "is in progress")
		}
		f.MustRun("roll", "separate", "--", "true")
	})
	r.restartBatch(1, func() {})
	roll.ExpectExit(0)
	f.ExpectCommand(4, strings.Fields("rollback app"), `still used by pool "shared"`)
}

func TestRoll_RenewsLeaseOnlyWhileRunning(t *testing.T) {
	f := startFixture(t, "ab")
	r := f.newRestartStub()
	suspendedRoll := r.startRoll()
	a, exit := r.waitForRestart()
	initialExpiry := f.readRollLeaseExpiry()
	testenv.WaitUntil(t, "the lease to be renewed", func() bool { return f.readRollLeaseExpiry().After(initialExpiry) })
	expect.Len(t, "the log lines about the roll", f.FindLogLines("a roll of app"), 1)

	// The lease expires while the first roll is suspended, and a second roll takes over the first
	// roll's drain.
	suspendedRoll.Signal(syscall.SIGSTOP)
	f.Kill()
	f.expireRollLease()
	f.Start()
	a.ResumeListening()
	secondRoll := r.startRoll()
	r.restartBatch(1, func() {
		exit(0)
		suspendedRoll.Signal(syscall.SIGCONT)
		expect.Contains(t, suspendedRoll.ExpectExit(1).Stderr, "is in progress")
		expect.Equal(t, "the restarting member's state", f.GetStatus().Pools[0].Upstreams[0].State, upstream.StateDrained)
	})
	r.restartBatch(1, func() {})
	secondRoll.ExpectExit(0)
}

func (f *deployFixture) readJournal() (path, content string) {
	path = filepath.Join(f.StateDir, journal.FileName)
	return path, fixture.ReadFile(f.T, path)
}

func (f *deployFixture) readRollLeaseExpiry() time.Time {
	_, content := f.readJournal()
	rolls := expect.DecodeJSON[struct{ Rolls []struct{ Until time.Time } }](f.T, content).Rolls
	expect.Len(f.T, "the list of roll leases", rolls, 1)
	return rolls[0].Until
}

// expireRollLease edits the journal so that the roll's lease has expired.
func (f *deployFixture) expireRollLease() {
	path, content := f.readJournal()
	content = strings.Replace(content, f.readRollLeaseExpiry().Format(time.RFC3339Nano), "2020-01-01T00:00:00Z", 1)
	content = regexp.MustCompile(`"checksum": ".*",`).ReplaceAllString(content, "")
	fixture.WriteFile(f.T, path, content)
}
