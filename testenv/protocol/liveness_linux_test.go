package protocol_test

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// shortAckTimeout is a config under which a peer has 600 ms (twice stall_timeout) to acknowledge TCP
// segments.
const shortAckTimeout = "limits: {stall_timeout: 300ms}"

// dropIncomingPackets makes conn behave as if its host were unreachable.
func dropIncomingPackets(t *testing.T, conn net.Conn) {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	expect.NoError(t, err)
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	expect.NoError(t, raw.Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
	}))
	expect.NoError(t, err)
}

func TestUnreachableClient_IsReleasedDespiteHeartbeats(t *testing.T) {
	gateway, origin, _ := startGateway(t, shortAckTimeout)
	client, request := eventStream{"GET", acceptEventStream, 200, ": ping\n"}.open(gateway, origin)
	dropIncomingPackets(t, client.Conn)
	testenv.WaitUntil(t, "the gateway to close the upstream connection", func() bool { return request.TrySend(":\n") != nil })
	expect.Contains(t, gateway.WaitForAccessRecord("/").Cause, "the client's host has stopped acknowledging")
}

func TestUnreachableUpstream_EndsItsTunnel(t *testing.T) {
	gateway, origin, client := startGateway(t, shortAckTimeout)
	dropIncomingPackets(t, openTunnel(origin, client, "tcp").Conn)
	client.Send("ping")
	client.ExpectReset()
	expect.Contains(t, gateway.WaitForAccessRecord("/").Cause, "the upstream's host has stopped acknowledging")
}

func TestClientWithAClosedWindow_KeepsItsTunnel(t *testing.T) {
	_, origin, client := startGateway(t, shortAckTimeout)
	request, data := openTunnel(origin, client, "tcp"), fixture.GenerateBytes(300_000) // fits in the gateway's send buffer
	request.Send(data)
	request.ExpectIdle(2 * time.Second)
	expect.EqualBytes(t, "the data", client.Read(len(data)), data)
}
