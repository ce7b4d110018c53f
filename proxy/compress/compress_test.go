package compress

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

var testConfig = &config.Compress{
	Encodings: []config.Encoding{config.Zstd, config.Gzip},
	MinSize:   100,
	Types:     []string{"text/*", "application/*+json", "application/g*"},
}

// parseHeaders parses header lines separated by "|".
func parseHeaders(text string) (fields message.Fields) {
	for line := range strings.SplitSeq(text, "|") {
		if name, value, ok := strings.Cut(line, ": "); ok {
			fields = append(fields, message.Field{Name: []byte(name), Value: []byte(value), Kind: message.KindOf([]byte(name))})
		}
	}
	return fields
}

func formatHeaders(fields message.Fields) string {
	var lines []string
	for _, f := range fields {
		lines = append(lines, fmt.Sprintf("%s: %s", f.Name, f.Value))
	}
	return strings.Join(lines, "|")
}

// fakeSink blocks at random. It fails the test if Write is called while it is blocked.
type fakeSink struct {
	testing.TB
	bytes.Buffer
	random    *rand.Rand // if nil, the sink never blocks
	isBlocked bool
}

func (s *fakeSink) Write(p []byte) error {
	if s.isBlocked {
		s.Fatal("Write was called while the sink is blocked")
	}
	s.Buffer.Write(p)
	return s.Flush()
}

func (s *fakeSink) Flush() error {
	if s.isBlocked = s.random != nil && s.random.IntN(3) == 0; s.isBlocked {
		return transport.ErrWouldBlock
	}
	return nil
}

func (s *fakeSink) End(message.Fields) {}
func (s *fakeSink) SentBytes() int64   { return int64(s.Len()) }

func beginResponse(s *Stream, accept string, dst message.Sink) (encoding string) {
	resp := message.Response{Status: 200, Fields: parseHeaders("Content-Type: text/html")}
	s.Begin(testConfig, &message.Request{Fields: parseHeaders("Accept-Encoding: " + accept)}, &resp, dst)
	return string(resp.Fields.Get(message.ContentEncoding))
}

func TestBegin_SelectsEncodingByQValue(t *testing.T) {
	for accept, expected := range map[string]string{
		"gzip, deflate, br, zstd":          "zstd",
		"GZip":                             "gzip",
		"x-gzip":                           "gzip",
		"zstd;q=0.5, gzip ; Q=0.6":         "gzip",
		"gzip;q=0.001":                     "gzip",
		"*":                                "zstd",
		"*, zstd;q=0":                      "gzip",
		"br|Accept-Encoding: gzip":         "gzip",
		"gzip;q=0.5, identity":             "",
		"gzip;q=0.000, zstd;q=x, *;q=0, b": "",
		"":                                 "",
	} {
		var s Stream
		if actual := beginResponse(&s, accept, nil); actual != expected {
			t.Errorf("Accept-Encoding %q: encoding is %q, expected %q", accept, actual, expected)
		}
		s.Release()
	}
}

func TestBegin_RewritesResponseHeaders(t *testing.T) {
	const text, vary, gzipped, unchanged = "Content-Type: Text/HTML; charset=x", "|Vary: Accept-Encoding", "|Content-Encoding: gzip", ""
	for _, c := range []struct {
		method, request string
		status          int
		head, expected  string
		isCompressed    bool
	}{
		{"GET", "", 200, text + `|Content-Length: 100|Accept-Ranges: bytes|etag: "a"`, text + `|etag: W/"ebbgate-a"` + vary + gzipped, true},
		{"GET", "", 404, text + `|ETag: W/"a"|Vary: a, accept-encoding`, text + `|ETag: W/"a"|Vary: a, accept-encoding` + gzipped, true},
		{"GET", "", 200, "Content-Type: application/ld+json|Vary: *", "Content-Type: application/ld+json|Vary: *" + gzipped, true},
		{"HEAD", "", 200, text + "|Content-Length: 100", text + vary + gzipped, false},
		{"GET", "Cache-Control: no-transform", 200, text, text + vary, false},
		{"GET", "Range: bytes=0-4", 206, text + "|Content-Length: 5", text + "|Content-Length: 5" + vary, false},
		{"GET", `If-None-Match: "b", W/"ebbgate-a"`, 304, `ETag: "a"`, `ETag: W/"ebbgate-a"` + vary, false},
		{"GET", `If-None-Match: "a"`, 304, `ETag: "a"`, `ETag: "a"` + vary, false},
		{"GET", "", 304, "Content-Type: image/png", unchanged, false},
		{"GET", "", 204, text, unchanged, false},
		{"GET", "", 101, text, unchanged, false},
		{"GET", "", 200, text + "|Content-Length: 99", unchanged, false},
		{"GET", "", 200, text + "|Content-Encoding: br", unchanged, false},
		{"GET", "", 200, text + "|Cache-Control: public, No-Transform", unchanged, false},
		{"GET", "", 200, text + "|Content-Digest: sha-256=:x:", unchanged, false},
		{"GET", "", 200, text + "|Docker-Content-Digest: sha256:x", unchanged, false},
		{"GET", "", 200, text + "|x-amz-checksum-crc32: x", unchanged, false},
		{"GET", "", 200, text + "|Trailer: Server-Timing, repr-digest", unchanged, false},
		{"GET", "", 200, "Content-Type: application/grpc", unchanged, false},
		{"GET", "", 200, "Date: now", unchanged, false},
	} {
		var s Stream
		req := message.Request{Method: []byte(c.method), Fields: parseHeaders("Accept-Encoding: gzip|" + c.request)}
		resp := message.Response{Status: c.status, Fields: parseHeaders(c.head)}
		s.RestoreValidators(&req)
		isCompressed := s.Begin(testConfig, &req, &resp, nil)
		if c.expected == unchanged {
			c.expected = c.head
		}
		if actual := formatHeaders(resp.Fields); actual != c.expected || isCompressed != c.isCompressed {
			t.Errorf("%+v: headers are %q, Begin returned %v", c, actual, isCompressed)
		}
	}
}

