package backends

import (
	"cmp"
	"os"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestAuto_SelectsIOUring(t *testing.T) {
	testenv.RequireIOUring(t)
	t.Parallel()
	g := startWithSample(t, config.IOAuto)
	expect.Contains(t, g.MustRun("status").Stdout, "io_uring (selected automatically)")
	expect.Contains(t, g.MustRun("status", "--json").Stdout, `"io":{"backend":"io_uring","reason":"selected automatically"}`)
	g.Stop()
	expect.Len(t, "the log lines about a fallback", g.FindLogLines("using epoll"), 0)
}

func TestStatus_ShowsBackendOfEachGeneration(t *testing.T) {
	testenv.RequireIOUring(t)
	t.Parallel()
	g := startWithSample(t, config.IOEpoll, fixture.WithFIPSMode)
	g.DialWebSocketTLS13("/socket") // keeps generation 1 running
	g.setIO(config.IOUring)
	g.Upgrade()
	expect.Contains(t, g.MustRun("status").Stdout, "epoll (configured)", "io_uring (configured)")
}

func TestSpawn_PassesMatrixSettingsToGateway(t *testing.T) {
	t.Setenv(config.IOEnv, "epoll")
	t.Setenv("GOMAXPROCS", cmp.Or(os.Getenv("GOMAXPROCS"), "3"))
	g, _ := fixture.StartWithOrigin(t, "")
	expect.Equal(t, "the back end", g.GetStatus().Generations[0].IO, drain.IOStatus{Backend: "epoll", Reason: "configured"})
	expect.Contains(t, readProcFile(t, g.GetServingPID(), "environ"), "GOMAXPROCS="+os.Getenv("GOMAXPROCS")+"\x00")
}
