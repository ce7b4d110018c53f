package edgetls

import (
	"crypto/tls"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ebbgate/ebbgate/config"
)

// Listener holds the TLS configuration and the certificates of one listener.
type Listener struct {
	cfg       config.Listener
	tlsConfig *tls.Config
	// clientAuthDigest is a hash of the address, the client_auth mode and the client CAs. The session
	// ticket keys are derived from it, so a change to any of these settings invalidates the tickets.
	// That is necessary because a client sends no certificate when it resumes a session.
	clientAuthDigest string

	// The certificate sources, in order of precedence.
	certificateFiles []*certificateFile
	acme             *acmeSource // nil without tls.acme
	localCA          *localCA    // nil without tls.local

	index      atomic.Pointer[fileIndex] // indexes certificateFiles by name
	indexMu    sync.Mutex                // serializes rebuilds, because two maintenance goroutines can overlap
	localHosts localHostSet              // nil without tls.local

	failureLog handshakeFailureLog
}

func (m *Manager) loadListener(cfg config.Listener) (*Listener, error) {
	l := &Listener{cfg: cfg, tlsConfig: newBaseConfig(), failureLog: handshakeFailureLog{log: m.log.With("listener", cfg.Address)}}
	l.tlsConfig.GetCertificate = l.getCertificate
	if cfg.Pool == "" {
		// If the client uses ALPN, it must offer one of these protocols, or the handshake fails (RFC
		// 7301 §3.2).
		l.tlsConfig.NextProtos = []string{"h2", "http/1.1", "http/1.0"}
	}
	for _, files := range cfg.TLS.KeyPairs {
		file, err := m.loadCertificateFile(files)
		if err != nil {
			return nil, err
		}
		l.certificateFiles = append(l.certificateFiles, file)
	}
	l.rebuildIndex()
	if cfg.TLS.Local {
		l.localHosts = newLocalHostSet(m.cfg, &cfg)
	}
	if err := l.configureClientAuth(); err != nil {
		return nil, err
	}
	if cfg.TLS.ACME == nil {
		return l, nil
	}
	var err error
	if l.acme, err = newACMESource(m.cfg, l, m.log); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Listener) configureClientAuth() error {
	roots, digest, err := readRoots(l.cfg.TLS.ClientCA)
	switch l.tlsConfig.ClientCAs = roots; {
	case roots == nil:
	case l.cfg.TLS.ClientAuth == config.ClientAuthOptional:
		l.tlsConfig.ClientAuth = tls.VerifyClientCertIfGiven
	default:
		l.tlsConfig.ClientAuth = tls.RequireAndVerifyClientCert
	}
	l.clientAuthDigest = fmt.Sprintf("%s %d %x", l.cfg.Address, l.tlsConfig.ClientAuth, digest)
	return err
}
