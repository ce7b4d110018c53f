package install

import (
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

const (
	configFile    = "/etc/ebbgate/ebbgate.yaml"
	accessLogFile = "/var/log/ebbgate/access.log"
	siteURL       = "http://127.0.0.1:80"
)

// siteConfig uses the features that the unit's sandbox must allow: privileged ports, the state, log
// and runtime directories, a certificate from the local CA, and an upstream.
const siteConfig = `
state_dir: /var/lib/ebbgate
log: {access: ` + accessLogFile + `}
admin: {socket: /run/ebbgate/admin.sock}
listeners: [{address: ":80"}, {address: ":443", tls: {local: true, redirect: false}}]
limits: {head_timeout: 5m}
routes: [{pool: app}]
pools: {app: {upstreams: [127.0.0.1:3000]}}
`

// installPackage installs version with dpkg, and keeps an edited config file. It skips the dependency check, because the
// dependencies are present but are not in the machine's dpkg database.
func (m *machine) installPackage(version string) string {
	m.t.Helper()
	return m.runScript("dpkg --force-depends --force-confold --install /packages/" + version + "/*.deb")
}

func (m *machine) expectServing(version string) {
	m.t.Helper()
	expect.Contains(m.t, m.runScript("ebbgate status"), "ebbgate "+version+", pid")
}

func (m *machine) getSupervisorPID() string { return m.getProperty("MainPID") }

func TestDebianPackage_InstallToPurge(t *testing.T) {
	t.Parallel()
	testenv.RequireCommit(t, "HEAD")
	for _, program := range []string{"dpkg-deb", "deb-systemd-helper", "systemd-sysusers", "nsenter", "curl", "wrk", "needrestart"} {
		testenv.RequireProgram(t, program)
	}
	cgroup, packages := createCgroup(t), testenv.TempDir(t)
	for _, version := range []string{"1.0.0-rc.1", "1.0.0"} {
		dir := filepath.Join(packages, version)
		runProgram(t, repositoryRoot, []string{"VERSION=" + version}, "packaging/release", "--quick", dir)
		runProgram(t, dir, nil, "sha256sum", "--check", "SHA256SUMS")
	}
	runProgram(t, packages, nil, "cp", "-r", "/etc/needrestart", ".")
	m := bootMachine(t, cgroup, packages)
	for _, setting := range testenv.ListMatrixSettings() {
		m.runScript("systemctl set-environment " + setting)
	}

	for _, step := range []func(*machine){
		testInstallListensOnLoopback,
		testSandboxPermitsIOUring,
		testReloadAppliesEditedConfig,
		testFailedUpgradeKeepsOldVersion,
		testUpgradeFailsNoRequest,
		testLogrotateReopensLog,
		testNeedrestartDefersRestart,
		testRequestSurvivesSupervisorCrash,
		testStopWithAbortsDoesNotRestart,
		testSocketUnitQueuesDuringRestart,
		testSocketPerAddressFamily,
		testRemoveKeepsConfigAndDrains,
		testPurgeRemovesAllFiles,
	} {
		step(m)
	}
}

func testInstallListensOnLoopback(m *machine) {
	m.installPackage("1.0.0-rc.1")
	m.expectServing("1.0.0-rc.1")
	expect.Contains(m.t, m.runScript("ebbgate status"), "on 127.0.0.1:9900\n")
	expect.Contains(m.t, m.runScript("curl --silent --fail http://127.0.0.1:9900"), "ebbgate is running")
	expect.Equal(m.t, "the service's user", m.runScript("stat --format %U /proc/"+m.getSupervisorPID()), "ebbgate")
	expect.Equal(m.t, "the units", m.runScript("systemctl is-enabled ebbgate.service ebbgate.socket"), "enabled\ndisabled")
	expect.Equal(m.t, "a completion", m.runScript(`bash -c '. /usr/share/bash-completion/completions/ebbgate
		COMP_WORDS=(ebbgate undr) COMP_CWORD=1; _ebbgate ebbgate; echo $COMPREPLY'`), "undrain")
}

func testReloadAppliesEditedConfig(m *machine) {
	m.startScript("exec /packages/1.0.0/*_linux_* demo-upstream --listen 127.0.0.1:3000 --name app")
	m.runScript("echo '" + siteConfig + "' >" + configFile + "; ebbgate check; systemctl reload ebbgate")
	expect.Contains(m.t, m.runScript("curl --silent --fail --cacert /var/lib/ebbgate/local-ca.pem https://127.0.0.1"), `"upstream":"app"`)
	m.runScript("ebbgate drain 127.0.0.1:3001 --force --reason 'a new disk'")
}

func testFailedUpgradeKeepsOldVersion(m *machine) {
	m.runScript("echo 'colour: blue' >>" + configFile)
	m.runUnderLoad(siteURL, func() {
		expect.Contains(m.t, m.installPackage("1.0.0"), "the old version is still serving", "colour: unknown key", "systemctl reload ebbgate")
	})
	m.expectServing("1.0.0-rc.1")
	m.runScript("sed -i /colour/d " + configFile)
}

func testUpgradeFailsNoRequest(m *machine) {
	supervisorPID := m.getSupervisorPID()
	m.runUnderLoad(siteURL, func() { m.installPackage("1.0.0") })
	m.expectServing("1.0.0")
	expect.Equal(m.t, "the supervisor's PID", m.getSupervisorPID(), supervisorPID)
	expect.Equal(m.t, "the supervisor's binary", m.runScript("readlink /proc/"+supervisorPID+"/exe"), "/usr/bin/ebbgate")

	m.runUnderLoad(siteURL, func() { expect.Contains(m.t, m.installPackage("1.0.0-rc.1"), "downgrading") }, "--header 'Connection: close'")
	m.expectServing("1.0.0-rc.1")
}

func testLogrotateReopensLog(m *machine) {
	m.runScript("mv " + accessLogFile + " " + accessLogFile + ".1; sed '1,/postrotate/d; /endscript/,$d' /etc/logrotate.d/ebbgate | sh -e")
	m.waitUntilScriptSucceeds("curl --silent " + siteURL + "/rotated && grep /rotated " + accessLogFile)
}

func testSocketUnitQueuesDuringRestart(m *machine) {
	m.runScript("systemctl stop ebbgate; systemctl enable --now ebbgate.socket")
	expect.Equal(m.t, "the unit's result", m.getProperty("Result"), "success")
	m.runScript("curl --silent --fail " + siteURL) // socket activation starts the service
	m.runUnderLoad(siteURL, func() { m.runScript("systemctl restart ebbgate") })
}

func testRemoveKeepsConfigAndDrains(m *machine) {
	m.runScript("dpkg --remove ebbgate")
	const curlConnectFailed = 7
	m.startScript("curl --silent " + siteURL).ExpectExit(curlConnectFailed)

	m.installPackage("1.0.0")
	m.expectServing("1.0.0")
	expect.Contains(m.t, m.runScript("ebbgate status"), "127.0.0.1:3000", "a new disk")
	m.runScript("systemctl is-active ebbgate.socket")
}

func testPurgeRemovesAllFiles(m *machine) {
	m.runScript("dpkg --purge ebbgate")
	expect.Equal(m.t, "the remaining files", m.runScript("find /etc /run/ebbgate* /var /usr/bin /usr/lib/systemd /usr/share/doc -name '*ebbgate*' 2>/dev/null || true"), "")
}
