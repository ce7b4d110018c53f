package accesslog

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/logsink"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func newSuccessRecord() *Record {
	return &Record{
		Start:     time.Date(2027, 1, 2, 16, 4, 5, 60e6, time.FixedZone("", 3600)),
		Duration:  1042 * time.Microsecond,
		ID:        []byte("6f1c0e5a9b2d4c37"),
		Client:    netip.MustParseAddr("203.0.113.9"),
		Method:    []byte("GET"),
		Host:      []byte("shop.example"),
		Target:    []byte("/cart?item=7"),
		Protocol:  "HTTP/1.1",
		UserAgent: []byte("Mozilla/5.0 (X11; Linux x86_64)"),
		Status:    200,
		BytesOut:  1024,
		Pool:      "app",
		Attempts:  []Attempt{{Upstream: "10.0.0.1:80", Verdict: VerdictAnswered}},
	}
}

func newFailureRecord() *Record {
	r := newSuccessRecord()
	r.Status, r.BytesIn, r.BytesOut = 502, 12, 0
	r.Duration, r.QueueTime = 2*time.Second, 1500*time.Millisecond
	r.UserAgent, r.Referer = nil, []byte("https://shop.example/")
	r.Attempts = []Attempt{
		{"10.0.0.1:80", VerdictUnsent, errors.New("connection refused")},
		{"10.0.0.2:80", VerdictMayHaveRun, io.EOF},
	}
	r.Error, r.Cause = "connection_terminated", errors.New(`closed after "POST"`)
	return r
}

func formatRecords(t *testing.T, format config.Format, records ...*Record) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "access.log")
	log, err := Open(config.Log{Format: format, Access: path}, hclog.NewNullLogger())
	expect.NoError(t, err)
	for _, r := range records {
		log.Log(0, r)
	}
	expect.NoError(t, log.Close())
	lines, err := os.ReadFile(path)
	expect.NoError(t, err)
	return string(lines)
}

func TestLogger_TextFormat(t *testing.T) {
	const head = `time=2027-01-02T15:04:05.060Z id=6f1c0e5a9b2d4c37 client=203.0.113.9 method=GET host=shop.example target="/cart?item=7" protocol=HTTP/1.1 `
	expect.Equal(t, "log lines", formatRecords(t, config.Text, newSuccessRecord(), newFailureRecord(), &Record{Host: []byte("x status=200"), Status: 400}),
		head+`status=200 bytes_in=0 bytes_out=1024 duration_ms=1.042 held_ms=0 pool=app upstream=10.0.0.1:80 user_agent="Mozilla/5.0 (X11; Linux x86_64)"`+"\n"+
			head+`status=502 bytes_in=12 bytes_out=0 duration_ms=2000.000 held_ms=1500.000 pool=app upstream=10.0.0.2:80 `+
			`attempts="10.0.0.1:80 unsent (connection refused); 10.0.0.2:80 may_have_run (EOF)" `+
			`error=connection_terminated cause="closed after \"POST\"" referer="https://shop.example/"`+"\n"+
			`time=0001-01-01T00:00:00.000Z id= client=unknown method= host="x status=200" target="" protocol= status=400 bytes_in=0 bytes_out=0 duration_ms=0 held_ms=0 pool=`+"\n")
}

func TestLogger_JSONFormat(t *testing.T) {
	const head = `{"time":"2027-01-02T15:04:05.060Z","id":"6f1c0e5a9b2d4c37","client":"203.0.113.9","method":"GET","host":"shop.example","target":"/cart?item=7","protocol":"HTTP/1.1",`
	expect.Equal(t, "log lines", formatRecords(t, config.JSON, newSuccessRecord(), newFailureRecord()),
		head+`"status":200,"bytes_in":0,"bytes_out":1024,"duration_ms":1.042,"held_ms":0,"pool":"app",`+
			`"attempts":[{"upstream":"10.0.0.1:80","verdict":"answered"}],"user_agent":"Mozilla/5.0 (X11; Linux x86_64)"}`+"\n"+
			head+`"status":502,"bytes_in":12,"bytes_out":0,"duration_ms":2000.000,"held_ms":1500.000,"pool":"app",`+
			`"attempts":[{"upstream":"10.0.0.1:80","verdict":"unsent","cause":"connection refused"},{"upstream":"10.0.0.2:80","verdict":"may_have_run","cause":"EOF"}],`+
			`"error":"connection_terminated","cause":"closed after \"POST\"","referer":"https://shop.example/"}`+"\n")
}

