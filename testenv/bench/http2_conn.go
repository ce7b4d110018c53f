package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	initialWindow = 65535   // RFC 9113, section 6.9.2
	receiveWindow = 1 << 30 // of the connection and of each stream, so that flow control never limits a proxy
	http2ReadSize = 64 * kib
)

// http2Conn is the part of HTTP/2 that the client and the gRPC origin share: settings, pings and flow
// control. It sends only header blocks and messages that fit in one frame.
//
// Its write methods return no errors. The writer keeps the first one, and the next flush returns it.
type http2Conn struct {
	reader *bufio.Reader

	mu           sync.Mutex // guards what follows, and the streams
	writer       *bufio.Writer
	framer       *http2.Framer
	encoder      *hpack.Encoder
	block        bytes.Buffer // the encoder's output
	streams      map[uint32]*http2Stream
	blocked      []*http2Stream // the streams whose output exceeds a send window
	windows      flowWindows
	streamWindow int // the peer's SETTINGS_INITIAL_WINDOW_SIZE
}

// flowWindows is the flow-control state of a connection or a stream.
type flowWindows struct {
	sendable     int // for a stream, in addition to http2Conn.streamWindow
	unreportedIn int // the bytes received since the last WINDOW_UPDATE
}

type http2Stream struct {
	id      uint32
	windows flowWindows

	output     []byte              // data that has not been sent
	endsOutput bool                // the stream ends after output
	trailers   []hpack.HeaderField // if set, they end the stream, and it is removed

	input      []byte // received data, if the endpoint keeps it
	hasHeaders bool   // the origin has sent the response headers

	response response   // what the client has received
	done     chan error // gets the result of each of the client's exchanges
}

// newHTTP2Conn buffers preface and the initial settings.
func newHTTP2Conn(conn io.ReadWriter, preface string) *http2Conn {
	c := &http2Conn{
		reader: bufio.NewReaderSize(conn, http2ReadSize), writer: bufio.NewWriterSize(conn, http2ReadSize),
		streams: map[uint32]*http2Stream{}, windows: flowWindows{sendable: initialWindow}, streamWindow: initialWindow,
	}
	c.framer, c.encoder = http2.NewFramer(c.writer, c.reader), hpack.NewEncoder(&c.block)
	c.framer.SetReuseFrames()
	_, _ = c.writer.WriteString(preface)
	settings := []http2.Setting{{ID: http2.SettingInitialWindowSize, Val: receiveWindow}, {ID: http2.SettingEnablePush}}
	_ = c.framer.WriteSettings(settings...)
	_ = c.framer.WriteWindowUpdate(0, receiveWindow-initialWindow)
	return c
}

// readFrames reads until an error. It calls handleStreamFrame with mu held, and flushes before it waits for input.
func (c *http2Conn) readFrames(handleStreamFrame func(http2.Frame) error) error {
	for {
		if c.reader.Buffered() == 0 {
			if err := c.flush(); err != nil {
				return err
			}
		}
		frame, err := c.framer.ReadFrame()
		if err != nil {
			return err
		}
		c.mu.Lock()
		err = c.handleFrame(frame, handleStreamFrame)
		c.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (c *http2Conn) flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.writer.Flush()
}

func (c *http2Conn) handleFrame(frame http2.Frame, handleStreamFrame func(http2.Frame) error) error {
	header := frame.Header()
	switch frame := frame.(type) {
	case *http2.SettingsFrame:
		if !frame.IsAck() {
			return c.applySettings(frame)
		}
	case *http2.PingFrame:
		if !frame.IsAck() {
			return c.framer.WritePing(true, frame.Data)
		}
	case *http2.GoAwayFrame:
		if frame.ErrCode != http2.ErrCodeNo {
			return fmt.Errorf("got GOAWAY with %v", frame.ErrCode)
		}
	case *http2.WindowUpdateFrame:
		if header.StreamID == 0 {
			c.windows.sendable += int(frame.Increment)
		} else if s := c.streams[header.StreamID]; s != nil {
			s.windows.sendable += int(frame.Increment)
		}
		c.resumeBlocked()
	case *http2.DataFrame:
		c.countReceived(0, &c.windows, header.Length)
		if s := c.streams[header.StreamID]; s != nil {
			c.countReceived(s.id, &s.windows, header.Length)
		}
		return handleStreamFrame(frame)
	default:
		return handleStreamFrame(frame)
	}
	return nil
}

func (c *http2Conn) applySettings(frame *http2.SettingsFrame) error {
	if size, isSet := frame.Value(http2.SettingHeaderTableSize); isSet {
		c.encoder.SetMaxDynamicTableSize(size)
	}
	if size, isSet := frame.Value(http2.SettingInitialWindowSize); isSet {
		c.streamWindow = int(size)
	}
	defer c.resumeBlocked()
	return errors.Join(frame.ForeachSetting(http2.Setting.Valid), c.framer.WriteSettingsAck())
}

func (c *http2Conn) countReceived(streamID uint32, windows *flowWindows, byteCount uint32) {
	if windows.unreportedIn += int(byteCount); windows.unreportedIn >= receiveWindow/2 {
		_ = c.framer.WriteWindowUpdate(streamID, uint32(windows.unreportedIn))
		windows.unreportedIn = 0
	}
}

func (c *http2Conn) writeHeaders(s *http2Stream, fields []hpack.HeaderField, endsStream bool) {
	c.block.Reset()
	for _, field := range fields {
		_ = c.encoder.WriteField(field)
	}
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: s.id, BlockFragment: c.block.Bytes(), EndStream: endsStream, EndHeaders: true})
}

// sendOutput sends the stream's output, and then its end. It queues the stream if a window is too small.
func (c *http2Conn) sendOutput(s *http2Stream) {
	if size := len(s.output); size > 0 {
		if size > min(c.windows.sendable, c.streamWindow+s.windows.sendable) {
			if !slices.Contains(c.blocked, s) {
				c.blocked = append(c.blocked, s)
			}
			return
		}
		c.windows.sendable -= size
		s.windows.sendable -= size
		_ = c.framer.WriteData(s.id, s.endsOutput, s.output)
		s.output = s.output[:0]
	}
	if s.trailers != nil {
		c.writeHeaders(s, s.trailers, true)
		delete(c.streams, s.id)
	}
}

func (c *http2Conn) resumeBlocked() {
	blocked := c.blocked
	c.blocked = nil
	for _, s := range blocked {
		if c.streams[s.id] == s {
			c.sendOutput(s)
		}
	}
}
