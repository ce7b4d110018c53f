package testenv

import (
	"bufio"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"testing"
	"time"
)

// CA is a certificate authority that only its test trusts:
//
//	ca := testenv.NewCA(t)
//	gateway := testenv.Install(t, "")
//	gateway.WriteConfig(testenv.FormatAppPool(origin.Addr) + gateway.FormatTLSListener(ca.Issue("app").FormatYAML()))
//	gateway.Start()
//	client := gateway.DialTLS(ca.NewClientConfig("app", "http/1.1"))
type CA struct {
	Path  string // the CA certificate's PEM file
	Roots *x509.CertPool

	t    testing.TB
	dir  string
	root *Certificate
}

// Certificate is a certificate and its key, in memory and in PEM files.
type Certificate struct {
	tls.Certificate
	CertPath, KeyPath string
}

// NewCA creates a CA with a new key.
func NewCA(t testing.TB) *CA {
	t.Helper()
	ca := &CA{t: t, dir: TempDir(t), Roots: x509.NewCertPool()}
	ca.root = ca.sign(CertificateOptions{}, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	ca.Path = ca.root.CertPath
	ca.Roots.AddCert(ca.root.Leaf)
	return ca
}

// Issue creates a server and client certificate for names, which are host names or IP addresses. The
// first name is also the common name.
func (ca *CA) Issue(names ...string) *Certificate {
	ca.t.Helper()
	return ca.IssueWithOptions(CertificateOptions{}, names...)
}

// CertificateOptions override the defaults of [CA.Issue]. A zero field keeps its default.
type CertificateOptions struct {
	NotBefore, NotAfter time.Duration // relative to now; the defaults are -1h and 24h
	RSA                 bool          // use an RSA key instead of an ECDSA key
}

// IssueWithOptions is [CA.Issue] with options.
func (ca *CA) IssueWithOptions(options CertificateOptions, names ...string) *Certificate {
	ca.t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: names[0]},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return ca.sign(options, template)
}

func generateKey(isRSA bool) (crypto.Signer, error) {
	if isRSA {
		return rsa.GenerateKey(rand.Reader, 2048)
	}
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

func (ca *CA) sign(options CertificateOptions, template *x509.Certificate) *Certificate {
	ca.t.Helper()
	template.NotBefore = time.Now().Add(cmp.Or(options.NotBefore, -time.Hour))
	template.NotAfter = time.Now().Add(cmp.Or(options.NotAfter, 24*time.Hour))
	key, err := generateKey(options.RSA)
	failOnError(ca.t, err)
	issuer, issuerKey := template, key
	if ca.root != nil {
		issuer, issuerKey = ca.root.Leaf, ca.root.PrivateKey.(crypto.Signer)
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	failOnError(ca.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	failOnError(ca.t, err)
	c := &Certificate{CertPath: ca.writePEM("cert-*.pem", "CERTIFICATE", certDER), KeyPath: ca.writePEM("key-*.pem", "PRIVATE KEY", keyDER)}
	c.Certificate, err = tls.LoadX509KeyPair(c.CertPath, c.KeyPath)
	failOnError(ca.t, err)
	return c
}

func (ca *CA) writePEM(pattern, blockType string, der []byte) (path string) {
	ca.t.Helper()
	file, err := os.CreateTemp(ca.dir, pattern)
	failOnError(ca.t, err)
	defer file.Close()
	failOnError(ca.t, pem.Encode(file, &pem.Block{Type: blockType, Bytes: der}))
	return file.Name()
}

// NewClientConfig returns the settings of a client that trusts only this CA, sends serverName as SNI and
// offers protocols by ALPN.
func (ca *CA) NewClientConfig(serverName string, protocols ...string) *tls.Config {
	return &tls.Config{RootCAs: ca.Roots, ServerName: serverName, NextProtos: protocols}
}

// NewServerConfig returns the settings of a server that presents the certificate
// and accepts those protocols by ALPN.
func (c *Certificate) NewServerConfig(protocols ...string) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{c.Certificate}, NextProtos: protocols}
}

// FormatYAML returns the config keys cert and key, for use inside a YAML flow mapping.
func (c *Certificate) FormatYAML() string {
	return fmt.Sprintf("cert: %q, key: %q", c.CertPath, c.KeyPath)
}

// FormatTLSListener returns the config of one listener, on Addr, with those keys under "tls".
func (g *Gateway) FormatTLSListener(keys string) string {
	return fmt.Sprintf("listeners: [{address: %q, tls: {%s}}]\n", g.Addr, keys)
}

// StartTLS is [Start] with a listener that has a certificate from a new CA for
// "app", "localhost" and 127.0.0.1.
func StartTLS(t testing.TB, snippet string, options ...Option) (*Gateway, *CA) {
	t.Helper()
	g, ca := Install(t, ""), NewCA(t)
	g.WriteConfig(g.FormatTLSListener(ca.Issue("app", "localhost", "127.0.0.1").FormatYAML()) + snippet)
	g.Start(options...)
	return g, ca
}

// DialTLS opens a scripted connection to the listener, over TLS.
func (g *Gateway) DialTLS(config *tls.Config) *Client {
	g.t.Helper()
	return DialTLS(g.t, g.Addr, config)
}

// DialTLS is [Dial] with a handshake, which must succeed.
func DialTLS(t testing.TB, addr string, config *tls.Config) *Client {
	t.Helper()
	client, err := TryDialTLS(t, addr, config)
	failOnError(t, err)
	return client
}

// TryDialTLS is DialTLS where the handshake may fail.
func TryDialTLS(t testing.TB, addr string, config *tls.Config) (*Client, error) {
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: DefaultTimeout}, "tcp", addr, config)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { conn.Close() })
	return &Client{RawConn{Conn: conn, t: t, reader: bufio.NewReader(conn)}}, nil
}

// TLSState returns the connection state of a client from [DialTLS].
func (c *Client) TLSState() tls.ConnectionState { return c.Conn.(*tls.Conn).ConnectionState() }