func TestLogger_AssetSource(t *testing.T) {
	fromCopy, fromOtherRelease := newSuccessRecord(), newSuccessRecord()
	miss := Attempt{Upstream: "10.0.0.2:80", Verdict: VerdictAssetMiss}
	fromCopy.Attempts, fromCopy.AssetSource = []Attempt{miss}, AssetFromCopy
	fromOtherRelease.Attempts, fromOtherRelease.AssetSource = []Attempt{miss, fromOtherRelease.Attempts[0]}, AssetFromOtherRelease
	expect.Contains(t, formatRecords(t, config.Text, fromCopy, fromOtherRelease),
		` attempts="10.0.0.2:80 asset_miss" asset_source=copy `, ` attempts="10.0.0.2:80 asset_miss; 10.0.0.1:80 answered" asset_source=other_release `)
	expect.Contains(t, formatRecords(t, config.JSON, fromCopy, fromOtherRelease),
		`"verdict":"asset_miss"}],"asset_source":"copy",`, `"verdict":"answered"}],"asset_source":"other_release",`)
}

func FuzzEncoder_OutputIsPrintable(f *testing.F) {
	for _, seed := range []string{"", "plain", "a\r\nforged=1", `"},{"x":"\`, "\x1b[2J\x7f", "caf\xe9", "café \u2028\u202e\u0085\U000e0001\ufffd"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		cause := errors.New(string(input))
		r := &Record{
			ID: input, Method: input, Host: input, Target: input, Referer: input, UserAgent: input,
			Cause: cause, Attempts: []Attempt{{Cause: cause}},
		}
		var e encoder
		for _, encode := range []func(*Record){e.encodeText, e.encodeJSON} {
			encode(r)
			line := e.line[:len(e.line)-1]
			if !utf8.Valid(line) || bytes.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("unprintable line %q", line)
			}
		}
		var decoded struct{ Target string }
		expect.NoError(t, json.Unmarshal(e.line, &decoded))
		if utf8.Valid(input) {
			expect.Equal(t, "decoded value", decoded.Target, string(input))
		}
	})
}

func TestAppendQuoted_EscapesInvalidUTF8(t *testing.T) {
	decoded, err := strconv.Unquote(string(appendQuoted(nil, "caf\xe9")))
	expect.NoError(t, err)
	expect.Equal(t, "decoded value", decoded, `caf\xe9`)
}

func TestHasOnlySafeBytes_EveryByteAtEveryPosition(t *testing.T) {
	for size := 1; size <= 25; size++ {
		for position := range size {
			for c := range 256 {
				s := bytes.Repeat([]byte{" ~#!]"[size%5]}, size)
				s[position] = byte(c)
				if hasOnlySafeBytes(s) != isSafeByte(byte(c)) {
					t.Fatalf("hasOnlySafeBytes(%q) = %v", s, hasOnlySafeBytes(s))
				}
			}
		}
	}
}

func TestLogger_NilIsDisabled(t *testing.T) {
	log, err := Open(config.Log{}, hclog.NewNullLogger())
	if log != nil || err != nil {
		t.Fatalf("Open = %v, %v; expected nil, nil", log, err)
	}
	log.Log(0, newSuccessRecord())
	expect.NoError(t, errors.Join(log.Reopen(), log.Close()))
}

func TestOpen_ErrorNamesConfigKey(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "access.log")
	_, err := Open(config.Log{Access: path}, hclog.NewNullLogger())
	if err == nil || !strings.HasPrefix(err.Error(), "log.access: open "+path) {
		t.Fatalf("error is %v, expected the prefix %q", err, "log.access: open "+path)
	}
}

func newDiscardingLogger(tb testing.TB, encode func(*encoder, *Record)) *Logger {
	log := &Logger{sink: logsink.New(io.Discard), encode: encode}
	tb.Cleanup(func() { log.Close() })
	return log
}

var encodersByFormat = map[string]func(*encoder, *Record){"text": (*encoder).encodeText, "json": (*encoder).encodeJSON}

func TestEncoder_DoesNotAllocate(t *testing.T) {
	r := newSuccessRecord()
	r.Referer = []byte("https://shop.example/\"é\xff\x00")
	for name, encode := range encodersByFormat {
		var e encoder // not from encoderPool, because sync.Pool drops items at random under the race detector
		sink := newDiscardingLogger(t, encode).sink
		if n := testing.AllocsPerRun(1000, func() {
			encode(&e, r)
			_, _ = sink.Write(e.line)
		}); n != 0 {
			t.Errorf("%s: %v allocations, expected 0", name, n)
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	for name, encode := range encodersByFormat {
		b.Run(name, func(b *testing.B) {
			var e encoder
			r := newSuccessRecord()
			b.ReportAllocs()
			for b.Loop() {
				encode(&e, r)
			}
		})
	}
}
