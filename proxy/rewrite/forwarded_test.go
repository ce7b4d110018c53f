package rewrite

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/forwarded"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// newRewriter returns a Rewriter for a request with headers, which are separated by "|".
func newRewriter(client netip.Addr, headers string) *Rewriter {
	req := &message.Request{Host: []byte("app"), Version: message.HTTP11}
	for header := range strings.SplitSeq(headers, "|") {
		name, value, _ := strings.Cut(header, ":")
		req.Fields = append(req.Fields, message.Field{Name: []byte(name), Value: []byte(strings.TrimSpace(value)), Kind: message.KindOf([]byte(name))})
	}
	return &Rewriter{Request: req, Record: &accesslog.Record{Client: client}}
}

const trustedPeer, untrustedPeer = "10.0.0.1", "198.51.100.1"

func forwardFrom(peerAddr, headers string, isTLS bool) *Rewriter {
	cfg := &config.Config{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}
	var peer Peer
	peer.SetAddr(netip.MustParseAddr(peerAddr), cfg.TrustedProxies)
	r := newRewriter(peer.Addr, headers)
	r.Reset(isTLS)
	r.SetForwardedHeaders(&peer, cfg, r.Request.Fields.Kinds())
	return r
}

func TestSetForwardedHeaders_ResolvesClientAddress(t *testing.T) {
	for _, c := range []struct{ peer, headers, client, forwardedFor string }{
		{untrustedPeer, "Accept: */*", untrustedPeer, untrustedPeer},
		{untrustedPeer, "X-Forwarded-For: 192.0.2.1", untrustedPeer, untrustedPeer},
		{untrustedPeer, "Forwarded: for=192.0.2.1|X-Real-IP: 192.0.2.1", untrustedPeer, untrustedPeer},
		{"2001:db8:1234:5678::1", "Accept: */*", "2001:db8:1234:5678::1", "2001:db8:1234:5678::1"},
		{trustedPeer, "Accept: */*", trustedPeer, trustedPeer},
		{trustedPeer, "X-Forwarded-Proto: https", trustedPeer, trustedPeer},
		{trustedPeer, "X-Forwarded-For: 192.0.2.1", "192.0.2.1", "192.0.2.1, 10.0.0.1"},
		{trustedPeer, "X-Forwarded-For: 192.0.2.9, 192.0.2.1, 10.0.0.2", "192.0.2.1", "192.0.2.9, 192.0.2.1, 10.0.0.2, 10.0.0.1"},
		{trustedPeer, "X-Forwarded-For: 192.0.2.9|X-Forwarded-For: 192.0.2.1", "192.0.2.1", "192.0.2.9, 192.0.2.1, 10.0.0.1"},
		{trustedPeer, "X-Forwarded-For: 192.0.2.1|Forwarded: for=192.0.2.9", "192.0.2.1", "192.0.2.1, 10.0.0.1"},
		{trustedPeer, "X-Forwarded-For:", "unknown", "unknown, 10.0.0.1"},
		{trustedPeer, "Forwarded: for=192.0.2.1", "192.0.2.1", "192.0.2.1, 10.0.0.1"},
		{trustedPeer, "Forwarded: for=_hidden", "unknown", "unknown, 10.0.0.1"},
		{trustedPeer, "X-Real-IP: 192.0.2.1", "192.0.2.1", "192.0.2.1, 10.0.0.1"},
		{trustedPeer, "X-Real-IP: 192.0.2.1|Forwarded: for=192.0.2.1", "192.0.2.1", "192.0.2.1, 10.0.0.1"},
		{trustedPeer, "X-Real-IP: 192.0.2.1|Forwarded: for=192.0.2.9", "unknown", "unknown, 10.0.0.1"},
	} {
		t.Run(c.peer+" "+c.headers, func(t *testing.T) {
			r := forwardFrom(c.peer, c.headers, false)
			expect.Equal(t, "client", string(forwarded.AppendClient(nil, r.Record.Client)), c.client)
			expect.Equal(t, "X-Forwarded-For", string(r.joinValues(message.XForwardedFor)), c.forwardedFor)
		})
	}
}

func TestSetForwardedHeaders_ResolvesSchemeAndHost(t *testing.T) {
	for _, c := range []struct {
		peer, headers string
		isTLS         bool
		scheme, host  string
	}{
		{untrustedPeer, "X-Forwarded-Proto: https|X-Forwarded-Host: shop", false, "http", "app"},
		{untrustedPeer, "X-Forwarded-Proto: http", true, "https", "app"},
		{trustedPeer, "X-Forwarded-Proto: https|X-Forwarded-Host: shop", false, "https", "shop"},
		{trustedPeer, "X-Forwarded-Proto: WSS, http", false, "https", "app"},
		{trustedPeer, "X-Forwarded-Proto: ws", true, "http", "app"},
		{trustedPeer, "X-Forwarded-Proto: ftp", true, "https", "app"},
		{trustedPeer, "Forwarded: for=192.0.2.1;proto=https;host=shop", false, "https", "shop"},
		{trustedPeer, "Forwarded: for=192.0.2.1;proto=https;host=shop|X-Forwarded-Proto: http|X-Forwarded-Host: blog", false, "http", "blog"},
	} {
		t.Run(c.peer+" "+c.headers, func(t *testing.T) {
			r := forwardFrom(c.peer, c.headers, c.isTLS)
			expect.Equal(t, "X-Forwarded-Proto", string(r.joinValues(message.XForwardedProto)), c.scheme)
			expect.Equal(t, "X-Forwarded-Host", string(r.joinValues(message.XForwardedHost)), c.host)
		})
	}
}
