package healthcheck_test

import (
	"crypto/tls"
	"io"
	"net/http"
	"testing"

	"golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/healthcheck"
	"github.com/ebbgate/ebbgate/testenv"
)

func TestProbe_UsesHTTP1WhenRequired(t *testing.T) {
	ca := testenv.NewCA(t)
	prober := healthcheck.Prober{TLS: func(string) *tls.Config { return ca.NewClientConfig("") }}
	for name, c := range map[string]struct {
		http1Only bool
		reject    func(*http2.Framer) error
	}{
		"http_version": {true, func(f *http2.Framer) error { return f.WriteRSTStream(1, http2.ErrCodeInternal) }},
		"RST_STREAM":   {false, func(f *http2.Framer) error { return f.WriteRSTStream(1, http2.ErrCodeHTTP11Required) }},
		"GOAWAY":       {false, func(f *http2.Framer) error { return f.WriteGoAway(0, http2.ErrCodeHTTP11Required, nil) }},
	} {
		t.Run(name, func(t *testing.T) {
			rejectRequests := func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
				framer := http2.NewFramer(conn, conn)
				_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface))) // ReadFrame reports the same error
				_ = framer.WriteSettings()
				for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
					if frame.Header().Type == http2.FrameHeaders {
						_ = c.reject(framer)
					}
				}
			}
			server := &http.Server{
				Handler:      http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
				TLSNextProto: map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": rejectRequests},
			}
			listener, check := listenForProbes(t, "tcp", "127.0.0.1:0")
			tlsListener := tls.NewListener(listener, ca.Issue("app.test").NewServerConfig("h2", "http/1.1"))
			go func() { _ = server.Serve(tlsListener) }() // until the listener is closed
			check.Endpoint.Scheme, check.Endpoint.ServerName, check.HTTP1Only = config.HTTPS, "app.test", c.http1Only
			expectProbeError(t, prober.Probe(t.Context(), check), "")
		})
	}
}
