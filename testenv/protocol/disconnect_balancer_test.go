package protocol_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// startTCPBalancer runs HAProxy in front of target, and returns its address.
func startTCPBalancer(t *testing.T, target string) (addr string) {
	t.Helper()
	addr, path := testenv.ReserveAddr(t), filepath.Join(testenv.TempDir(t), "haproxy.cfg")
	expect.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `
		listen balancer
			mode tcp
			timeout connect 20s
			timeout client 20s
			timeout server 20s
			bind %s
			server gateway %s
	`+"\n", addr, target), 0o600))
	testenv.Spawn(t, exec.Command(testenv.RequireProgram(t, "haproxy"), "-db", "-f", path))
	testenv.WaitUntil(t, "HAProxy to listen", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return addr
}

func TestQueuedRequest_IsNotSentAfterADisconnectBehindATCPBalancer(t *testing.T) {
	gateway, origin, _ := startGateway(t)
	client := testenv.Dial(t, startTCPBalancer(t, gateway.Addr))
	gateway.MustRun("pause", "app")
	client.SendRequest("POST", "/", "order")
	waitUntilQueued(gateway)
	client.Close()
	gateway.MustRun("resume", "app")
	expect.Equal(t, "the logged status", gateway.WaitForAccessRecord("/").Status, 499)
	origin.ExpectRequestCount(0)
}
