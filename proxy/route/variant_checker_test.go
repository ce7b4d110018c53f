package route

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/config"
)

var privateClients = config.IPAccessList{Allow: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}

func newExampleTable() *Table {
	return New(&config.Config{
		Pools: []config.Pool{{Name: "web"}, {Name: "api"}},
		Routes: []config.Route{
			0: {Path: "/", Pool: "web"},
			1: {Path: "/admin", Pool: "web", IPAccess: privateClients},
			2: {Path: "/.git", Respond: &config.Respond{Status: 404}},
			3: {Path: "/api", Pool: "api", StripPath: true},
			4: {Path: "/api/v1/keys", Respond: &config.Respond{Status: 403}},
			5: {Path: "/docs", Pool: "web"},
			6: {Path: "/Docs", Redirect: new(config.Redirect)},
			7: {Path: "/%C3%89cole", Pool: "web", IPAccess: privateClients},
			8: {Host: "shop.test", Path: "/", Pool: "web"},
		},
	}, new(config.Listener))
}

func TestMatch_IsAmbiguousOnlyIfVariantChangesPool(t *testing.T) {
	table := newExampleTable()
	for _, c := range []struct {
		host, target     string
		additionalRoutes []int
		err              error
	}{
		{"other", "/ADMIN", []int{1}, nil},
		{"other", "/x/%252e%252e/admin", []int{1}, nil},
		{"other", "/admin/../.git", []int{2}, nil},
		{"other", "/%C3%A9cole", []int{7}, nil},
		{"other", "/%C3%89cole/a%25", nil, nil},
		{"other", "/docs/../x", nil, nil},
		{"other", "/docs", nil, nil},
		{"other", "/Docs/../admin", []int{1}, nil},
		{"other", "/Docs/../api", nil, nil},
		{"other", "/api/admin", nil, nil},
		{"other", "/api/.git", nil, nil},
		{"other", "/api//x/v1/keys", []int{4}, nil},
		{"shop.test", "//x/y", nil, nil},
		{"other", "/%61pi/x", nil, ErrAmbiguous},
		{"other", "/api/../x", nil, ErrAmbiguous},
	} {
		match, err := table.Match([]byte(c.host), []byte(c.target))
		if !errors.Is(err, c.err) || !slices.Equal(match.AdditionalRoutes, c.additionalRoutes) {
			t.Errorf("%s %s: got additional routes %v (%v), expected %v (%v)", c.host, c.target, match.AdditionalRoutes, err, c.additionalRoutes, c.err)
		}
	}
}

func TestMatch_TooManyVariantsSelectEveryRoute(t *testing.T) {
	target := "/" + strings.Repeat(`a;%2f\../%252f//`, 1000)
	match, err := newTable([]config.Route{{Path: "/", Pool: "web"}, {Path: "/admin", Pool: "web", IPAccess: privateClients}}).Match(nil, []byte(target))
	if err != nil || !slices.Equal(match.AdditionalRoutes, []int{1}) {
		t.Errorf("got additional routes %v (%v), expected [1]", match.AdditionalRoutes, err)
	}
}

func TestMatch_TypicalRequestsDoNotAllocate(t *testing.T) {
	table := newExampleTable()
	for _, host := range []string{"other", "Shop.Test.:443", "10.0.0.1:8080", "[::1]"} {
		for _, target := range []string{
			"/", "/admin/Users/", "/Products/ABC-123?q=%2F..", "/docs", "/api/v1/Users", "/.well-known/security.txt", "/files/My%20Report.pdf",
			"/wiki/caf%C3%A9", "/img/https%3A%2F%2Fcdn.example//a.png;v=1", "/img/a%2520b.png", "/odata/$batch", "/" + strings.Repeat("Long", 500),
		} {
			host, target := []byte(host), []byte(target)
			var err error
			if count := testing.AllocsPerRun(10, func() { _, err = table.Match(host, target) }); count != 0 || err != nil {
				t.Errorf("%s %.50s: %v allocations (%v), expected none", host, target, count, err)
			}
		}
	}
}
