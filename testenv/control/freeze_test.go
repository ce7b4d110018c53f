package control_test

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// startImmovableRequest starts a request on a TLS connection. g must run in FIPS mode, so that the
// current generation keeps running until the request ends.
func startImmovableRequest(g *fixture.TLSGateway, origin *testenv.Origin, target string) fixture.PendingRequest {
	return fixture.StartRequest(g.DialTLS12(), origin, http.MethodGet, target)
}

// freezeAll sends SIGSTOP to all the gateway's processes, and then sleeps for timeout plus
// drain.KillGrace. It cannot wait for a condition, because stopped processes produce no event.
func freezeAll(g *fixture.Gateway, timeout time.Duration) {
	g.SignalGroup(syscall.SIGSTOP)
	time.Sleep(timeout + drain.KillGrace + 100*time.Millisecond)
}

func TestFreeze_AcrossDrainDeadlineKillsNoGeneration(t *testing.T) {
	t.Parallel()
	drainedOrigin, unrelatedOrigin := testenv.NewOrigin(t), testenv.NewOrigin(t)
	g := fixture.StartFIPS(t, fmt.Sprintf(`
		routes: [{pool: app}, {path: /other, pool: other}]
		pools: {app: {upstreams: [%q]}, other: {upstreams: [%q]}}`, drainedOrigin.Addr, unrelatedOrigin.Addr))
	startImmovableRequest(g, drainedOrigin, "/")
	unrelatedRequest := startImmovableRequest(g, unrelatedOrigin, "/other")
	g.Upgrade()
	servingPID := g.GetServingPID()
	command := g.StartDrain(drainedOrigin.Addr, "--timeout=1s")

	freezeAll(g.Gateway, time.Second)
	// The serving generation resumes first. To answer the status request, it waits 500 ms for the
	// older generation.
	expect.NoError(t, syscall.Kill(servingPID, syscall.SIGCONT))
	expect.Len(t, "the list of generations", g.GetStatus().Generations, 2)
	g.SignalGroup(syscall.SIGCONT)

	fixture.ExpectDrained(t, command, 3, drain.Outcome{Cut: 1})
	unrelatedRequest.Finish()
}

func TestFreeze_AcrossShutdownDeadlineKillsNoGeneration(t *testing.T) {
	t.Parallel()
	g, origin := fixture.StartWithOrigin(t, "shutdown: {timeout: 1s}")
	request := g.StartGet(origin, "/")
	g.Signal(syscall.SIGTERM)
	waitUntilListenerClosed(g)

	freezeAll(g, time.Second)
	g.Signal(syscall.SIGCONT)
	time.Sleep(drain.KillGrace / 10) // lets the supervisor run before the generation
	g.SignalGroup(syscall.SIGCONT)

	request.Client.ExpectStatus(http.StatusBadGateway)
	g.WaitForExit()
	expect.Len(t, `the log lines with "killed"`, g.FindLogLines("killed"), 0)
}

func TestDrain_SlowLookupPastDeadlineKillsNoGeneration(t *testing.T) {
	t.Parallel()
	// Each of these DNS servers takes 2s to time out. Only the older generation uses them.
	dnsConfig := fmt.Sprintf("dns: {servers: [%s, %s]}", listenUnresponsiveDNS(t).LocalAddr(), listenUnresponsiveDNS(t).LocalAddr())
	origin := testenv.NewOrigin(t)
	g := fixture.StartFIPS(t, testenv.FormatAppPool(origin.Addr)+dnsConfig)
	request := startImmovableRequest(g, origin, "/")
	g.Configure(testenv.FormatAppPool(origin.Addr) + startDNSServer(t, "slow.test. A 127.0.0.9"))
	g.Upgrade()

	fixture.ExpectDrained(t, g.StartDrain("slow.test:80", "--timeout=0s"), 0, drain.Outcome{})
	request.Finish()
}
