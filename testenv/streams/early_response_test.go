package streams_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// curl 7.88 discards a response that arrives together with RST_STREAM, and exits with status 92.
func TestEarlyResponse_ReachesCurl(t *testing.T) {
	t.Parallel()
	curl := testenv.RequireProgram(t, "curl")
	gateway, ca := testenv.StartTLS(t, testenv.FormatAppPool(testenv.ReserveAddr(t))+`
		pool_defaults: {hold: {timeout: 0s}}
		routes:
		- {path: /200, respond: {status: 200, body: ok}}
		- {path: /308, redirect: {to: /new, status: 308}}
		- {path: /403, pool: app, allow: [192.0.2.1]}
		- {path: /413, pool: app, max_body: 1B}
		- {path: /503, pool: app}`)
	for _, size := range []int{6, 200_000, 8 << 20} {
		bodyPath := filepath.Join(t.TempDir(), "body")
		expect.NoError(t, os.WriteFile(bodyPath, make([]byte, size), 0o600))
		for _, status := range []string{"200", "308", "403", "413", "503"} {
			result := testenv.Spawn(t, exec.Command(curl, "--disable", "--silent", "--show-error", "--noproxy", "*", "--http2", "--cacert", ca.Path,
				"--data-binary", "@"+bodyPath, "--output", os.DevNull, "--write-out", "%{http_version} %{http_code}",
				"https://"+gateway.Addr+"/"+status)).WaitForExit()
			if result.ExitCode != 0 || result.Stdout != "2 "+status {
				t.Errorf("POST of %d bytes to /%s: %v", size, status, result)
			}
		}
	}
}

func TestEarlyResponse_IsNotResetIfRequestEnds(t *testing.T) {
	_, _, client := startWithHTTP1Upstream(t, "routes: [{redirect: /new}]")
	client.sendHeaders(1, formatRequestHead("POST", "/")+"|content-length=4", keepOpen)
	client.expectFramePrefix("HEADERS 1 :status=302")
	client.sendData(1, "data", endStream)
	client.expectFramePrefix("PING") // without this frame, curl 7.88 waits forever after an upload of unknown length
	client.sendHeaders(3, formatRequestHead("GET", "/"), endStream)
	client.expectFramePrefix("HEADERS 3 :status=302")
}
