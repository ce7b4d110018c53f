package control_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

func TestCommands_ReportInvalidInput(t *testing.T) {
	t.Parallel()
	g, a, _ := startWithSpareUpstream(t)
	for _, c := range []struct {
		args    string
		code    int
		message string
	}{
		{"drian x", 2, `did you mean "drain"`},
		{"drain", 2, "<target>"},
		{"drain 8080", 2, "only a port"},
		{"drain " + a.Addr + " --timeout 30", 2, "--timeout"},
		{"drain " + a.Addr + " --timeout=-1s", 2, "timeout"},
		{"drain " + a.Addr, 1, `last ready upstream of pool "app"`},
		{"drain 127.0.0.1", 1, "last ready upstream"},
		{"drain 127.0.0.9:1", 1, "no pool has 127.0.0.9:1"},
		{"undrain 127.0.0.9:1", 1, "no pool has it"},
		{"add web " + a.Addr, 1, `no pool "web"`},
		{"add app 127.0.0.9", 2, "needs a port"},
		{"remove  " + a.Addr, 2, "the pool name is empty"},
		{"remove app 127.0.0.9:1", 1, "not a member"},
		{"status web", 1, `no pool "web"`},
		{"status --config missing.yaml", 2, "missing.yaml"},
		{"stop --admin missing.sock", 1, "no gateway is running at missing.sock"},
		{"run --config missing.yaml", 2, "missing.yaml"},
		{"run --listen 127.0.0.1:0", 2, "--upstream"},
		{"run other.yaml", 2, "--config"},
		{"run --listen " + g.Addr + " --upstream " + a.Addr, 1, "address already in use"},
		{"generation", 1, `only "ebbgate run"`},
	} {
		g.ExpectCommandError(c.code, c.message, strings.Split(c.args, " ")...)
	}
	expect.Len(t, "the list of drains", g.GetStatus().Orders, 0)
}

func TestVersion_MatchesRunningGateway(t *testing.T) {
	t.Parallel()
	g := fixture.Start(t, testenv.FormatAppPool(testenv.ReserveAddr(t)))
	version := expect.DecodeJSON[map[string]string](t, g.MustRun("version", "--json").Stdout)["version"]
	expect.Equal(t, "the gateway's version", g.GetStatus().Version, version)
	expect.Contains(t, g.MustRun("version").Stdout, "ebbgate "+version+" go1.")
}

func TestCheck_ValidatesWithoutSideEffects(t *testing.T) {
	t.Parallel()
	g := fixture.Install(t, testenv.FormatAppPool("app.invalid:80"))
	expect.Contains(t, g.MustRun("check").Stdout, "ebbgate.yaml is valid: 1 listener, 1 route, 1 pool")
	expect.Contains(t, g.MustRun("check", "--json").Stdout, `"valid":true`)
	expect.NoFile(t, g.StateDir)

	g.WriteConfig(testenv.FormatAppPool("app.invalid:80") + "shutdown: {timeout: 30}")
	result := g.ExpectCommandError(2, "ebbgate.yaml:4: shutdown.timeout", "check", "--json")
	expect.Contains(t, result.Stdout, `"valid":false`, `"line":4`, `"key":"shutdown.timeout"`)
	g.ExpectCommandError(2, "ebbgate.yaml:4: shutdown.timeout", "run")

	g.WriteConfig(testenv.FormatAppPool("app.invalid:80") + `admin: {address: "127.0.0.1:0", token_file: token}`)
	fixture.WriteFile(t, filepath.Join(g.Dir, "token"), "\n")
	g.ExpectCommandError(2, "admin.token_file", "check")
}

func TestStatus_IncludesAllGenerations(t *testing.T) {
	t.Parallel()
	g, request := startWithImmovableRequest(t, "")
	origin := request.Origin
	g.Upgrade()
	g.StartGet(origin, "/")
	expect.Contains(t, g.MustRun("drain", origin.Addr, "--force", "--no-wait", "--reason", "disk\x1b[2J").Stdout, "is draining")
	g.WriteConfig(testenv.FormatAppPool(origin.Addr) + "# edited")

	s := expect.DecodeJSON[admin.Status](t, g.MustRun("status", "app", "--json").Stdout)
	if u := s.Pools[0].Upstreams[0]; u.State != upstream.StateDraining || u.InFlight != 2 || !s.Config.Changed || s.Binary.Changed {
		t.Fatalf("status is %+v", s)
	}
	expect.Contains(t, g.MustRun("status").Stdout, "lingering", "serving", "ebbgate.yaml has changed on disk",
		"drain of "+origin.Addr, "2 in flight", `disk\x1b[2J`)
}

