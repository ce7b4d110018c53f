package pools

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

// bannerServer sends a banner first, as SMTP does, and counts the bytes that it receives.
type bannerServer struct {
	address       string
	bytesReceived atomic.Int64
}

func startBannerServer(t *testing.T, banner string) *bannerServer {
	s := &bannerServer{address: testenv.ReserveAddr(t)}
	listener, err := net.Listen("tcp", s.address)
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				fmt.Fprint(conn, banner)
				count, _ := io.Copy(io.Discard, conn)
				s.bytesReceived.Add(count)
			}()
		}
	}()
	return s
}

// startTCPGateway starts a gateway with a TCP listener for the pool "db".
func startTCPGateway(t *testing.T, snippet string) *fixture.Gateway {
	gateway := fixture.Install(t, "")
	gateway.WriteConfig(fmt.Sprintf("listeners: [{address: %q, pool: db}]\nroutes: []\n%s", gateway.Addr, snippet))
	gateway.Start()
	return gateway
}

func TestHealthCheck_TCPPoolOnlyConnects(t *testing.T) {
	t.Parallel()
	for _, health := range []string{"false", "true", "{interval: 50ms}", "{tcp: true}"} {
		t.Run(health, func(t *testing.T) {
			t.Parallel()
			blue, green, spare := startBannerServer(t, "blue\n"), startBannerServer(t, "green\n"), startBannerServer(t, "spare\n")
			gateway := startTCPGateway(t, fmt.Sprintf("pools: {db: {upstreams: [%s], health: %s}}", blue.address, health))
			gateway.MustRun("drain", blue.address, "--force")
			for _, command := range [][]string{
				{"undrain", blue.address},
				{"add", "db", spare.address},
				{"roll", "db", "--", "true"},
				{"deploy", "db", green.address},
			} {
				gateway.MustRun(slices.Insert(command, 1, "--health-timeout", "5s")...)
			}
			gateway.Dial().Expect("green\n")
			expect.Equal(t, "the bytes sent by checks", blue.bytesReceived.Load()+green.bytesReceived.Load()+spare.bytesReceived.Load(), 0)

			result := gateway.Run("add", "db", testenv.ReserveAddr(t), "--health-timeout", "500ms")
			expect.Contains(t, result.Stderr, "TCP check", "connection refused")
		})
	}
}

func TestHealthCheck_TCPListenerPoolCanUseHTTP(t *testing.T) {
	t.Parallel()
	server := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	for path, snippet := range map[string]string{
		"/up":     "listeners: [{address: %[1]q, pool: db}]\nroutes: []\npools: {db: {upstreams: [%[3]s], health: {path: /up}}}",
		"/health": "listeners: [{address: %q, pool: db}, {address: %q}]\nroutes: [{pool: db}]\npools: {db: {upstreams: [%s], health: true}}",
	} {
		gateway := fixture.Start(t, fmt.Sprintf(snippet, testenv.ReserveAddr(t), testenv.ReserveAddr(t), server.Addr))
		testenv.WaitUntil(t, "a failed GET of "+path, func() bool { return strings.Contains(gateway.GetUpstream(server.Addr).Reason, "GET "+path) })
		expect.Equal(t, "the state", gateway.GetUpstream(server.Addr).State, upstream.StateChecking)
	}
}

// findPostgreSQL returns the directory of the PostgreSQL programs, which is not in PATH on Debian.
func findPostgreSQL(t *testing.T) string {
	if paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(paths) > 0 {
		return filepath.Dir(paths[0])
	}
	return filepath.Dir(testenv.RequireProgram(t, "initdb"))
}

func startPostgreSQL(t *testing.T, programDirectory string) (address string) {
	const nobodyID = 65534
	var attributes syscall.SysProcAttr
	dataDirectory, err := os.MkdirTemp("/tmp", "postgres")
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, os.RemoveAll(dataDirectory)) })
	if os.Getuid() == 0 { // PostgreSQL refuses to run as root
		attributes.Credential = &syscall.Credential{Uid: nobodyID, Gid: nobodyID}
		expect.NoError(t, os.Chown(dataDirectory, nobodyID, nobodyID))
	}
	spawnProgram := func(name string, args ...string) *testenv.Process {
		cmd := exec.Command(filepath.Join(programDirectory, name), append(args, "-D", dataDirectory)...)
		cmd.Dir = dataDirectory
		return testenv.Spawn(t, cmd, testenv.WithAttributes(attributes), testenv.WithEnv("LC_ALL=C"))
	}
	spawnProgram("initdb", "--no-sync", "--auth=trust", "--username=test").ExpectExit(0)
	address = testenv.ReserveAddr(t)
	host, port, _ := net.SplitHostPort(address)
	server := spawnProgram("postgres", "-F", "-h", host, "-p", port, "-k", "")
	t.Cleanup(func() { // SIGKILL would leak its shared memory
		server.Signal(syscall.SIGINT)
		server.WaitForExit()
	})
	server.WaitForLog("ready to accept connections")
	return address
}

func TestUndrain_PostgreSQLBecomesReady(t *testing.T) {
	t.Parallel()
	programDirectory := findPostgreSQL(t)
	address := startPostgreSQL(t, programDirectory)
	gateway := startTCPGateway(t, fmt.Sprintf("pools: {db: {upstreams: [%s]}}", address))
	gateway.MustRun("drain", address, "--force")
	gateway.MustRun("undrain", address, "--health-timeout", "5s")
	query := exec.Command(filepath.Join(programDirectory, "psql"), "-XAtc", "select 6 * 7", "postgres://test@"+gateway.Addr+"/postgres")
	expect.Equal(t, "the result", testenv.Spawn(t, query).ExpectExit(0).Stdout, "42\n")
}
