package pools

import (
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestStatus_UpstreamIsUnverifiedUntilFirstConnection(t *testing.T) {
	t.Parallel()
	gateway := fixture.Start(t, testenv.FormatAppPool(testenv.ServeSample(t, "app").Addr))
	gateway.Upgrade()
	expect.Contains(t, gateway.MustRun("status").Stdout, "unverified", "nothing has connected to it yet")

	gateway.Get("/")
	gateway.Upgrade()
	if output := gateway.MustRun("status").Stdout; strings.Contains(output, "unverified") || !strings.Contains(output, "ready") {
		t.Fatalf("expected a ready upstream after a request; the status is\n%s", output)
	}
}
