package protocol_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// tlsCloseCases are the ways to end a TLS stream, and whether the gateway must report it as truncated.
var tlsCloseCases = map[string]struct {
	closeNotify       bool
	tlsKeys           string
	expectsTruncation bool
}{
	"close_notify":          {true, "", false},
	"no close_notify":       {false, "", true},
	"ignore_unexpected_eof": {false, "ignore_unexpected_eof: true", false},
}

// sendAndClose closes only the sending side, so that unread input causes no reset.
func sendAndClose(conn *tls.Conn, data string, closeNotify bool) {
	// The reader detects any failure.
	_, _ = io.WriteString(conn, data)
	if closeNotify {
		_ = conn.CloseWrite()
	}
	_ = conn.NetConn().(*net.TCPConn).CloseWrite()
}

func TestCloseDelimitedBody_NeedsCloseNotify(t *testing.T) {
	for name, c := range tlsCloseCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			origin := newTLSOrigin(t)
			client := testenv.Start(t, origin.formatConfig(c.tlsKeys)).Dial()
			client.SendRequest("GET", "/", "")
			conn := origin.accept()
			_, err := http.ReadRequest(bufio.NewReader(conn))
			expect.NoError(t, err)
			_, err = io.WriteString(conn, fixture.ExpandCRLF("HTTP/1.1 200 OK||"))
			expect.NoError(t, err)
			response, readBody := client.ReadHead(), client.ReadBody
			if sendAndClose(conn, "body", c.closeNotify); c.expectsTruncation {
				readBody = client.ExpectTruncatedBody
			}
			expect.Equal(t, "the body", readBody(response), "body")
		})
	}
}

// expectStream expects all of data, and then a reset or an orderly close.
func expectStream(t *testing.T, receiver *testenv.RawConn, data string, expectedReset bool) {
	t.Helper()
	received, wasReset := receiver.ReadToEnd()
	if received != data || wasReset != expectedReset {
		t.Fatalf("received %d bytes, reset: %t; expected %d bytes, reset: %t", len(received), wasReset, len(data), expectedReset)
	}
}

func TestTLSTunnel_NeedsCloseNotifyFromTheUpstream(t *testing.T) {
	for name, c := range tlsCloseCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			origin, gateway, data := newTLSOrigin(t), testenv.Install(t, ""), fixture.GenerateBytes(2<<20)
			gateway.WriteConfig(origin.formatConfig(c.tlsKeys) + fmt.Sprintf("listeners: [{address: %q, pool: app}]", gateway.Addr))
			gateway.Start()
			client := gateway.Dial()
			go sendAndClose(origin.accept(), data, c.closeNotify)
			expectStream(t, &client.RawConn, data, c.expectsTruncation)
		})
	}
}

func TestTLSTunnel_MissingCloseNotifyDoesNotEjectTheUpstream(t *testing.T) {
	t.Parallel()
	const connectionCount = 12 // one more than the number of failures that ejects an upstream
	origin, gateway := newTLSOrigin(t), testenv.Install(t, "")
	gateway.WriteConfig(testenv.FormatAppPool("https://"+origin.listener.Addr().String(), testenv.NewOrigin(t).Addr) +
		fmt.Sprintf("pool_defaults: {balance: round_robin, tls: {ca: %q}}\nlisteners: [{address: %q, pool: app}]", origin.ca.Path, gateway.Addr))
	gateway.Start()
	for range 2 * connectionCount {
		gateway.Dial()
	}
	for range connectionCount {
		sendAndClose(origin.accept(), "data", false)
	}
	testenv.WaitUntil(t, "the tunnels to end", func() bool { return len(gateway.ReadAccessLog()) == connectionCount })
	if status := gateway.MustRun("status").Stdout; strings.Contains(status, "ejected") {
		t.Fatalf("an upstream is ejected:\n%s", status)
	}
}

// pythonTLSClient sends data and closes the connection. Python's ssl module sends no close_notify.
const pythonTLSClient = `
import socket, ssl, sys
host, port = sys.argv[1].split(":")
context = ssl.create_default_context(cafile=sys.argv[2])
with context.wrap_socket(socket.create_connection((host, int(port)), 20), server_hostname="app") as connection:
    connection.recv(1)
    connection.sendall(b"complete upload\n")
`

func TestTLSListener_ForwardsPythonCloseAsEOF(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", testenv.ReserveAddr(t))
	expect.NoError(t, err)
	defer listener.Close()
	deadline := time.Now().Add(testenv.DefaultTimeout)
	expect.NoError(t, listener.(*net.TCPListener).SetDeadline(deadline))
	gateway, ca := testenv.Install(t, ""), testenv.NewCA(t)
	gateway.WriteConfig(testenv.FormatAppPool(listener.Addr().String()) +
		fmt.Sprintf("listeners: [{address: %q, pool: app, tls: {%s}}]", gateway.Addr, ca.Issue("app").FormatYAML()))
	gateway.Start()
	python := testenv.Spawn(t, exec.Command(testenv.RequireProgram(t, "python3"), "-c", pythonTLSClient, gateway.Addr, ca.Path))

	conn, err := listener.Accept()
	expect.NoError(t, err)
	defer conn.Close()
	expect.NoError(t, conn.SetDeadline(deadline))
	_, err = io.WriteString(conn, ">")
	expect.NoError(t, err)
	upload, err := io.ReadAll(conn)
	expect.NoError(t, err)
	expect.Equal(t, "the upload", string(upload), "complete upload\n")
	python.ExpectExit(0)
}

