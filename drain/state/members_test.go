package state

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/internal/sets"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

// parseAddresses converts "ab" to a:80 and b:80.
func parseAddresses(hostLetters string) (addresses []config.Address) {
	for _, letter := range hostLetters {
		addresses = append(addresses, config.Address{Host: string(letter), Port: 80})
	}
	return addresses
}

func newPool(hostLetters string) *config.Pool {
	return &config.Pool{Name: "app", Upstreams: parseAddresses(hostLetters)}
}

func newConfig(hostLetters string) *config.Config {
	return &config.Config{Pools: []config.Pool{*newPool(hostLetters)}}
}

// newState returns the state of a pool with upstreams a and b after changes such as "+c -a".
func newState(t *testing.T, changes string) *Desired {
	s, pool := new(Desired).Clone(), newPool("ab")
	for change := range strings.FieldsSeq(changes) {
		if address := parseAddresses(change[1:])[0]; change[0] == '+' {
			_, err := s.addMembers(pool, address)
			expect.NoError(t, err)
		} else {
			s.PoolChanges.RecordConfiguredMembers(pool)
			s.AddDrain(drain.Request{Pool: "app"}, upstream.Target(address), nil, 0)
		}
	}
	return s
}

func expectAddresses(t *testing.T, label string, actual, expected []config.Address) {
	t.Helper()
	if !sets.Equal(actual, expected) {
		t.Fatalf("%s = %v, expected %v in any order", label, actual, expected)
	}
}

func TestApplyConfig_RebasesMembers(t *testing.T) {
	for _, test := range []struct {
		changes, configured string
		mode                StartMode
		expectedMembers     string // empty for a conflict
	}{
		{"+c -a", "ab", NormalUpgrade, "bc"},
		{"+c -a", "ba", ForcedUpgrade, "bc"},
		{"+c -a", "cb", NormalUpgrade, "bc"},
		{"+c -a", "abd", NormalUpgrade, ""},
		{"+c -a", "abd", ForcedUpgrade, "abd"},
		{"+c -c", "cd", NormalUpgrade, "cd"},
		{"-a +a", "d", NormalUpgrade, "d"},
		{"+c -c +c", "ab", NormalUpgrade, "abc"},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			s := newState(t, test.changes)
			_, err := s.ApplyConfig(newConfig(test.configured), ConfigRecord{}, test.mode)
			if test.expectedMembers == "" {
				expect.ErrorContains(t, err, "has been changed through the API")
				return
			}
			expect.NoError(t, err)
			expectAddresses(t, "the members", s.ListMembers("app", parseAddresses(test.configured)), parseAddresses(test.expectedMembers))
		})
	}
}

func TestApplyConfig_KeepsChangesForOlderGenerations(t *testing.T) {
	s := newState(t, "+c -a")
	_, err := s.ApplyConfig(newConfig("bc"), ConfigRecord{}, NormalUpgrade)
	expect.NoError(t, err)
	expectAddresses(t, "the members of a generation configured with a and b", s.ListMembers("app", parseAddresses("ab")), parseAddresses("bc"))
}

func TestPruneRemovals_KeepsRemovalsOfConfiguredMembers(t *testing.T) {
	s := newState(t, "+c -c +d -a")
	s.PruneRemovals(func(drain.Order) bool { return true })
	expect.Len(t, "the removals", s.Drains, 1)
	expect.Equal(t, "the removed host", s.Drains[0].Target.Host, "a")
	expect.EqualSlices(t, "the added members", s.PoolChanges["app"].Added, parseAddresses("d"))
}

func TestAddMembers_SchemeChangeRequiresRemoval(t *testing.T) {
	pool, address := newPool("ab"), config.Address{Scheme: config.H2C, Host: "a", Port: 80}
	_, err := newState(t, "").addMembers(pool, address)
	expect.ErrorIs(t, err, drain.ErrRefused)

	s := newState(t, "-a")
	_, err = s.addMembers(pool, address)
	expect.NoError(t, err)
	expectAddresses(t, "the members", s.ListMembers("app", pool.Upstreams), append(parseAddresses("b"), address))
}

func TestSetWeight_AppliesUntilConfiguredWeightChanges(t *testing.T) {
	s, address, cfg := newState(t, ""), parseAddresses("a")[0], newConfig("abc")
	s.setWeight(newPool("ab"), address, 5)
	for _, expectedWeight := range []int{5, 0} {
		_, err := s.ApplyConfig(cfg, ConfigRecord{}, NormalUpgrade)
		expect.NoError(t, err)
		expect.Equal(t, "the weight override", s.ToOverrides().Pools["app"].Weights[address], expectedWeight)
		cfg.Pools[0].Weights = map[config.Address]int{address: 2}
	}
}
