package servers

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestServers_RollAndDeployLoseNoRequest(t *testing.T) {
	t.Parallel()
	for name, newRuntime := range map[string]func(*testing.T) serverRuntime{"node": newNodeRuntime, "gunicorn": newGunicornRuntime, "jvm": newJVMRuntime, "lameduck": newLameDuckRuntime} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, newRuntime(t))
			oldAddrs := f.startServerPair("v1")
			gateway := testenv.Start(t, testenv.FormatAppPool(oldAddrs...)+"pool_defaults: {health: {path: /}}")
			load := &observedLoad{Load: gateway.StartLoad(clientGroups...)}
			f.waitUntilServed(load, 2)

			f.runRoll(gateway, oldAddrs)
			f.waitUntilServed(load, 2)

			gateway.MustRun(append([]string{"deploy", "app"}, f.startServerPair("v3")...)...)
			for _, addr := range oldAddrs {
				f.stopServer(addr)
			}
			f.waitUntilServed(load, 2)
			f.expectNoLoss(load)
			f.expectEachRequestSentOnce(gateway)
		})
	}
}

// runRoll runs "ebbgate roll" and acts as the service manager. The restart command creates a file to
// request a restart, and exits when runRoll has removed that file.
func (f *serverFixture) runRoll(gateway *testenv.Gateway, members []string) {
	f.t.Helper()
	requestDirectory := f.t.TempDir()
	restartScript := testenv.WriteScript(f.t, `touch "$1"; while [ -e "$1" ]; do sleep 0.02; done`)
	roll := gateway.StartCommand("roll", "app", "--", restartScript, filepath.Join(requestDirectory, "{addr}"))
	for _, addr := range members {
		requestFile := filepath.Join(requestDirectory, addr)
		testenv.WaitUntil(f.t, "the restart request for "+addr, func() bool {
			_, err := os.Stat(requestFile)
			return err == nil
		})
		f.stopServer(addr)
		f.startServer("v2-"+addr, addr)
		expect.NoError(f.t, os.Remove(requestFile))
	}
	roll.ExpectExit(0)
}
