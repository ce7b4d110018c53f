package limits

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func dialAdmin(g *fixture.Gateway) *testenv.Client { return testenv.Dial(g.T, "unix:"+g.AdminSocket()) }

func TestAdminAPI_RejectsBodyAndOversizedHead(t *testing.T) {
	t.Parallel()
	f := startOverloadFixture(t, startUnresponsiveServer(t), "")
	for head, status := range map[string]int{
		"POST /v1/pools/x/deploys HTTP/1.1\r\nHost: a\r\nContent-Length: 1073741824\r\n\r\n": 400,
		"POST /v1/pools/x/deploys?upstream=":                                                 431,
	} {
		for range 10 {
			client := dialAdmin(f.Gateway)
			client.Send(head)
			go sendFiller(&client.RawConn, 1<<30)
			expect.Equal(t, "the status", client.ReadHead().Status, status)
		}
	}
	f.expectNoImpact()
}

func TestDeploy_AcceptsThousandUpstreams(t *testing.T) {
	const upstreamCount = 1000
	t.Parallel()
	f := startOverloadFixture(t, startUnresponsiveServer(t), "")
	args := []string{"deploy", "x", "--no-wait"}
	for i := range upstreamCount {
		args = append(args, fmt.Sprintf("unix:%s/%d", f.Dir, i))
	}
	f.MustRun(args...)
	expect.Equal(t, "the pool's size", len(f.GetStatus().Pools[1].Upstreams), upstreamCount+1)
	f.MustRun("rollback", "x")
	expect.Equal(t, "the pool's size after a rollback", len(f.GetStatus().Pools[1].Upstreams), 1)
	f.expectNoImpact()
}

func TestConfig_OverLimitIsRejectedInBoundedMemory(t *testing.T) {
	t.Parallel()
	f := startOverloadFixture(t, startUnresponsiveServer(t), "")
	if !testenv.IsRaceEnabled() { // a new generation that exceeds the memory limit crashes without printing the expected message
		setUlimit(f.Gateway, "-d", 256<<10)
	}
	validConfig := fixture.ReadFile(t, f.ConfigPath)
	nestedAliases, manyKeys := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n", new(strings.Builder)
	for i := range 20 {
		nestedAliases += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	for i := range 50_000 {
		fmt.Fprintf(manyKeys, "k%d:\n", i)
	}
	for message, extraConfig := range map[string]string{
		"the file is over 4MiB":          strings.Repeat("#", 4<<20),
		"a5: has over 500000 values":     nestedAliases,
		"b: has over 500000 values or 3": "a: &a " + filler + "\nb: [" + strings.Repeat("*a, ", 50_000) + "]",
		"values nest over 32 deep":       "a: " + strings.Repeat("[", 1<<20),
		"k0: unknown key":                manyKeys.String(),
	} {
		fixture.WriteFile(t, f.ConfigPath, validConfig+extraConfig)
		upgrade := f.StartCommand("upgrade", "--admin", f.AdminSocket())
		expect.Contains(t, upgrade.ExpectExit(1).Stderr, "still serves", message)
	}
	fixture.WriteFile(t, f.ConfigPath, validConfig)
	f.expectNoImpact()
}
