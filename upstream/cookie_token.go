package upstream

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"

	"github.com/ebbgate/ebbgate/config"
)

// Token returns the cookie value that selects u under "balance: cookie". It is an HMAC,
// so a client without the secret cannot derive the address or confirm a guess of it.
func (u *Upstream) Token() string {
	if tokens := u.tokens.Load(); tokens != nil {
		return (*tokens)[0]
	}
	return ""
}

// tokenIndex maps every valid token in a pool to its upstream. Pool.mu guards it.
type tokenIndex map[string]*Upstream

// add replaces u's tokens with one for each secret.
func (index tokenIndex) add(u *Upstream, secrets []string) {
	index.remove(u)
	tokens := make([]string, len(secrets))
	for i, secret := range secrets {
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte(u.pool.config.Name + " " + u.identity.String()))
		tokens[i] = base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16])
		index[tokens[i]] = u
	}
	u.tokens.Store(&tokens)
}

func (index tokenIndex) remove(u *Upstream) {
	if tokens := u.tokens.Load(); tokens != nil {
		for _, token := range *tokens {
			delete(index, token)
		}
	}
}

// SetCookieSecrets replaces the secrets of the pools that have no cookie.secret. [Upstream.Token]
// derives from secrets[0], which must exist. Tokens that derive from the other secrets still select
// their upstreams. SetCookieSecrets can be called while requests run.
func (s *Set) SetCookieSecrets(secrets []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cookieSecrets = secrets
	for _, p := range s.pools {
		p.reissueTokens()
	}
}

func (p *Pool) reissueTokens() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, u := range p.upstreams {
		p.issueTokens(u)
	}
}

// issueTokens derives u's tokens from the current secrets. The caller holds Set.mu and p.mu.
func (p *Pool) issueTokens(u *Upstream) {
	if p.config.Balance != config.ByCookie {
		return
	}
	secrets := p.set.cookieSecrets
	if p.config.Cookie.Secret != "" {
		secrets = []string{p.config.Cookie.Secret}
	}
	p.balancer.tokens.add(u, secrets)
}
