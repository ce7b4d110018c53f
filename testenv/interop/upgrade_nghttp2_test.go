package interop

import (
	"crypto/tls"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// disableTLS13 is an OpenSSL config. h2load and nghttp have no flag for the TLS version.
const disableTLS13 = `openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = settings
[settings]
Protocol = -TLSv1.3
`

// newNghttp2Command returns a command that runs client.program with the client's TLS version.
func (f *upgradeFixture) newNghttp2Command(client clientSpec, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.RequireProgram(f.T, client.program), args...)
	if client.tlsVersion == tls.VersionTLS12 {
		cmd.Env = []string{"OPENSSL_CONF=" + f.writeTempFile(disableTLS13)}
	}
	return cmd
}

func (f *upgradeFixture) writeTempFile(content string) (path string) {
	path = filepath.Join(f.T.TempDir(), "file")
	fixture.WriteFile(f.T, path, content)
	return path
}

// startH2load sends POSTs to all pools on each connection. The upstream verifies the request bodies, and
// h2load counts the bytes of the response bodies.
func (f *upgradeFixture) startH2load() {
	for client, flag := range map[clientSpec]string{
		{"h2load", tls.VersionTLS12, 0}:             "--ciphers=ECDHE-ECDSA-CHACHA20-POLY1305",
		{"h2load", tls.VersionTLS13, roundTripTime}: "--tls13-ciphers=TLS_AES_256_GCM_SHA384",
	} {
		id, origin, requestCount := client.String(), f.startRelay(client), loadRequestsPerStep*f.pacer.getStepCount()
		body := formatRecords(id, 0, echoRecordCount)
		args := []string{flag, "--requests", strconv.Itoa(requestCount), "--max-concurrent-streams=60", "--data", f.writeTempFile(string(body))}
		for _, pool := range httpPools {
			args = append(args, fmt.Sprintf("%s/%s/echo?kind=%s&id=%s", origin, pool.name, kindLoad, id))
		}
		f.progress.setCount(id, 0)
		h2load := testenv.Spawn(f.T, f.newNghttp2Command(client, args...))
		f.finalChecks = append(f.finalChecks, func() {
			expect.Contains(f.T, h2load.ExpectExit(0).Stdout, "TLS Protocol: "+strings.Replace(tls.VersionName(client.tlsVersion), " ", "v", 1),
				fmt.Sprintf("%d succeeded, 0 failed, 0 errored", requestCount), fmt.Sprintf("%d 2xx", requestCount), fmt.Sprintf("(%d) data", requestCount*len(body)))
		})
	}
}

func (f *upgradeFixture) startNghttp() {
	// The windows are smaller than one batch of records, so they close in every step.
	f.startNghttpDownload(clientSpec{"nghttp", tls.VersionTLS13, 0}, httpPools[1], "--window-bits=10", "--header-table-size=0")
	f.startNghttpDownload(clientSpec{"nghttp", 0, 0}, httpPools[4], "--window-bits=11", "--continuation")
	f.startNghttpUploads(clientSpec{"nghttp", tls.VersionTLS12, roundTripTime})
}

func (f *upgradeFixture) startNghttpDownload(client clientSpec, pool poolSpec, flags ...string) {
	// Each batch must be large enough to flush the 4 KiB buffer of nghttp's standard output.
	download := f.newTransfer(client, pool, kindDownload, "", 64*f.pacer.getStepCount())
	verifier := f.progress.newVerifier(download.ID)
	cmd := f.newNghttp2Command(client, append(flags, "--no-verify-peer", f.startRelay(client)+download.Path)...)
	cmd.Stdout = reportingWriter{f.T, verifier}
	nghttp := testenv.Spawn(f.T, cmd)
	f.finalChecks = append(f.finalChecks, func() {
		nghttp.ExpectExit(0)
		expect.NoError(f.T, verifier.verifyEnd(download.RecordCount))
	})
}

// reportingWriter fails the test as soon as a write fails. [exec.Cmd] would report the error only at
// the program's exit.
type reportingWriter struct {
	t *testing.T
	io.Writer
}

func (w reportingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if err != nil {
		w.t.Error(err)
	}
	return n, err
}

// startNghttpUploads sends a blocked upload to each pool, with padding and a trailer. nghttp logs every
// frame that it receives.
func (f *upgradeFixture) startNghttpUploads(client clientSpec) {
	const recordCount = 10_000
	id, origin := client.String(), f.startRelay(client)
	args := []string{"--verbose", "--no-verify-peer", "--padding=200", "--no-content-length", "--trailer=suffix: , and a trailer",
		"--data", f.writeTempFile(string(formatRecords(id, 0, recordCount)))}
	for _, pool := range httpPools {
		args = append(args, fmt.Sprintf("%s/%s/upload?kind=%s&id=%s", origin, pool.name, kindBlockedUpload, id))
	}
	nghttp := testenv.Spawn(f.T, f.newNghttp2Command(client, args...))
	nghttp.WaitForOutput("recv WINDOW_UPDATE")
	f.finalChecks = append(f.finalChecks, func() {
		output := nghttp.ExpectExit(0).Stdout
		expect.Equal(f.T, "nghttp's count of complete uploads", strings.Count(output, fmt.Sprintf("%d records, and a trailer", recordCount)), len(httpPools))
		expect.NotContains(f.T, output, "recv GOAWAY", "recv RST_STREAM")
	})
}
