package fleet_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// volatileValues lists the values that differ between runs, and a placeholder for each.
var volatileValues = []struct {
	pattern     *regexp.Regexp
	placeholder string
}{
	{regexp.MustCompile(`"\d{4}-\d\d-\d\dT[^"]+"`), `"TIME"`},
	{regexp.MustCompile(`"deeds":\["[^"]*"\]`), `"deeds":["TEXT"]`},
	{regexp.MustCompile(`"version":"[^"]*"`), `"version":"RELEASE"`},
	{regexp.MustCompile(`"io":\{[^}]*\},`), ``}, // depends on the kernel
	{regexp.MustCompile(`"took_seconds":[^,}]+`), `"took_seconds":SECONDS`},
	{regexp.MustCompile(`(?m) [A-Z2-7]{26}$`), ` RANDOM`},
}

// Members that run different ebbgate versions share these keys and values. A change to the golden file
// may only add a key or a field. An earlier version must be able to ignore and drop an added field.
func TestEtcdFormat_Version1(t *testing.T) {
	f := newFleet(t)
	one := f.startMember("one")
	one.expectCommand(0, "add app --weight 3 "+f.b.Addr)
	one.expectCommand(0, "deploy app "+f.b.Addr+" "+f.c.Addr)
	one.expectCommand(0, "drain --for 1h --reason disk "+f.c.Addr)
	one.expectCommand(0, "pause app --reason migration")
	_, err := one.NewAdminClient().ClaimRoll(t.Context(), "app", "roll-1")
	expect.NoError(t, err)
	one.waitForMemberState("one", drain.MemberCurrent)

	golden := fixture.ReadFile(t, "testdata/etcd_format_1.txt")
	keys := f.readKeys()
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(keyPrefix, key, " ", keys[key]))+"\n")
	}
	stored := strings.NewReplacer(`"`+f.a.Addr+`"`, `"A"`, `"`+f.b.Addr+`"`, `"B"`, `"`+f.c.Addr+`"`, `"C"`).Replace(strings.Join(lines, ""))
	for _, volatile := range volatileValues {
		stored = volatile.pattern.ReplaceAllString(stored, volatile.placeholder)
	}
	if stored != golden {
		t.Errorf("etcd has:\n%s\nexpected:\n%s", stored, golden)
	}
}
