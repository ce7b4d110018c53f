package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// Balance is a pool's load-balancing algorithm.
type Balance string

// The load-balancing algorithms.
const (
	LeastRequests Balance = "least_requests"
	RoundRobin    Balance = "round_robin"
	ByHash        Balance = "hash"
	ByCookie      Balance = "cookie"
)

// HashKey is the part of a request that is hashed under "balance: hash".
type HashKey struct {
	Source HashSource
	Name   string // the name of the header, cookie or query parameter
}

// HashSource is the kind of request attribute that a HashKey refers to.
type HashSource string

// The hash sources.
const (
	HashClient HashSource = "client"
	HashPath   HashSource = "path"
	HashHeader HashSource = "header"
	HashCookie HashSource = "cookie"
	HashQuery  HashSource = "query"
)

// Cookie configures the affinity cookie of "balance: cookie".
type Cookie struct {
	Name     string
	MaxAge   time.Duration // zero makes it a session cookie
	SameSite string
	Secret   string // if empty, the gateway generates one
}

// MaxWeight is the maximum weight of an upstream. The minimum is 1.
const MaxWeight = 1000

// GetWeight returns the configured weight of an upstream, or 1 if it has none.
func (p *Pool) GetWeight(address Address) int { return cmp.Or(p.Weights[address.WithoutScheme()], 1) }

// ParseWeight parses an upstream's weight, which must be from 1 to MaxWeight.
func ParseWeight(text string) (int, error) {
	weight, err := strconv.Atoi(text)
	if err != nil || weight < 1 || weight > MaxWeight {
		return 0, fmt.Errorf("must be a whole number from 1 to %d; to stop sending requests to an upstream, drain it", MaxWeight)
	}
	return weight, nil
}

func parseHashKey(text string) (HashKey, error) {
	source, name, hasName := strings.Cut(text, ":")
	key := HashKey{HashSource(strings.ToLower(source)), strings.TrimSpace(name)}
	switch key.Source {
	case HashClient, HashPath:
		if !hasName {
			return key, nil
		}
	case HashHeader, HashCookie, HashQuery:
		if httpguts.ValidHeaderFieldName(key.Name) {
			return key, nil
		}
	}
	return key, errors.New(`is not a valid value; use client, path, or a name after "header:", "cookie:" or "query:", such as "header:X-Tenant"`)
}

func newCookieSchema(c *Cookie) mappingSchema {
	return mappingSchema{
		{"name", bindScalar(&c.Name, parseCookieName)},
		{"max_age", bindScalar(&c.MaxAge, parseDuration)},
		{"same_site", bindScalar(&c.SameSite, newEnumParser("Lax", "Strict", "None"))},
		{"secret", bindScalar(&c.Secret, parseNonEmpty)},
	}
}

func parseCookieName(text string) (string, error) {
	if !httpguts.ValidHeaderFieldName(text) { // a cookie name is a token, as a header name is (RFC 6265 §4.1.1)
		return "", errors.New(`is not a cookie name; use letters, digits, "_" and "-"`)
	}
	return text, nil
}

// resolveBalance sets the default cookie name, and reports hash and cookie settings that would have no
// effect.
func (d *decoder) resolveBalance(p *Pool, key string) {
	const minSecretLength = 16
	if p.Balance == ByCookie && p.Cookie.Name == "" {
		// The name includes the pool, so that two pools on one host do not overwrite each other's
		// cookie.
		p.Cookie.Name = "ebbgate_" + url.QueryEscape(p.Name)
	}
	if secret := p.Cookie.Secret; secret != "" && len(secret) < minSecretLength { // checked here, because a parse error would quote the secret
		d.addErrorAt(key+".cookie.secret", fmt.Sprintf("is too short; use at least %d random characters", minSecretLength))
	}
	for _, balance := range []Balance{ByHash, ByCookie} {
		if key := joinKey(key, string(balance)); d.hasKey(key) && p.Balance != balance && !d.hasError(getParentKey(key)) {
			d.addErrorAt(key, fmt.Sprintf(`has no effect with %s; add "balance: %s", or remove it`, p.Balance, balance))
		}
	}
}

// upstreamListDecoder decodes a pool's upstreams. Each item is an address, or a mapping with an
// address and a weight.
type upstreamListDecoder struct{ pool *Pool }

// upstreamEntry is one item of a pool's upstreams. It implements valueDecoder, and decodes into its
// own fields.
type upstreamEntry struct {
	address    Address
	isAbsolute bool // the host was written with a trailing dot
	weight     int
}

func (l upstreamListDecoder) decode(d *decoder, n *node, key string) {
	var items []upstreamEntry
	listDecoder[upstreamEntry]{&items, func(e *upstreamEntry) valueDecoder { return e }}.decode(d, n, key)
	l.pool.Upstreams, l.pool.Weights, l.pool.IsAbsolute = nil, nil, nil
	for _, item := range items {
		l.pool.Upstreams = append(l.pool.Upstreams, item.address)
		if item.isAbsolute {
			if l.pool.IsAbsolute == nil {
				l.pool.IsAbsolute = map[Address]bool{}
			}
			l.pool.IsAbsolute[item.address.WithoutScheme()] = true
		}
		if item.weight != 0 {
			if l.pool.Weights == nil {
				l.pool.Weights = map[Address]int{}
			}
			l.pool.Weights[item.address.WithoutScheme()] = item.weight
		}
	}
	if err := checkDistinctUpstreams(l.pool.Upstreams); err != nil && !d.hasError(key) {
		d.addErrorAt(key, err.Error())
	}
}

func (upstreamListDecoder) findKeyLocations(name, key string) []string {
	return new(upstreamEntry).findKeyLocations(name, key+"[]")
}

func (e *upstreamEntry) newAddressDecoder(dir baseDir) valueDecoder {
	return bindScalar(&e.address, func(text string) (Address, error) {
		e.isAbsolute = IsAbsoluteName(text)
		return dir.parseUpstream(text)
	})
}

func (e *upstreamEntry) newSchema(dir baseDir) mappingSchema {
	return mappingSchema{
		{"address", e.newAddressDecoder(dir)},
		{"weight", bindScalar(&e.weight, ParseWeight)},
	}
}

func (e *upstreamEntry) decode(d *decoder, n *node, key string) {
	if n.kind != mappingNode {
		e.newAddressDecoder(d.baseDir).decode(d, n, key)
		return
	}
	e.newSchema(d.baseDir).decode(d, n, key)
	d.requireKey(e.address != Address{} || d.hasError(key), key+".address", `set it, such as "10.0.0.1:8080"`)
}

func (e *upstreamEntry) findKeyLocations(name, key string) []string {
	return e.newSchema("").findKeyLocations(name, key)
}
