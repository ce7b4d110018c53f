package fleet_test

import (
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/testenv/pebble"
)

const shopHost = "shop.test"

func TestACME_FleetOrdersCertificateOnce(t *testing.T) {
	f := newFleet(t)
	one, two, three, late := f.installMember("one"), f.installMember("two"), f.installMember("three"), f.installMember("late")
	// The first member orders the certificate, and the CA sends its challenge to the second.
	ca := pebble.Start(t, pebble.Options{HTTPAddr: testenv.ReserveAddr(t), TLSAddr: two.Addr})
	for name, m := range map[string]*member{"one": one, "two": two, "three": three, "late": late} {
		m.WriteConfig(f.formatConfig(m, name) + m.FormatTLSListener(ca.FormatACMEConfig("")) + fmt.Sprintf("routes: [{host: %s, pool: app}]", shopHost))
	}
	ca.IsPaused.Store(true)
	one.Start()
	one.WaitForLog("ordering a certificate")
	two.Start()
	three.Start()
	ca.IsPaused.Store(false)

	issued := ca.WaitForCertificate(t, one.Addr, shopHost, nil)
	for _, m := range []*member{two, three} {
		expect.EqualBytes(t, "the member's certificate", ca.WaitForCertificate(t, m.Addr, shopHost, nil).Raw, issued.Raw)
	}
	late.Start()
	expectServedCertificate(t, late, ca, issued)

	f.etcd.Stop()
	two.Upgrade()
	expectServedCertificate(t, two, ca, issued)
	three.KillAndRestart()
	expectServedCertificate(t, three, ca, issued)
	expect.Equal(t, "the ACME order count", ca.OrderCount.Load(), 1)
}

func TestACME_StoresKeyAndChainAtomicallyAndRepairsMismatch(t *testing.T) {
	f := newFleet(t)
	m := f.installMember("one")
	ca := pebble.Start(t, pebble.Options{HTTPAddr: testenv.ReserveAddr(t), TLSAddr: m.Addr})
	m.WriteConfig(f.formatConfig(m, "one") + m.FormatTLSListener(ca.FormatACMEConfig("")) + fmt.Sprintf("routes: [{host: %s, pool: app}]", shopHost))
	m.Start()
	first := ca.WaitForCertificate(t, m.Addr, shopHost, nil)
	files := expect.DecodeJSON[struct {
		Kvs []struct {
			Key      []byte
			Revision int `json:"mod_revision"`
		}
	}](t, f.runEtcdctl("get --prefix /ebbgate/edge/acme/certificates/ --write-out=json")).Kvs
	chain, key := files[0], files[2]
	expect.Equal(t, "the key's revision", key.Revision, chain.Revision)

	// A member with a matching key and chain overwrites the mismatched key in etcd.
	otherKey := fixture.ReadFile(t, testenv.NewCA(t).Issue(shopHost).KeyPath)
	ownKey := fixture.ReadFile(t, pebble.FindFile(t, m.StateDir, keyPattern))
	f.runEtcdctl("put "+string(key.Key), "--", otherKey)
	f.waitForEtcdValue(string(key.Key), ownKey)
	m.KillAndRestart()
	expectServedCertificate(t, m, ca, first)
}
