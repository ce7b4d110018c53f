package route

import (
	"errors"
	"slices"
	"testing"

	"github.com/ebbgate/ebbgate/config"
)

func TestMatch_CaseIsAmbiguousOnlyIfAnotherUpstreamGetsSamePath(t *testing.T) {
	shared := []config.Address{{}}
	table := New(&config.Config{
		Pools: []config.Pool{{Name: "web", Upstreams: shared}, {Name: "slow", Upstreams: shared}, {Name: "other"}},
		Routes: []config.Route{
			{Path: "/", Pool: "web"},
			{Path: "/Pricing", Redirect: new(config.Redirect)},
			{Path: "/Équipe", Redirect: new(config.Redirect)},
			{Path: "/ping", Respond: &config.Respond{Status: 200}},
			{Path: "/export", Pool: "slow"},
			5: {Path: "/ws", Pool: "other", StripPath: true, IPAccess: privateClients},
			{Path: "/sso", Pool: "other"},
			{Path: "/accès", Pool: "other"},
		},
	}, new(config.Listener))
	for _, c := range []struct {
		target           string
		additionalRoutes []int
		err              error
	}{
		{"/pricing", nil, nil},
		{"/%C3%A9quipe", nil, nil},
		{"/Ping", nil, nil},
		{"/Export/a%20b", nil, nil},
		{"/wS", []int{5}, nil},
		{"/SSO", nil, ErrAmbiguous},
		{"/ACC%C3%88S", nil, ErrAmbiguous},
		{"/%50ricing", nil, ErrAmbiguous},
		{"/x/../export", nil, ErrAmbiguous},
	} {
		match, err := table.Match(nil, []byte(c.target))
		if match.Index != 0 || !errors.Is(err, c.err) || !slices.Equal(match.AdditionalRoutes, c.additionalRoutes) {
			t.Errorf("%s: got %+v (%v), expected route 0 and additional routes %v (%v)", c.target, match, err, c.additionalRoutes, c.err)
		}
	}
}
