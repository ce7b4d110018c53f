package edgetls

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/google/renameio/v2"
	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
)

const (
	localhost         = "localhost"
	localRootLifetime = 10 * 365 * 24 * time.Hour
	localLeafLifetime = 7 * 24 * time.Hour
	// maxLocalLeaves limits the size of the leaf cache. A cache miss costs one signature, which is no
	// more than a handshake costs.
	maxLocalLeaves = 256
)

// localCA issues certificates for development on demand. Only its root certificate and root key are
// stored on disk.
type localCA struct {
	root    *tls.Certificate
	leafKey *ecdsa.PrivateKey // shared by all leaves
	// addresses are the IP addresses in the certificate for localhost. A client that connects to an IP
	// address sends no server name, and gets that certificate.
	addresses []net.IP

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

func openLocalCA(cfg *config.Config, listeners []*Listener, log hclog.Logger) (*localCA, error) {
	paths := config.KeyPair{Cert: filepath.Join(cfg.StateDir, "local-ca.pem"), Key: filepath.Join(cfg.StateDir, "local-ca.key")}
	if _, err := os.Stat(paths.Cert); errors.Is(err, fs.ErrNotExist) {
		if err := createRoot(paths); err != nil {
			return nil, err
		}
	}
	root, err := readKeyPair(paths)
	if err == nil && time.Now().After(root.Leaf.NotAfter) {
		err = fmt.Errorf("the root certificate expired at %s", root.Leaf.NotAfter.Format(time.RFC3339))
	}
	if err != nil {
		return nil, fmt.Errorf("%w; remove %s to generate a new root certificate", err, paths.Cert)
	}
	log.Info("clients must trust the local CA", "root", paths.Cert)

	ca := &localCA{root: root, leaves: map[string]*tls.Certificate{}}
	hosts := localHostSet{}
	for _, l := range listeners {
		maps.Copy(hosts, l.localHosts)
	}
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		if ip := net.ParseIP(host); ip != nil {
			ca.addresses = append(ca.addresses, ip)
		}
	}
	ca.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return ca, err
}

// createRoot writes the key before the certificate, so that a crash cannot leave a certificate without
// its key.
func createRoot(paths config.KeyPair) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	// The name has a random suffix because trust stores identify roots by name.
	template := newCertificateTemplate(localRootLifetime)
	template.Subject = pkix.Name{CommonName: "ebbgate local CA " + rand.Text()[:8]}
	template.IsCA, template.MaxPathLenZero, template.KeyUsage = true, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyText, err := certmagic.PEMEncodePrivateKey(key)
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(paths.Key, keyText, 0o600); err != nil {
		return err
	}
	return renameio.WriteFile(paths.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644, renameio.IgnoreUmask())
}

// newCertificateTemplate sets NotBefore one hour in the past to allow for clock skew.
func newCertificateTemplate(lifetime time.Duration) *x509.Certificate {
	return &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(lifetime), BasicConstraintsValid: true}
}

func (ca *localCA) getCertificate(name string) (*tls.Certificate, error) {
	if net.ParseIP(name) != nil {
		name = localhost
	}
	ca.mu.Lock()
	defer ca.mu.Unlock()
	if leaf := ca.leaves[name]; leaf != nil && time.Until(leaf.Leaf.NotAfter) > localLeafLifetime/2 {
		return leaf, nil
	}
	leaf, err := ca.issueLeaf(name)
	if err != nil {
		return nil, err
	}
	if len(ca.leaves) >= maxLocalLeaves {
		clear(ca.leaves)
	}
	ca.leaves[name] = leaf
	return leaf, nil
}

func (ca *localCA) issueLeaf(name string) (*tls.Certificate, error) {
	template := newCertificateTemplate(localLeafLifetime)
	template.Subject, template.DNSNames = pkix.Name{Organization: []string{"ebbgate local"}}, []string{name}
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if name == localhost {
		template.IPAddresses = ca.addresses
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.root.Leaf, ca.leafKey.Public(), ca.root.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: ca.leafKey, Leaf: leaf}, err
}
