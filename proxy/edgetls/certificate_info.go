package edgetls

import (
	"crypto/tls"
	"time"
)

// CertificateInfo describes a certificate that the gateway uses or is about to order.
type CertificateInfo struct {
	Source  string // the file's path, "acme", or "local" for the local CA's root
	Names   []string
	Expires time.Time // zero until the first ACME order completes
}

// ListCertificates returns the certificates of all listeners and client configs.
func (m *Manager) ListCertificates() (all []CertificateInfo) {
	for _, file := range m.certificateFiles {
		all = append(all, describeCertificate(file.paths.Cert, file.Load()))
	}
	for _, l := range m.listeners {
		if l.acme == nil {
			continue
		}
		for _, host := range l.acme.hosts {
			if l.isCoveredByFile(host.name, time.Now()) {
				continue
			}
			c := CertificateInfo{Source: "acme", Names: []string{host.name}}
			if obtained := l.acme.getCertificate(host.name); obtained != nil {
				c.Expires = obtained.Leaf.NotAfter
			}
			all = append(all, c)
		}
	}
	if m.localCA != nil {
		all = append(all, describeCertificate("local", m.localCA.root))
	}
	return all
}

func describeCertificate(source string, c *tls.Certificate) CertificateInfo {
	names := c.Leaf.DNSNames
	if len(names) == 0 {
		names = []string{c.Leaf.Subject.CommonName}
	}
	return CertificateInfo{Source: source, Names: names, Expires: c.Leaf.NotAfter}
}
