package main

import (
	"crypto/tls"
	"fmt"
)

func newClientTLSConfig() *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS13, CurvePreferences: []tls.CurveID{tls.X25519}}
}

// sessionCache holds one client's newest session ticket.
type sessionCache struct {
	ticket *tls.ClientSessionState
	isUsed bool // newConfig has been called before
}

// newConfig returns the config for the next handshake. The handshake fails unless its use of session
// resumption matches w.ResumesSession. The first handshake never resumes.
//
// A client accepts session tickets even if it will not resume, as a browser does on its first visit.
// Otherwise some servers would skip the work of creating tickets.
func (c *sessionCache) newConfig(w *workload) *tls.Config {
	resume := w.ResumesSession && c.isUsed
	c.isUsed = true
	if !resume {
		c.ticket = nil
	}
	config := newClientTLSConfig()
	config.ClientSessionCache = c
	suite := tls.TLS_AES_128_GCM_SHA256 // every proxy must select the same suite
	if w.TLS12 {
		suite = tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
		config.MinVersion, config.MaxVersion, config.CipherSuites = tls.VersionTLS12, tls.VersionTLS12, []uint16{suite}
		// In TLS 1.2 this list also limits the curve of the certificate (RFC 8422, section 5.1).
		config.CurvePreferences = append(config.CurvePreferences, tls.CurveP256)
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if state.CipherSuite != suite || state.DidResume != resume {
			return fmt.Errorf("got %s and resumed=%t, expected %s and resumed=%t", tls.CipherSuiteName(state.CipherSuite), state.DidResume, tls.CipherSuiteName(suite), resume)
		}
		return nil
	}
	return config
}

// Get implements [tls.ClientSessionCache].
func (c *sessionCache) Get(string) (*tls.ClientSessionState, bool) { return c.ticket, c.ticket != nil }

// Put implements [tls.ClientSessionCache].
func (c *sessionCache) Put(_ string, ticket *tls.ClientSessionState) { c.ticket = ticket }
