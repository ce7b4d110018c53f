package compress

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// handOverStream exports and releases s, and returns a new Stream that continues from its state.
func handOverStream(t *testing.T, s *Stream, dst message.Sink) *Stream {
	state := expect.GobRoundTrip(t, s.Export())
	expect.NoError(t, state.Validate())
	s.Release()
	imported := new(Stream)
	imported.Import(state, dst)
	return imported
}

// generateChunk returns HTML, random bytes, or a short repeating pattern. A new zstd encoder starts
// with the repeat offsets 1, 4 and 8. If it used those offsets after a handover, patterns of those
// lengths would decode incorrectly.
func generateChunk(r *rand.Rand) (chunk []byte) {
	size, kind := 1+r.IntN(1<<r.IntN(18)), r.IntN(4)
	if kind == 0 {
		return generateHTML(r, size)
	}
	for len(chunk) < size {
		pattern := make([]byte, []int{1, 4, 8, 13}[r.IntN(4)])
		for i := range pattern {
			pattern[i] = byte(r.Uint32())
		}
		chunk = append(chunk, bytes.Repeat(pattern, 1+(kind-1)*r.IntN(20))...)
	}
	return chunk
}

// compressWithHandovers compresses chunkCount chunks, and hands the Stream over at random steps.
func compressWithHandovers(t *testing.T, encoding string, seed uint64, chunkCount int) (content, encoded []byte) {
	r := rand.New(rand.NewPCG(seed, 1))
	s, dst := new(Stream), &fakeSink{TB: t, random: r}
	expect.Equal(t, "encoding", beginResponse(s, encoding, dst), encoding)
	maybeHandOver := func() {
		for r.IntN(2) == 0 {
			s = handOverStream(t, s, dst)
		}
	}
	flushOutput := func() {
		for maybeHandOver(); s.Flush() != nil; {
			maybeHandOver()
		}
	}
	for range chunkCount {
		maybeHandOver()
		chunk := generateChunk(r)
		if content = append(content, chunk...); s.Write(chunk) != nil || r.IntN(3) == 0 {
			flushOutput()
		}
	}
	maybeHandOver()
	_, err := decodeBody(encoding, dst.Bytes())
	expect.True(t, "decoding fails before End", err != nil || dst.Len() == 0)
	s.End(nil)
	flushOutput()
	expect.Equal(t, "WrittenBytes", s.WrittenBytes(), int64(dst.Len()))
	s.Release()
	return content, dst.Bytes()
}

func TestImport_ContinuesOneGzipMember(t *testing.T) {
	for seed := range uint64(40) {
		content, encoded := compressWithHandovers(t, "gzip", seed, int(seed%10))
		input := bytes.NewReader(encoded)
		reader, err := gzip.NewReader(input)
		expect.NoError(t, err)
		reader.Multistream(false)
		actual, err := io.ReadAll(reader)
		expect.NoError(t, err)
		expect.EqualBytes(t, "decoded body", actual, content)
		expect.Equal(t, "bytes after the first member", input.Len(), 0)
	}
}

func TestImport_ContinuesOneZstdFrame(t *testing.T) {
	const magicNumber = "\x28\xb5\x2f\xfd"
	encoderCount := zstdEncoderCount.Load()
	for seed := range uint64(100) {
		content, encoded := compressWithHandovers(t, "zstd", seed, int(seed%10))
		actual, err := decodeBody("zstd", encoded)
		expect.NoError(t, err)
		expect.EqualBytes(t, "decoded body", actual, content)
		expect.Equal(t, "frames", bytes.Count(encoded, []byte(magicNumber)), 1)
	}
	expect.Equal(t, "encoders in use", zstdEncoderCount.Load(), encoderCount)
}

func TestImport_KeepsETagFormForNotModified(t *testing.T) {
	req := message.Request{Fields: parseHeaders(`If-None-Match: W/"ebbgate-a"`)}
	getETag := func(s *Stream) string {
		resp := message.Response{Status: 304, Fields: parseHeaders(`ETag: "a"`)}
		s.Begin(testConfig, &req, &resp, nil)
		return string(resp.Fields.Get(message.ETag))
	}
	s := new(Stream)
	s.RestoreValidators(&req)
	s = handOverStream(t, s, nil)
	expect.Equal(t, "ETag", getETag(s), `W/"ebbgate-a"`)

	s.Import(nil, nil)
	expect.Equal(t, "ETag after the Stream is reused", getETag(s), `"a"`)
}

func TestState_ValidateNamesInvalidField(t *testing.T) {
	expect.ErrorContains(t, (&State{Encoding: "br"}).Validate(), `Encoding="br"`)
}
