package http2

import (
	"net/textproto"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"
)

// generateFieldNames returns names of 0 to 20 bytes. Together, the names cover every byte value at
// every index.
func generateFieldNames() []string {
	const template = "sec-ch-ua-platform-v"
	names := []string{""}
	for size := 1; size <= len(template); size++ {
		for index := range size {
			for value := range 256 {
				name := []byte(template[:size])
				name[index] = byte(value)
				names = append(names, string(name))
			}
		}
	}
	return names
}

func TestCapitalizeFieldName_MatchesStandardLibrary(t *testing.T) {
	for _, name := range generateFieldNames() {
		actual := []byte(name)
		isValid := capitalizeFieldName(actual)
		if expected := httpguts.ValidHeaderFieldName(name) && name == strings.ToLower(name); isValid != expected {
			t.Fatalf("capitalizeFieldName(%q) returned %v, expected %v", name, isValid, expected)
		}
		if expected := textproto.CanonicalMIMEHeaderKey(name); isValid && string(actual) != expected {
			t.Fatalf("capitalizeFieldName(%q) wrote %q, expected %q", name, actual, expected)
		}
	}
}

func TestCopyLowerCase_MatchesStandardLibrary(t *testing.T) {
	for _, name := range generateFieldNames() {
		if !httpguts.ValidHeaderFieldName(name) {
			continue
		}
		actual := make([]byte, len(name))
		copyLowerCase(actual, []byte(name))
		if expected := strings.ToLower(name); string(actual) != expected {
			t.Fatalf("copyLowerCase(%q) wrote %q, expected %q", name, actual, expected)
		}
	}
}
