package limits

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// http2Client is an HTTP/2 client that reads frames only in waitForFrames.
type http2Client struct {
	*http2.Framer
	t      *testing.T
	client *testenv.Client
}

func (f *overloadFixture) dialHTTP2(settings ...http2.Setting) http2Client {
	client := f.Dial()
	client.Send(http2.ClientPreface)
	expect.NoError(f.T, client.Conn.SetDeadline(time.Now().Add(testenv.DefaultTimeout)))
	c := http2Client{http2.NewFramer(client.Conn, client.Conn), f.T, client}
	c.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	expect.NoError(f.T, c.WriteSettings(settings...))
	return c
}

// openStream sends a request for /x on the i-th client stream, whose ID is 2*i+1.
func (c http2Client) openStream(i uint32, method string, extraFields ...hpack.HeaderField) error {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range [][2]string{{":method", method}, {":scheme", "http"}, {":authority", "app"}, {":path", "/x"}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}) // a Buffer cannot fail
	}
	for _, field := range extraFields {
		_ = encoder.WriteField(field)
	}
	return c.WriteHeaders(http2.HeadersFrameParam{StreamID: 2*i + 1, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: method == "GET"})
}

// waitForFrames reads frames until count of them have matched.
func (c http2Client) waitForFrames(count int, matches func(http2.Frame) bool) {
	c.t.Helper()
	for count > 0 {
		frame, err := c.ReadFrame()
		expect.NoError(c.t, err)
		if matches(frame) {
			count--
		}
	}
}

func hasStatus(status string) func(http2.Frame) bool {
	return func(frame http2.Frame) bool {
		head, ok := frame.(*http2.MetaHeadersFrame)
		return ok && head.PseudoValue("status") == status
	}
}

func TestHTTP2_FrameFloodsCloseConnection(t *testing.T) {
	t.Parallel()
	f := startOverloadFixture(t, startUnresponsiveServer(t), "")
	fields := bytes.Repeat([]byte("\x00\x01a\x01b"), 40)
	for _, flood := range []func(c http2Client, i uint32) error{
		func(c http2Client, _ uint32) error { return c.WritePing(false, [8]byte{}) },
		func(c http2Client, _ uint32) error { return c.WriteSettings() },
		func(c http2Client, i uint32) error {
			return errors.Join(c.openStream(i, "GET"), c.WriteRSTStream(2*i+1, http2.ErrCodeCancel))
		},
		func(c http2Client, i uint32) error {
			if i == 0 {
				return c.WriteHeaders(http2.HeadersFrameParam{StreamID: 1})
			}
			return c.WriteContinuation(1, false, fields)
		},
	} {
		var frames bytes.Buffer
		for i, encoder := uint32(0), (http2Client{Framer: http2.NewFramer(&frames, nil)}); i < 20_000; i++ {
			expect.NoError(t, flood(encoder, i))
		}
		for range 2 {
			c := f.dialHTTP2()
			_ = c.client.TrySend(frames.String()) // the gateway may close before it has read everything
			c.waitForFrames(1, func(frame http2.Frame) bool {
				goAway, ok := frame.(*http2.GoAwayFrame)
				return ok && goAway.ErrCode == http2.ErrCodeEnhanceYourCalm
			})
			c.client.Close()
		}
	}
	f.expectNoImpact()
}

func TestHTTP2_OversizedDecodedHeadersGet431(t *testing.T) {
	const streamCount = 100
	t.Parallel()
	f := startOverloadFixture(t, startUnresponsiveServer(t), "")
	c := f.dialHTTP2()
	// HPACK encodes each repeated field in one byte, so a 4 KiB header block decodes to 3 MB.
	fields := make([]hpack.HeaderField, 1000)
	for i := range fields {
		fields[i] = hpack.HeaderField{Name: "cookie", Value: filler[:3000]}
	}
	for i := range uint32(streamCount) {
		expect.NoError(t, c.openStream(i, "GET", fields...))
	}
	c.waitForFrames(streamCount, hasStatus("431"))
	f.expectNoImpact()
}

func TestHTTP2_AbortsZeroWindowStreamsAndRefusesOverLimit(t *testing.T) {
	const limit, excess = 32, 200
	t.Parallel()
	f := startOverloadFixture(t, startEndlessServer(t), "limits: {streams: 32, stall_timeout: 3s}")
	c := f.dialHTTP2(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	for i := range uint32(limit + excess) {
		expect.NoError(t, c.openStream(i, "GET"))
	}
	c.waitForFrames(excess, func(frame http2.Frame) bool {
		reset, ok := frame.(*http2.RSTStreamFrame)
		return ok && reset.ErrCode == http2.ErrCodeRefusedStream
	})
	f.waitForCause(limit, "writing the response to the client stalled for limits.stall_timeout")
	f.expectNoImpact()
}

func TestHTTP2_QueuedUploadsBufferOnlyTheirWindows(t *testing.T) {
	const streamCount = 256
	t.Parallel()
	f := startOverloadFixture(t, testenv.ReserveAddr(t), "pool_defaults: {hold: {timeout: 2s}}")
	c, data := f.dialHTTP2(), make([]byte, (1<<16-1)/5)
	for i := range uint32(streamCount) {
		expect.NoError(t, c.openStream(i, "POST"))
		for range 5 {
			expect.NoError(t, c.WriteData(2*i+1, false, data))
		}
	}
	c.waitForFrames(streamCount, hasStatus("503"))
	f.expectNoImpact()
}
