package limits

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/testenv/pebble"
)

const acmeHost = "shop.test"

// startWithPausedCA starts a gateway with state_dir on disk, and returns when it has begun its first
// ACME order.
func startWithPausedCA(t *testing.T, disk smallDisk) (*fixture.Gateway, *pebble.CA, string) {
	addr := testenv.ReserveAddr(t)
	ca := pebble.Start(t, pebble.Options{HTTPAddr: testenv.ReserveAddr(t), TLSAddr: addr})
	ca.IsPaused.Store(true)
	g := disk.startGateway(fmt.Sprintf("listeners: [{address: %q, tls: {%s}}]\nroutes: [{host: %s, respond: 200}]\n", addr, ca.FormatACMEConfig(""), acmeHost))
	g.WaitForLog("ordering a certificate")
	return g, ca, addr
}

func TestACME_OrdersCertificateWhenFullDiskHasSpace(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t)
	g, ca, addr := startWithPausedCA(t, disk)
	g.MustRun("stop")
	ca.IsPaused.Store(false)
	freeSpace := disk.fill()
	g.Start(disk.enterNamespace)
	g.WaitForLog(acmeHost, diskFull)
	freeSpace()
	ca.WaitForCertificate(t, addr, acmeHost, nil)
}

func TestACME_ServesUnstoredCertificateAndStoresItLater(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t)
	g, ca, addr := startWithPausedCA(t, disk)
	ca.BlocksValidation.Store(true)
	ca.IsPaused.Store(false)
	testenv.WaitUntil(t, "the validation to begin", func() bool { return ca.ValidationCount.Load() > 0 })
	// A file at the directory's path makes writes fail. A full disk would not, because deleting the
	// challenge's file frees space.
	conflictingFile := disk.resolvePath("state/acme/certificates")
	fixture.WriteFile(t, conflictingFile, "")
	ca.BlocksValidation.Store(false)
	issued := ca.WaitForCertificate(t, addr, acmeHost, nil)
	g.WaitForLog("certificate storage failed")

	expect.NoError(t, os.Remove(conflictingFile))
	testenv.WaitUntil(t, "the certificate to be stored", func() bool {
		paths, _ := filepath.Glob(disk.resolvePath("state/acme/certificates/*/*/*.crt"))
		return len(paths) == 1
	})
	g.Upgrade()
	expect.Equal(t, "the serial number", ca.WaitForCertificate(t, addr, acmeHost, nil).SerialNumber.String(), issued.SerialNumber.String())
	expect.Equal(t, "the order count", ca.OrderCount.Load(), 1)
}
