package tlsconn

import (
	"bytes"
	"crypto/fips140"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestServer_KeepsDataReceivedWithFinished(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		server, client := newConfigs(version)
		connectPairWith(t, server, client).expectRoundTrip(t) // in TLS 1.2 the client sends the last Finished only in a resumed handshake
		for _, maxSize := range []int{1, 7, 1 << 20} {
			p := newConnPair()
			p.serverPipe.getMaxTransferSize = newSizeLimit(maxSize)
			p.runHandshakes(server, client, "GET /")
			expect.NoError(t, errors.Join(p.serverErr, p.clientErr))
			if !p.server.IsReadable() {
				t.Fatal("IsReadable is false although the request is buffered")
			}
			expectRead(t, p.server, "GET /")
		}
	})
}

func TestServer_DetectsPlainHTTP(t *testing.T) {
	cfg, _ := newConfigs(tls.VersionTLS13)
	localPipe, peer := newPipes()
	localPipe.incoming.WriteString("GET / HTTP/1.1\r\n\r\n")
	_, _, err := Server(localPipe, cfg, func() error { return errors.New("waited for more") })
	headerErr, ok := errors.AsType[tls.RecordHeaderError](err)
	if !ok || headerErr.Conn == nil || string(headerErr.RecordHeader[:]) != "GET /" || peer.IsReadable() {
		t.Fatalf("error is %#v and sent %q; expected a RecordHeaderError and no output", err, peer.incoming.Bytes())
	}
}

// The server's send sequence number after the handshake depends on how many records carry tickets.
func TestHandshake_SwitchesRecordLayerAfterEachHandshakeType(t *testing.T) {
	requireCertificate := func(c tls.Certificate) func(server, client *tls.Config) {
		return func(server, client *tls.Config) {
			server.ClientAuth, client.Certificates = tls.RequireAnyClientCert, []tls.Certificate{c}
		}
	}
	largeCertificate := newCertificate(slices.Repeat([]string{"a-rather-long-name.test"}, 1000)...)
	for name, tc := range map[string]struct {
		configure         func(server, client *tls.Config)
		ticketRecordCount uint64 // number of records that carry tickets
		expectsHelloRetry bool
	}{
		"default config":            {configure: func(_, _ *tls.Config) {}, ticketRecordCount: 1},
		"server sends no ticket":    {configure: func(server, _ *tls.Config) { server.SessionTicketsDisabled = true }},
		"client requests no ticket": {configure: func(_, client *tls.Config) { client.ClientSessionCache = nil }},
		"client certificate":        {configure: requireCertificate(testCertificate), ticketRecordCount: 1},
		"ticket that is too large":  {configure: requireCertificate(largeCertificate), ticketRecordCount: 2},
		"HelloRetryRequest": {ticketRecordCount: 1, expectsHelloRetry: true, configure: func(server, _ *tls.Config) {
			server.CurvePreferences = []tls.CurveID{tls.CurveP521} // the first ClientHello has no key share for this curve
		}},
		"GetConfigForClient returns a config": {ticketRecordCount: 1, configure: func(server, _ *tls.Config) {
			selectedConfig := &tls.Config{Certificates: server.Certificates}
			server.Certificates = nil
			server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return selectedConfig, nil }
		}},
		"GetConfigForClient returns nil": {ticketRecordCount: 1, configure: func(server, _ *tls.Config) {
			server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, nil }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			forEachRole(t, func(t *testing.T, isClient bool) {
				server, client := newConfigs(tls.VersionTLS13)
				tc.configure(server, client)
				for _, expectsResumption := range []bool{false, tc.ticketRecordCount > 0} {
					p := newPairWithRole(isClient).connect(t, server, client)
					expect.Equal(t, "DidResume", p.state.DidResume, expectsResumption)
					expect.Equal(t, "HelloRetryRequest", p.state.HelloRetryRequest, tc.expectsHelloRetry)
					expect.Len(t, "client certificates", p.state.PeerCertificates, len(client.Certificates))
					if !isClient {
						expect.Equal(t, "send sequence number", getRecordLayer(p.server).out.sequence, tc.ticketRecordCount)
					}
					p.expectRoundTrip(t)
				}
			})
		})
	}
}

