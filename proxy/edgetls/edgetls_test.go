package edgetls

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
)

func openWithLocalCA(t *testing.T) (*Manager, *Listener) {
	m, err := Load(&config.Config{
		StateDir:  t.TempDir(),
		Listeners: []config.Listener{{Address: ":443", TLS: &config.ListenerTLS{Local: true}}},
		Routes:    []config.Route{{Path: "/"}},
	}, hclog.NewNullLogger())
	if err == nil {
		err = m.Open()
	}
	if err != nil {
		t.Fatal(err)
	}
	return m, m.GetListener(":443")
}

func TestLocalCA_LeafCacheIsBounded(t *testing.T) {
	m, l := openWithLocalCA(t)
	for i := range 2*maxLocalLeaves + 1 {
		name := fmt.Sprintf("host-%d.test", i)
		c, err := l.getCertificate(&tls.ClientHelloInfo{ServerName: name})
		if err != nil || c.Leaf.VerifyHostname(name) != nil || len(m.localCA.leaves) > maxLocalLeaves {
			t.Fatalf("%s: error %v, %d cached leaves", name, err, len(m.localCA.leaves))
		}
	}
}

func TestLocalCA_IssuesOnlyForValidHostNames(t *testing.T) {
	_, l := openWithLocalCA(t)
	for _, name := range []string{"", "*.test", "*.localhost", "a b", "bücher.test", "10.1.2.3", "a..b"} {
		c, err := l.getCertificate(&tls.ClientHelloInfo{ServerName: name})
		if err != nil || c.Leaf.DNSNames[0] != localhost {
			t.Errorf("%q did not get the certificate of localhost (error: %v)", name, err)
		}
	}
}

func TestGetCertificate_SelectsFirstSupportedKeyType(t *testing.T) {
	ecdsaKey, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rsaKey, _ := rsa.GenerateKey(rand.Reader, 2048)
	l := new(Listener)
	for _, key := range []crypto.Signer{ecdsaKey, rsaKey} {
		file := new(certificateFile)
		file.Store(&tls.Certificate{PrivateKey: key, Leaf: &x509.Certificate{DNSNames: []string{"app"}, NotAfter: time.Now().Add(time.Hour)}})
		l.certificateFiles = append(l.certificateFiles, file)
	}
	l.rebuildIndex()
	for expected, schemes := range [][]tls.SignatureScheme{{tls.PSSWithSHA256, tls.ECDSAWithP256AndSHA256}, {tls.PSSWithSHA256}} {
		actual, _ := l.getCertificate(&tls.ClientHelloInfo{ServerName: "app", SupportedVersions: []uint16{tls.VersionTLS13}, SignatureSchemes: schemes})
		if actual != l.certificateFiles[expected].Load() {
			t.Errorf("signature schemes %v: key type is %T, expected %T", schemes, actual.PrivateKey, l.certificateFiles[expected].Load().PrivateKey)
		}
	}
}

func TestTicketKeys_RotateDailyAndExpireAfterSevenDays(t *testing.T) {
	m, l := openWithLocalCA(t)
	start := time.Now()
	m.tickets.rotate(start, m.listeners)
	session := newSessionState(t, l)
	issueTicket := func() []byte {
		ticket, err := l.tlsConfig.EncryptTicket(tls.ConnectionState{}, session)
		if err != nil {
			t.Fatal(err)
		}
		return ticket
	}
	canDecrypt := func(settings *tls.Config, ticket []byte) bool {
		state, _ := settings.DecryptTicket(ticket, tls.ConnectionState{})
		return state != nil
	}
	firstTicket, firstDayConfig := issueTicket(), l.tlsConfig.Clone()
	for day := 1; day <= 7; day++ {
		m.tickets.rotate(start.Add(time.Duration(day)*ticketKeyRotationInterval), m.listeners)
		if canDecrypt(firstDayConfig, issueTicket()) {
			t.Fatalf("day %d: tickets are still encrypted with the first key", day)
		}
		if actual := canDecrypt(l.tlsConfig, firstTicket); actual != (day < 7) {
			t.Fatalf("day %d: the first ticket can be decrypted: %t, expected %t", day, actual, day < 7)
		}
	}
}

// newSessionState runs a handshake, which is the only way to create the content of a ticket.
func newSessionState(t *testing.T, l *Listener) (session *tls.SessionState) {
	settings := l.tlsConfig.Clone()
	settings.WrapSession = func(_ tls.ConnectionState, s *tls.SessionState) ([]byte, error) {
		session = s
		return []byte("ticket"), nil
	}
	serverConn, clientConn := net.Pipe()
	defer serverConn.Close()
	client := tls.Client(clientConn, &tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(1)})
	go func() { _ = client.Handshake() }() // a client error also fails the server's handshake
	if err := tls.Server(serverConn, settings).Handshake(); err != nil {
		t.Fatal(err)
	}
	return session
}
