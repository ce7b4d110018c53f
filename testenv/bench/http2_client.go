package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// http2Concurrency is both the number of HTTP/2 connections and the number of streams on each.
const http2Concurrency = 16

// http2Client sends requests, gRPC calls or gRPC stream messages on one connection. It takes a fraction
// of the CPU time of net/http or grpc-go.
type http2Client struct {
	*http2Conn
	workload  *workload
	conn      net.Conn
	fields    []hpack.HeaderField
	message   []byte // the body of a request, or one message of a stream
	hasOutput chan struct{}

	// http2Conn.mu guards what follows.
	decoder      *hpack.Decoder
	decoding     *http2Stream // the stream of the header block that decoder is reading
	blockEnds    bool         // that block ends its stream
	nextStreamID uint32
	err          error // why the connection ended
}

func newHTTP2Dialer(s *server, w workload) dialer {
	return func(ctx context.Context) (clients []client, err error) {
		raw, err := dialRaw(ctx, s.addr)
		if err != nil {
			return nil, err
		}
		config := new(sessionCache).newConfig(&w)
		config.NextProtos = []string{http2.NextProtoTLS}
		conn, err := startTLS(raw, config)
		if err != nil {
			return nil, err
		}
		c := newHTTP2Client(conn, &w)
		for range http2Concurrency {
			stream := &http2Stream{done: make(chan error, 1)}
			clients = append(clients, client{func() error { return c.exchange(stream) }, conn.Close})
		}
		return clients, nil
	}
}

// newHTTP2Client starts a client, which stops when conn is closed.
func newHTTP2Client(conn net.Conn, w *workload) *http2Client {
	c := &http2Client{
		http2Conn: newHTTP2Conn(conn, http2.ClientPreface), workload: w, conn: conn,
		fields: w.buildFields(), hasOutput: make(chan struct{}, 1), nextStreamID: 1,
	}
	if w.GRPC {
		c.message = buildGRPCMessage(w.RequestSize)
	}
	c.decoder = hpack.NewDecoder(4*kib, c.recordField)
	go c.readResponses()
	go c.flushRequests()
	return c
}

func (w workload) buildFields() []hpack.HeaderField {
	fields := []hpack.HeaderField{
		{Name: ":method", Value: w.Method}, {Name: ":scheme", Value: w.Scheme()},
		{Name: ":authority", Value: "127.0.0.1"}, {Name: ":path", Value: w.Path},
	}
	for _, header := range w.Headers {
		name, value, _ := strings.Cut(header, ": ")
		fields = append(fields, hpack.HeaderField{Name: strings.ToLower(name), Value: value})
	}
	return fields
}

// exchange sends a request on a new stream, or else a message on s, and waits for the response.
func (c *http2Client) exchange(s *http2Stream) error {
	if err := c.send(s); err != nil {
		return err
	}
	return <-s.done
}

func (c *http2Client) send(s *http2Stream) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return c.err
	}
	if s.id == 0 || !c.workload.Echo {
		*s = http2Stream{id: c.nextStreamID, endsOutput: !c.workload.Echo, output: s.output[:0], done: s.done}
		c.nextStreamID += 2
		c.streams[s.id] = s
		c.writeHeaders(s, c.fields, len(c.message) == 0)
	}
	s.output = append(s.output, c.message...)
	c.sendOutput(s)
	select {
	case c.hasOutput <- struct{}{}:
	default:
	}
	return nil
}

// flushRequests yields before each flush, so that the streams that completed together share one write.
func (c *http2Client) flushRequests() {
	for range c.hasOutput {
		runtime.Gosched()
		// The deadline is long, because readResponses also waits while the other proxies are measured.
		if c.conn.SetDeadline(time.Now().Add(6*defaultTimeout)) != nil || c.flush() != nil {
			c.conn.Close() // makes readResponses fail the streams
		}
	}
}

func (c *http2Client) readResponses() {
	err := c.readFrames(c.handleStreamFrame)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
	close(c.hasOutput)
	for _, s := range c.streams {
		s.complete(err)
	}
}

// complete ends the stream's exchange, unless the previous result has not been received yet.
func (s *http2Stream) complete(err error) {
	select {
	case s.done <- err:
	default:
	}
}

func (c *http2Client) handleStreamFrame(frame http2.Frame) error {
	s := c.streams[frame.Header().StreamID]
	if s == nil {
		return nil // a reset after the response, or an extension frame
	}
	switch frame := frame.(type) {
	case *http2.HeadersFrame:
		c.decoding, c.blockEnds = s, frame.StreamEnded()
		return c.decodeFragment(frame.HeaderBlockFragment(), frame.HeadersEnded())
	case *http2.ContinuationFrame:
		return c.decodeFragment(frame.HeaderBlockFragment(), frame.HeadersEnded())
	case *http2.DataFrame:
		s.response.bodySize += len(frame.Data())
		if frame.StreamEnded() {
			return c.endStream(s)
		}
		if c.workload.Echo {
			return c.receiveEcho(s, frame.Data())
		}
	case *http2.RSTStreamFrame:
		return fmt.Errorf("stream %d was reset with %v", s.id, frame.ErrCode)
	}
	return nil
}

func (c *http2Client) decodeFragment(fragment []byte, isLast bool) error {
	if _, err := c.decoder.Write(fragment); err != nil || !isLast {
		return err
	}
	if err := c.decoder.Close(); err != nil || !c.blockEnds {
		return err
	}
	return c.endStream(c.decoding)
}

func (c *http2Client) recordField(field hpack.HeaderField) {
	switch r := &c.decoding.response; field.Name {
	case ":status":
		r.status, _ = strconv.Atoi(field.Value) // an invalid value fails the check of the status
	case "content-encoding":
		r.isCompressed = true
	case "grpc-status":
		r.grpcStatus = field.Value
	}
}

func (c *http2Client) endStream(s *http2Stream) error {
	if c.workload.Echo {
		return fmt.Errorf("stream %d ended with %+v", s.id, s.response)
	}
	delete(c.streams, s.id)
	s.complete(c.workload.checkResponse(s.response))
	return nil
}

func (c *http2Client) receiveEcho(s *http2Stream, data []byte) error {
	if s.input = append(s.input, data...); len(s.input) < len(c.message) {
		return nil
	}
	if !bytes.Equal(s.input, c.message) {
		return fmt.Errorf("the echo was %q", s.input)
	}
	s.input = s.input[:0]
	s.complete(nil)
	return nil
}
