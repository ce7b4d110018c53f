package tlsconn

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// opensslPeer is an s_client or s_server process, and the local end of a connection to it. The local
// end uses a pipe, and transferBytes copies between that pipe and the socket.
type opensslPeer struct {
	t      *testing.T
	stdin  io.WriteCloser
	stdout *bufio.Reader
	addr   string // the address of s_server

	sock  net.Conn
	pipe  *pipe
	conn  *Conn
	state tls.ConnectionState
	// exportInterval is the number of received bytes after which conn is exported and imported. Zero
	// disables that.
	exportInterval int
}

func startOpenSSL(t *testing.T, args ...string) *opensslPeer {
	cmd := exec.CommandContext(t.Context(), testenv.RequireProgram(t, "openssl"), args...)
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe()).(*os.File)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	expect.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // the context has killed the process, if it was still running
		if t.Failed() {
			t.Log(stderr.String())
		}
	})
	expect.NoError(t, stdout.SetReadDeadline(time.Now().Add(testenv.DefaultTimeout)))
	return &opensslPeer{t: t, stdin: stdin, stdout: bufio.NewReader(stdout)}
}

// acceptOpenSSL starts s_client, and runs a server handshake with it.
func acceptOpenSSL(t *testing.T, cfg *tls.Config, args ...string) *opensslPeer {
	ln := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer ln.Close()
	expect.NoError(t, ln.SetDeadline(time.Now().Add(testenv.DefaultTimeout)))
	p := startOpenSSL(t, append([]string{"s_client", "-brief", "-connect", ln.Addr().String()}, args...)...)
	p.runHandshake(must(ln.Accept()), Server, cfg)
	return p
}

// startOpenSSLServer starts s_server with certificate. Call dial next.
func startOpenSSLServer(t *testing.T, certificate tls.Certificate, args ...string) *opensslPeer {
	p := startOpenSSL(t, append([]string{"s_server", "-accept", "127.0.0.1:0", "-cert", writeKeyPair(t, certificate)}, args...)...)
	p.waitForOutput("ACCEPT ")
	p.addr = strings.TrimSpace(must(p.stdout.ReadString('\n')))
	return p
}

func (p *opensslPeer) dial(cfg *tls.Config) {
	p.runHandshake(must(net.Dial("tcp", p.addr)), Client, cfg)
}

func writeKeyPair(t *testing.T, certificate tls.Certificate) (path string) {
	path = filepath.Join(t.TempDir(), "pair.pem")
	expect.NoError(t, os.WriteFile(path, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Leaf.Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(certificate.PrivateKey))})...), 0o600))
	return path
}

func (p *opensslPeer) runHandshake(sock net.Conn, start handshakeFunc, cfg *tls.Config) {
	p.t.Cleanup(func() { sock.Close() })
	expect.NoError(p.t, sock.SetDeadline(time.Now().Add(testenv.DefaultTimeout)))
	p.sock = sock
	p.pipe, _ = newPipes()
	var err error
	p.conn, p.state, err = start(p.pipe, cfg, func() error { return p.transferBytes(transport.SmallBufferSize) })
	expect.NoError(p.t, err)
	p.sendPendingBytes()
}

func (p *opensslPeer) sendPendingBytes() { must(p.pipe.peer.incoming.WriteTo(p.sock)) }

// transferBytes sends the pipe's output, and then waits for at most maxSize bytes.
func (p *opensslPeer) transferBytes(maxSize int) error {
	p.sendPendingBytes()
	buf := make([]byte, maxSize)
	n, err := p.sock.Read(buf)
	p.pipe.incoming.Write(buf[:n])
	if p.pipe.isPeerClosed = err == io.EOF; p.pipe.isPeerClosed {
		return nil
	}
	return err
}

// readUntil reads until isDone returns true for the data so far, or until an error.
func (p *opensslPeer) readUntil(isDone func(data string) bool) (data string, err error) {
	for {
		chunk, err := readAll(p.conn, transport.SmallBufferSize)
		if data += chunk; err != nil || isDone(data) {
			return data, err
		}
		maxSize := transport.SmallBufferSize
		if p.exportInterval > 0 {
			maxSize = p.exportInterval
			exportAndImport(p.conn)
		}
		if err := p.transferBytes(maxSize); err != nil {
			return data, err
		}
	}
}

