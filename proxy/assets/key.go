package assets

import (
	"bytes"
	"crypto/sha256"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/upstream"
)

// Request describes an asset request.
type Request struct {
	Host, Target []byte         // as the client sent them
	Fields       message.Fields // as the upstream received them
	IsHead       bool
	IsTLS        bool
	StartTime    time.Time

	Upstream       *upstream.Upstream // the upstream that responded
	UpstreamTarget []byte             // Target as the upstream received it
	RouteHeaders   []config.Header    // the headers that the route adds to each request

	// Listeners names the listeners to which the request's route is restricted, if any. A restricted
	// route may be internal, so it does not share copies with the routes of other listeners.
	Listeners []string
	// AffinityCookies is the result of [Manager.GetAffinityCookies]. These cookies are not credentials.
	AffinityCookies map[string]bool
	// HasConnectionCredentials is set for a client certificate, NTLM or Negotiate.
	HasConnectionCredentials bool
}

// digest is a truncated SHA-256 hash. Keys are hashed so that a client cannot enlarge the index by
// sending long URLs or headers.
type digest [16]byte

func computeDigest(b []byte) digest {
	sum := sha256.Sum256(b)
	return digest(sum[:])
}

// keyBufferSize is the longest key that is hashed without allocating.
const keyBufferSize = 256

// appendSite appends the values that identify the site. They are separated by line feeds, which no
// value can contain.
func (r *Request) appendSite(b []byte) []byte {
	b = append(appendLower(b, r.trimDefaultPort(r.Host)), '\n')
	// Behind a trusted proxy, several sites can have the same Host.
	b = append(appendLower(b, r.trimDefaultPort(r.Fields.Get(message.XForwardedHost))), '\n')
	for _, name := range r.Listeners {
		b = append(append(b, name...), ' ')
	}
	return append(b, '\n')
}

// trimDefaultPort removes the default port of the request's scheme from host (RFC 9110 §4.2.3).
func (r *Request) trimDefaultPort(host []byte) []byte {
	if r.IsTLS {
		return bytes.TrimSuffix(host, []byte(":443"))
	}
	return bytes.TrimSuffix(host, []byte(":80"))
}

func (r *Request) computeResourceKey() digest {
	return computeDigest(append(r.appendSite(make([]byte, 0, keyBufferSize)), r.Target...))
}

// computePathKey returns the same digest for all hosts, queries and spellings of one path.
func (r *Request) computePathKey() digest {
	withoutParameters, _, _ := bytes.Cut(getPath(r.Target), []byte(";")) // servlet containers ignore path parameters
	return computeDigest([]byte(strings.ToLower(normalizePath(withoutParameters))))
}

func normalizePath(escapedPath []byte) string {
	unescaped, err := url.PathUnescape(string(escapedPath))
	if err != nil {
		unescaped = string(escapedPath)
	}
	return path.Clean(unescaped)
}

// variant selects one of the responses for a resource (RFC 9111 §4.1).
type variant struct {
	Encoding   string `json:"encoding,omitempty"`   // empty for identity
	VaryNames  string `json:"vary_names,omitempty"` // comma-separated, without Accept-Encoding
	VaryDigest digest `json:"vary_digest,omitzero"` // of the request's values for VaryNames
}

// newVariant returns the variant of the response with responseFields.
func newVariant(requestFields, responseFields message.Fields) variant {
	var codings, names []string
	for coding := range listElements(responseFields, "Content-Encoding") {
		if !equalsAny(coding, "identity") {
			codings = append(codings, normalizeCoding(coding))
		}
	}
	for name := range listElements(responseFields, "Vary") {
		if !equalsAny(name, "Accept-Encoding") {
			names = append(names, string(appendLower(nil, name)))
		}
	}
	// Some servers copy Origin to Access-Control-Allow-Origin, but do not list Origin in Vary.
	allowed, origin := responseFields.FindByName("Access-Control-Allow-Origin"), requestFields.FindByName("Origin")
	if allowed != nil && origin != nil && bytes.Equal(allowed.Value, origin.Value) && !slices.Contains(names, "origin") {
		names = append(names, "origin")
	}
	v := variant{Encoding: strings.Join(codings, ","), VaryNames: strings.Join(names, ",")}
	v.VaryDigest = computeVaryDigest(requestFields, v.VaryNames)
	return v
}

func normalizeCoding(coding []byte) string {
	if equalsAny(coding, "gzip", "x-gzip") {
		return "gzip"
	}
	return string(appendLower(nil, coding))
}

func computeVaryDigest(requestFields message.Fields, varyNames string) digest {
	if varyNames == "" {
		return digest{}
	}
	b := make([]byte, 0, keyBufferSize)
	for name := range strings.SplitSeq(varyNames, ",") {
		for i := range requestFields {
			if message.EqualFold(requestFields[i].Name, name) {
				b = append(append(b, requestFields[i].Value...), '\r')
			}
		}
		b = append(b, '\n')
	}
	return computeDigest(b)
}

// matchesRequest reports whether v may be sent in response to a request with these fields.
func (v variant) matchesRequest(fields message.Fields) bool {
	return acceptsEncoding(fields, v.Encoding) && v.VaryDigest == computeVaryDigest(fields, v.VaryNames)
}

// acceptsEncoding implements RFC 9110 §12.5.3, with one difference: a request without Accept-Encoding
// accepts only identity. Clients that omit the header usually cannot decompress a response.
func acceptsEncoding(fields message.Fields, encoding string) bool {
	isAccepted := encoding == ""
	if isAccepted {
		encoding = "identity"
	}
	for element := range listElements(fields, "Accept-Encoding") {
		coding, parameter, hasParameter := bytes.Cut(element, []byte(";"))
		_, weightText, _ := bytes.Cut(parameter, []byte("="))
		weight, _ := strconv.ParseFloat(string(message.TrimSpace(weightText)), 64)
		switch normalizeCoding(message.TrimSpace(coding)) {
		case encoding:
			return !hasParameter || weight > 0
		case "*":
			isAccepted = !hasParameter || weight > 0
		}
	}
	return isAccepted
}

// computeFingerprint returns a digest of the validators and the length of resp.
func computeFingerprint(resp *message.Response) digest {
	b := strconv.AppendInt(make([]byte, 0, keyBufferSize), resp.Length, 10)
	b = append(append(b, '\n'), resp.Fields.Get(message.ETag)...)
	return computeDigest(append(append(b, '\n'), resp.Fields.Get(message.LastModified)...))
}
