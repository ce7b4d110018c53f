package fleet_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const cookieBalancing = "pool_defaults: {balance: cookie}\n"

// An affinity is a cookie and the upstream that it selects.
type affinity struct{ cookie, upstream string }

// sendWithCookie returns the upstream that responded, and the cookie that the response set, if any.
func sendWithCookie(t *testing.T, g *fixture.Gateway, cookie string) affinity {
	t.Helper()
	response := fixture.Get(t, g.Addr, "/", "Cookie: "+cookie)
	issued, _, _ := strings.Cut(response.Header("Set-Cookie"), ";")
	return affinity{issued, fixture.DecodeUpstreamName(t, response)}
}

// expectAffinity expects expected.cookie to select expected.upstream. It sends 20 requests, so a
// balancer that ignored the cookie would pick another upstream.
func expectAffinity(t *testing.T, g *fixture.Gateway, expected affinity) {
	t.Helper()
	for range 20 {
		expect.Equal(t, "the upstream for "+expected.cookie, sendWithCookie(t, g, expected.cookie).upstream, expected.upstream)
	}
}

func TestAffinityCookie_SurvivesRestartAndCrash(t *testing.T) {
	t.Parallel()
	g := fixture.Start(t, testenv.FormatAppPool(testenv.ServeSample(t, "a").Addr, testenv.ServeSample(t, "b").Addr)+cookieBalancing)
	issued := sendWithCookie(t, g, "")

	expect.NoError(t, syscall.Kill(g.GetServingPID(), syscall.SIGKILL))
	g.WaitForLog(`"serving"`, `"generation":2`)
	expectAffinity(t, g, issued)
	g.KillAndRestart()
	expectAffinity(t, g, issued)
	g.Upgrade()
	g.Stop()
	g.Start()
	expectAffinity(t, g, issued)
}

func TestAffinityCookie_IsValidOnEveryMemberAndSecretIsPrivate(t *testing.T) {
	f := newFleet(t)
	const config = cookieBalancing + "log: {format: json, level: debug}"
	one, two := f.startMemberWithBinary(testenv.BuildBinary(t), "one", config), f.startMemberWithBinary(testenv.BuildBinary(t), "two", config)
	issued := sendWithCookie(t, one.Gateway, "")
	expectAffinity(t, two.Gateway, issued)

	joiner := f.installMember("joiner")
	joiner.WriteConfig(testenv.FormatAppPool(f.a.Addr, f.b.Addr) + config)
	joiner.Start()
	issuedBeforeJoining := sendWithCookie(t, joiner.Gateway, "")
	joiner.WriteConfig(f.formatConfig(joiner, "joiner") + config)
	joiner.Upgrade()
	expectAffinity(t, joiner.Gateway, issued)
	expectAffinity(t, joiner.Gateway, issuedBeforeJoining)

	secret := f.readKeys()["cookie-secret"]
	for _, m := range []*member{one, two, joiner} {
		expect.NotContains(t, m.MustRun("status", "--json").Stdout+m.MustRun("events").Stdout+m.Stdout()+m.Stderr(), secret)
		info, err := os.Stat(filepath.Join(m.StateDir, "cookie.secret"))
		expect.NoError(t, err)
		expect.Equal(t, "the mode of cookie.secret", info.Mode(), 0o600)
	}

	f.etcd.Stop()
	two.KillAndRestart()
	expectAffinity(t, two.Gateway, issued)
}

func TestAffinityCookie_SurvivesUpgradeFromPreviousRelease(t *testing.T) {
	f := newFleet(t)
	previousBinary := testenv.BuildReleasedBinary(t)
	one, two, standalone := f.startMemberWithBinary(previousBinary, "one", cookieBalancing), f.startMemberWithBinary(previousBinary, "two", cookieBalancing), f.installMember("single")
	standalone.SwapBinary(previousBinary)
	standalone.WriteConfig(testenv.FormatAppPool(f.a.Addr, f.b.Addr) + cookieBalancing)
	standalone.Start()

	issued := map[*member]affinity{}
	for _, m := range []*member{one, two, standalone} {
		issued[m] = sendWithCookie(t, m.Gateway, "")
		m.SwapBinary(testenv.BuildBinary(t))
		m.Upgrade()
		expectAffinity(t, m.Gateway, issued[m])
		m.Stop()
		m.Start()
		expectAffinity(t, m.Gateway, issued[m])
	}

	// The first member to upgrade supplied the fleet's secret, and the second reissues its cookies.
	one.waitForMemberState("two", drain.MemberCurrent)
	expectAffinity(t, two.Gateway, issued[one])
	reissued := sendWithCookie(t, two.Gateway, issued[two].cookie)
	expectAffinity(t, one.Gateway, reissued)
}