func TestDrain_AcceptsHostsAndMultipleTargets(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b")
	unix := testenv.ServeAt(t, testenv.NewUnixAddr(t), sampleapp.App{Name: "unix"})
	g := fixture.Start(t, testenv.FormatAppPool(a.Addr, b.Addr, unix.Addr))

	expect.Len(t, "the JSON output", expect.DecodeJSON[[]drain.Progress](t, g.MustRun("drain", a.Addr, unix.Addr, "--json").Stdout), 2)
	expectServedBy(g, "b")
	for _, r := range expect.DecodeJSON[[]drain.Readiness](t, g.MustRun("undrain", a.Addr, unix.Addr, "--json").Stdout) {
		expect.True(t, "ready", r.Ready)
	}
	g.MustRun("drain", "127.0.0.1")
	expectServedBy(g, "unix")
	g.ExpectCommandError(1, "host 127.0.0.1 is drained on all ports", "undrain", a.Addr)
	g.MustRun("undrain", "127.0.0.1")
	g.ExpectCommandError(1, "the operation for "+a.Addr+", "+b.Addr+" remains in effect", "drain", a.Addr, b.Addr, unix.Addr)
}

func TestUndrain_WaitsForHealthAcrossUpgrade(t *testing.T) {
	t.Parallel()
	g, a := startWithTwoUpstreams(t)
	g.MustRun("drain", a.Addr)
	a.Stop()
	g.ExpectCommandError(1, "is not ready after 300ms", "undrain", a.Addr, "--health-timeout", "300ms")

	command := g.StartCommand("undrain", a.Addr)
	command.WaitForLog("connection refused")
	g.Upgrade()
	expectServedBy(g, "b")
	a.ResumeListening()
	expect.Contains(t, command.ExpectExit(0).Stdout, a.Addr+" is ready in app")
	expectServedBy(g, "a", "b")
}

func TestEvents_PersistAcrossUpgradeAndIncludeOlderGenerations(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "")
	followCommand := g.StartCommand("events", "--follow", "--json")
	client := g.Dial()
	client.SendRequest(http.MethodPost, "/pay\u009b2J", "order")
	request := origin.WaitForRequest()
	g.MustRun("drain", origin.Addr, "--force", "--no-wait", "--reason", "new disk")
	g.Upgrade()
	request.Reset()
	id := client.ExpectStatus(http.StatusBadGateway).Header("X-Request-Id")
	followCommand.WaitForOutput(id)
	followCommand.WaitForOutput("completed the drain")

	for i, line := range strings.Split(strings.TrimSpace(followCommand.Stdout()), "\n") {
		expect.Equal(t, "the next event's id", expect.DecodeJSON[drain.Event](t, line).ID, uint64(i+1))
	}
	expect.Contains(t, g.MustRun("events", "--since", "1m").Stdout, `reason "new disk"`, "is draining", "generation 2 serves", `/pay\u009b2J`)
	failure := expect.DecodeJSON[drain.Event](t, g.MustRun("events", "--request", id, "--json").Stdout)
	expect.Contains(t, failure.Message, "502", "POST", origin.Addr)
	expect.Equal(t, "the events of the last nanosecond", g.MustRun("events", "--since", "1ns").Stdout, "")
}

func TestCommands_LocateTheOnlyGateway(t *testing.T) {
	t.Parallel()
	if _, err := os.Lstat("/etc/ebbgate/ebbgate.yaml"); err == nil {
		testenv.SkipOutsideCI(t, "needs a machine without /etc/ebbgate/ebbgate.yaml, which commands would use")
	}
	a, b := testenv.ServeSample(t, "a"), testenv.ServeSample(t, "b")
	g := fixture.Install(t, "")
	expect.NoError(t, os.Remove(g.ConfigPath))
	g.ExpectCommandError(1, "no gateway is running", "status")

	g.StartAsync(testenv.WithArgs("run", "--listen", g.Addr, "--upstream", a.Addr, b.Addr))
	g.WaitForLog("serving")
	g.MustRun("remove", "default", a.Addr)
	g.Upgrade()
	expectServedBy(g, "b")
	socket := expect.DecodeJSON[admin.Status](t, g.MustRun("status", "--json").Stdout).Addresses.AdminSocket

	second := g.StartCommand("run", "--listen", "127.0.0.1:0", "--upstream", a.Addr)
	second.WaitForLog("serving")
	g.ExpectCommandError(2, "--admin "+socket, "stop")
	testenv.Spawn(t, exec.Command(testenv.BuildBinary(t), "stop"), testenv.WithEnv("EBBGATE_ADMIN="+socket)).ExpectExit(0)
	g.ExpectExit(0)
	g.MustRun("stop")
	second.ExpectExit(0)
}

func TestAdminAPI_RequiresTokenOnTCP(t *testing.T) {
	t.Parallel()
	g, addr := fixture.InstallWithAdminTCP(t, testenv.FormatAppPool(testenv.ReserveAddr(t)), "first\r\n")
	tokenPath := g.AdminTokenPath()
	g.Start()
	for _, authorization := range []string{"", "Bearer", "Bearer firs", "Basic first"} {
		response := sendHTTP(addr, http.MethodPost, "/v1/stop", http.Header{"Authorization": {authorization}})
		expect.Equal(t, "the status for "+authorization, response.status, http.StatusUnauthorized)
	}
	g.ExpectCommandError(1, "token is missing or wrong", "status", "--admin", addr)
	g.MustRun("status", "--admin", "http://"+addr, "--token-file", tokenPath)

	g.WriteAdminToken("second")
	runWithFirstToken := func(command string) *testenv.Process {
		return testenv.Spawn(t, exec.Command(testenv.BuildBinary(t), command), testenv.WithEnv("EBBGATE_ADMIN="+addr, "EBBGATE_TOKEN=first"))
	}
	runWithFirstToken("upgrade").ExpectExit(0)
	runWithFirstToken("status").ExpectExit(1)
	g.MustRun("stop", "--admin", addr, "--token-file", tokenPath)
}

