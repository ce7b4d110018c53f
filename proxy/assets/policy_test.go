package assets

import (
	"encoding/base64"
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestIsAssetRequest_UsesDestinationBeforeExtension(t *testing.T) {
	for text, expected := range map[string]bool{
		"GET /a.js ":                         true,
		"HEAD /a.CSS?v=1 ":                   true,
		"GET /a.woff2 ":                      true,
		"GET /bundle Sec-Fetch-Dest: script": true,
		"GET /a.wasm sec-fetch-dest: empty":  true,
		"GET /api Sec-Fetch-Dest: empty":     false,
		"GET /a.js Sec-Fetch-Dest: document": false,
		"GET /a.js Accept: text/html,*/*":    false,
		"GET /a.json ":                       false,
		"GET /a.js/b ":                       false,
		"GET /search?q=a.js ":                false,
		"POST /a.js ":                        false,
	} {
		parts := strings.SplitN(text, " ", 3)
		req := &message.Request{Method: []byte(parts[0]), Target: []byte(parts[1]), Fields: parseFields(parts[2])}
		expect.Equal(t, text, IsAssetRequest(req), expected)
	}
}

func TestIsMiss_CoversNotFoundAndHTMLFallback(t *testing.T) {
	for _, c := range []struct {
		status      int
		contentType string
		expected    bool
	}{
		{404, "text/plain", true}, {410, "", true}, {200, "Text/HTML; charset=utf-8", true}, {206, "text/html", true},
		{200, "text/javascript", false}, {302, "text/html", false}, {403, "text/html", false}, {500, "text/html", false},
	} {
		if IsMiss(&message.Response{Status: c.status, Fields: parseFields("Content-Type: " + c.contentType)}) != c.expected {
			t.Errorf("status %d with Content-Type %q: expected %v", c.status, c.contentType, c.expected)
		}
	}
}

func TestHasContentHash_DistinguishesHashesFromWords(t *testing.T) {
	for _, name := range []string{
		"index-BxYz12ab.js", "index-D_-k-TfW.css", "About-qzkxwrtp.js", "index-legacy-CcUOEzKd.js", "DlAUqK2U.js", "start.Cq3x_9Zk.js", // Vite
		"main.3f2a9c1b.chunk.js", "412.8e0d4f7a1c2b3d4e5f60.js", "vendors~main.12345678.js", // webpack
		"chunk-QWERTYUI.js",                                // esbuild
		"page-0a1b2c3d4e5f6a7b.js",                         // Next.js
		"application-" + strings.Repeat("9f", 32) + ".css", // Rails
		"base.523eb49842a7.css",                            // Django
	} {
		expect.True(t, name, hasContentHash([]byte("/static/"+name)))
	}
	for _, name := range []string{
		"app.js", "jquery-3.7.1.min.js", "jquery-carousel.js", "app-settings.js", "user-accounts.js", "service-worker.js", "polyfill.js",
		"Inter-Regular.woff2", "fa-solid-900.woff2", "vue-i18n.js", "html2canvas.js", "MyWidget.js", "main-chunk-01.js", "0123abcd/app.js",
	} {
		expect.False(t, name, hasContentHash([]byte("/static/"+name)))
	}
}

func TestHasContentHash_RecognizesRandomViteHashes(t *testing.T) {
	const sampleCount = 20_000
	random, missedCount := rand.New(rand.NewPCG(1, 2)), 0
	for range sampleCount {
		hash := base64.RawURLEncoding.EncodeToString(binary.LittleEndian.AppendUint64(nil, random.Uint64()))[:shortHashLength]
		if !hasContentHash([]byte("/assets/index-" + hash + ".js")) {
			missedCount++
		}
	}
	t.Logf("%d of %d hashes resemble words", missedCount, sampleCount)
	expect.AtMost(t, "the hashes that resemble words", missedCount, sampleCount/1000)
}

func TestIsRetainable_RequiresVersionedAndShareableResponse(t *testing.T) {
	for _, c := range []struct {
		target, request, response string
		expected                  bool
	}{
		{"/app.js", "", "", false},
		{"/app.js", "", "Cache-Control: Immutable", true},
		{"/app.js", "", "Cache-Control: max-age=86400", true},
		{"/app.js", "", "Cache-Control: max-age=86399", false},
		{"/app.js", "", "Cache-Control: max-age=86400, s-maxage=60", false},
		{"/app.js?v=0123abcd", "", "", false},
		{"/built/app.js", "", "", true},
		{"/built-in/app.js", "", "", false},
		{"/built/%2e%2e/app.js", "", "", false},
		{"/built/bundle", "", "Content-Type: text/javascript", true},
		{"/built/film", "Sec-Fetch-Dest: script", "Content-Type: video/mp4", false},
		{hashedPath, "", "Content-Type: text/html", false},
		{hashedPath, "", "Cache-Control: max-age=0, must-revalidate", true},
		{hashedPath, "", "Cache-Control: public|cache-control: no-cache", false},
		{hashedPath, "", `Cache-Control: private="X-User"`, false},
		{hashedPath, "", "Cache-Control: no-store", false},
		{hashedPath, "", "Cache-Control: s-maxage=0", false},
		{hashedPath, "", "CDN-Cache-Control: no-store", false},
		{hashedPath, "", "Cache-Control: public|Set-Cookie: a=1", false},
		{hashedPath, "", "Vary: Origin, *", false},
		{hashedPath, "Cache-Control: no-store", "", false},
		{hashedPath, "Cache-Control: no-cache|User-Agent: a|Sec-Fetch-User: ?1", "", true},
		{hashedPath, "Cookie: affinity=1", "", true},
		{hashedPath, "Cookie: affinity=1|Cookie: session=1", "", false},
		{hashedPath, "Cookie: session=1", "Cache-Control: public", true},
		{hashedPath, "Authorization: Basic YTpi", "Cache-Control: s-maxage=60", false},
		{hashedPath, "Authorization: Basic YTpi", "Cache-Control: public, max-age=60", true},
		{hashedPath, "X-Api-Key: 1", "", false},
		{hashedPath, "Client-Cert: :AA==:", "", false},
	} {
		req, fields := newRequest(c.target, c.request), parseFields(c.response)
		req.AffinityCookies = map[string]bool{"affinity": true}
		expect.Equal(t, c.target+" "+c.request+" "+c.response, isRetainable(req, fields, parseCachePolicy(fields), []string{"/built"}), c.expected)
	}
	expect.False(t, "with a client certificate", isShareable(&Request{HasConnectionCredentials: true}, nil, cachePolicy{}))
}

func TestIsRetainable_AcceptsHeadersOfCommonServers(t *testing.T) {
	for server, c := range map[string]struct{ target, request, response string }{
		"Express":    {hashedPath, "Cookie: a=1", `Cache-Control: public, max-age=0|ETag: W/"5-18c"|Content-Type: text/javascript; charset=utf-8`},
		"nginx":      {hashedPath, "", `Content-Type: application/javascript|ETag: "65a1-5"`},
		"Rails":      {"/assets/application-8b441ae0.css", "Cookie: a=1", "cache-control: public, max-age=31556952|vary: accept-encoding"},
		"Next.js":    {"/_next/static/a1/_buildManifest.js?dpl=1", "Cookie: a=1", "Cache-Control: public, max-age=31536000, immutable"},
		"WhiteNoise": {"/static/base.523eb49842a7.css", "Cookie: a=1", "Cache-Control: max-age=315360000, public, immutable|Access-Control-Allow-Origin: *"},
	} {
		fields := parseFields(c.response)
		expect.True(t, server, isRetainable(newRequest(c.target, c.request), fields, parseCachePolicy(fields), nil))
	}
}

func TestAcceptsEncoding_FollowsWeights(t *testing.T) {
	for _, c := range []struct {
		header, encoding string
		expected         bool
	}{
		{"", "", true}, {"", "gzip", false}, {"br, X-GZIP", "gzip", true}, {"gzip;q=0, *", "gzip", false}, {"*", "br", true},
		{"br; q=0.5", "br", true}, {"gzip", "", true}, {"identity;q=0", "", false}, {"*;q=0", "", false}, {"*;q=0, identity", "", true},
	} {
		expect.Equal(t, c.encoding+" for "+c.header, acceptsEncoding(parseFields("Accept-Encoding: "+c.header), c.encoding), c.expected)
	}
}
