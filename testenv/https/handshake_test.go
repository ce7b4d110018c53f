package https_test

import (
	"crypto/tls"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestHandshake_VersionsCipherSuitesAndALPN(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	f.start(ca.Issue("app").FormatYAML())
	tls11Config, cbcConfig := ca.NewClientConfig("app"), ca.NewClientConfig("app")
	tls11Config.MinVersion, tls11Config.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	cbcConfig.MaxVersion, cbcConfig.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA}
	expectHandshakeFailure(t, f.Addr, tls11Config)
	expectHandshakeFailure(t, f.Addr, cbcConfig)
	for offer, expected := range map[string]string{"http/1.1 h2": "h2", "http/1.1": "http/1.1", "http/1.0": "http/1.0", "": ""} {
		expect.Equal(t, "ALPN for "+offer, f.DialTLS(ca.NewClientConfig("app", strings.Fields(offer)...)).TLSState().NegotiatedProtocol, expected)
	}
}

func TestHandshake_PlainHTTPGets400AndIsLoggedOnce(t *testing.T) {
	f := newFixture(t)
	f.start(testenv.NewCA(t).Issue("app").FormatYAML())
	for range 20 {
		client := f.Dial()
		client.SendRequest("POST", "/", strings.Repeat("x", 100_000))
		expect.Contains(t, client.ExpectStatus(400).Body, "https://")
		client.ExpectClosed()
		client.Close()
	}
	f.MustRun("stop")
	f.WaitForExit()
	expect.Equal(t, "log lines", len(f.FindLogLines("TLS handshake failed")), 1)
}

func TestHandshake_TimesOutAtHeadTimeout(t *testing.T) {
	f := newFixture(t)
	f.start(testenv.NewCA(t).Issue("app").FormatYAML(), "limits: {head_timeout: 200ms}")
	idleClient, partialClient := f.Dial(), f.Dial()
	partialClient.Send("\x16\x03\x01\x02\x00")
	idleClient.ExpectClosed()
	partialClient.ExpectClosed()
	f.WaitForLog("TLS handshake failed", "limits.head_timeout")
}

func TestHandshake_IdleClientDoesNotDelayShutdown(t *testing.T) {
	f := newFixture(t)
	f.start(testenv.NewCA(t).Issue("app").FormatYAML(), "limits: {head_timeout: 1h}", "shutdown: {timeout: 1h}")
	f.Dial()
	f.Signal(syscall.SIGTERM)
	f.ExpectExit(0)
}

func TestTCPListener_TerminatesTLSWithoutALPN(t *testing.T) {
	t.Parallel()
	origin, ca, g := testenv.NewOrigin(t), testenv.NewCA(t), testenv.Install(t, "")
	g.WriteConfig(testenv.FormatAppPool(origin.Addr) + fmt.Sprintf("listeners: [{address: %q, pool: app, tls: {%s}}]", g.Addr, ca.Issue("db").FormatYAML()))
	g.Start()
	client := g.DialTLS(ca.NewClientConfig("db", "h2", "postgresql"))
	expect.Equal(t, "ALPN", client.TLSState().NegotiatedProtocol, "")
	client.Send("not HTTP\r\n\r\n")
	upstreamConn := origin.WaitForRequest()
	expect.Equal(t, "bytes received by the upstream", upstreamConn.Head, "not HTTP\r\n\r\n")
	upstreamConn.Send("nor this")
	client.Expect("nor this")
}

func runProgram(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(testenv.RequireProgram(t, program), args...)
	cmd.Stdin = strings.NewReader(input)
	return testenv.Spawn(t, cmd).ExpectExit(0).Stdout
}

func TestOpenSSL_ClientAuthAndResumption(t *testing.T) {
	f, ca := newFixture(t), testenv.NewCA(t)
	alice := ca.Issue("alice")
	f.start(ca.Issue("app").FormatYAML() + ", client_ca: " + ca.Path)
	connect := func(args ...string) string {
		return runProgram(t, testenv.FormatRequest("GET", "/", "", "Connection: close"), "openssl", append([]string{
			"s_client", "-connect", f.Addr, "-servername", "app", "-verify_hostname", "app", "-verify_return_error", "-CAfile", ca.Path,
			"-cert", alice.CertPath, "-key", alice.KeyPath, "-alpn", "http/1.1", "-ign_eof",
		}, args...)...)
	}
	for flag, version := range map[string]string{"-tls1_2": "TLSv1.2", "-tls1_3": "TLSv1.3"} {
		session := f.Dir + "/session" + flag
		expect.Contains(t, connect(flag, "-sess_out", session), "New, "+version, "ALPN protocol: http/1.1", "HTTP/1.1 200 OK", formatClientCertHeader(alice))
		f.Upgrade()
		expect.Contains(t, connect(flag, "-sess_in", session), "Reused, "+version, "HTTP/1.1 200 OK", formatClientCertHeader(alice))
	}
}
