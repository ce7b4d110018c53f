package install

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// A machine is a container with systemd as PID 1 and its own file system and network.
type machine struct {
	t       *testing.T
	systemd *testenv.Process
}

// bootMachine starts a machine in which packageDirectory is mounted at /packages.
func bootMachine(t *testing.T, cgroup *os.File, packageDirectory string) *machine {
	systemd := testenv.Spawn(t, exec.Command("unshare", "--cgroup", "testdata/boot", testenv.TempDir(t), packageDirectory),
		testenv.WithAttributes(syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
			UseCgroupFD: true,
			CgroupFD:    int(cgroup.Fd()),
			Setsid:      true,
		}))
	m := &machine{t, systemd}
	// Until the boot script execs systemd, a command would run on the host's root file system.
	testenv.WaitUntil(t, "the machine to switch its root file system", func() bool {
		environment, _ := os.ReadFile("/proc/" + strconv.Itoa(systemd.PID()) + "/environ")
		return string(environment) == "container=test\x00"
	})
	m.waitUntilScriptSucceeds("systemctl is-active multi-user.target && systemctl start systemd-journald")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.startScript("journalctl --no-pager --lines 60").WaitForExit().Stdout)
		}
	})
	return m
}

// createCgroup returns a control group below the test's own, for systemd to manage.
func createCgroup(t *testing.T) *os.File {
	mounts, _ := exec.Command(testenv.RequireProgram(t, "findmnt"), "--first-only", "--noheadings", "--types=cgroup2", "--output=TARGET").Output()
	if os.Geteuid() != 0 || len(mounts) == 0 {
		testenv.SkipOutsideCI(t, "needs root and cgroup2, to run systemd")
	}
	groups, err := os.ReadFile("/proc/self/cgroup")
	expect.NoError(t, err)
	_, ownPath, _ := strings.Cut("\n"+string(groups), "\n0::")
	path, err := os.MkdirTemp(filepath.Join(strings.TrimSpace(string(mounts)), strings.TrimSpace(ownPath)), "ebbgate-test-")
	if err != nil {
		testenv.SkipOutsideCI(t, "needs a control group, to run systemd: "+err.Error())
	}
	t.Cleanup(func() { testenv.WaitUntil(t, "the control group to empty", func() bool { return removeCgroup(path) }) })
	group, err := os.Open(path)
	expect.NoError(t, err)
	t.Cleanup(func() { group.Close() })
	return group
}

// removeCgroup removes the deepest directories first. The kernel removes their files.
func removeCgroup(path string) (isRemoved bool) {
	entries, _ := os.ReadDir(path)
	for _, child := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !e.IsDir() }) {
		removeCgroup(filepath.Join(path, child.Name()))
	}
	return os.Remove(path) == nil
}

// startScript starts a shell script as root in the machine.
func (m *machine) startScript(script string) *testenv.Process {
	m.t.Helper()
	return testenv.Spawn(m.t, exec.Command("nsenter", "--all", "--target", strconv.Itoa(m.systemd.PID()),
		"env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", script))
}

// runScript runs a script that must succeed, and returns its standard output and error.
func (m *machine) runScript(script string) string {
	m.t.Helper()
	result := m.startScript(script).ExpectExit(0)
	return strings.TrimSpace(result.Stdout + result.Stderr)
}

// waitUntilScriptSucceeds repeats script until it succeeds.
func (m *machine) waitUntilScriptSucceeds(script string) {
	m.t.Helper()
	m.runScript("until { " + script + "; } >/dev/null 2>&1; do sleep 0.02; done")
}

// runUnderLoad fails the test if any request fails while action runs. wrk never retries a request, and
// reports each connection that is refused or reset.
func (m *machine) runUnderLoad(url string, action func(), flags ...string) {
	m.t.Helper()
	wrk := m.startScript("echo $$; exec wrk --threads 1 --connections 8 --duration 5m --timeout 1m " + strings.Join(flags, " ") + " " + url + "/load")
	pid := wrk.WaitForOutput()
	waitForTraffic := func() {
		m.runScript(": >" + accessLogFile)
		m.waitUntilScriptSucceeds("grep -q /load " + accessLogFile)
	}
	waitForTraffic()
	action()
	waitForTraffic()
	m.runScript("kill -INT " + pid)
	report := wrk.ExpectExit(0).Stdout
	if strings.Contains(report, "Socket errors") || strings.Contains(report, "Non-2xx") {
		m.t.Fatalf("requests failed:\n%s", report)
	}
	m.t.Log(wrk.WaitForOutput("requests in"))
}
