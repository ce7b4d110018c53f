package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"time"
)

// requestSpec describes one request and its response. It is sent in a request header, so the client
// and the upstream can both compute every expected byte.
type requestSpec struct {
	ID           string
	Kind         kind
	Method       string
	Pool         string
	Framing      framing
	Encoding     encoding // the compression that the client accepts, and that the gateway must apply
	RequestBody  bodySpec
	Delay        time.Duration // between the request and the response
	ResponseBody bodySpec
	ReadPause    time.Duration // the client's pause between the chunks of the response
	PageAge      int           // for kindScript: selects the loaded page whose script is requested; 0 is the latest page, 1 the one before
	ScriptName   string        // for kindScript: set when the request is sent
}

// kind marks the requests that have checks of their own. It is empty for all others.
type kind string

const (
	kindLongPoll      kind = "long poll"
	kindSlowUpload    kind = "slow upload"
	kindSlowDownload  kind = "slow download" // the client is slow
	kindLargeDownload kind = "large slow download"
	kindSlowResponse  kind = "slow response" // the upstream is slow
	kindPage          kind = "page"
	kindScript        kind = "script"
)

// specHeader carries a requestSpec. It is a standard header, because the gateway does not record an
// asset whose request has an unknown one.
const specHeader = "Pragma"

// framing is how the end of a response is marked.
type framing string

const (
	framingLength    framing = "sized"
	framingResumable framing = "resumable" // like framingLength, with an ETag and ranges
	framingChunked   framing = "chunked"   // the request is chunked too
	framingClose     framing = "close-delimited"
	framingEvents    framing = "event stream"
	framingGRPC      framing = "gRPC"
	framingWebSocket framing = "WebSocket"
)

// bodySpec describes a body that is sent in equal chunks, with a pause between them.
type bodySpec struct {
	ChunkCount, ChunkSize int
	Pause                 time.Duration
}

func (s requestSpec) isIdempotent() bool { return s.Method != http.MethodPost }

func (s requestSpec) hasHTTP2Upstream() bool { return s.Pool == http2Pool || s.Pool == tlsHTTP2Pool }

func (s requestSpec) hasTLSUpstream() bool { return s.Pool == tlsHTTP1Pool || s.Pool == tlsHTTP2Pool }

func (s requestSpec) getPath() string {
	if s.Kind == kindScript {
		return "/" + s.Pool + "/assets/" + s.ScriptName
	}
	return "/" + s.Pool
}

// getMinDuration returns the sum of the request's pauses, which is a lower bound on its duration.
func (s requestSpec) getMinDuration() time.Duration {
	responseBody := s.ResponseBody
	responseBody.Pause = max(responseBody.Pause, s.ReadPause)
	return s.RequestBody.getMinDuration() + s.Delay + responseBody.getMinDuration()
}

func (s bodySpec) getMinDuration() time.Duration {
	return time.Duration(max(0, s.ChunkCount-1)) * s.Pause
}

func (s requestSpec) buildRequestBody() []byte { return s.buildBody(s.RequestBody, 0) }

// buildResponseBody derives the response body from the request body, so one comparison checks both.
func (s requestSpec) buildResponseBody(requestBody []byte) []byte {
	return s.buildBody(s.ResponseBody, crc32.ChecksumIEEE(requestBody))
}

const maxBodySize = 8 << 20

// randomBytes is the source of every body. Each body starts at its own offset, which depends on the
// request's ID or on the name of its script.
var randomBytes = func() []byte {
	b := make([]byte, 2*maxBodySize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}()

func (s requestSpec) buildBody(body bodySpec, salt uint32) (framed []byte) {
	raw := randomBytes[crc32.Update(salt, crc32.IEEETable, []byte(cmp.Or(s.ScriptName, s.ID)))%maxBodySize:][:body.ChunkCount*body.ChunkSize]
	for n := range body.ChunkCount {
		switch chunk := raw[n*body.ChunkSize:][:body.ChunkSize]; s.Framing {
		case framingEvents, framingWebSocket:
			framed = fmt.Appendf(framed, "id: %04d\ndata: %x\n\n", n, chunk)
		case framingGRPC: // a gRPC message is a compression flag, a length and the data
			framed = append(binary.BigEndian.AppendUint32(append(framed, 0), uint32(body.ChunkSize)), chunk...)
		default:
			return raw
		}
	}
	return framed
}

// getFramedChunkSize returns the size of one chunk of body, including its framing.
func (s bodySpec) getFramedChunkSize(body []byte) int { return max(1, len(body)/max(1, s.ChunkCount)) }

// pacedReader pauses between the chunks of a body.
type pacedReader struct {
	io.Reader
	pause                     time.Duration
	chunkSize, remainingBytes int
}

func (p *pacedReader) Read(b []byte) (int, error) {
	if p.remainingBytes == 0 {
		time.Sleep(p.pause)
		p.remainingBytes = p.chunkSize
	}
	n, err := p.Reader.Read(b[:min(len(b), p.remainingBytes)])
	p.remainingBytes -= n
	return n, err
}

func (s bodySpec) newPacedReader(body []byte) io.ReadSeeker {
	size, source := s.getFramedChunkSize(body), bytes.NewReader(body)
	return struct {
		io.Reader
		io.Seeker
	}{&pacedReader{source, s.Pause, size, size}, source}
}
