package install

import (
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// startUpload starts a request, and waits until it is in flight.
// finish completes the request and returns its status code.
func (m *machine) startUpload() (finish func() string) {
	m.t.Helper()
	m.runScript("rm -f /tmp/finish")
	curl := m.startScript(`{ echo start; until [ -e /tmp/finish ]; do sleep 0.02; done; } |
		curl --silent --header Expect: --request POST --upload-file - --output /dev/null --write-out '%{http_code}' ` + siteURL + "/upload")
	m.waitUntilScriptSucceeds(`ebbgate status --json | grep '"in_flight":1'`)
	return func() string {
		m.runScript("touch /tmp/finish")
		return curl.WaitForExit().Stdout
	}
}

func (m *machine) getProperty(name string) string {
	return m.runScript("systemctl show --value --property " + name + " ebbgate")
}

// setDropIn replaces the test's overrides of a unit.
func (m *machine) setDropIn(unit, settings string) {
	directory := "/run/systemd/system/" + unit + ".d"
	m.runScript("mkdir -p " + directory + "; echo '" + settings + "' >" + directory + "/test.conf; systemctl daemon-reload")
}

func testSandboxPermitsIOUring(m *machine) {
	restartWith := func(settings string) (status string) {
		m.setDropIn("ebbgate.service", "[Service]\nEnvironment=EBBGATE_IO=auto\n"+settings)
		return m.runScript("systemctl reset-failed; systemctl restart ebbgate; curl --silent --fail http://127.0.0.1:9900; ebbgate status")
	}
	if err := testenv.CheckIOUring(); err != nil {
		m.t.Log("cannot check that the unit permits io_uring: ", err)
	} else {
		expect.Contains(m.t, restartWith(""), "io_uring (selected automatically)")
	}
	// Without SystemCallErrorNumber, systemd's filter kills the process.
	expect.Contains(m.t, restartWith("SystemCallErrorNumber=\nSystemCallFilter=~@aio"),
		"epoll (io_uring is unavailable: the seccomp filter forbids io_uring_setup)")
	m.runScript("rm -r /run/systemd/system/ebbgate.service.d; systemctl daemon-reload; systemctl reset-failed; systemctl restart ebbgate")
}

func testNeedrestartDefersRestart(m *machine) {
	// A connection stays in its generation until its TLS handshake is complete.
	m.runScript("rm -f /tmp/finish")
	m.startScript(`bash -c 'exec 3<>/dev/tcp/127.0.0.1/443; printf "\x16\x03\x01" >&3; echo sent; until [ -e /tmp/finish ]; do sleep 0.02; done'`).WaitForOutput()
	supervisorPID, finish := m.getSupervisorPID(), m.startUpload()
	m.installPackage("1.0.0") // the generation with the handshake now runs a deleted binary
	report := m.runScript("mkdir -p /etc/needrestart; cd /packages/needrestart; cp -r needrestart.conf hook.d /etc/needrestart; needrestart -r a -l")
	expect.Equal(m.t, "the supervisor's PID", m.getSupervisorPID(), supervisorPID)
	expect.Contains(m.t, report, "Service restarts being deferred", "ebbgate.service")
	expect.Equal(m.t, "the upload's status", finish(), "200")
}

func testRequestSurvivesSupervisorCrash(m *machine) {
	supervisorPID, finish := m.getSupervisorPID(), m.startUpload()
	m.runScript("kill -KILL " + supervisorPID)
	m.waitUntilScriptSucceeds("[ $(systemctl show --value --property MainPID ebbgate) != " + supervisorPID + " ] && systemctl is-active ebbgate")
	m.runScript("curl --silent --fail " + siteURL)
	expect.Equal(m.t, "the upload's status", finish(), "200")
}

// In this test, the shutdown takes longer than TimeoutStopSec, which the supervisor must extend.
func testStopWithAbortsDoesNotRestart(m *machine) {
	m.setDropIn("ebbgate.service", "[Service]\nTimeoutStopSec=1")
	m.runScript("echo 'shutdown: {timeout: 2s}' >>" + configFile + "; systemctl reload ebbgate")
	for _, stop := range []string{"ebbgate stop || [ $? = 3 ]", "systemctl stop ebbgate"} {
		supervisorPID, finish := m.getSupervisorPID(), m.startUpload()
		m.runScript(stop)
		m.waitUntilScriptSucceeds("[ $(systemctl show --value --property MainPID ebbgate) != " + supervisorPID + " ] && ! systemctl is-active ebbgate | grep deactivating")
		expect.Equal(m.t, "the unit's state after "+stop, m.getProperty("ActiveState"), "inactive")
		finish()
		m.runScript("systemctl reset-failed; systemctl start ebbgate")
	}
	m.runScript("sed -i /^shutdown/d " + configFile + "; rm -r /run/systemd/system/ebbgate.service.d; systemctl daemon-reload")
}

func testSocketPerAddressFamily(m *machine) {
	m.setDropIn("ebbgate.socket", "[Socket]\nListenStream=\nListenStream=0.0.0.0:80\nListenStream=[::]:80\nBindIPv6Only=ipv6-only")
	m.runScript("systemctl reset-failed; systemctl stop ebbgate ebbgate.socket; systemctl start ebbgate.socket ebbgate")
	const requestBoth = "curl --silent --fail --max-time 10 " + siteURL + " && curl --silent --fail --max-time 10 'http://[::1]'"
	m.runScript(requestBoth)
	m.installPackage("1.0.0-rc.1") // both sockets pass through the supervisor's exec
	m.runScript(requestBoth)
	m.runScript("rm -r /run/systemd/system/ebbgate.socket.d; systemctl stop ebbgate ebbgate.socket; systemctl daemon-reload")
	m.runScript("systemctl reset-failed; systemctl start ebbgate.socket ebbgate")
}
