package tlsconn

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"iter"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// pipe is one end of an in-memory transport. It counts the calls that would be system calls.
type pipe struct {
	peer               *pipe
	incoming           bytes.Buffer
	isPeerClosed       bool       // the peer has closed its side
	getMaxTransferSize func() int // limit for the next call; 0 makes Write block

	readCount, writeCount int
}

func getUnlimitedSize() int { return math.MaxInt }

func newSizeLimit(n int) func() int { return func() int { return n } }

func newPipes() (a, b *pipe) {
	a, b = &pipe{getMaxTransferSize: getUnlimitedSize}, &pipe{getMaxTransferSize: getUnlimitedSize}
	a.peer, b.peer = b, a
	return a, b
}

func (p *pipe) IsReadable() bool { return p.incoming.Len() > 0 || p.isPeerClosed }

func (p *pipe) Read(b []byte) (int, error) {
	p.readCount++
	if !p.IsReadable() {
		return 0, transport.ErrWouldBlock
	}
	return p.incoming.Read(b[:min(len(b), max(p.getMaxTransferSize(), 1))])
}

func (p *pipe) Write(first, _ []byte) (int, error) {
	p.writeCount++
	if n := min(len(first), p.getMaxTransferSize()); n > 0 {
		return p.peer.incoming.Write(first[:n])
	}
	return 0, transport.ErrWouldBlock
}

func (p *pipe) CloseWrite() error {
	p.peer.isPeerClosed = true
	return nil
}

func (*pipe) Flush() error                   { return nil }
func (*pipe) ResetOnClose(bool)              {}
func (*pipe) PeerState() transport.PeerState { return transport.PeerOpen }

// newCertificate returns a self-signed certificate that a server or a client can use.
func newCertificate(names ...string) tls.Certificate {
	return newCertificateWithKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), names...)
}

func newCertificateWithKey(key crypto.Signer, names ...string) tls.Certificate {
	template := &x509.Certificate{DNSNames: names, NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
}

var testCertificate = newCertificate("app.test")

func newConfigs(version uint16) (server, client *tls.Config) {
	server = &tls.Config{Certificates: []tls.Certificate{testCertificate}}
	server.SetSessionTicketKeys([][32]byte{{1}})
	client = &tls.Config{
		ServerName:         "app.test",
		RootCAs:            x509.NewCertPool(),
		MaxVersion:         version,
		ClientSessionCache: tls.NewLRUClientSessionCache(1),
	}
	client.RootCAs.AddCert(testCertificate.Leaf)
	return server, client
}

var getRSACertificate = sync.OnceValue(func() tls.Certificate {
	return newCertificateWithKey(must(rsa.GenerateKey(rand.Reader, 2048)), "app.test")
})

// newSuiteConfigs returns configs that negotiate suite if it is a TLS 1.2 suite. crypto/tls does not let
// a config select a TLS 1.3 suite.
func newSuiteConfigs(suite *cipherSuite) (server, client *tls.Config) {
	if !suite.isTLS12 {
		return newConfigs(tls.VersionTLS13)
	}
	server, client = newConfigs(tls.VersionTLS12)
	client.CipherSuites = []uint16{suite.id}
	if strings.Contains(tls.CipherSuiteName(suite.id), "_RSA_") {
		server.Certificates[0] = getRSACertificate()
		client.RootCAs.AddCert(getRSACertificate().Leaf)
	}
	return server, client
}

func forEachSuite(t *testing.T, test func(t *testing.T, suite *cipherSuite)) {
	for i := range cipherSuites {
		t.Run(tls.CipherSuiteName(cipherSuites[i].id), func(t *testing.T) { test(t, &cipherSuites[i]) })
	}
}

func forEachVersion(t *testing.T, test func(t *testing.T, version uint16)) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) { test(t, version) })
	}
}

func expectRead(t testing.TB, c *Conn, expected string) {
	t.Helper()
	actual := make([]byte, len(expected)+100)
	n, err := c.Read(actual)
	if err != nil || string(actual[:n]) != expected {
		t.Fatalf("read %d bytes %.40q, %v; expected %d bytes %.40q", n, actual[:n], err, len(expected), expected)
	}
}

func getReadError(c *Conn) error {
	_, err := c.Read(make([]byte, 100))
	return err
}

func expectWrite(t testing.TB, c *Conn, text string) {
	t.Helper()
	if n, err := c.Write([]byte(text), nil); n != len(text) || err != nil {
		t.Fatalf("wrote %d of %d bytes: %v", n, len(text), err)
	}
}

type handshakeFunc func(transport.Transport, *tls.Config, func() error) (*Conn, tls.ConnectionState, error)

