package http2

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"

	xhttp2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// recordedStreamCount is the number of streams in a recording. The peer resets the last one.
const recordedStreamCount = 4

// recording is the input that a peer sends to one endpoint during several interleaved exchanges. Every
// recording has table size updates, references to the dynamic table, CONTINUATION, padding, trailers
// and a reset. The peer acknowledges SETTINGS only at the end, and never acknowledges a PING.
//
// The framer writes to memory, so its errors are ignored.
type recording struct {
	input          bytes.Buffer
	expectedEvents []string // substrings of the events that the endpoint must record

	random  *rand.Rand
	framer  *xhttp2.Framer
	encoder *hpack.Encoder
	block   bytes.Buffer

	blockCount int
}

func newRecording(seed uint64, isForServer bool) *recording {
	r := &recording{random: rand.New(rand.NewPCG(seed, 0))}
	r.framer, r.encoder = xhttp2.NewFramer(&r.input, nil), hpack.NewEncoder(&r.block)
	if isForServer {
		r.input.WriteString(xhttp2.ClientPreface)
	}
	// The small window blocks the endpoint's streams until the last SETTINGS frame.
	_ = r.framer.WriteSettings(xhttp2.Setting{ID: xhttp2.SettingInitialWindowSize, Val: 20})
	var scripts [][]func()
	for index := range recordedStreamCount {
		script := r.buildStreamScript(index, isForServer)
		script[0]() // a client must open its streams in order
		scripts = append(scripts, script[1:])
		r.runRandomSteps(scripts, 2)
	}
	for slices.ContainsFunc(scripts, func(script []func()) bool { return len(script) > 0 }) {
		r.runRandomSteps(scripts, 1)
	}
	_ = r.framer.WriteSettingsAck()
	_ = r.framer.WriteSettings(xhttp2.Setting{ID: xhttp2.SettingInitialWindowSize, Val: initialWindow})
	return r
}

func (r *recording) runRandomSteps(scripts [][]func(), stepCount int) {
	for range stepCount {
		if script := &scripts[r.random.IntN(len(scripts))]; len(*script) > 0 {
			(*script)[0]()
			*script = (*script)[1:]
		}
	}
}

// buildStreamScript returns the steps that write the frames of one stream.
func (r *recording) buildStreamScript(index int, isForServer bool) []func() {
	id, body := uint32(2*index+1), bodyPattern[index:][:20+r.random.IntN(30)]
	head := []string{":status", "200"}
	if isForServer {
		head = []string{":method", "POST", ":scheme", "https", ":authority", "app", ":path", fmt.Sprint("/", id), "te", "trailers", "cookie", "a=1", "cookie", "b=2"}
	}
	head = append(head, "x-shared", "value", "x-empty", "", "x-unique", strconv.Itoa(r.random.IntN(1000)), "authorization", "secret")
	if index%2 == 1 {
		head = append(head, "content-length", strconv.Itoa(len(body)))
	}
	var script []func()
	if !isForServer && index == 0 {
		script = append(script, func() { r.writeBlock(id, false, ":status", "103", "link", "</a>") })
	}
	split := 1 + r.random.IntN(len(body)-1)
	script = append(script,
		func() { r.writeBlock(id, false, head...) },
		func() { _ = r.framer.WriteDataPadded(id, false, body[:split], make([]byte, r.random.IntN(6))) },
		func() { _ = r.framer.WritePing(false, [8]byte{byte(id)}) },
		func() { _ = r.framer.WriteWindowUpdate(id, 1+r.random.Uint32N(20)) },
		func() { _ = r.framer.WriteData(id, index == 2, body[split:]) },
	)
	bodyEvent := fmt.Sprintf("stream %d: %s, trailers ", id, describeBody(len(body), crc32.ChecksumIEEE(body)))
	switch index {
	case recordedStreamCount - 1:
		r.expectedEvents = append(r.expectedEvents, fmt.Sprintf(`stream %d: closed with "the stream was reset with CANCEL"`, id))
		return append(script, func() { _ = r.framer.WriteRSTStream(id, xhttp2.ErrCodeCancel) })
	case 2:
		r.expectedEvents = append(r.expectedEvents, bodyEvent)
	default:
		r.expectedEvents = append(r.expectedEvents, bodyEvent+"[X-Shared: value")
		script = append(script, func() { r.writeBlock(id, true, "x-shared", "value") })
	}
	r.expectedEvents = append(r.expectedEvents, fmt.Sprintf(`stream %d: closed with "<nil>"`, id))
	return script
}

// writeBlock writes a header block. Of every three blocks, two are split at arbitrary bytes, and one
// starts with a table size update. The update shrinks the table, so that later entries evict earlier
// ones.
func (r *recording) writeBlock(id uint32, endStream bool, namesAndValues ...string) {
	if r.blockCount++; r.blockCount%3 == 2 {
		r.encoder.SetMaxDynamicTableSize(100 + r.random.Uint32N(300))
	}
	for pair := range slices.Chunk(namesAndValues, 2) {
		_ = r.encoder.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1], Sensitive: pair[0] == "authorization"})
	}
	if r.blockCount%3 == 0 {
		_ = r.framer.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: id, BlockFragment: r.block.Next(r.block.Len()), EndStream: endStream, EndHeaders: true})
		return
	}
	_ = r.framer.WriteHeaders(xhttp2.HeadersFrameParam{
		StreamID: id, BlockFragment: r.block.Next(1 + r.random.IntN(r.block.Len())), EndStream: endStream,
		PadLength: uint8(r.random.IntN(4)), Priority: xhttp2.PriorityParam{Weight: uint8(r.random.IntN(2))},
	})
	_ = r.framer.WriteContinuation(id, false, r.block.Next(r.random.IntN(r.block.Len()+1)))
	_ = r.framer.WriteContinuation(id, true, r.block.Next(r.block.Len()))
}
