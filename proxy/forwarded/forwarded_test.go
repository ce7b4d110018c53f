package forwarded

import (
	"fmt"
	"net/netip"
	"testing"
)

var trusted = TrustedProxies{netip.MustParsePrefix("10.0.0.0/8")}

func formatHop(hop Hop) string {
	return fmt.Sprintf("%s|%s|%s", AppendClient(nil, hop.Client), hop.Proto, hop.Host)
}

func TestParseAddressList_FindsClient(t *testing.T) {
	for list, expected := range map[string]string{
		"192.0.2.1":                        "192.0.2.1",
		"10.9.9.9, 192.0.2.1 ,10.0.0.2":    "192.0.2.1",
		"10.0.0.3, 10.0.0.2":               "10.0.0.3",
		`"not an address, 192.0.2.1`:       "192.0.2.1",
		"192.0.2.1:4711":                   "192.0.2.1",
		"::ffff:192.0.2.1":                 "192.0.2.1",
		"2001:db8::1":                      "2001:db8::1",
		"[2001:db8::1]":                    "2001:db8::1",
		"[2001:db8::1]:443":                "2001:db8::1",
		"fe80::1%eth0":                     "fe80::1",
		"":                                 Unknown,
		", 10.0.0.2":                       Unknown,
		"10.0.0.3,":                        Unknown,
		"10.0.0.3, unknown":                Unknown,
		"10.0.0.3, unix:, 10.0.0.2":        Unknown,
		"10.0.0.3, [2001:db8::1, 10.0.0.2": Unknown,
	} {
		if actual := formatHop(trusted.ParseAddressList([]byte(list))); actual != expected+"||" {
			t.Errorf("%q: hop is %s, expected %s", list, actual, expected)
		}
	}
}

func TestParseForwarded_FindsClient(t *testing.T) {
	for list, expected := range map[string]string{
		"for=192.0.2.1": "192.0.2.1||",
		`For="[2001:db8::1]:_port"; PROTO=https;host="shop:8443";by=10.0.0.1`:       "2001:db8::1|https|shop:8443",
		"for=10.9.9.9;proto=ws, for=192.0.2.1;proto=https, for=10.0.0.2;proto=http": "192.0.2.1|https|",
		`for="10.9.9.9, for=192.0.2.1`:                                              "192.0.2.1||",
		`for=192.0.2.1;host="a,for=10.9.9.9;b="`:                                    "192.0.2.1||",
		`for=192.0.2.1;note="a\",for=10.9.9.9;b=\\"`:                                "192.0.2.1||",
		"for=192.0.2.1;host=a;for=10.9.9.9":                                         "unknown||",
		"for=10.9.9.9, for=_hidden":                                                 "unknown||",
		"for=10.9.9.9, proto=https":                                                 "unknown|https|",
		"":                                                                          "unknown||",
	} {
		if actual := formatHop(trusted.ParseForwarded([]byte(list))); actual != expected {
			t.Errorf("%q: hop is %s, expected %s", list, actual, expected)
		}
	}
}

// The fuzzed text is the client's header value, to which a trusted proxy appends the real address.
func FuzzClientCannotChooseItsAddress(f *testing.F) {
	for _, seed := range []string{"10.0.0.3", `for="10.0.0.3`, `a\`, `\"`, "for=10.0.0.3;"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sent string) {
		if actual := formatHop(trusted.ParseAddressList([]byte(sent + ", 192.0.2.1"))); actual != "192.0.2.1||" {
			t.Errorf("X-Forwarded-For: hop is %s, expected client 192.0.2.1", actual)
		}
		if actual := formatHop(trusted.ParseForwarded([]byte(sent + `, for="192.0.2.1:1";proto=http`))); actual != "192.0.2.1|http|" {
			t.Errorf("Forwarded: hop is %s, expected client 192.0.2.1", actual)
		}
	})
}
