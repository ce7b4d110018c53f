package routing_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"unicode"
)

const publicHost = "www.example"

// variantGenerator generates variants of hosts and paths.
type variantGenerator struct{ *rand.Rand }

func newVariantGenerator(seed uint64) variantGenerator {
	return variantGenerator{rand.New(rand.NewPCG(seed, 0))}
}

func (g variantGenerator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// generatePath applies one to three changes to path.
func (g variantGenerator) generatePath(path string) string {
	for range 1 + g.IntN(3) {
		switch g.IntN(5) {
		case 0, 1:
			path = "/" + g.encodeRandomCharacter(path[1:])
		case 2:
			path = g.replaceSlash(path, g.pick("//", `/\`, "/./", "/%2e/", "/x/../", "/x/%2E%2e/", `/x\..\`, "/x/..;/", "/;x/", "/x%2f..%2f", "/x//../", "/%2f", "/%20",
				"/a%2Fb/../", "/x/%252e%252e/", "/../", "/x/.%09./"))
		case 3:
			// The extra slash lets the suffix follow the last segment too.
			path = "/" + strings.TrimSuffix(g.replaceSlash(path[1:]+"/", g.pick(";x/", ";/", "./", "../", "%20/", "%2e/", "%09/", "\u00a0/", "::$DATA/", "%00.png/", "%3f/", "%23/", "%3Bx/", `\`, "%5c", "%2F", "%252f")), "/")
		case 4:
			path = g.pick("//x", `/\x`, "///x", "//user@x:80", "/public/..", "/admin/login/../..", "/admin/login/%2e%2e/%2e%2e", "/admin/login/..;/..;") + path
		}
	}
	return path
}

func (g variantGenerator) encodeRandomCharacter(text string) string {
	runes := []rune(text)
	i := g.IntN(len(runes))
	original := runes[i]
	choices := []string{string(unicode.ToUpper(original)), percentEncode(original), strings.ToLower(percentEncode(original)), "%25" + percentEncode(original)[1:], fmt.Sprintf("%%u%04x", original)}
	if folded, exists := map[rune]string{'k': "%E2%84%AA", 's': "%C5%BF"}[original]; exists { // the Kelvin sign and the long s
		choices = append(choices, folded)
	}
	return string(runes[:i]) + g.pick(choices...) + string(runes[i+1:])
}

func percentEncode(r rune) (encoded string) {
	for _, c := range []byte(string(r)) {
		encoded += fmt.Sprintf("%%%02X", c)
	}
	return encoded
}

func (g variantGenerator) replaceSlash(text string, replacement string) string {
	parts := strings.Split(text, "/")
	i := 1 + g.IntN(len(parts)-1)
	return strings.Join(parts[:i], "/") + replacement + strings.Join(parts[i:], "/")
}

// generateHost returns a request for a variant of a protected host. The variant is either in the Host
// header or in the request target.
func (g variantGenerator) generateHost() resource {
	host := g.pick("staff.example", "staff.example", "a.corp.example", ".corp.example", strings.Repeat("a.", 130)+"corp.example",
		"10.0.0.1", "10.1", "0xa.0.0.01", "167772161", "012.0.1", "[::ffff:10.0.0.1]", "[fd00::1]", "[FD00:0::0:1]")
	if g.IntN(2) == 0 && host[0] != '[' {
		host = g.encodeRandomCharacter(host)
	}
	host += g.pick("", "", "", ".", "..", ";x", "'") + g.pick("", "", ":80", ":")
	if g.IntN(3) > 0 {
		return resource{host, "/"}
	}
	if g.IntN(4) == 0 {
		host = strings.Replace(host, "s", "ｓ", 1)
	}
	return resource{publicHost, g.pick("//", `/\`, "///", "//user@") + host + g.pick("", "/", `\a`)}
}