func TestBegin_FallsBackToGzipAtZstdEncoderLimit(t *testing.T) {
	zstdEncoderCount.Add(maxZstdEncoders - 1)
	defer zstdEncoderCount.Add(1 - maxZstdEncoders)
	var first, second, third Stream
	defer third.Release()
	actual := beginResponse(&first, "zstd, gzip", nil) + " " + beginResponse(&second, "zstd, gzip", nil)
	first.Release()
	if actual += " " + beginResponse(&third, "zstd, gzip", nil); actual != "zstd gzip zstd" {
		t.Errorf("encodings are %s, expected zstd gzip zstd", actual)
	}
}

// generateHTML returns text that compresses about as well as HTML does.
func generateHTML(r *rand.Rand, size int) []byte {
	var b []byte
	for len(b) < size {
		b = fmt.Appendf(b, `<li class="item n%d"><a href="/product/%x">Product %d</a></li>`, r.IntN(9), r.Uint32(), r.IntN(1000))
	}
	return b[:size]
}

func decodeBody(encoding string, body []byte) ([]byte, error) {
	if encoding == "zstd" {
		r, _ := zstd.NewReader(bytes.NewReader(body), zstd.WithDecoderConcurrency(1))
		defer r.Close()
		return io.ReadAll(r)
	}
	r, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func TestStream_FlushIsDecodableAndOnlyEndTerminates(t *testing.T) {
	var s Stream
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		dst := &fakeSink{TB: t, random: r}
		encoding := beginResponse(&s, []string{"gzip", "zstd"}[seed%2], dst)
		var written []byte
		flushAndDecode := func(isComplete bool) {
			for s.Flush() != nil {
				if s.gzip.deflater != nil {
					t.Fatalf("seed %d: a blocked gzip stream holds a deflater", seed)
				}
			}
			if actual, err := decodeBody(encoding, dst.Bytes()); !bytes.Equal(actual, written) || (err == nil) != isComplete {
				t.Fatalf("seed %d: decoded %d of %d bytes, with error %v", seed, len(actual), len(written), err)
			}
		}
		for range r.IntN(8) {
			chunk := generateHTML(r, 1+r.IntN(1<<r.IntN(18)))
			written = append(written, chunk...)
			if s.Write(chunk) != nil || r.IntN(2) == 0 {
				flushAndDecode(false)
			}
		}
		s.End(nil)
		flushAndDecode(true)
		s.Release()
	}
}

func BenchmarkResponse(b *testing.B) {
	for _, encoding := range []string{"gzip", "zstd"} {
		for _, size := range []int{1 << 10, 16 << 10, 256 << 10} {
			b.Run(fmt.Sprint(encoding, "/", size), func(b *testing.B) {
				// With a single body, branch prediction would make the throughput unrealistically
				// high.
				r, bodies := rand.New(rand.NewPCG(1, 1)), make([][]byte, 64)
				for i := range bodies {
					bodies[i] = generateHTML(r, size)
				}
				req, head := message.Request{Fields: parseHeaders("Accept-Encoding: " + encoding)}, parseHeaders("Content-Type: text/html")
				var resp message.Response
				var s Stream
				dst := &fakeSink{TB: b}
				b.SetBytes(int64(size))
				for i := 0; b.Loop(); i++ {
					dst.Reset()
					resp = message.Response{Status: 200, Fields: append(resp.Fields[:0], head...)}
					s.Begin(testConfig, &req, &resp, dst)
					_ = s.Write(bodies[i%len(bodies)])
					s.End(nil)
					s.Release()
				}
				b.ReportMetric(float64(dst.Len())/float64(size), "ratio")
			})
		}
	}
}
