package fleet_test

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/testenv/pebble"
)

const (
	keyPattern        = "certificates/*/*/*.key"
	accountKeyPattern = "acme/*/users/*/*.key"
	// renewalDueLifetime makes a certificate due for renewal whenever a generation starts.
	renewalDueLifetime = 10 * time.Minute
)

// acmeFleet has two members that have not started. The CA sends its challenges to the first.
type acmeFleet struct {
	*fleetFixture
	ca       *pebble.CA
	one, two *member
}

// newACMEFleet starts a CA that issues certificates with that lifetime. Zero means 90 days.
func newACMEFleet(t *testing.T, lifetime time.Duration, etcdFlags ...string) *acmeFleet {
	f := &acmeFleet{fleetFixture: newFleet(t, etcdFlags...)}
	f.one, f.two = f.installMember("one"), f.installMember("two")
	f.ca = pebble.Start(t, pebble.Options{HTTPAddr: testenv.ReserveAddr(t), TLSAddr: f.one.Addr, Lifetime: lifetime})
	f.writeACMEConfig(f.one, f.formatConfig(f.one, "one"))
	f.writeACMEConfig(f.two, f.formatConfig(f.two, "two"))
	return f
}

func (f *acmeFleet) writeACMEConfig(m *member, baseConfig string) {
	m.WriteConfig(baseConfig + m.FormatTLSListener(f.ca.FormatACMEConfig("")) + fmt.Sprintf("routes: [{host: %s, pool: app}]", shopHost))
}

func (f *acmeFleet) waitForCertificate(m *member, previous *x509.Certificate) *x509.Certificate {
	f.t.Helper()
	return f.ca.WaitForCertificate(f.t, m.Addr, shopHost, previous)
}

// obtainCertificateOutsideFleet runs m without a fleet until its state_dir has an ACME account and a certificate,
// and then stops it.
func (f *acmeFleet) obtainCertificateOutsideFleet(m *member, name string) *x509.Certificate {
	ownAddr := m.Addr
	m.Addr = f.one.Addr
	f.writeACMEConfig(m, testenv.FormatAppPool(f.a.Addr))
	m.Start()
	leaf := f.waitForCertificate(m, nil)
	m.Stop()
	m.Addr = ownAddr
	f.writeACMEConfig(m, f.formatConfig(m, name))
	return leaf
}

// getEtcdKey returns the key in etcd of a file in the member's state_dir.
func getEtcdKey(m *member, path string) string {
	return "/ebbgate/edge" + strings.TrimPrefix(path, m.StateDir)
}

func (f *fleetFixture) waitForEtcdValue(key, expected string) {
	f.t.Helper()
	testenv.WaitUntil(f.t, "etcd to have the expected value at "+key, func() bool {
		return f.runEtcdctl("get --print-value-only "+key) == expected+"\n"
	})
}

func expectServedCertificate(t *testing.T, m *member, ca *pebble.CA, expected *x509.Certificate) {
	t.Helper()
	served := m.DialTLS(ca.NewClientConfig(shopHost)).TLSState().PeerCertificates[0]
	expect.Equal(t, "the serial number", served.SerialNumber.String(), expected.SerialNumber.String())
}

// waitForNextSecond waits until a new certificate would have a later NotBefore than leaf. NotBefore
// has a resolution of one second.
func waitForNextSecond(t *testing.T, leaf *x509.Certificate) {
	testenv.WaitUntil(t, "the next second", func() bool { return time.Since(leaf.NotBefore) > time.Second })
}

func TestACME_SharesCertificateObtainedBeforeJoin(t *testing.T) {
	f := newACMEFleet(t, 0)
	obtained := f.obtainCertificateOutsideFleet(f.one, "one")
	f.one.Start()
	f.two.Start()
	expectServedCertificate(t, f.two, f.ca, obtained)
	expect.Equal(t, "the second member's account key",
		fixture.ReadFile(t, pebble.FindFile(t, f.two.StateDir, accountKeyPattern)), fixture.ReadFile(t, pebble.FindFile(t, f.one.StateDir, accountKeyPattern)))
	expect.Equal(t, "the order count", f.ca.OrderCount.Load(), 1)
}

