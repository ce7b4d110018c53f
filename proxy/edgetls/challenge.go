package edgetls

import (
	"bytes"
	"crypto/tls"
	"net/http"
	"net/url"
	"slices"

	"github.com/mholt/acmez/v3"
	"go.uber.org/zap"

	"github.com/ebbgate/ebbgate/proxy/socket"
)

// ChallengeProtocol is the ALPN protocol of a TLS-ALPN-01 validation. A connection with this protocol
// is closed after the handshake (RFC 8737 §4).
const ChallengeProtocol = acmez.ACMETLS1Protocol

var challengePathPrefix = []byte("/.well-known/acme-challenge/")

// GetHandshakeConfig returns the config for a handshake in the task of waiter. The result must not be
// modified.
func (l *Listener) GetHandshakeConfig(waiter *socket.Waiter) *tls.Config {
	if l.acme == nil {
		return l.tlsConfig
	}
	tlsConfig := l.tlsConfig.Clone()
	tlsConfig.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) { return l.acme.getChallengeConfig(hello, waiter) }
	return tlsConfig
}

// getChallengeConfig returns the config for a TLS-ALPN-01 validation, or nil for any other client. The
// config requires no client certificate, because the CA has none.
func (s *acmeSource) getChallengeConfig(hello *tls.ClientHelloInfo, waiter *socket.Waiter) (*tls.Config, error) {
	if !slices.Equal(hello.SupportedProtos, []string{ChallengeProtocol}) || !s.managesHost(hello.ServerName) {
		return nil, nil
	}
	unloggedConfig := *s.certmagicConfig // certmagic logs an unknown challenge as an error, and any client can request one
	unloggedConfig.Logger = zap.NewNop()
	var (
		certificate *tls.Certificate
		err         error
	)
	waiter.RunBlocking(func() { certificate, err = unloggedConfig.GetCertificate(hello) }) // certmagic reads the disk or etcd
	if err != nil {
		return nil, err
	}
	tlsConfig := newBaseConfig()
	tlsConfig.Certificates, tlsConfig.NextProtos = []tls.Certificate{*certificate}, []string{ChallengeProtocol}
	tlsConfig.SessionTicketsDisabled = true
	return tlsConfig, nil
}

// GetChallengeResponse returns the response body if target is the path of a pending HTTP-01 challenge,
// and otherwise nil. The challenge may be for an order that another generation placed.
func (m *Manager) GetChallengeResponse(authority, target []byte, waiter *socket.Waiter) []byte {
	if !bytes.HasPrefix(target, challengePathPrefix) {
		return nil
	}
	host := normalizeHost(authority)
	if !slices.ContainsFunc(m.listeners, func(l *Listener) bool { return l.acme.managesHost(host) }) {
		return nil
	}
	var body []byte
	waiter.RunBlocking(func() { body = m.loadChallengeResponse(host, string(target)) })
	return body
}

// loadChallengeResponse is the part of GetChallengeResponse in which certmagic reads the disk or etcd.
func (m *Manager) loadChallengeResponse(host, path string) []byte {
	request := &http.Request{Method: http.MethodGet, Host: host, URL: &url.URL{Path: path}}
	for _, l := range m.listeners {
		var response bodyRecorder
		if l.acme.managesHost(host) && l.acme.issuer.HandleHTTPChallenge(&response, request) {
			return response.Bytes()
		}
	}
	return nil
}

// bodyRecorder is an [http.ResponseWriter] that keeps only the body.
type bodyRecorder struct{ bytes.Buffer }

func (*bodyRecorder) Header() http.Header { return http.Header{} }
func (*bodyRecorder) WriteHeader(int)     {}