func TestTunnel_ResetsUpstreamWhenAborted(t *testing.T) {
	for name, abort := range map[string]func(*testenv.Gateway, *testenv.Origin, *testenv.Client){
		"by the client": func(_ *testenv.Gateway, _ *testenv.Origin, client *testenv.Client) { client.Reset() },
		"by a drain": func(gateway *testenv.Gateway, origin *testenv.Origin, _ *testenv.Client) {
			gateway.Run("drain", "--force", "--timeout", "100ms", origin.Addr)
		},
		"by a crash": func(gateway *testenv.Gateway, _ *testenv.Origin, _ *testenv.Client) { gateway.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			gateway, origin, client := startGateway(t)
			request := openTunnel(origin, client, "tcp")
			abort(gateway, origin, client)
			request.ExpectReset()
		})
	}
}

// halfClosedPythonClient prints "probed" once a byte follows the first chunk. It then prints whether
// the body is "complete" or "truncated".
const halfClosedPythonClient = `
import http.client, socket, sys
host, port = sys.argv[1].split(":")
connection = http.client.HTTPConnection(host, int(port), timeout=20)
connection.request("GET", "/")
response = connection.getresponse()
response.read(4)
response.fp.peek(2)
connection.sock.shutdown(socket.SHUT_WR)
connection.sock.recv(1, socket.MSG_PEEK)
print("probed", flush=True)
try:
    response.read()
    print("complete")
except (http.client.IncompleteRead, ConnectionResetError):
    print("truncated")
`

func TestProbeByte_DoesNotCompleteABodyForPython(t *testing.T) {
	for name, c := range map[string]struct {
		end      func(*testenv.Gateway, *testenv.Request)
		expected string
	}{
		"upstream ends":   {func(_ *testenv.Gateway, request *testenv.Request) { request.FinishResponse(fixture.ExpandCRLF("0||")) }, "complete"},
		"upstream closes": {func(_ *testenv.Gateway, request *testenv.Request) { request.Close() }, "truncated"},
		"gateway killed":  {func(gateway *testenv.Gateway, _ *testenv.Request) { gateway.Kill() }, "truncated"},
	} {
		t.Run(name, func(t *testing.T) {
			gateway, origin, _ := startGateway(t)
			python := testenv.Spawn(t, exec.Command(testenv.RequireProgram(t, "python3"), "-c", halfClosedPythonClient, gateway.Addr))
			request := origin.WaitForRequest()
			request.Send(fixture.ExpandCRLF(chunkedOKResponse + "|4|part|"))
			python.WaitForOutput("probed")
			c.end(gateway, request)
			expect.Equal(t, "Python's output", python.ExpectExit(0).Stdout, "probed\n"+c.expected+"\n")
		})
	}
}

// sendAroundUrgentByte sends before, one byte of TCP urgent data, and after, while the gateway is
// suspended with SIGSTOP.
func sendAroundUrgentByte(t *testing.T, gateway *testenv.Gateway, sender *testenv.RawConn, before, after string) {
	gateway.SignalGroup(syscall.SIGSTOP)
	defer gateway.SignalGroup(syscall.SIGCONT)
	sender.Send(before)
	raw, err := sender.Conn.(*net.TCPConn).SyscallConn()
	expect.NoError(t, err)
	expect.NoError(t, raw.Control(func(fd uintptr) { _, err = syscall.SendmsgN(int(fd), []byte("!"), nil, nil, syscall.MSG_OOB) }))
	expect.NoError(t, err)
	sender.Send(after)
}

func TestUrgentData_DoesNotStallATunnel(t *testing.T) {
	gateway, origin, client := startGateway(t)
	request := openTunnel(origin, client, "tcp")
	sendAroundUrgentByte(t, gateway, &client.RawConn, "before", "after")
	request.Expect("beforeafter")
	sendAroundUrgentByte(t, gateway, &request.RawConn, "before", "after")
	client.Expect("beforeafter")
}

func TestUrgentData_DoesNotStallASplicedBody(t *testing.T) {
	gateway, origin, client := startGateway(t)
	client.SendRequest("GET", "/", "")
	request, rest := origin.WaitForRequest(), fixture.GenerateBytes(20_000)
	request.Send(fixture.ExpandCRLF("HTTP/1.1 200 OK|Content-Length: 20006||"))
	response := client.ReadHead()
	sendAroundUrgentByte(t, gateway, &request.RawConn, "before", rest)
	expect.EqualBytes(t, "the body", client.ReadBody(response), "before"+rest)
}