func (p *opensslPeer) readUntilError() error {
	_, err := p.readUntil(func(string) bool { return false })
	return err
}

// waitForOutput skips the process's output up to the end of expected.
func (p *opensslPeer) waitForOutput(expected string) {
	p.t.Helper()
	for output := []byte(nil); !bytes.HasSuffix(output, []byte(expected)); {
		b, err := p.stdout.ReadByte()
		if err != nil {
			p.t.Fatalf("output is %.2000q, %v; expected %.20q", output, err, expected)
		}
		output = append(output, b)
	}
}

// expectRoundTrip sends text from OpenSSL and back. text must fit in a pipe buffer, and must consist of
// digits, because OpenSSL treats some letters as commands.
func (p *opensslPeer) expectRoundTrip(text string) {
	p.t.Helper()
	must(io.WriteString(p.stdin, text))
	actual, err := p.readUntil(func(data string) bool { return len(data) >= len(text) })
	expect.NoError(p.t, err)
	expect.EqualBytes(p.t, "data from OpenSSL", actual, text)

	p.pipe.getMaxTransferSize = newSizeLimit(7) // leaves a part of the first record unsent
	expectWrite(p.t, p.conn, text)
	if p.exportInterval > 0 {
		exportAndImport(p.conn)
	}
	p.pipe.getMaxTransferSize = getUnlimitedSize
	expect.NoError(p.t, p.conn.Flush())
	p.sendPendingBytes()
	p.waitForOutput(text)
}

// updateKeys sends a command: "k" updates OpenSSL's keys, and "K" also requests an update from the local
// end.
func (p *opensslPeer) updateKeys(command string) {
	p.t.Helper()
	before := *getRecordLayer(p.conn)
	must(io.WriteString(p.stdin, command+"\n"))
	must(p.readUntil(func(string) bool { return getRecordLayer(p.conn).in.secret != before.in.secret }))
	p.expectRoundTrip("222")
	expect.Equal(p.t, "the send key changed after command "+command, getRecordLayer(p.conn).out.secret != before.out.secret, command == "K")
}

// expectCleanClose sends close_notify, and expects close_notify in response.
func (p *opensslPeer) expectCleanClose() {
	p.t.Helper()
	p.conn.RequireCloseNotify()
	expect.NoError(p.t, p.conn.CloseWrite())
	expect.Equal(p.t, "final read error", p.readUntilError(), io.EOF)
}

// connectOpenSSL connects the local end, which is the client if isClient is set, to OpenSSL.
func connectOpenSSL(t *testing.T, isClient bool, server, client *tls.Config, args ...string) *opensslPeer {
	if !isClient {
		return acceptOpenSSL(t, server, args...)
	}
	p := startOpenSSLServer(t, server.Certificates[0], args...)
	p.dial(client)
	return p
}

// formatSuiteArgs returns the arguments that make OpenSSL use suite.
func formatSuiteArgs(suite *cipherSuite) []string {
	name := tls.CipherSuiteName(suite.id)
	if !suite.isTLS12 {
		return []string{"-ciphersuites", name, "-record_padding", "64"}
	}
	return []string{"-tls1_2", "-cipher", strings.NewReplacer("TLS_", "", "WITH_", "", "AES_", "AES", "1305_SHA256", "1305", "_", "-").Replace(name)}
}

func TestOpenSSL_EachCipherSuiteWithExports(t *testing.T) {
	forEachSuite(t, func(t *testing.T, suite *cipherSuite) {
		forEachRole(t, func(t *testing.T, isClient bool) {
			server, client := newSuiteConfigs(suite)
			p := connectOpenSSL(t, isClient, server, client, formatSuiteArgs(suite)...)
			expect.Equal(t, "cipher suite", p.state.CipherSuite, suite.id)
			p.exportInterval = 1
			p.expectRoundTrip("111")
			if !suite.isTLS12 {
				p.updateKeys("K")
				p.updateKeys("k")
				getRecordLayer(p.conn).sendKeyUpdate(updateRequested)
			}
			p.expectRoundTrip("333")
			p.exportInterval = 1000
			p.expectRoundTrip(strings.Repeat("0123456789", 4000))
			p.expectCleanClose()
		})
	})
}

