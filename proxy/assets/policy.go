package assets

import (
	"bytes"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// minVersionedAge is a max-age in seconds. If a response may be cached for at least this long, its URL
// is assumed to identify one version of the asset.
const minVersionedAge = 24 * 60 * 60

// cachePolicy is what a response's headers allow a shared cache to do (RFC 9111 §5.2.2).
type cachePolicy struct {
	isPrivate            bool // private or no-store
	requiresRevalidation bool
	isPublic             bool
	isLongLived          bool
}

func parseCachePolicy(fields message.Fields) (policy cachePolicy) {
	var maxAge, sharedMaxAge int64 = 0, -1
	for directive := range listElements(fields, "Cache-Control") {
		switch name, argument, _ := bytes.Cut(directive, []byte("=")); {
		case equalsAny(name, "public"):
			policy.isPublic = true
		case equalsAny(name, "immutable"):
			policy.isLongLived = true
		case equalsAny(name, "max-age"):
			maxAge, _ = message.ParseDecimal(bytes.Trim(argument, `"`))
		case equalsAny(name, "s-maxage"):
			sharedMaxAge, _ = message.ParseDecimal(bytes.Trim(argument, `"`))
		default:
			policy.applyRestriction(name)
		}
	}
	for _, header := range [...]string{"CDN-Cache-Control", "Surrogate-Control", "Pragma"} {
		for directive := range listElements(fields, header) {
			policy.applyRestriction(directive)
		}
	}
	if sharedMaxAge >= 0 {
		maxAge = sharedMaxAge
	}
	policy.requiresRevalidation = policy.requiresRevalidation || sharedMaxAge == 0
	policy.isLongLived = policy.isLongLived || maxAge >= minVersionedAge
	return policy
}

func (p *cachePolicy) applyRestriction(directive []byte) {
	p.isPrivate = p.isPrivate || equalsAny(directive, "private", "no-store")
	p.requiresRevalidation = p.requiresRevalidation || equalsAny(directive, "no-cache")
}

// isRetainable reports whether the 200 response with these fields is a versioned and shareable asset.
// versionedPaths is assets.paths.
func isRetainable(req *Request, fields message.Fields, policy cachePolicy, versionedPaths []string) bool {
	path, mediaType := getPath(req.Target), fields.GetMediaType()
	// Any client can send Sec-Fetch-Dest. The extension or the media type must also indicate an asset,
	// so that a client cannot put a video into the store.
	isAsset := !isHTML(mediaType) && (hasAssetExtension(path) || isAssetType(mediaType))
	return isAsset && (policy.isLongLived || isUnderPrefix(path, versionedPaths) || hasContentHash(path)) && isShareable(req, fields, policy)
}

func isShareable(req *Request, fields message.Fields, policy cachePolicy) bool {
	if policy.isPrivate || policy.requiresRevalidation || fields.FindByName("Set-Cookie") != nil {
		return false
	}
	for name := range listElements(fields, "Vary") {
		if string(name) == "*" {
			return false
		}
	}
	return !parseCachePolicy(req.Fields).isPrivate && (policy.isPublic || !req.hasCredentials())
}

// isRetainedHeader reports whether a header is stored with a copy. Only the listed headers are stored.
// Others, such as Date, Server-Timing and request IDs, may be specific to the request that was
// recorded.
func isRetainedHeader(name []byte) bool {
	return hasPrefixFold(name, "Access-Control-") || hasPrefixFold(name, "Cross-Origin-") || equalsAny(name,
		"Content-Type", "Content-Encoding", "Content-Language", "Content-Disposition", "ETag", "Last-Modified",
		"Cache-Control", "CDN-Cache-Control", "Vary", "Content-Security-Policy", "Referrer-Policy",
		"Service-Worker-Allowed", "SourceMap", "Strict-Transport-Security", "Timing-Allow-Origin",
		"X-Content-Type-Options", "X-Frame-Options", "X-Robots-Tag")
}
