package rewrite

import (
	"bytes"
	"net/http"
	"strconv"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/upstream"
)

var setCookieName = []byte("Set-Cookie")

// SetAffinity passes the request's hash key or affinity token to lease, if pool balances by hash or by
// cookie. It also passes the pin or the preview that BeginRelease found in the request.
func (r *Rewriter) SetAffinity(pool *config.Pool, lease *upstream.Lease) {
	if r.hasRelease {
		r.preferRelease(pool.Name, lease)
	}
	switch pool.Balance {
	case config.ByHash:
		if key := r.extractHashKey(&pool.Hash); len(key) > 0 {
			lease.PreferKey(key)
		}
	case config.ByCookie:
		if r.affinityToken = findCookie(r.Request.Fields, pool.Cookie.Name); len(r.affinityToken) > 0 {
			r.affinityToken = r.Commit(append(r.Scratch, r.affinityToken...)) // a parked stream releases its request head
		}
		lease.PreferToken(r.affinityToken)
	}
}

func (r *Rewriter) extractHashKey(key *config.HashKey) []byte {
	path, query, _ := bytes.Cut(r.Request.Target, []byte("?"))
	switch key.Source {
	case config.HashClient:
		return r.Commit(r.Record.Client.AppendTo(r.Scratch))
	case config.HashPath:
		return path
	case config.HashQuery:
		return findPairValue(query, '&', key.Name)
	case config.HashCookie:
		return findCookie(r.Request.Fields, key.Name)
	case config.HashHeader:
		if field := r.Request.Fields.FindByName(key.Name); field != nil {
			return field.Value
		}
	}
	return nil
}

// findCookie returns the value of a cookie, or nil. It searches every Cookie
// field, because HTTP/2 clients may send several (RFC 9113 §8.2.3).
func findCookie(fields message.Fields, name string) []byte {
	for i := range fields {
		if message.EqualFold(fields[i].Name, "Cookie") {
			if value := findPairValue(fields[i].Value, ';', name); value != nil {
				return value
			}
		}
	}
	return nil
}

// findPairValue returns the first value for name in a list of name=value pairs, or nil.
func findPairValue(list []byte, separator byte, name string) []byte {
	for len(list) > 0 {
		var pair []byte
		pair, list, _ = bytes.Cut(list, []byte{separator})
		if pairName, value, _ := bytes.Cut(message.TrimSpace(pair), []byte("=")); string(pairName) == name {
			return value
		}
	}
	return nil
}

// RecordUpstream is called with the final response of lease's attempt, before AddResponseHeaders. It
// sets the cookies that route the client's later requests to the same upstream or the same release.
func (r *Rewriter) RecordUpstream(resp *message.Response, pool *config.Pool, lease *upstream.Lease) {
	if r.hasRelease {
		r.recordRelease(resp, lease)
	}
	// After an asset miss, the response may come from another upstream. It must not move the client's
	// session there.
	if pool.Balance == config.ByCookie && !lease.Releases().HasMissed() {
		r.addAffinityCookie(resp, pool, lease.Upstream())
	}
}

// addAffinityCookie adds a Set-Cookie for the upstream u to resp, unless the request
// already had that cookie.
//
// Set-Cookie does not prevent a shared cache from storing a response (RFC 9111 §7.3), and a cached
// cookie would send all clients to one upstream. These rules keep the cookie out of caches:
//
//   - A public response gets no cookie.
//   - A response that is neither public nor private is marked private.
//   - A 304 gets no cookie, because its headers update a stored response.
func (r *Rewriter) addAffinityCookie(resp *message.Response, pool *config.Pool, u *upstream.Upstream) {
	token := u.Token()
	// An adopted request may have an upstream whose pool no longer balances by cookie, and has no token.
	if token == "" || token == string(r.affinityToken) || resp.Status == http.StatusNotModified {
		return
	}
	switch parseCacheScope(resp.Fields) {
	case scopePublic:
		return
	case scopeUnspecified:
		resp.Fields = append(resp.Fields, message.Field{Name: cacheControlName, Value: privateDirective})
	}
	addSetCookie(resp, r.formatCookie(&pool.Cookie, token))
}

func addSetCookie(resp *message.Response, value []byte) {
	resp.Fields.Append(setCookieName, value, message.KindOf(setCookieName))
}

func (r *Rewriter) formatCookie(cookie *config.Cookie, token string) []byte {
	b := append(append(append(r.Scratch, cookie.Name...), '='), token...)
	b = append(append(b, "; Path=/; HttpOnly; SameSite="...), cookie.SameSite...)
	if cookie.MaxAge > 0 {
		b = strconv.AppendInt(append(b, "; Max-Age="...), int64(max(cookie.MaxAge/time.Second, 1)), 10)
	}
	if r.isHTTPS {
		b = append(b, "; Secure"...)
	}
	return r.Commit(b)
}
