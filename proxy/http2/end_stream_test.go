package http2

import (
	"bytes"
	"slices"
	"strconv"
	"testing"
	"time"

	xhttp2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// receiveUnendedResponse returns a stream that has a whole response of bodySize, without END_STREAM.
func (f *clientFixture) receiveUnendedResponse(bodySize int) ClientStream {
	stream, block := f.sendRequest(newRequest(0)), new(bytes.Buffer)
	encoder := hpack.NewEncoder(block)
	expect.NoError(f.t, encoder.WriteField(hpack.HeaderField{Name: ":status", Value: "200"}))
	expect.NoError(f.t, encoder.WriteField(hpack.HeaderField{Name: "content-length", Value: strconv.Itoa(bodySize)}))
	f.receive(f.server.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: stream.id, BlockFragment: block.Bytes(), EndHeaders: true}))
	for data := range slices.Chunk(make([]byte, bodySize), maxFrameSize) {
		f.receive(f.server.WriteData(stream.id, false, data))
	}
	return stream
}

func TestWithheldEnd_IsReleasedAtTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		frameSize uint32
		bodySize  int
		timeout   time.Duration
	}{
		"unknown server":        {maxFrameSize, 10, endStreamTimeout},
		"Go server":             {goServerMaxFrameSize, 10, goEndStreamTimeout},
		"Go server, empty body": {goServerMaxFrameSize, 0, endStreamTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			f := newClientFixture(t)
			f.receive(f.server.WriteSettings(xhttp2.Setting{ID: xhttp2.SettingMaxFrameSize, Val: c.frameSize}))
			f.receiveUnendedResponse(0) // an earlier stream, whose deadline may be later
			stream := f.receiveUnendedResponse(c.bodySize)
			expect.NoError(t, f.advanceClock(c.timeout-time.Millisecond))
			expect.Equal[error](t, "the result of ReadHead before the timeout", stream.ReadHead(new(message.Response)), transport.ErrWouldBlock)
			expect.NoError(t, f.advanceClock(time.Millisecond))
			expect.NoError(t, stream.ReadHead(new(message.Response)))
		})
	}
}

func TestWithheldEnd_OpensExhaustedWindow(t *testing.T) {
	f := newClientFixture(t)
	f.receiveUnendedResponse(initialWindow)
	expect.Equal(t, "the number of WINDOW_UPDATE frames", f.countFrames(xhttp2.FrameWindowUpdate), 1)
}
