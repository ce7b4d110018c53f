package healthcheck_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/healthcheck"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

func serveH2C(t *testing.T, handler http.HandlerFunc) upstream.Check {
	listener, check := listenForProbes(t, "tcp", "127.0.0.1:0")
	check.Endpoint.Scheme = config.H2C
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }() // until the listener is closed
	return check
}

func TestProbe_VerifiesCertificateAndUsesALPNProtocol(t *testing.T) {
	ca := testenv.NewCA(t)
	prober := healthcheck.Prober{TLS: func(string) *tls.Config { return ca.NewClientConfig("") }}
	for offer, expected := range map[string]string{"h2": "HTTP/2.0", "http/1.1": "HTTP/1.1"} {
		listener, check := listenForProbes(t, "tcp", "127.0.0.1:0")
		handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Proto != expected || r.Host != check.Host || r.TLS == nil {
				w.WriteHeader(http.StatusTeapot)
			}
		})
		go func() {
			_ = http.Serve(tls.NewListener(listener, ca.Issue("app.test").NewServerConfig(offer)), handler)
		}()
		check.Endpoint.Scheme, check.Endpoint.ServerName = config.HTTPS, "app.test"
		expectProbeError(t, prober.Probe(t.Context(), check), "")
		check.Endpoint.ServerName = "other.test"
		expectProbeError(t, prober.Probe(t.Context(), check), "not other.test")
	}
}

func TestProbe_StreamResetPassesOnlyWhenLenient(t *testing.T) {
	check := serveH2C(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	expectProbeError(t, healthcheck.Prober{}.Probe(t.Context(), check), "INTERNAL_ERROR")
	check.AllowsStreamReset = true
	expectProbeError(t, healthcheck.Prober{}.Probe(t.Context(), check), "")
}

func TestProbe_GRPCErrorDescribesResponse(t *testing.T) {
	for _, c := range []struct{ message, status, expected string }{
		{"\x00\x00\x00\x00\x02\x08\x01", "0", ""},
		{"\x00\x00\x00\x00\x05\x12\x01x\x08\x01", "0", ""},
		{"\x00\x00\x00\x00\x02\x08\x02", "0", "health status is NOT_SERVING"},
		{"\x00\x00\x00\x00\x00", "0", "health status is UNKNOWN"},
		{"\x00\x00\x00\x00\x02\x08\x09", "0", "health status is 9"},
		{"\x00\x00\x00\x00\x01\x08", "0", "not a HealthCheckResponse"},
		{"", "0", "not a HealthCheckResponse"},
		{"\x00\x00\x00\x00\x02\x08\x01", "14", `grpc-status "14"`},
		{"<html>", "", "may not be a gRPC server"},
	} {
		check := serveH2C(t, func(w http.ResponseWriter, r *http.Request) {
			if requestBody, _ := io.ReadAll(r.Body); string(requestBody) != "\x00\x00\x00\x00\x06\x0a\x04shop" {
				t.Errorf("the request body is %q", requestBody)
			}
			w.Header().Set("Trailer", "Grpc-Status")
			_, _ = io.WriteString(w, c.message)
			w.Header().Set("Grpc-Status", c.status)
		})
		check.GRPC, check.Service = true, "shop"
		err := healthcheck.Prober{}.Probe(t.Context(), check)
		if (err == nil) != (c.expected == "") || err != nil && !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%q with status %q: error = %v, expected %q", c.message, c.status, err, c.expected)
		}
		_, isShutdownSignal := errors.AsType[upstream.ShutdownSignalError](err)
		expect.Equal(t, fmt.Sprintf("whether %q is a shutdown signal", c.message), isShutdownSignal, c.expected == "health status is NOT_SERVING")
	}
}

func TestProbe_CancelClosesH2CAndTLSConnections(t *testing.T) {
	prober := healthcheck.Prober{TLS: func(string) *tls.Config { return &tls.Config{ServerName: "app.test"} }}
	for _, scheme := range []config.Scheme{config.H2C, config.HTTPS} {
		listener, check := listenForProbes(t, "tcp", "127.0.0.1:0")
		check.Endpoint.Scheme = scheme
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- prober.Probe(ctx, check) }()
		conn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_, _ = conn.Read(make([]byte, 1)) // wait for the client's first byte
		cancel()
		if <-result == nil {
			t.Error("the cancelled check returned nil, expected an error")
		}
		if _, err := io.Copy(io.Discard, conn); err != nil {
			t.Errorf("read = %v, expected EOF", err)
		}
	}
}
