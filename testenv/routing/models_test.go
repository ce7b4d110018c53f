package routing_test

import (
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// This file is the test oracle. It models how each kind of server parses a request, and shares no code
// with the gateway.

// resource is the host and path that a server derives from a request.
type resource struct{ host, path string }

// serverModels maps a server's name to a model of its parser. Each model takes a host and a target
// without a query.
var serverModels = map[string]func(resource) resource{
	"Express router": func(r resource) resource { return resource{cutPort(r.host), r.path} },
	"Express static": func(r resource) resource { return resource{cutPort(r.host), path.Clean(unescape(r.path))} },
	"Node url.parse": parseAsLegacyURL,
	"Node URL":       parseAsWHATWGURL,
	"Node URL, decoded": func(r resource) resource {
		r = parseAsWHATWGURL(r)
		return resource{r.host, unescape(r.path)}
	},
	"nginx": func(r resource) resource {
		return resource{strings.TrimSuffix(cutPort(r.host), "."), path.Clean(unescape(r.path))}
	},
	"Tomcat": func(r resource) resource {
		return resource{cutPort(r.host), path.Clean(toSlashes(unescape(pathParameter.ReplaceAllString(r.path, ""))))}
	},
	"Spring": func(r resource) resource {
		decoded := unescape(repeatedSlash.ReplaceAllString(pathParameter.ReplaceAllString(r.path, ""), "/"))
		return resource{cutPort(r.host), paddedSlash.ReplaceAllString(strings.TrimSpace(decoded), "/")}
	},
	"IIS": parseAsIIS,
	"PHP": func(r resource) resource {
		r = splitAuthority(r)
		return resource{cutPort(r.host), unescape(strings.ReplaceAll(r.path, "+", " "))}
	},
	"Go": func(r resource) resource {
		u, err := url.ParseRequestURI(r.path)
		if err != nil {
			return resource{publicHost, "/"}
		}
		return resource{(&url.URL{Host: r.host}).Hostname(), path.Clean(u.Path)}
	},
}

var (
	percentEscape   = regexp.MustCompile(`%[0-9a-fA-F]{2}`)
	unicodeEscape   = regexp.MustCompile(`%u[0-9a-fA-F]{4}`)
	encodedDot      = regexp.MustCompile(`(?i)%2e`)
	pathParameter   = regexp.MustCompile(`;[^/]*`)
	repeatedSlash   = regexp.MustCompile(`//+`)
	paddedSlash     = regexp.MustCompile(`\s*/\s*`)
	authority       = regexp.MustCompile(`(?s)^//+(?:[^/]*@)?([^/]*)(.*)`)
	portSuffix      = regexp.MustCompile(`:\d*$`)
	queryOrFragment = regexp.MustCompile(`(?s)[?#].*`)
	tabOrNewline    = regexp.MustCompile(`[\t\r\n]`)
	legacyHostEnd   = regexp.MustCompile(`[;'%].*`)
	windowsIgnored  = regexp.MustCompile(`(?s)\x00.*|(?:[. ]+|::\$\w+)(/|$)`)
)

func cutPort(host string) string { return strings.Trim(portSuffix.ReplaceAllString(host, ""), "[]") }

func toSlashes(text string) string { return strings.ReplaceAll(text, `\`, "/") }

func unescape(text string) string {
	return percentEscape.ReplaceAllStringFunc(text, func(escape string) string {
		code, _ := strconv.ParseUint(escape[1:], 16, 8)
		return string([]byte{byte(code)})
	})
}

func splitAuthority(r resource) resource {
	if match := authority.FindStringSubmatch(r.path); match != nil {
		return resource{match[1], "/" + strings.TrimPrefix(match[2], "/")}
	}
	return r
}

func parseAsLegacyURL(r resource) resource {
	return resource{cutPort(legacyHostEnd.ReplaceAllString(r.host, "")), toSlashes(strings.TrimRight(r.path, " \t\u00a0\ufeff"))}
}

func parseAsWHATWGURL(r resource) resource {
	r.path = toSlashes(tabOrNewline.ReplaceAllString(queryOrFragment.ReplaceAllString(strings.TrimSpace(r.path), ""), ""))
	r = splitAuthority(r)
	var segments []string
	for _, segment := range strings.Split(r.path, "/")[1:] {
		if dots := encodedDot.ReplaceAllString(segment, "."); dots == ".." && len(segments) > 0 {
			segments = segments[:len(segments)-1]
		} else if dots != "." && dots != ".." {
			segments = append(segments, segment)
		}
	}
	return resource{serializeHost(unescape(cutPort(r.host))), "/" + strings.Join(segments, "/")}
}

// serializeHost maps full-width letters and rewrites IP addresses, as the WHATWG host parser does.
func serializeHost(host string) string {
	host = strings.Map(func(r rune) rune {
		if r >= 'ａ' && r <= 'ｚ' {
			return r - 'ａ' + 'a'
		}
		return r
	}, strings.ToLower(host))
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().String()
	}
	parts := strings.Split(strings.TrimSuffix(host, "."), ".")
	var value uint64
	for i, part := range parts {
		number, err := strconv.ParseUint(part, 0, 32)
		if err != nil || i > 3 {
			return host
		}
		if i < len(parts)-1 {
			number <<= 24 - 8*i
		}
		value += number
	}
	return fmt.Sprintf("%d.%d.%d.%d", value>>24, byte(value>>16), byte(value>>8), byte(value))
}

func parseAsIIS(r resource) resource {
	decoded := unescape(unescape(unicodeEscape.ReplaceAllStringFunc(r.path, func(escape string) string {
		code, _ := strconv.ParseUint(escape[2:], 16, 16)
		return string(rune(code))
	})))
	return resource{strings.TrimRight(cutPort(r.host), "."), windowsIgnored.ReplaceAllString(path.Clean(toSlashes(decoded)), "$1")}
}

// intermediateProxies lists the servers that may proxy between the gateway and another server. They forward a
// normalized path.
var intermediateProxies = []string{"nginx", "Node URL", "Tomcat"}

// findProtectedVariant describes a server, or a chain of two, that parses r as a protected resource.
// It returns "" if there is none.
func findProtectedVariant(r resource, isProtected func(resource) bool) (servers string) {
	inputs := map[string]resource{"": r}
	for _, proxyName := range intermediateProxies {
		inputs[proxyName+", then "] = resource{r.host, serverModels[proxyName](r).path}
	}
	for prefix, input := range inputs {
		for name, parse := range serverModels {
			if variant := parse(input); isProtected(resource{strings.ToLower(variant.host), variant.path}) {
				return fmt.Sprintf("%s%s parses it as %q", prefix, name, variant)
			}
		}
	}
	return ""
}

// hasPathPrefix reports whether path starts with the whole segments of prefix, as compared by equal.
func hasPathPrefix(path, prefix string, equal func(a, b string) bool) bool {
	count := strings.Count(prefix, "/") + 1
	segments := strings.Split(path, "/")
	return len(segments) >= count && equal(strings.Join(segments[:count], "/"), prefix)
}