// The peer sends data before it has received the local end's Finished. That is False Start for a TLS 1.2
// client (RFC 7918), and 0.5-RTT data for a TLS 1.3 server. crypto/tls does neither.
func TestHandshake_KeepsDataSentBeforeFinished(t *testing.T) {
	forEachRole(t, func(t *testing.T, isClient bool) {
		server, client := newSuiteConfigs(findCipherSuite(tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256))
		p := newConnPair()
		if isClient {
			server, client = newConfigs(tls.VersionTLS13)
			p.startServer = newEarlySender(false, tls.TLS_AES_128_GCM_SHA256, tls.TLS_CHACHA20_POLY1305_SHA256)
		} else {
			p.startClient = newEarlySender(true, client.CipherSuites[0])
		}
		local, _ := p.connect(t, server, client).selectEnds(isClient)
		expect.True(t, "IsReadable", local.IsReadable())
		exportAndImport(local)
		expectRead(t, local, "early")
	})
}

// newEarlySender returns a handshakeFunc that sends a data record as soon as it has a send key for one of
// suiteIDs.
func newEarlySender(isClient bool, suiteIDs ...uint16) handshakeFunc {
	return func(t transport.Transport, cfg *tls.Config, wait func() error) (*Conn, tls.ConnectionState, error) {
		adapter := newHandshakeAdapter(t, wait)
		sentRecords := func() []byte { return adapter.capture.sentRecords.Bytes() }
		adapter.wait = func() error {
			for _, id := range suiteIDs {
				original := bytes.Clone(sentRecords())
				l := adapter.capture.newRecordLayer(adapter.conn, id, isClient)
				copy(sentRecords(), original) // newRecordLayer decrypts in place
				if l != nil && l.out.sequence > 0 {
					adapter.wait = wait
					return errors.Join(l.encryptRecord([]byte("early"), nil), adapter.conn.Flush(), wait())
				}
			}
			return wait()
		}
		return runCapturedHandshake(adapter, cfg, isClient)
	}
}

func TestClient_ReadsRefusalOfClientCertificate(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS13)
	server.ClientAuth = tls.RequireAnyClientCert
	p := newPairWithRole(true)
	p.runHandshakes(server, client, "GET /")
	expect.NoError(t, p.clientErr)
	exportAndImport(p.client)
	expect.ErrorContains(t, getReadError(p.client), "certificate required")
}

// An offered session must not supply the master secret if the handshake does not resume it.
func TestHandshake_TLS12IgnoresDeclinedSession(t *testing.T) {
	forEachRole(t, func(t *testing.T, isClient bool) {
		server, client := newSuiteConfigs(findCipherSuite(tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256))
		connectPairWith(t, server, client)
		server.ClientAuth, client.Certificates = tls.RequireAnyClientCert, []tls.Certificate{testCertificate}
		p := newPairWithRole(isClient).connect(t, server, client)
		expect.False(t, "DidResume", p.state.DidResume)
		local, _ := p.selectEnds(isClient)
		exportAndImport(local)
		p.expectRoundTrip(t)
	})
}

// If GetConfigForClient returns a config and that config resumes a session, handshakeCapture does not
// get the master secret.
func TestServer_UnknownKeysUseStdlibRecordLayer(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS12)
	server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{Certificates: server.Certificates}, nil
	}
	for _, expectedErr := range []error{nil, ErrUnknownKeys} {
		p := connectPairWith(t, server, client)
		p.expectRoundTrip(t)
		expect.ErrorIs(t, p.server.CheckExport(), expectedErr)
	}
}

// If Go changes its session encoding, extractMasterSecret returns other bytes or none. The peer uses the
// record layer of crypto/tls, so the round trip fails if the local end uses keys from those bytes.
func TestHandshake_WrongMasterSecretUsesStdlibRecordLayer(t *testing.T) {
	forEachRole(t, func(t *testing.T, isClient bool) {
		for _, suiteID := range []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256} {
			server, client := newSuiteConfigs(findCipherSuite(suiteID))
			connectPairWith(t, server, client)
			for _, secretSize := range []int{0, 48} {
				p := newPairWithRole(isClient)
				if start := newHandshakeWithMasterSecret(isClient, make([]byte, secretSize)); isClient {
					p.startClient = start
				} else {
					p.startServer = start
				}
				local, _ := p.connect(t, server, client).selectEnds(isClient)
				expect.True(t, "DidResume", p.state.DidResume)
				expect.ErrorIs(t, local.CheckExport(), ErrUnknownKeys)
				p.expectRoundTrip(t)
			}
		}
	})
}

