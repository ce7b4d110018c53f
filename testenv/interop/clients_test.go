package interop

import (
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// expectOutput runs cmd, which must succeed and print every string in parts.
func expectOutput(t *testing.T, cmd *exec.Cmd, parts ...string) {
	t.Helper()
	result := testenv.Spawn(t, cmd).ExpectExit(0)
	for _, part := range parts {
		if !strings.Contains(result.Stdout, part) {
			t.Errorf("%v did not print %q: %v", cmd, part, result)
		}
	}
}

// createUploadFile creates a file that spans many flow-control windows. It also returns the part of
// the echo response that describes the file.
func createUploadFile(t *testing.T) (path, echo string) {
	body := make([]byte, 3<<20)
	rand.Read(body)
	path = filepath.Join(t.TempDir(), "upload")
	expect.NoError(t, os.WriteFile(path, body, 0o600))
	return path, fmt.Sprintf(`"bytes":%d,"crc32":%d`, len(body), crc32.ChecksumIEEE(body))
}

func TestCurl_UploadsWithEachHTTPVersion(t *testing.T) {
	curl := testenv.RequireProgram(t, "curl")
	forEachMode(t, func(t *testing.T, mode transportMode) {
		gateway := mode.startGateway(t, testenv.FormatAppPool(testenv.ServeSample(t, "app").Addr))
		file, echo := createUploadFile(t)
		// In plaintext --http2 offers an Upgrade to h2c, which RFC 9113 §3.1 deprecates.
		versions := map[string]string{"--http1.1": "1.1", "--http2": "1.1", "--http2-prior-knowledge": "2"}
		commonArgs := []string{"--disable", "--silent", "--show-error", "--noproxy", "*", "--data-binary", "@" + file,
			"--write-out", "HTTP/%{http_version} %{http_code}", gateway.getScheme() + "://" + gateway.Addr}
		if gateway.ca != nil {
			versions = map[string]string{"--http1.1": "1.1", "--http2": "2", "--no-alpn": "1.1"}
			commonArgs = append(commonArgs, "--cacert", gateway.ca.Path)
		}
		for flag, version := range versions {
			expectOutput(t, exec.Command(curl, append(commonArgs, flag)...), echo, "HTTP/"+version+" 200")
		}
	})
}

func TestNghttp_UploadsWithFramingOptions(t *testing.T) {
	nghttp := testenv.RequireProgram(t, "nghttp")
	forEachMode(t, func(t *testing.T, mode transportMode) {
		gateway := mode.startGateway(t, testenv.FormatAppPool(testenv.ServeSample(t, "app").Addr))
		file, echo := createUploadFile(t)
		url := gateway.getScheme() + "://" + gateway.Addr
		for _, flags := range [][]string{{}, {"--padding=200", "--continuation"}, {"--window-bits=4", "--header-table-size=0"}, {"--trailer=x-sum: 1", "--no-content-length"}} {
			expectOutput(t, exec.Command(nghttp, append(flags, "--no-verify-peer", "--data", file, url)...), echo)
		}
	})
}

func TestOpenSSL_VerifiesAndResumes(t *testing.T) {
	t.Parallel()
	openssl := testenv.RequireProgram(t, "openssl")
	gateway, ca := testenv.StartTLS(t, testenv.FormatAppPool(testenv.ServeSample(t, "app").Addr))
	for flag, version := range map[string]string{"-tls1_2": "TLSv1.2", "-tls1_3": "TLSv1.3"} {
		session := filepath.Join(t.TempDir(), "session")
		connect := func(sessionFlag, expected string) {
			t.Helper()
			cmd := exec.Command(openssl, "s_client", "-connect", gateway.Addr, "-servername", "app", "-verify_hostname", "app",
				"-CAfile", ca.Path, "-verify_return_error", "-alpn", "http/1.1", "-ign_eof", flag, sessionFlag, session)
			cmd.Stdin = strings.NewReader(testenv.FormatRequest("GET", "/", "", "Connection: close"))
			expectOutput(t, cmd, expected+", "+version, "ALPN protocol: http/1.1", "HTTP/1.1 200 OK", "closed")
		}
		connect("-sess_out", "New")
		gateway.Upgrade()
		connect("-sess_in", "Reused")
	}
}
