//go:build linux

package handover

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestSystemd_IsNotifiedOfEachStateChange(t *testing.T) {
	f := installFixture(t)
	systemd, withNotifySocket := fixture.ListenNotifySocket(t)
	reloadArgs := []string{"upgrade", "--admin", filepath.Join(f.StateDir, "serving")} // the same as the unit's ExecReload

	f.Configure(testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr))
	f.StartAsync(withNotifySocket)
	systemd.ExpectMessage("READY=1", "generation 1")
	sendPost(t, f.Dial())

	f.installCopy(testenv.BuildBinary(t))
	f.MustRun(reloadArgs...)
	systemd.ExpectMessage("RELOADING=1\nMONOTONIC_USEC=")
	systemd.ExpectMessage("READY=1", "generation 2")

	f.WriteConfig("pools: [")
	f.StartCommand(reloadArgs...).ExpectExit(1)
	systemd.ExpectMessage("RELOADING=1")
	systemd.ExpectMessage("READY=1", "generation 2")

	f.Signal(syscall.SIGTERM)
	systemd.ExpectMessage("STOPPING=1")
}

// withActivatedSocket passes socket to the process as sd_listen_fds(3) describes.
func withActivatedSocket(t *testing.T, socket interface{ File() (*os.File, error) }) testenv.Option {
	file, err := socket.File()
	expect.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	return func(cmd *exec.Cmd) {
		cmd.ExtraFiles = []*os.File{file}
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" "$@"`}, cmd.Args...)
	}
}

func TestSocketActivation_SurvivesCrashAndUpgrades(t *testing.T) {
	f, poolConfig := installFixture(t), testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr)
	listener, err := net.Listen("tcp", f.Addr)
	expect.NoError(t, err)
	defer listener.Close()
	activatedAddr, earlyClient := f.Addr, f.Dial()
	f.Configure(poolConfig)
	f.Start(withActivatedSocket(t, listener.(*net.TCPListener)))
	sendPost(t, earlyClient)
	earlyClient.Close()
	f.crashServingGeneration()

	f.Addr = testenv.ReserveAddr(t)
	f.Configure(poolConfig)
	f.installCopy(testenv.BuildBinary(t))
	f.callUpgrade()
	f.WaitForLog("no listener for a socket from systemd", activatedAddr)
	f.Addr = activatedAddr
	f.Configure(poolConfig)
	f.callUpgrade()
	sendPost(t, f.Dial())
}

func TestSocketActivation_RejectsUDPSocket(t *testing.T) {
	f := installFixture(t)
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer socket.Close()
	f.Configure(testenv.FormatAppPool(testenv.ReserveAddr(t)))
	f.StartAsync(withActivatedSocket(t, socket.(*net.UDPConn)))
	expect.Contains(t, f.ExpectExit(1).Stderr, "is not a TCP listener")
}

func TestSystemdUnits_PassVerification(t *testing.T) {
	t.Parallel()
	args, dir := []string{"verify"}, testenv.TempDir(t)
	for _, name := range []string{"ebbgate.service", "ebbgate.socket"} {
		unit := fixture.ReadFile(t, filepath.Join("../../packaging/systemd", name))
		args = append(args, filepath.Join(dir, name))
		expect.NoError(t, os.WriteFile(args[len(args)-1], []byte(strings.ReplaceAll(unit, "/usr/local/bin/ebbgate", testenv.BuildBinary(t))), 0o644))
	}
	// An unknown key causes only a warning, so the test also checks the output.
	if output, err := exec.Command(testenv.RequireProgram(t, "systemd-analyze"), args...).CombinedOutput(); err != nil || strings.Contains(string(output), "ebbgate") {
		t.Fatalf("%v: %s", err, output)
	}
}
