package route

import (
	"errors"
	"slices"
	"testing"

	"github.com/ebbgate/ebbgate/config"
)

func TestMatch_LoopbackAliasesAreOneUpstream(t *testing.T) {
	table := New(&config.Config{
		Pools: []config.Pool{
			{Name: "web", Upstreams: []config.Address{{Host: "127.0.0.1", Port: 3000}}},
			{Name: "admin", Upstreams: []config.Address{{Host: "localhost", Port: 3000}}},
		},
		Routes: []config.Route{{Path: "/", Pool: "web"}, {Path: "/admin", Pool: "admin", Listeners: []string{"internal"}}},
	}, &config.Listener{Name: "public"})
	if _, err := table.Match(nil, []byte("/admin")); !errors.Is(err, ErrOtherListener) {
		t.Errorf("got %v, expected %v", err, ErrOtherListener)
	}
}

func TestMatch_ComposedAndDecomposedLettersAreOnePath(t *testing.T) {
	const composed, decomposed = "/caf%C3%A9", "/cafe%CC%81"
	for path, target := range map[string]string{composed: decomposed, decomposed: composed} {
		table := New(&config.Config{
			Pools:  []config.Pool{{Name: "web"}},
			Routes: []config.Route{{Path: "/", Pool: "web"}, {Path: path, Pool: "web", IPAccess: privateClients}},
		}, new(config.Listener))
		if match, err := table.Match(nil, []byte(target)); err != nil || !slices.Equal(match.AdditionalRoutes, []int{1}) {
			t.Errorf("%s: got %+v (%v), expected the access rules of %s", target, match, err, path)
		}
	}
}
