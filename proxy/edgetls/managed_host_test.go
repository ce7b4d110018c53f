package edgetls

import (
	"os"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/edgetls/certstore"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func newTestHost(t *testing.T) *managedHost {
	source := &acmeSource{disk: certstore.NewDisk(t.TempDir()), isCoveredByFile: func(string, time.Time) bool { return false }}
	return &managedHost{source: source, name: "shop.test", keyPrefix: "certificates/ca/shop.test/shop.test"}
}

func newTestBundle(t *testing.T) *certstore.Bundle {
	pair := testenv.NewCA(t).Issue("shop.test")
	key, err := os.ReadFile(pair.KeyPath)
	expect.NoError(t, err)
	chain, err := os.ReadFile(pair.CertPath)
	expect.NoError(t, err)
	bundle, err := certstore.Parse(certstore.Files{Key: key, Chain: chain})
	expect.NoError(t, err)
	return bundle
}

// If the clock is far ahead, every new certificate appears expired. Without the cooldown, two
// listeners or fleet members would each place an order whenever the other stores a certificate.
func TestManagedHost_ReloadKeepsCooldown(t *testing.T) {
	h, bundle := newTestHost(t), newTestBundle(t)
	now := bundle.Certificate.Leaf.NotAfter.Add(time.Hour)
	h.nextOrderTime = now.Add(renewalCooldown)
	expect.NoError(t, h.source.disk.StoreBundle(h.keyPrefix, bundle))
	expect.NoError(t, h.reload(now))
	expect.Equal(t, "needsOrder during the cooldown", h.needsOrder(now), false)
	expect.Equal(t, "needsOrder after the cooldown", h.needsOrder(now.Add(renewalCooldown)), true)
}

func TestManagedHost_RenewsUnsavedCertificateOnlyWhenDue(t *testing.T) {
	h, bundle := newTestHost(t), newTestBundle(t)
	leaf := bundle.Certificate.Leaf
	h.setBundle(bundle, leaf.NotBefore)
	h.storageState = bundleUnsaved
	expect.Equal(t, "needsOrder at NotBefore", h.needsOrder(leaf.NotBefore), false)
	expect.Equal(t, "needsOrder at NotAfter", h.needsOrder(leaf.NotAfter), true)
}