// newHandshakeWithMasterSecret returns a handshakeFunc that derives the keys of a resumed TLS 1.2 session
// from masterSecret.
func newHandshakeWithMasterSecret(isClient bool, masterSecret []byte) handshakeFunc {
	return func(t transport.Transport, cfg *tls.Config, wait func() error) (*Conn, tls.ConnectionState, error) {
		adapter := newHandshakeAdapter(t, wait)
		adapter.capture.masterSecret = masterSecret
		return runCapturedHandshake(adapter, cfg, isClient)
	}
}

func runCapturedHandshake(adapter *netConnAdapter, cfg *tls.Config, isClient bool) (*Conn, tls.ConnectionState, error) {
	if isClient {
		return adapter.runHandshake(tls.Client(adapter, adapter.capture.wrapClientConfig(cfg)), true)
	}
	return adapter.runHandshake(tls.Server(adapter, adapter.capture.wrapServerConfig(cfg)), false)
}

func TestServer_TicketKeyRotation(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		server, client := newConfigs(version)
		connectPairWith(t, server, client).expectRoundTrip(t)
		server.SetSessionTicketKeys([][32]byte{{2}, {1}})
		if !connectPairWith(t, server, client).state.DidResume {
			t.Error("a ticket encrypted with the previous key did not resume")
		}
		server.SetSessionTicketKeys([][32]byte{{3}})
		if connectPairWith(t, server, client).state.DidResume {
			t.Error("a ticket encrypted with a removed key resumed")
		}
	})
}

func TestServer_PreservesKeyLogWriter(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS13)
	var serverLog, clientLog strings.Builder
	server.KeyLogWriter, client.KeyLogWriter = &serverLog, &clientLog
	connectPairWith(t, server, client).expectRoundTrip(t)
	if serverLog.Len() == 0 || serverLog.String() != clientLog.String() {
		t.Error("the two ends logged different secrets")
	}
}

func TestHandshake_ReturnsWaitCallbackError(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS13)
	timeoutErr := fmt.Errorf("too slow: %w", os.ErrDeadlineExceeded)
	wait := func() error { return timeoutErr }
	idlePipe, _ := newPipes()
	if _, _, err := Server(idlePipe, server, wait); !errors.Is(err, timeoutErr) {
		t.Errorf("waiting to read: %v", err)
	}
	idlePipe.getMaxTransferSize = newSizeLimit(0)
	if _, _, err := Client(idlePipe, client, wait); !errors.Is(err, timeoutErr) {
		t.Errorf("waiting to write: %v", err)
	}
}

func TestServer_SendsAlertOnFailure(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS12)
	server.MinVersion = tls.VersionTLS13
	p := newConnPair()
	p.runHandshakes(server, client, "")
	if p.serverErr == nil || !strings.Contains(fmt.Sprint(p.clientErr), "protocol version not supported") {
		t.Errorf("server: %v; client: %v", p.serverErr, p.clientErr)
	}
}

type addressedPipe struct{ *pipe }

func (addressedPipe) LocalAddr() netip.AddrPort { return netip.MustParseAddrPort("192.0.2.1:5") }

func TestServer_CallbacksGetLocalAddr(t *testing.T) {
	_, client := newConfigs(tls.VersionTLS13)
	localPipe, peer := newPipes()
	_, _, _ = Client(peer, client, func() error { return io.EOF }) // writes the ClientHello to the pipe
	server := &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return nil, fmt.Errorf("%s to %s", hello.Conn.RemoteAddr(), hello.Conn.LocalAddr())
	}}
	_, _, err := Server(addressedPipe{localPipe}, server, func() error { return io.EOF })
	expect.Equal(t, "remote and local address", fmt.Sprint(err), ":0 to 192.0.2.1:5")
}

func TestHandshake_FIPSModeUsesStdlibRecordLayer(t *testing.T) {
	if !fips140.Enabled() {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "GODEBUG=fips140=on")
		if out, err := child.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS")) {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	forEachVersion(t, func(t *testing.T, version uint16) {
		p := connectPair(t, version)
		p.expectRoundTrip(t)
		expect.ErrorIs(t, p.server.CheckExport(), ErrFIPSMode)
		expect.ErrorIs(t, p.client.CheckExport(), ErrFIPSMode)
	})
	_, err := Import(nil, newRFC8448State())
	expect.ErrorIs(t, err, ErrFIPSMode)
}
