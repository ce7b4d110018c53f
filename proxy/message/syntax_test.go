package message

import (
	"strings"
	"testing"
)

func TestScanText_FindsEveryControlByteAtEveryOffset(t *testing.T) {
	for c := range 256 {
		for offset := range 20 {
			text := []byte(strings.Repeat(" \t~\x80", 5))
			text[offset] = byte(c)
			expected := len(text)
			if c < ' ' && c != '\t' || c == 0x7f {
				expected = offset
			}
			if actual := ScanText(text); actual != expected {
				t.Fatalf("ScanText(%q) = %d, expected %d", text, actual, expected)
			}
		}
	}
}

func TestScanToken_FindsEveryDelimiterAtEveryOffset(t *testing.T) {
	for c := range 256 {
		for offset := range 11 {
			name := []byte("X-Name_1.ab")
			name[offset] = byte(c)
			expected := len(name)
			if c <= ' ' || c > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, rune(c)) {
				expected = offset
			}
			if actual := ScanToken(name); actual != expected {
				t.Fatalf("ScanToken(%q) = %d, expected %d", name, actual, expected)
			}
		}
	}
}
