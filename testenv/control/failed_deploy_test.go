package control_test

import (
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestRollback_OfFailedCanaryReportsNoTrafficShift(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a").Addr, testenv.ServeSample(t, "b").Addr
	g := fixture.Start(t, formatTwoPools(a, b))
	g.StartCommand("deploy", "app", b, "--canary=10", "--bake=200ms").ExpectExit(1)
	stderr := g.StartCommand("rollback", "app").ExpectExit(4).Stderr
	expect.Contains(t, stderr, "did not replace the pool's upstreams", b+` is still used by pool "api"`)
	expect.NotContains(t, stderr, "has shifted")
}
