package http2

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestSplitCookie_PacksCookiesIntoFewFields(t *testing.T) {
	value := strings.Repeat(strings.Repeat("x", 98)+"; ", 99) + "last"
	var sizes []int
	for part := range splitCookie([]byte(value)) {
		sizes = append(sizes, len(part))
	}
	if expected := []int{3998, 3998, 1904}; !slices.Equal(sizes, expected) {
		t.Errorf("the parts have sizes %v, expected %v", sizes, expected)
	}
}

func TestSplitCookie_YieldsValidFieldsThatJoinToValue(t *testing.T) {
	tokens := []string{"; ", "; ", ";", " ", "\t", "a=b", strings.Repeat("x", 1500), strings.Repeat("y", 5000)}
	for seed := range uint64(500) {
		random, value := rand.New(rand.NewPCG(seed, 0)), []byte("a")
		for range 20 {
			value = append(value, tokens[random.IntN(len(tokens))]...)
		}
		value = message.TrimSpace(value)
		parts := slices.Collect(splitCookie(value))
		expect.Equal(t, "the joined parts", string(bytes.Join(parts, []byte(cookieSeparator))), string(value))
		for _, part := range parts {
			if len(part) == 0 || len(message.TrimSpace(part)) != len(part) {
				t.Fatalf("seed %d: the part %.40q is empty or has surrounding white space", seed, part)
			}
		}
	}
}
