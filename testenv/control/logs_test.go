package control_test

import (
	"net/http"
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

func TestLogs_StalledOrClosedPipeBlocksNothing(t *testing.T) {
	t.Parallel()
	for _, reader := range []string{"stalls", "closes"} {
		t.Run(reader, func(t *testing.T) {
			t.Parallel()
			r, w, err := os.Pipe()
			expect.NoError(t, err)
			defer r.Close()
			defer w.Close()
			g, a := startWithTwoUpstreams(t, func(cmd *exec.Cmd) { cmd.Stdout, cmd.Stderr = w, w })
			if reader == "closes" {
				r.Close()
			}

			client := g.Dial()
			for range 3000 { // about 6 MB of log lines; a pipe buffers 64 KiB
				client.SendRequest(http.MethodGet, "/"+strings.Repeat("x", 2000), "")
				client.ExpectStatus(http.StatusOK)
			}
			client.Close()
			g.MustRun("drain", a.Addr)
			g.Upgrade()
			expectServedBy(g, "b")
			g.Signal(syscall.SIGTERM)
			g.ExpectExit(0)
		})
	}
}

func TestSIGUSR1_ReopensAccessLogInEveryGeneration(t *testing.T) {
	t.Parallel()
	g := fixture.StartFIPS(t, startSamplePool(t)+"log: {access: access.log}")
	path := filepath.Join(g.Dir, "access.log")
	isLogged := func(target string) func() bool {
		return func() bool {
			content, _ := os.ReadFile(path)
			return strings.Contains(string(content), target)
		}
	}
	oldClient := g.DialTLS12()
	oldClient.SendRequest(http.MethodGet, "/before", "")
	oldClient.ExpectStatus(http.StatusOK)
	g.Upgrade()
	testenv.WaitUntil(t, "the first line", isLogged("/before"))

	expect.NoError(t, os.Rename(path, path+".1"))
	g.Signal(syscall.SIGUSR1)
	testenv.WaitUntil(t, "both generations to reopen", func() bool { return len(g.FindLogLines("reopened the access log")) == 2 })
	oldClient.SendRequest(http.MethodGet, "/old", "")
	oldClient.ExpectStatus(http.StatusOK)
	g.Get("/recent")
	testenv.WaitUntil(t, "the old generation's line", isLogged("/old"))
	testenv.WaitUntil(t, "the new generation's line", isLogged("/recent"))
}

func TestGeneration_WritesCPUProfile(t *testing.T) {
	t.Parallel()
	g := fixture.Start(t, testenv.FormatAppPool(testenv.ReserveAddr(t)), testenv.WithEnv("EBBGATE_CPU_PROFILE=cpu.pprof"))
	g.Stop()
	expect.Greater(t, "the profile's size", len(fixture.ReadFile(t, filepath.Join(g.Dir, "cpu.pprof"))), 0)
}
