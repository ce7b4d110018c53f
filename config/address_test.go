package config

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestParseAddress_NormalizesSpelling(t *testing.T) {
	for expected, spellings := range map[string][]string{
		"10.0.0.1:80":              {"http://10.0.0.1", "HTTP://10.0.0.1:80/", "10.0.0.1:080", "[::ffff:10.0.0.1]:80"},
		"[2001:db8::1]:80":         {"[2001:DB8:0::1]:80", "http://[2001:db8::1]"},
		"[fe80::1%eth0]:80":        {"[FE80::1%eth0]:80"},
		"app.example:8080":         {"APP.Example:8080", "app.example.:8080"},
		"shop_web_1:8080":          {"Shop_Web_1:8080"},
		"r3---sn.example:80":       {"http://r3---sn.example"},
		"xn--bcher-kva.example:80": {"bücher.example:80", "BÜCHER.example.:80", "bu\u0308cher.example:80"},
		"unix:/run/app.sock":       {"unix:///run/app.sock", "unix:/run/../run/app.sock"},
		"https://app.example:443":  {"https://app.example", "HTTPS://App.Example:443/"},
		"h2c://[::1]:50051":        {"H2C://[0::1]:50051/"},
		"h2c://unix:/run/app.sock": {"h2c://unix:/run/../run/app.sock"},
		"unix:8080":                {"http://unix:8080"},
	} {
		canonical, err := ParseAddress(expected)
		if err != nil || canonical.String() != expected {
			t.Errorf("ParseAddress(%q) = %v, %v", expected, canonical, err)
		}
		for _, text := range spellings {
			if actual, err := ParseAddress(text); actual != canonical {
				t.Errorf("ParseAddress(%q) = %v, %v; expected %v", text, actual, err, expected)
			}
		}
	}
}

func TestParseAddress_ErrorSuggestsFix(t *testing.T) {
	for text, expected := range map[string]string{
		"":                                  "is not host:port",
		"3000":                              `write "127.0.0.1:3000"`,
		":3000":                             `needs a host, such as "127.0.0.1:3000"`,
		"app":                               `needs a port, such as "app:8080"`,
		"[::1]":                             `needs a port, such as "[::1]:8080"`,
		"::1:8080":                          `"[::1]:8080"`,
		"app:0":                             "from 1 to 65535",
		"app:65536":                         "from 1 to 65535",
		"app:http":                          "from 1 to 65535",
		"10.0.0.256:80":                     "complete IP address",
		"010.0.0.1:80":                      "complete IP address",
		"127.1:80":                          "complete IP address",
		"my app:80":                         "needs a host name",
		"a..b:80":                           "needs a host name",
		"ftp://app":                         "not supported",
		"grpc://app:50051":                  "write h2c://",
		"h2c://app":                         "needs a port",
		"https://unix:/run/app.sock":        "remove https://",
		"http://app/api":                    "the request path is forwarded unchanged",
		"http://user@app":                   "more than a host and a port",
		"/run/app.sock":                     `write "unix:/run/app.sock"`,
		"unix:app.sock":                     "absolute path",
		"unix:/" + strings.Repeat("x", 200): "use a shorter one",
	} {
		if actual, err := ParseAddress(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("ParseAddress(%q) = %v, %v; expected an error with %q", text, actual, err, expected)
		}
	}
}

func TestAddress_RoundTripsAsJSONKey(t *testing.T) {
	address := Address{Host: "::1", Port: 80}
	text, err := json.Marshal(map[Address]int{address: 1})
	if err != nil || string(text) != `{"[::1]:80":1}` {
		t.Fatalf("marshalled to %s, %v", text, err)
	}
	var decoded map[Address]int
	if err := json.Unmarshal(text, &decoded); err != nil || decoded[address] != 1 {
		t.Errorf("unmarshalled to %v, %v", decoded, err)
	}
}
