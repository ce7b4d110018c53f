package edgetls

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
)

// VerifyClientChain applies this listener's client authentication to a connection that is handed over
// from another generation. chain holds DER certificates, leaf first. It returns chain, or nil if this
// listener does not request client certificates.
func (l *Listener) VerifyClientChain(chain [][]byte) ([][]byte, error) {
	tlsConfig := l.tlsConfig
	switch {
	case tlsConfig.ClientAuth == tls.RequireAndVerifyClientCert && len(chain) == 0:
		return nil, errors.New("the listener requires a client certificate, and the client sent none")
	case tlsConfig.ClientAuth == tls.NoClientCert || len(chain) == 0:
		return nil, nil
	}
	certificates, err := x509.ParseCertificates(slices.Concat(chain...))
	if err != nil || len(certificates) == 0 {
		return nil, errors.Join(errors.New("cannot parse the client certificate"), err)
	}
	intermediates := x509.NewCertPool()
	for _, certificate := range certificates[1:] {
		intermediates.AddCert(certificate)
	}
	_, err = certificates[0].Verify(x509.VerifyOptions{
		Roots: tlsConfig.ClientCAs, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return chain, err
}
