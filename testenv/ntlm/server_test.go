// Package ntlm_test tests the real binary with upstreams that authenticate connections by NTLM or Negotiate.
package ntlm_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// NTLM's three messages (MS-NLMP §2.2.1). The server checks no password, and
// treats the bytes after an AUTHENTICATE message's type as the user name.
const (
	negotiateMessage    = "NTLMSSP\x00\x01\x00\x00\x00"
	challengeMessage    = "NTLMSSP\x00\x02\x00\x00\x00" + "\x00\x00\x00\x00\x20\x00\x00\x00" + "\x02\x02\x00\x00" + "8 random"
	authenticateMessage = "NTLMSSP\x00\x03\x00\x00\x00"
)

func formatToken(scheme, message string) string {
	return scheme + " " + base64.StdEncoding.EncodeToString([]byte(message))
}

// session is the server's state for one connection.
type session struct {
	isChallenged bool
	user         string
}

type sessionKey struct{}

// server is an upstream that authenticates connections, as IIS does.
type server struct {
	*http.Server
	addr          string
	openConnCount atomic.Int64
}

// startServer serves HTTP/1.1 and HTTP/2, over TLS unless ca is nil.
func startServer(t *testing.T, ca *testenv.CA) *server {
	s := &server{addr: testenv.ReserveAddr(t)}
	s.Server = &http.Server{
		Handler:   http.HandlerFunc(serveAuthentication),
		Protocols: new(http.Protocols),
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
			s.openConnCount.Add(1)
			return context.WithValue(ctx, sessionKey{}, new(session))
		},
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				s.openConnCount.Add(-1)
			}
		},
	}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetHTTP2(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	listener, err := net.Listen("tcp", s.addr)
	expect.NoError(t, err)
	// Serve and ServeTLS return when the test ends.
	if ca == nil {
		go func() { _ = s.Serve(listener) }()
	} else {
		certificate := ca.Issue("127.0.0.1")
		go func() { _ = s.ServeTLS(listener, certificate.CertPath, certificate.KeyPath) }()
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func serveAuthentication(w http.ResponseWriter, r *http.Request) {
	s := r.Context().Value(sessionKey{}).(*session)
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	decoded, _ := base64.StdEncoding.DecodeString(token) // an invalid token matches no message
	challenge := "NTLM"
	if user, ok := strings.CutPrefix(string(decoded), authenticateMessage); ok && s.isChallenged {
		s.user = user
	} else if user, ok := strings.CutPrefix(string(decoded), "ticket of "); ok { // Kerberos needs no challenge
		s.user = user
	} else if strings.HasPrefix(string(decoded), negotiateMessage) {
		s.isChallenged, s.user, challenge = true, "", formatToken(scheme, challengeMessage)
	}
	if s.user != "" {
		fmt.Fprint(w, "page of ", s.user)
		return
	}
	// The challenge precedes the request's body. These calls fail only if the gateway has closed the connection.
	controller := http.NewResponseController(w)
	_ = controller.EnableFullDuplex()
	w.Header().Set("WWW-Authenticate", challenge)
	w.Header().Set("Content-Length", "0")
	w.WriteHeader(http.StatusUnauthorized)
	_ = controller.Flush()
	_, _ = io.Copy(io.Discard, r.Body)
}

func (s *server) waitUntilNoConnections(t *testing.T) {
	t.Helper()
	testenv.WaitUntil(t, "the upstream's connections to close", func() bool { return s.openConnCount.Load() == 0 })
}
