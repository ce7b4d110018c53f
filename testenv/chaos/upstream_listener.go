package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log"
	"net"
	"syscall"
)

// dualListener accepts both plaintext and TLS on one port, so that a fault of an upstream affects every
// pool. Its TLS connections alternate between the maximum versions 1.2 and 1.3.
type dualListener struct {
	net.Listener
	conns chan net.Conn
}

func newDualListener(listener net.Listener) (net.Listener, error) {
	publicKey, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := new(x509.Certificate) // the gateway does not verify the certificate
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, publicKey, key)
	if err != nil {
		return nil, err
	}
	var configs []*tls.Config
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		configs = append(configs, &tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}, NextProtos: []string{"h2", "http/1.1"}, MaxVersion: version,
		})
	}
	l := dualListener{listener, make(chan net.Conn)}
	go l.runAcceptLoop(configs)
	return l, nil
}

func (l dualListener) Accept() (net.Conn, error) { return <-l.conns, nil }

func (l dualListener) runAcceptLoop(configs []*tls.Config) {
	for index := 0; ; index++ {
		conn, err := l.Listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		upstreamEvent{Accepted: true}.writeToStdout()
		go func() {
			if startsWithTLSHandshake(conn.(*net.TCPConn)) {
				conn = tls.Server(conn, configs[index%len(configs)])
			}
			l.conns <- conn
		}()
	}
}

// startsWithTLSHandshake waits for the first byte of conn, and leaves it unread. If conn fails, the
// server's own read reports the error.
func startsWithTLSHandshake(conn *net.TCPConn) bool {
	const recordTypeHandshake = 22
	var firstByte [1]byte
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			_, _, err := syscall.Recvfrom(int(fd), firstByte[:], syscall.MSG_PEEK)
			return !errors.Is(err, syscall.EAGAIN)
		})
	}
	return firstByte[0] == recordTypeHandshake
}
