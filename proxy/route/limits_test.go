package route

import (
	"errors"
	"strings"
	"testing"
)

func TestMatch_AuthorityOverIDNALimitIsAmbiguous(t *testing.T) {
	table := newExampleTable()
	for target, expected := range map[string]error{
		"//" + strings.Repeat("%E4%B8%80", 50) + "/a%20b;c": nil,
		"//" + strings.Repeat("a", 5000):                    nil,
		"//" + strings.Repeat("\ufdfa", 5000):               ErrAmbiguous,
	} {
		if _, err := table.Match([]byte("other"), []byte(target)); !errors.Is(err, expected) {
			t.Errorf("%.50s: got %v, expected %v", target, err, expected)
		}
	}
}

func TestMayContainDotDot_NestedEscapes(t *testing.T) {
	for path, expected := range map[string]bool{
		"/a%2520b%25252Fc": false, "/a%20b.c": false,
		"/%252e%252e": true, "/%25252E.": true, "/%25%32%65.": true, "/%25u002e.": true, "/%252%09e.": true, "/.%09.": true,
	} {
		if actual := mayContainDotDot([]byte(path)); actual != expected {
			t.Errorf("mayContainDotDot(%q) is %v, expected %v", path, actual, expected)
		}
	}
}
