package http1

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/rewrite"
)

const (
	minimalRequest = "GET /small HTTP/1.1|Host: 127.0.0.1:8080|"
	browserRequest = `GET /page?category=boots&sort=price HTTP/1.1|Host: shop.example|Connection: keep-alive|` +
		`sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"|sec-ch-ua-mobile: ?0|sec-ch-ua-platform: "Linux"|Upgrade-Insecure-Requests: 1|` +
		`User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36|` +
		`Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8|` +
		`Sec-Fetch-Site: same-origin|Sec-Fetch-Mode: navigate|Sec-Fetch-User: ?1|Sec-Fetch-Dest: document|` +
		`Referer: https://shop.example/catalogue/autumn?page=2|Accept-Encoding: gzip, deflate, br, zstd|Accept-Language: en-GB,en;q=0.9,de;q=0.8|` +
		`Cookie: session=7f3a9c1e5b8d4f60a2c7e9b1d3f5a7c9e1b3d5f7a9c1e3b5d7f9a1c3e5b7d9f1; basket=4821-0937-5564; ` +
		`consent=essential%2Canalytics; visitor=1.2.1830462957.1767225600; theme=dark|`

	minimalResponse = "HTTP/1.1 200 OK|Server: nginx/1.31.0|Date: Thu, 01 Jan 2026 00:00:00 GMT|Content-Type: text/html|Content-Length: 1024|Connection: keep-alive|"
	browserResponse = minimalResponse + `Cache-Control: private, max-age=0, must-revalidate|ETag: "5f3c9a1e7b2d4086"|Vary: Accept-Encoding, Cookie|` +
		`Set-Cookie: basket=4821-0937-5564; Path=/; Max-Age=86400; HttpOnly; SameSite=Lax|` +
		`Content-Security-Policy: default-src 'self'; img-src 'self' data:; frame-ancestors 'none'|X-Content-Type-Options: nosniff|`
)

// repeatingTransport returns all of its input from every read, and discards its output.
type repeatingTransport struct{ scriptedTransport }

func (r *repeatingTransport) Read(p []byte) (int, error) { return copy(p, r.input), nil }

func (r *repeatingTransport) Write(first, second []byte) (int, error) {
	return len(first) + len(second), nil
}

// benchmarkExchange holds the codecs and heads of one client's exchanges.
type benchmarkExchange struct {
	in       ServerConn
	out      ClientConn
	request  message.Request
	response message.Response
	record   accesslog.Record
	rewriter rewrite.Rewriter
}

func (x *benchmarkExchange) forwardRequest(client *repeatingTransport, peer *rewrite.Peer, cfg *config.Config) error {
	x.in.Init(client, testHeadLimit, client)
	x.rewriter.Reset(false)
	if err := x.in.ReadRequest(&x.request); err != nil {
		return err
	}
	kinds := x.request.Fields.Kinds()
	x.rewriter.SetRequestID(kinds)
	x.rewriter.SetForwardedHeaders(peer, cfg, kinds)
	x.out.WriteHead(&x.request)
	x.out.End(nil)
	return x.out.Flush()
}

func (x *benchmarkExchange) forwardResponse(now time.Time) error {
	if err := x.out.ReadHead(&x.response); err != nil {
		return err
	}
	x.rewriter.AddResponseHeaders(&x.response, now, nil)
	x.in.WriteHead(&x.response)
	body, err := x.out.Next()
	if err != nil {
		return err
	}
	_ = x.in.Write(body) // Flush returns the same error
	x.in.End(nil)
	err = x.in.Flush()
	x.out.Finish()
	x.in.Finish()
	x.in.Release()
	return err
}

// BenchmarkExchange parses, rewrites and serializes a request and its response, with 64 in flight.
func BenchmarkExchange(b *testing.B) {
	b.Run("minimal", func(b *testing.B) { runExchanges(b, minimalRequest, minimalResponse) })
	b.Run("browser", func(b *testing.B) { runExchanges(b, browserRequest, browserResponse) })
}

func runExchanges(b *testing.B, requestHead, responseHead string) {
	client, upstream := new(repeatingTransport), new(repeatingTransport)
	client.input, upstream.input = []byte(expandCRLF(requestHead+"|")), []byte(expandCRLF(responseHead+"|")+strings.Repeat("x", 1024))
	cfg, peer, now := new(config.Config), new(rewrite.Peer), time.Now()
	peer.SetAddr(netip.MustParseAddr("127.0.0.1"), nil)
	exchanges := make([]benchmarkExchange, 64)
	for i := range exchanges {
		x := &exchanges[i]
		x.out, x.rewriter = NewClientConn(upstream, testHeadLimit), rewrite.Rewriter{Request: &x.request, Record: &x.record}
		if err := x.forwardRequest(client, peer, cfg); err != nil {
			b.Fatal(err)
		}
	}
	for i := 0; b.Loop(); i++ {
		x := &exchanges[i%64]
		if err := x.forwardResponse(now); err != nil {
			b.Fatal(err)
		}
		if err := x.forwardRequest(client, peer, cfg); err != nil {
			b.Fatal(err)
		}
	}
}
