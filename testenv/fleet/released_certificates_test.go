package fleet_test

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/testenv/pebble"
)

// waitForStoredCertificate waits until m's chain and key files equal those of source.
func waitForStoredCertificate(t *testing.T, m, source *member) {
	t.Helper()
	for _, pattern := range []string{keyPattern, "certificates/*/*/*.crt"} {
		path := pebble.FindFile(t, source.StateDir, pattern)
		relativePath, err := filepath.Rel(source.StateDir, path)
		expect.NoError(t, err)
		expected := fixture.ReadFile(t, path)
		testenv.WaitUntil(t, "a copy of "+relativePath, func() bool {
			content, _ := os.ReadFile(filepath.Join(m.StateDir, relativePath))
			return string(content) == expected
		})
	}
}

func TestACME_ReusesCertificateOfPreviousRelease(t *testing.T) {
	f := newACMEFleet(t, 0)
	f.one.SwapBinary(testenv.BuildReleasedBinary(t))
	f.one.Start()
	issued := f.waitForCertificate(f.one, nil)
	accountKey := fixture.ReadFile(t, pebble.FindFile(t, f.one.StateDir, accountKeyPattern))

	f.two.Start() // loads the certificate from etcd
	expectServedCertificate(t, f.two, f.ca, issued)
	f.etcd.Stop()
	f.one.SwapBinary(testenv.BuildBinary(t))
	f.one.Upgrade() // loads the certificate from state_dir
	expectServedCertificate(t, f.one, f.ca, issued)

	for _, m := range []*member{f.one, f.two} {
		expect.Equal(t, "the account key", fixture.ReadFile(t, pebble.FindFile(t, m.StateDir, accountKeyPattern)), accountKey)
	}
	expect.Equal(t, "the order count", f.ca.OrderCount.Load(), 1)
}

// The certificate is always due for renewal, so each start or upgrade renews it.
func TestACME_RenewalAlternatesWithPreviousRelease(t *testing.T) {
	f := newACMEFleet(t, renewalDueLifetime)
	old, current := f.one, f.two
	old.SwapBinary(testenv.BuildReleasedBinary(t))
	old.Start()
	leaf := f.waitForCertificate(old, nil)
	renewAt := func(m *member, startGeneration func()) (previous *x509.Certificate) {
		t.Helper()
		waitForNextSecond(t, leaf)
		startGeneration()
		previous, leaf = leaf, f.waitForCertificate(m, leaf)
		return previous
	}

	// The CA sends its challenge to the old member, which then copies the new key.
	previous := renewAt(current, func() { current.Start() })
	pebble.ExpectNewKey(t, previous, leaf)
	waitForStoredCertificate(t, old, current)

	// The old member starts with that key, and renews the certificate.
	old.Kill()
	renewAt(current, func() { old.Start() })
	testenv.WaitUntil(t, "the old member to serve its renewal", func() bool { return f.waitForCertificate(old, nil).Equal(leaf) })

	// The old member is upgraded and then downgraded.
	old.SwapBinary(testenv.BuildBinary(t))
	previous = renewAt(current, func() { old.Upgrade() })
	pebble.ExpectNewKey(t, previous, leaf)
	old.SwapBinary(testenv.BuildReleasedBinary(t))
	renewAt(current, func() { old.Upgrade() })

	expect.Equal(t, `the count of orders without "replaces"`, f.ca.OrderCount.Load()-f.ca.ReplacementCount.Load(), 1)
}