func TestACME_JoinKeepsBothAccountsAndRenews(t *testing.T) {
	f := newACMEFleet(t, renewalDueLifetime)
	older := f.obtainCertificateOutsideFleet(f.two, "two")
	waitForNextSecond(t, older)
	f.one.Start()
	newer := f.waitForCertificate(f.one, nil)
	fleetPath, ownPath := pebble.FindFile(t, f.one.StateDir, accountKeyPattern), pebble.FindFile(t, f.two.StateDir, accountKeyPattern)
	fleetKey, ownKey := fixture.ReadFile(t, fleetPath), fixture.ReadFile(t, ownPath)

	f.two.Start() // renews the certificate that the other account obtained
	renewed := f.waitForCertificate(f.one, newer)
	pebble.ExpectNewKey(t, newer, renewed)
	f.two.WaitForLog("obtained a certificate")
	expectServedCertificate(t, f.two, f.ca, renewed)
	expect.Equal(t, "the first member's account key", fixture.ReadFile(t, fleetPath), fleetKey)
	expect.Equal(t, "the second member's account key", fixture.ReadFile(t, ownPath), ownKey)
	f.waitForEtcdValue(getEtcdKey(f.one, fleetPath), fleetKey)
}

func TestACME_NewerCertificateOverwritesRestoredOne(t *testing.T) {
	dataDirectory, backupDirectory := testenv.TempDir(t), testenv.TempDir(t)
	f := newACMEFleet(t, 0, "--data-dir="+dataDirectory)
	f.one.Start()
	older := f.waitForCertificate(f.one, nil)
	f.one.Stop()
	f.etcd.Stop()
	expect.NoError(t, os.CopyFS(backupDirectory, os.DirFS(dataDirectory)))

	keyPath := pebble.FindFile(t, f.one.StateDir, keyPattern)
	expect.NoError(t, os.RemoveAll(filepath.Dir(keyPath)))
	waitForNextSecond(t, older)
	f.etcd.Start()
	f.runEtcdctl("del --prefix /ebbgate/edge/acme/certificates/")
	f.one.Start()
	newer := f.waitForCertificate(f.one, older)
	newerKey := fixture.ReadFile(t, keyPath)

	f.etcd.Stop()
	expect.NoError(t, os.RemoveAll(dataDirectory))
	expect.NoError(t, os.CopyFS(dataDirectory, os.DirFS(backupDirectory)))
	f.etcd.Start()
	f.waitForEtcdValue(getEtcdKey(f.one, keyPath), newerKey)
	f.two.Start()
	expectServedCertificate(t, f.two, f.ca, newer)
	expect.Equal(t, "the first member's key", fixture.ReadFile(t, keyPath), newerKey)
}

func TestACME_ReplacesDeletedKeyAtEveryMember(t *testing.T) {
	for name, deleteKey := range map[string]func(f *acmeFleet){
		"at a running member": func(f *acmeFleet) {
			expect.NoError(f.t, os.Remove(pebble.FindFile(f.t, f.two.StateDir, keyPattern)))
		},
		"at a stopped member": func(f *acmeFleet) {
			f.two.Stop()
			expect.NoError(f.t, os.RemoveAll(filepath.Dir(pebble.FindFile(f.t, f.two.StateDir, keyPattern))))
			f.two.Start()
		},
		"in etcd": func(f *acmeFleet) { f.runEtcdctl("del --prefix /ebbgate/edge/acme/certificates/") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newACMEFleet(t, 0)
			f.one.Start()
			first := f.waitForCertificate(f.one, nil)
			f.two.Start()
			deleteKey(f)
			for _, m := range []*member{f.one, f.two} {
				pebble.ExpectNewKey(t, first, f.waitForCertificate(m, first))
			}
			expect.Equal(t, "the order count", f.ca.OrderCount.Load(), 2)
		})
	}
}

func TestACME_RestoresDeletedCertificateDirectoryFromEtcd(t *testing.T) {
	f := newACMEFleet(t, 0)
	f.one.Start()
	first := f.waitForCertificate(f.one, nil)
	f.one.Stop()
	expect.NoError(t, os.RemoveAll(filepath.Join(f.one.StateDir, "acme/certificates")))
	f.one.Start()
	expectServedCertificate(t, f.one, f.ca, first)
}