// forEachSessionType calls test with the argument that selects OpenSSL's TLS version.
func forEachSessionType(t *testing.T, test func(t *testing.T, versionFlag string, hasExtendedMasterSecret bool)) {
	t.Run("TLS 1.3", func(t *testing.T) { test(t, "-tls1_3", true) })
	t.Run("TLS 1.2", func(t *testing.T) { test(t, "-tls1_2", true) })
	t.Run("TLS 1.2 without extended master secret", func(t *testing.T) {
		const config = "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n[tls]\nOptions = -ExtendedMasterSecret\n"
		path := filepath.Join(t.TempDir(), "openssl.cnf")
		expect.NoError(t, os.WriteFile(path, []byte(config), 0o600))
		t.Setenv("OPENSSL_CONF", path)
		test(t, "-tls1_2", false)
	})
}

// expectSession expects a working connection that can be exported.
func (p *opensslPeer) expectSession(isResumed, hasExtendedMasterSecret bool) {
	p.t.Helper()
	p.expectRoundTrip("111")
	exportAndImport(p.conn)
	p.expectRoundTrip("222")
	expect.Equal(p.t, "DidResume", p.state.DidResume, isResumed)
	_, err := p.state.ExportKeyingMaterial("test", nil, 1) // fails without an extended master secret
	expect.Equal(p.t, "has an extended master secret", err == nil, hasExtendedMasterSecret)
}

func TestOpenSSL_ServerResumesWithClientCertificate(t *testing.T) {
	forEachSessionType(t, func(t *testing.T, versionFlag string, hasExtendedMasterSecret bool) {
		cfg, _ := newConfigs(tls.VersionTLS13)
		cfg.ClientAuth, cfg.CurvePreferences = tls.RequireAnyClientCert, []tls.CurveID{tls.CurveP256}
		ticketPath := filepath.Join(t.TempDir(), "ticket.pem")
		for _, flag := range []string{"-sess_out", "-sess_in"} {
			p := acceptOpenSSL(t, cfg, versionFlag, "-groups", "X25519:P-256", "-cert", writeKeyPair(t, testCertificate), flag, ticketPath)
			p.expectSession(flag == "-sess_in", hasExtendedMasterSecret)
			expect.Len(t, "client certificates", p.state.PeerCertificates, 1)
			expect.Equal(t, "HelloRetryRequest", p.state.HelloRetryRequest, p.state.Version == tls.VersionTLS13)
		}
	})
}

func TestOpenSSL_ClientResumesWithClientCertificate(t *testing.T) {
	forEachSessionType(t, func(t *testing.T, versionFlag string, hasExtendedMasterSecret bool) {
		_, cfg := newConfigs(tls.VersionTLS13)
		cfg.Certificates = []tls.Certificate{testCertificate}
		p := startOpenSSLServer(t, testCertificate, versionFlag, "-Verify", "1")
		for _, isResumed := range []bool{false, true} {
			p.dial(cfg)
			p.expectSession(isResumed, hasExtendedMasterSecret)
			p.expectCleanClose()
			expect.NoError(t, p.sock.Close())
		}
	})
}

func TestOpenSSL_RefusesMissingClientCertificateAfterHandshake(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS13)
	p := connectOpenSSL(t, true, server, client, "-Verify", "1")
	p.exportInterval = 1
	expect.ErrorContains(t, p.readUntilError(), "certificate required")
}

func TestOpenSSL_RenegotiationIsRefused(t *testing.T) {
	forEachRole(t, func(t *testing.T, isClient bool) {
		server, client := newConfigs(tls.VersionTLS12)
		p := connectOpenSSL(t, isClient, server, client, "-tls1_2")
		p.expectRoundTrip("111")
		must(io.WriteString(p.stdin, "R\n"))
		expect.ErrorIs(t, p.readUntilError(), errRenegotiation)
	})
}
