package assets

import (
	"bytes"
	"slices"
	"strings"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
)

// credentialMarkers are substrings of header names, such as "key" in X-Api-Key. A header is assumed to
// identify a user if its name contains one of these substrings.
var credentialMarkers = []string{
	"auth", "token", "key", "secret", "session", "jwt", "credential", "password", "cert", "signature",
	"remote-user", "forwarded-user", "x-user", "email", "oidc", "principal",
}

func (r *Request) hasCredentials() bool {
	return r.HasConnectionCredentials || slices.ContainsFunc(r.Fields, r.isCredential)
}

// isCredential reports whether f, a field of r, may identify a user.
func (r *Request) isCredential(f message.Field) bool {
	name := string(appendLower(nil, f.Name))
	if name == "cookie" {
		return hasOtherCookie(f.Value, r.AffinityCookies)
	}
	return slices.ContainsFunc(credentialMarkers, func(marker string) bool { return strings.Contains(name, marker) }) && !r.isRouteConstant(f)
}

// isRouteConstant reports whether the route adds f, with the same value, to the requests of all clients.
func (r *Request) isRouteConstant(f message.Field) bool {
	return slices.ContainsFunc(r.RouteHeaders, func(header config.Header) bool {
		return message.EqualFold(f.Name, header.Name) && slices.Equal(header.Value, config.Template{{Text: string(f.Value)}})
	})
}

// hasOtherCookie reports whether cookies has a cookie whose name is not in ignoredNames.
func hasOtherCookie(cookies []byte, ignoredNames map[string]bool) bool {
	for pair := range bytes.SplitSeq(cookies, []byte(";")) {
		pair = message.TrimSpace(pair)
		if name, _, _ := bytes.Cut(pair, []byte("=")); len(pair) > 0 && !ignoredNames[string(name)] {
			return true
		}
	}
	return false
}

// isStandardHeader reports whether name is a common header of browsers or proxies that does not
// identify a user.
func isStandardHeader(name []byte) bool {
	return hasPrefixFold(name, "Sec-Fetch-") || hasPrefixFold(name, "Sec-CH-") || equalsAny(name,
		"Host", "Accept", "Accept-Encoding", "Accept-Language", "Cache-Control", "Pragma", "Priority", "Origin", "Referer",
		"User-Agent", "DNT", "Sec-GPC", "Sec-Purpose", "Save-Data", "Service-Worker", "TE", "Via", "Forwarded",
		"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Port", "X-Forwarded-Prefix", "X-Forwarded-Proto", "X-Real-IP",
		"X-Request-Id", "Traceparent", "Tracestate")
}

// isOmittedFromFetch reports whether an anonymous fetch omits the header name. The fetch requests the
// whole asset, unconditionally and without a body.
func isOmittedFromFetch(name []byte) bool {
	return hasPrefixFold(name, "If-") || equalsAny(name, "Range", "Content-Length")
}

// isAnonymousField reports whether f, a field of r, is safe to send in a request whose response is
// retained. A credential is never safe. An application can use any header for a login, so an unknown
// header is safe only in two cases:
//
//   - The route adds the header.
//   - Vary in responseFields names the header. The copy is then served only to requests that have the
//     same value.
func (r *Request) isAnonymousField(f message.Field, responseFields message.Fields) bool {
	if r.isCredential(f) {
		return false
	}
	isAddedByRoute := func(header config.Header) bool { return message.EqualFold(f.Name, header.Name) }
	if isStandardHeader(f.Name) || equalsAny(f.Name, "Cookie") || slices.ContainsFunc(r.RouteHeaders, isAddedByRoute) {
		return true
	}
	for name := range listElements(responseFields, "Vary") {
		if bytes.EqualFold(name, f.Name) {
			return true
		}
	}
	return false
}

// isAnonymous reports whether the response with responseFields may be recorded without an anonymousFetch.
func (r *Request) isAnonymous(responseFields message.Fields) bool {
	return !r.HasConnectionCredentials && !slices.ContainsFunc(r.Fields, func(f message.Field) bool {
		return !isOmittedFromFetch(f.Name) && !r.isAnonymousField(f, responseFields)
	})
}

// cloneAnonymously returns a copy of r without the conditional headers and the fields that may
// identify a user. responseFields are the fields of the response to r. The result shares no buffer
// with r.
//
// Forwarding headers such as X-Forwarded-For are kept. An upstream may treat a request that lacks them
// as internal, and skip its access checks.
func (r *Request) cloneAnonymously(responseFields message.Fields) *Request {
	clone := *r
	clone.Host, clone.Target, clone.UpstreamTarget = bytes.Clone(r.Host), bytes.Clone(r.Target), bytes.Clone(r.UpstreamTarget)
	clone.Fields, clone.HasConnectionCredentials = nil, false
	for _, f := range r.Fields {
		if !isOmittedFromFetch(f.Name) && r.isAnonymousField(f, responseFields) {
			clone.Fields.Append(bytes.Clone(f.Name), bytes.Clone(f.Value), f.Kind)
		}
	}
	return &clone
}