func TestAdminSocket_IsPrivateWithoutGroup(t *testing.T) {
	t.Parallel()
	poolConfig := testenv.FormatAppPool(testenv.ReserveAddr(t))
	g := fixture.Start(t, poolConfig)
	getMode := func() os.FileMode {
		info, err := os.Stat(g.AdminSocket())
		expect.NoError(t, err)
		return info.Mode().Perm()
	}
	expect.Equal(t, "the mode", getMode(), 0o600)
	g.WriteConfig(poolConfig + fmt.Sprintf(`admin: {group: "%d"}`, os.Getgid()))
	g.Upgrade()
	expect.Equal(t, "the mode with a group", getMode(), 0o660)
	g.WriteConfig(poolConfig)
	g.Upgrade()
	expect.Equal(t, "the mode after admin.group is removed", getMode(), 0o600)

	other := fixture.Install(t, poolConfig+fmt.Sprintf("admin: {socket: %q}", g.AdminSocket()))
	other.ExpectCommandError(1, "another process is listening", "run")
	other.WriteConfig(poolConfig + "admin: {socket: ebbgate.yaml}")
	other.ExpectCommandError(1, "is not a socket", "run")
	g.MustRun("status")
}

func TestAdminAPI_ServesGenericHTTPClients(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a"), testenv.ServeAt(t, testenv.NewUnixAddr(t), sampleapp.App{Name: "b"})
	closedAddr := testenv.ReserveAddr(t)
	g := fixture.Start(t, testenv.FormatAppPool(a.Addr))
	for _, c := range []struct {
		method, target string
		status         int
		body           string
	}{
		{"PUT", "/v1/drains/" + a.Addr, 409, "last ready upstream"},
		{"PUT", "/v1/pools/app/upstreams/" + b.Addr, 200, `"ready":true`},
		{"PUT", "/v1/drains/" + a.Addr + "?timout=5m", 400, `unknown parameter \"timout\"`},
		{"PUT", "/v1/drains/" + a.Addr + "?timeout=5", 400, "must be a duration"},
		{"PUT", "/v1/drains/", 400, "is not host:port"},
		{"GET", "/v1/drains/" + a.Addr, 404, "there is no drain"},
		{"PUT", "/v1/drains/" + a.Addr + "?timeout=30s&wait=true", 200, `"pools":["app"]`},
		{"GET", "/v1/drains/" + a.Addr, 200, `"done":true`},
		{"DELETE", "/v1/drains/" + a.Addr, 200, `"ready":true`},
		{"DELETE", "/v1/pools/app/upstreams/" + b.Addr, 200, `"done":true`},
		{"PUT", "/v1/pools/app/upstreams/" + closedAddr + "?wait=100ms", 504, "is not ready after 100ms"},
		{"GET", "/v1/upstreams/" + closedAddr, 200, `"ready":false`},
		{"GET", "/v1/events?follow=false", 200, "id: 1\ndata: {"},
		{"GET", "/v1/stop", 405, "the API has no GET"},
		{"GET", "/v2/status", 404, "the API has no GET"},
		{"POST", "/v1/upgrade", 200, `"generation":2`},
		{"POST", "/v1/stop", 200, `"cut":0`},
	} {
		response := sendHTTP(g.AdminSocket(), c.method, c.target, nil)
		isProblem := response.contentType == "application/problem+json"
		if response.status != c.status || !strings.Contains(response.body, c.body) || isProblem != (c.status >= 400) {
			t.Fatalf("%s %s: received %+v, expected %d with %s", c.method, c.target, response, c.status, c.body)
		}
	}
	g.ExpectExit(0)
}

func TestDeploy_LargeSetAppearsInEventsOrIsRejected(t *testing.T) {
	t.Parallel()
	g := fixture.Install(t, "")
	sockets := make([]string, 12_000) // each is about 200 bytes in a query string, where "+" is escaped
	for i := range sockets {
		sockets[i] = fmt.Sprintf("unix:%s/%s%05d", g.Dir, strings.Repeat("+", 45), i)
	}
	g.WriteConfig(testenv.FormatAppPool(sockets[:750]...))
	g.Start()
	deploy := []string{"deploy", "app", "--no-wait"}
	g.ExpectCommandError(1, "list fewer upstreams", append(deploy, sockets...)...)
	g.MustRun(append(deploy, sockets[750:1000]...)...)
	expect.Contains(t, g.MustRun("events").Stdout, sockets[999]+"]")
}
