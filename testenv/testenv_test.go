package testenv

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// runInChildProcess runs the calling test again in a child process, where it may fail or panic. In
// that process, it calls child and returns nil.
func runInChildProcess(t *testing.T, child func(), env ...string) *Process {
	const marker = "TESTENV_CHILD"
	if os.Getenv(marker) != "" {
		child()
		return nil
	}
	return Spawn(t, exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$"), WithEnv(append(env, marker+"=1")...))
}

func TestCleanup_RunsAfterPanic(t *testing.T) {
	child := runInChildProcess(t, func() {
		gateway := Start(t, FormatAppPool())
		fmt.Println("gateway:", gateway.Addr, gateway.Dir)
		go panic("a panic outside the test goroutine skips t.Cleanup")
		select {}
	}, "TESTENV_BINARY="+BuildBinary(t)) // a build in the child could exceed DefaultTimeout
	child.ExpectExit(2)
	fields := strings.Fields(child.WaitForOutput("gateway:"))
	WaitUntil(t, "the gateway to stop listening", func() bool {
		conn, err := net.Dial("tcp", fields[1])
		return err != nil || conn.Close() != nil
	})
	WaitUntil(t, "the gateway's directory to be removed", func() bool {
		_, err := os.Stat(fields[2])
		return os.IsNotExist(err)
	})
}

func TestSpawn_RaceReportFailsTest(t *testing.T) {
	child := runInChildProcess(t, func() {
		Spawn(t, exec.Command(WriteScript(t, `printf 'WARNING: DATA %s\nin some function\n' RACE >&2`))).ExpectExit(0)
	})
	if child != nil {
		child.ExpectExit(1)
		child.WaitForOutput("has a data race")
	}
}

func TestRequireProgram_MissingProgramSkipsOrFailsInCI(t *testing.T) {
	for ci, expected := range map[string]string{"": "--- SKIP", "true": "--- FAIL"} {
		child := runInChildProcess(t, func() { RequireProgram(t, "no-such-program") }, "CI="+ci)
		child.WaitForOutput(expected)
	}
}

func TestOriginAndClient_PreserveRawBytes(t *testing.T) {
	origin := NewOrigin(t)
	client := Dial(t, origin.Addr)
	const head = "PUT /a HTTP/1.1\r\nhOsT: app\r\nTransfer-Encoding: chunked\r\n\r\n"
	client.Send(head + "2;x\r\nab\r\n1\r\nc\r\n0\r\nSum: 1\r\n\r\n" + FormatRequest("POST", "/unread", "body") + FormatRequest("GET", "/c", ""))

	first := origin.WaitForRequest()
	if first.ReadBody() != "abc" || first.Head != head || first.Trailers != "Sum: 1\r\n" || first.Header("Host") != "app" {
		t.Errorf("received %+v", first.Message)
	}
	first.Respond(200, "one")
	origin.WaitForRequest().FinishResponse("HTTP/1.1 204 No Content\r\n\r\n")
	last := origin.WaitForRequest()
	if last.Method != http.MethodGet || last.Target != "/c" || last.ConnectionNumber != 1 {
		t.Errorf("received %q on connection %d", last.Head, last.ConnectionNumber)
	}

	client.Expect("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\none")
	client.ExpectStatus(204)
	last.Reset()
	client.ExpectReset()
}