// startStdlibServer is like Server, but the connection keeps the record layer of crypto/tls.
func startStdlibServer(t transport.Transport, cfg *tls.Config, wait func() error) (*Conn, tls.ConnectionState, error) {
	adapter := &netConnAdapter{conn: newConn(t), wait: wait}
	return adapter.runHandshake(tls.Server(adapter, cfg), false)
}

// startStdlibClient is like Client, but the connection keeps the record layer of crypto/tls.
func startStdlibClient(t transport.Transport, cfg *tls.Config, wait func() error) (*Conn, tls.ConnectionState, error) {
	adapter := &netConnAdapter{conn: newConn(t), wait: wait}
	return adapter.runHandshake(tls.Client(adapter, cfg), true)
}

// newPairWithRole returns a pair that has not run its handshake yet. The local end is the client if
// isClient is set, and otherwise the server. The peer keeps the record layer of crypto/tls.
func newPairWithRole(isClient bool) *connPair {
	p := newConnPair()
	if isClient {
		p.startServer = startStdlibServer
	} else {
		p.startClient = startStdlibClient
	}
	return p
}

// selectEnds returns the local end and the peer. The local end is the client if isClient is set, and
// otherwise the server.
func (p *connPair) selectEnds(isClient bool) (local, peer *Conn) {
	if isClient {
		return p.client, p.server
	}
	return p.server, p.client
}

func forEachRole(t *testing.T, test func(t *testing.T, isClient bool)) {
	t.Run("server", func(t *testing.T) { test(t, false) })
	t.Run("client", func(t *testing.T) { test(t, true) })
}

// exportAndImport exports c, and imports the state into *c.
func exportAndImport(c *Conn) { replaceConn(c, c.Export()) }

// replaceConn imports s into *c, so that the pointers which a test holds stay valid.
func replaceConn(c *Conn, s State) {
	*c = *must(Import(c.transport, s))
	if l, hasKeys := c.recordLayer.(*aeadRecordLayer); hasKeys {
		l.conn = c
	}
}

// newState returns the state of a server after a handshake with that cipher suite.
func newState(suiteID uint16) State {
	size := findCipherSuite(suiteID).secretSize
	return State{
		Suite: suiteID,
		In:    Direction{Secret: bytes.Repeat([]byte{1}, size), Sequence: 1},
		Out:   Direction{Secret: bytes.Repeat([]byte{2}, size), Sequence: 1},
	}
}

// connPair holds both ends of a connection.
type connPair struct {
	server, client         *Conn
	serverPipe, clientPipe *pipe
	state                  tls.ConnectionState // as reported by the server
	serverErr, clientErr   error

	startServer, startClient handshakeFunc
}

func newConnPair() *connPair {
	p := connPair{startServer: Server, startClient: Client}
	p.serverPipe, p.clientPipe = newPipes()
	return &p
}

// runHandshakes runs the two handshakes as coroutines. If firstRequest is not empty, the client sends
// it as soon as its handshake returns.
func (p *connPair) runHandshakes(server, client *tls.Config, firstRequest string) {
	resume, stop := iter.Pull(func(yield func(struct{}) bool) {
		p.client, _, p.clientErr = p.startClient(p.clientPipe, client, func() error {
			if !yield(struct{}{}) {
				return io.ErrClosedPipe
			}
			return nil
		})
		if p.clientErr == nil && firstRequest != "" {
			_, p.clientErr = p.client.Write([]byte(firstRequest), nil)
		}
	})
	defer stop()
	p.server, p.state, p.serverErr = p.startServer(p.serverPipe, server, func() error {
		resume()
		return nil
	})
	resume()
}

func connectPairWith(t testing.TB, server, client *tls.Config) *connPair {
	t.Helper()
	return newConnPair().connect(t, server, client)
}

func (p *connPair) connect(t testing.TB, server, client *tls.Config) *connPair {
	t.Helper()
	p.runHandshakes(server, client, "")
	expect.NoError(t, errors.Join(p.serverErr, p.clientErr))
	return p
}

// connectStdlibPair returns a pair with stdlibRecordLayer at both ends.
func connectStdlibPair(t testing.TB, version uint16) *connPair {
	t.Helper()
	p := newConnPair()
	p.startServer, p.startClient = startStdlibServer, startStdlibClient
	server, client := newConfigs(version)
	return p.connect(t, server, client)
}

func connectPair(t testing.TB, version uint16) *connPair {
	t.Helper()
	server, client := newConfigs(version)
	return connectPairWith(t, server, client)
}

func (p *connPair) expectRoundTrip(t testing.TB) {
	t.Helper()
	expectWrite(t, p.client, "ping")
	expectRead(t, p.server, "ping")
	expectWrite(t, p.server, "pong")
	expectRead(t, p.client, "pong")
}
