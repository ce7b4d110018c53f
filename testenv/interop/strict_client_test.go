package interop

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/ebbgate/ebbgate/testenv"
)

const (
	// streamInterval is much shorter than roundTripTime, so new streams are in flight at every GOAWAY.
	streamInterval = 3 * time.Millisecond
	// maxStreamCount is the recommended minimum of SETTINGS_MAX_CONCURRENT_STREAMS (RFC 9113 §6.5.2).
	maxStreamCount = 100
	initialWindow  = 65535
)

// postRequest is one request and the function that verifies its response.
type postRequest struct {
	path   string
	fields []string // alternating header names and values
	body   []byte   // must fit in one frame
	verify func(fields map[string]string, body []byte) error
}

// strictClient continuously sends POSTs over HTTP/2 and never retries. It opens no stream after a
// GOAWAY. It counts a refused or unprocessed stream as a failure, whereas net/http and grpc-go would
// retry such a stream.
type strictClient struct {
	scheme      string
	dial        func() (net.Conn, error)
	nextRequest func() postRequest

	stop    chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex // also guards the connections
	results strictResults
}

type strictResults struct {
	responseCount     int
	connCount         int // connections with at least one response
	openAtGoAwayCount int // streams that were open at the first GOAWAY of their connection
	failures          []error
}

func (c *strictClient) start() {
	c.stop = make(chan struct{})
	c.running.Go(c.runSender)
}

// finish stops sending and waits for the open streams.
func (c *strictClient) finish() strictResults {
	close(c.stop)
	c.running.Wait()
	return c.results
}

func (c *strictClient) getResults() strictResults {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.results
}

func (c *strictClient) runLocked(f func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recordFailure(f())
}

func (c *strictClient) recordFailure(err error) {
	if err != nil {
		c.results.failures = append(c.results.failures, err)
	}
}

func (c *strictClient) runSender() {
	for {
		conn, err := c.connect()
		if err != nil {
			c.runLocked(func() error { return err })
			return
		}
		c.running.Go(conn.runReceiver)
		for isUsable := true; isUsable; {
			select {
			case <-c.stop:
				c.runLocked(func() error { conn.startDraining(); return nil })
				return
			case <-time.After(streamInterval):
			}
			c.runLocked(func() error {
				if isUsable = !conn.isDraining; !isUsable {
					return nil
				}
				return conn.openStream()
			})
		}
	}
}

type strictConn struct {
	*strictClient
	conn   net.Conn
	framer *http2.Framer

	nextID      uint32
	window      int
	streams     map[uint32]*strictStream
	hasResponse bool
	isDraining  bool // no new stream may be opened
}

type strictStream struct {
	postRequest
	responseFields map[string]string // headers and trailers
	responseBody   []byte
}

func (c *strictClient) connect() (*strictConn, error) {
	conn, err := c.dial()
	if err != nil {
		return nil, err
	}
	framer := http2.NewFramer(conn, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	_, err = io.WriteString(conn, http2.ClientPreface)
	err = errors.Join(err, framer.WriteSettings(), framer.WriteWindowUpdate(0, 1<<30))
	return &strictConn{strictClient: c, conn: conn, framer: framer, nextID: 1, window: initialWindow, streams: map[uint32]*strictStream{}}, err
}

// openStream starts a stream if the stream limit and the flow-control window allow it.
func (c *strictConn) openStream() error {
	if len(c.streams) == maxStreamCount || c.window < 16<<10 {
		return nil
	}
	id, request := c.nextID, c.nextRequest()
	c.nextID, c.window = id+2, c.window-len(request.body)
	c.streams[id] = &strictStream{postRequest: request, responseFields: map[string]string{}}

	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	encoder.SetMaxDynamicTableSize(0)
	fields := append([]string{":method", "POST", ":scheme", c.scheme, ":authority", "app", ":path", request.path}, request.fields...)
	for i := 0; i < len(fields); i += 2 {
		_ = encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]}) // a Buffer does not fail
	}
	return errors.Join(
		c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true}),
		c.framer.WriteData(id, true, request.body))
}

func (c *strictConn) startDraining() {
	if c.isDraining = true; len(c.streams) == 0 {
		c.conn.Close()
	}
}

func (c *strictConn) runReceiver() {
	defer c.conn.Close()
	for isDone := false; !isDone; {
		_ = c.conn.SetReadDeadline(time.Now().Add(testenv.DefaultTimeout)) // if this fails, so does the read
		frame, err := c.framer.ReadFrame()
		c.runLocked(func() error {
			if isDone = c.isDraining && len(c.streams) == 0; isDone {
				return nil
			}
			if err != nil {
				isDone, c.isDraining = true, true
				return fmt.Errorf("the connection ended with %d streams open: %w", len(c.streams), err)
			}
			err := c.handleFrame(frame)
			isDone = c.isDraining && len(c.streams) == 0
			return err
		})
	}
}

func (c *strictConn) handleFrame(frame http2.Frame) error {
	id := frame.Header().StreamID
	stream := c.streams[id]
	if id != 0 && stream == nil {
		return nil // the stream has already been counted
	}
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		if !f.IsAck() {
			return c.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		return c.framer.WritePing(true, f.Data)
	case *http2.WindowUpdateFrame:
		if id == 0 {
			c.window += int(f.Increment)
		}
	case *http2.GoAwayFrame:
		c.handleGoAway(f)
	case *http2.RSTStreamFrame:
		delete(c.streams, id)
		return fmt.Errorf("stream %d was reset with %v", id, f.ErrCode)
	case *http2.MetaHeadersFrame:
		for _, field := range f.Fields {
			stream.responseFields[field.Name] = field.Value
		}
		return c.finishStream(id, f.StreamEnded())
	case *http2.DataFrame:
		stream.responseBody = append(stream.responseBody, f.Data()...)
		return c.finishStream(id, f.StreamEnded())
	}
	return nil
}

func (c *strictConn) handleGoAway(f *http2.GoAwayFrame) {
	if !c.isDraining {
		c.isDraining = true
		c.results.openAtGoAwayCount += len(c.streams)
	}
	for id := range c.streams {
		if id > f.LastStreamID {
			delete(c.streams, id)
			c.recordFailure(fmt.Errorf("stream %d is above a GOAWAY for %d (%v)", id, f.LastStreamID, f.ErrCode))
		}
	}
}

func (c *strictConn) finishStream(id uint32, isEnded bool) error {
	if !isEnded {
		return nil
	}
	stream := c.streams[id]
	delete(c.streams, id)
	if c.results.responseCount++; !c.hasResponse {
		c.hasResponse = true
		c.results.connCount++
	}
	if stream.responseFields[":status"] != "200" {
		return fmt.Errorf("%s got the response headers %v", stream.path, stream.responseFields)
	}
	return stream.verify(stream.responseFields, stream.responseBody)
}
