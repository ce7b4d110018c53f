package config

import "testing"

func TestIsAbsoluteName(t *testing.T) {
	for text, expected := range map[string]bool{
		"web.test.": true, "web.test.:80": true, "https://web.test.": true, "https://web.test./": true, "h2c://web.test.:80": true,
		"web.test": false, "web.test:80": false, "https://web.test/": false, "[::1]:80": false, "unix:/run/app.": false,
	} {
		if actual := IsAbsoluteName(text); actual != expected {
			t.Errorf("IsAbsoluteName(%q) is %t, expected %t", text, actual, expected)
		}
	}
}
