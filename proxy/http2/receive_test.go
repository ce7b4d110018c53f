package http2

import (
	"errors"
	"io"
	"testing"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// receiveFrame parses some DATA frames without the framer. These tests check that it applies the
// same rules as the framer (RFC 9113 §6.1, §6.2).

// startUpload sends the head of a POST on stream 1, without END_STREAM.
func (f *serverFixture) startUpload(endHeaders bool) {
	f.t.Helper()
	block := appendPseudoHeader(appendPseudoHeader(nil, staticMethod, "POST"), staticScheme, "http")
	block = appendPseudoHeader(appendPseudoHeader(block, staticAuthority, "app"), staticPath, "/")
	expect.NoError(f.t, f.client.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: 1, BlockFragment: block, EndHeaders: endHeaders}))
}

func TestReceiveFrame_ValidData(t *testing.T) {
	const reservedBit = 1 << 31
	for name, test := range map[string]struct {
		flags    xhttp2.Flags
		streamID uint32
		payload  string
	}{
		"unpadded":     {0, 1, "body"},
		"padded":       {xhttp2.FlagDataPadded, 1, "\x02body\x00\x00"},
		"reserved bit": {0, reservedBit | 1, "body"},
		"unknown flag": {0x40, 1, "body"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newServerFixture(t)
			f.startUpload(true)
			expect.NoError(t, f.client.WriteRawFrame(xhttp2.FrameData, test.flags|xhttp2.FlagDataEndStream, test.streamID, []byte(test.payload)))
			f.expectFramesAfter(0, "")
			stream := f.streams[0]
			expect.NoError(t, stream.ReadRequest(new(message.Request)))
			expect.Equal(t, "the receive window", stream.recv.window, initialWindow-len(test.payload))
			chunk, err := stream.Next()
			expect.NoError(t, err)
			expect.Equal(t, "the body", string(chunk), "body")
			_, err = stream.Next()
			expect.ErrorIs(t, err, io.EOF)
		})
	}
}

func TestReceiveFrame_InvalidDataIsConnectionError(t *testing.T) {
	for name, test := range map[string]struct {
		endHeaders bool
		flags      xhttp2.Flags
		streamID   uint32
		expected   string
	}{
		"stream 0":                {true, 0, 0, "malformed or misplaced DATA frame"},
		"inside a header block":   {false, 0, 1, "malformed or misplaced DATA frame"},
		"padding exceeds payload": {true, xhttp2.FlagDataPadded, 1, "malformed or misplaced DATA frame"},
		"idle stream":             {true, 0, 3, "never opened"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newServerFixture(t)
			f.startUpload(test.endHeaders)
			expect.NoError(t, f.client.WriteRawFrame(xhttp2.FrameData, test.flags, test.streamID, []byte("body")))
			_, err := f.Step(f.now)
			expect.ErrorContains(t, err, test.expected)
			connErr, _ := errors.AsType[connectionError](err)
			expect.Equal(t, "the error code", connErr.code, xhttp2.ErrCodeProtocol)
		})
	}
}
