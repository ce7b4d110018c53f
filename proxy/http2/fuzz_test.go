package http2

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	xhttp2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

var testLimits = Limits{HeadSize: 4 << 10, MaxStreams: 8, HeadTimeout: time.Hour, StallTimeout: time.Hour, IdleTimeout: time.Hour, SendQueue: new(fixedSendQueue)}

// memoryTransport is one end of an in-memory connection. Write returns ErrWouldBlock when out holds
// capacity bytes.
type memoryTransport struct {
	in, out  *bytes.Buffer
	capacity int
}

func (p memoryTransport) IsReadable() bool             { return p.in.Len() > 0 }
func (memoryTransport) Flush() error                   { return nil }
func (memoryTransport) CloseWrite() error              { return nil }
func (memoryTransport) ResetOnClose(bool)              {}
func (memoryTransport) PeerState() transport.PeerState { return transport.PeerOpen }

func (p memoryTransport) Read(b []byte) (int, error) { return p.in.Read(b) }

func (p memoryTransport) Write(first, second []byte) (int, error) {
	all := slices.Concat(first, second)
	if p.out.Len() >= p.capacity {
		return 0, transport.ErrWouldBlock
	}
	return p.out.Write(all[:min(len(all), p.capacity-p.out.Len())])
}

// echoStream responds to a request with the request's body.
type echoStream struct {
	ServerStream
	request message.Request
	copier  bodyCopier
}

// bodyCopier copies a body until it would block.
type bodyCopier struct {
	hasEnded  bool
	byteCount int64
}

func (c *bodyCopier) copyAvailable(dst message.Sink, src message.Source) (done bool, err error) {
	for err = dst.Flush(); err == nil && !c.hasEnded; err = dst.Flush() {
		var chunk []byte
		if chunk, err = src.Next(); errors.Is(err, io.EOF) {
			dst.End(src.Trailers())
			c.hasEnded = true
		} else if err != nil {
			break
		} else {
			c.byteCount += int64(len(chunk))
			_ = dst.Write(chunk) // Flush returns the same error
		}
	}
	if errors.Is(err, transport.ErrWouldBlock) {
		return false, nil
	}
	return true, err
}

// echoServer is a server whose streams make progress at each call of step.
type echoServer struct {
	*Conn
	t       *testing.T
	streams []*echoStream
}

func newEchoServer(t *testing.T, endpoint memoryTransport) *echoServer {
	s := &echoServer{t: t}
	s.Conn = NewServer(endpoint, transport.NewReader(endpoint), testLimits, noopWaker{}, func(stream *Stream) Waker {
		s.streams = append(s.streams, &echoStream{ServerStream: ServerStream{stream}})
		return noopWaker{}
	})
	return s
}

func (s *echoServer) step() {
	_, _ = s.Step(time.Now()) // the streams report any error
	if len(s.streams) > 2*testLimits.MaxStreams {
		s.t.Fatalf("%d streams are running", len(s.streams))
	}
	s.streams = slices.DeleteFunc(s.streams, func(e *echoStream) bool {
		if e.request.Version == "" {
			if e.ReadRequest(&e.request) != nil {
				e.Close()
				return true
			}
			checkSafeForHTTP1(s.t, slices.Concat(e.request.Method, e.request.Target), e.request.Fields)
			e.WriteHead(&message.Response{Status: 200})
		}
		done, _ := e.copier.copyAvailable(e, e)
		checkLength(s.t, e.request.Length, e.copier)
		if done {
			e.Close()
		}
		return done
	})
}

// checkSafeForHTTP1 tests for request smuggling. It rejects anything that would change how the message is parsed in HTTP/1.
func checkSafeForHTTP1(t *testing.T, requestLine []byte, fields message.Fields) {
	if bytes.ContainsAny(requestLine, " \t\r\n\x00") {
		t.Fatalf("accepted a request line with %q", requestLine)
	}
	for _, f := range fields {
		if bytes.ContainsAny(f.Name, ": \t\r\n") || bytes.ContainsAny(f.Value, "\r\n\x00") || strings.EqualFold(string(f.Name), "transfer-encoding") {
			t.Fatalf("accepted %q: %q", f.Name, f.Value)
		}
	}
}

func checkLength(t *testing.T, length int64, copier bodyCopier) {
	if length != message.UnknownLength && (copier.byteCount > length || copier.hasEnded && copier.byteCount != length) {
		t.Fatalf("a body with Content-Length %d had %d bytes", length, copier.byteCount)
	}
}

// checkOutput checks that x/net can parse every frame in output.
func checkOutput(t *testing.T, output []byte) {
	framer := xhttp2.NewFramer(nil, bytes.NewReader(bytes.TrimPrefix(output, []byte(xhttp2.ClientPreface))))
	framer.ReadMetaHeaders = hpack.NewDecoder(hpackTableSize, nil)
	framer.SetMaxReadFrameSize(maxFrameSize)
	for {
		if _, err := framer.ReadFrame(); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			t.Fatalf("the output has an invalid frame: %v", err)
		}
	}
}

// buildSeedFrames returns the frames that follow a peer's SETTINGS: a message with the given head, and frames of the other types.
func buildSeedFrames(head ...string) []byte {
	var frames, block bytes.Buffer
	framer, encoder := xhttp2.NewFramer(&frames, nil), hpack.NewEncoder(&block)
	for field := range slices.Chunk(head, 2) {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	_ = errors.Join(
		framer.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Next(3), PadLength: 2}),
		framer.WriteContinuation(1, true, block.Bytes()),
		framer.WriteDataPadded(1, false, []byte("hello"), []byte{0}),
		framer.WriteSettings(xhttp2.Setting{ID: xhttp2.SettingInitialWindowSize, Val: 3}),
		framer.WriteWindowUpdate(1, 10),
		framer.WritePing(false, goAwayPing),
		framer.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte("\x00\x01a\x01b"), EndHeaders: true, EndStream: true}),
		framer.WritePriority(3, xhttp2.PriorityParam{}),
		framer.WriteGoAway(1, xhttp2.ErrCodeNo, nil),
		framer.WriteRSTStream(1, xhttp2.ErrCodeCancel),
	)
	return frames.Bytes()
}

const emptySettings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"

func FuzzServer(f *testing.F) {
	f.Add(buildSeedFrames(":method", "POST", ":scheme", "http", ":authority", "a", ":path", "/", "content-length", "5"), uint8(0))
	f.Add(buildSeedFrames(":method", "GET", ":scheme", "http", ":path", "/", "host", "a", "cookie", "a", "cookie", "b", "te", "trailers"), uint8(200))
	f.Fuzz(func(t *testing.T, frames []byte, size uint8) {
		endpoint := memoryTransport{bytes.NewBufferString(xhttp2.ClientPreface + emptySettings), new(bytes.Buffer), 1 << 30}
		server := newEchoServer(t, endpoint)
		for chunk := range slices.Chunk(frames, int(size)+1) {
			endpoint.in.Write(chunk)
			server.step()
		}
		server.Close()
		if server.step(); !server.IsIdle() || server.remainingWindowBudget != windowBudget {
			t.Fatal("a stream is still active after its connection was closed")
		}
		checkOutput(t, endpoint.out.Bytes())
	})
}

// clientCall sends a request body and collects the response.
type clientCall struct {
	ClientStream
	unsent       []byte
	response     message.Response
	responseBody bytes.Buffer
	copier       bodyCopier
}

var testRequest = message.Request{Method: []byte("POST"), Target: []byte("/"), Fields: message.Fields{{Value: []byte("a"), Kind: message.Host}}}

func (c *clientCall) step(t *testing.T) (done bool, err error) {
	for c.unsent != nil && c.Flush() == nil {
		n := min(len(c.unsent), 20_000)
		_ = c.Write(c.unsent[:n]) // Flush returns the same error
		if c.unsent = c.unsent[n:]; n == 0 {
			c.End(nil)
			c.unsent = nil
		}
	}
	_ = c.Flush() // ReadHead reports any error
	for c.response.Status < 200 {
		if err := c.ReadHead(&c.response); err != nil {
			return !errors.Is(err, transport.ErrWouldBlock), err
		}
		checkSafeForHTTP1(t, nil, c.response.Fields)
	}
	done, err = c.copier.copyAvailable(bufferSink{&c.responseBody}, c)
	checkLength(t, c.response.Length, c.copier)
	return done, err
}

type bufferSink struct{ buffer *bytes.Buffer }

func (s bufferSink) Write(p []byte) error { s.buffer.Write(p); return nil }
func (bufferSink) End(message.Fields)     {}
func (bufferSink) Flush() error           { return nil }
func (bufferSink) SentBytes() int64       { return 0 }

func beginCall(conn *Conn, body []byte) *clientCall {
	stream, _ := conn.OpenStream(noopWaker{}, new(NewRequestProfile(&testRequest, true)))
	stream.WriteHead(&testRequest)
	return &clientCall{ClientStream: stream, unsent: body}
}

func FuzzClient(f *testing.F) {
	f.Add(buildSeedFrames(":status", "200", "content-length", "5"), uint8(0))
	f.Add(buildSeedFrames(":status", "103", "link", "<a>"), uint8(200))
	f.Fuzz(func(t *testing.T, frames []byte, size uint8) {
		endpoint := memoryTransport{bytes.NewBufferString(emptySettings), new(bytes.Buffer), 1 << 30}
		conn := NewClient(endpoint, testLimits, noopWaker{}, "http")
		c := beginCall(conn, []byte("hello"))
		for chunk := range slices.Chunk(frames, int(size)+1) {
			_, _ = c.step(t) // step checks the response
			endpoint.in.Write(chunk)
			_, _ = conn.Step(time.Now()) // the stream reports any error
		}
		conn.Close()
		if done, _ := c.step(t); !done {
			t.Fatal("a stream is still active after its connection was closed")
		}
		c.Close()
		checkOutput(t, endpoint.out.Bytes())
	})
}

func TestConn_ConcurrentStreamsOverSmallBuffer(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		toServer, toClient, capacity := new(bytes.Buffer), new(bytes.Buffer), 100+random.IntN(200_000)
		server, client := newEchoServer(t, memoryTransport{toServer, toClient, capacity}), NewClient(memoryTransport{toClient, toServer, capacity}, testLimits, noopWaker{}, "http")
		calls := map[*clientCall][]byte{}
		for i := range testLimits.MaxStreams {
			body := make([]byte, random.IntN(3<<20>>i))
			_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(body)
			calls[beginCall(client, body)] = body
		}
		for stepCount := 0; len(calls) > 0; stepCount++ {
			if _, err := client.Step(time.Now()); err != nil || stepCount == 1_000_000 {
				t.Fatalf("seed %d: %d calls did not finish (%v)", seed, len(calls), err)
			}
			server.step()
			for c, body := range calls {
				if done, err := c.step(t); done && (err != nil || !bytes.Equal(c.responseBody.Bytes(), body)) {
					t.Fatalf("seed %d: received %d of %d bytes (%v)", seed, c.responseBody.Len(), len(body), err)
				} else if done {
					c.Close()
					delete(calls, c)
				}
			}
		}
	}
}

// failingTransport is a memoryTransport whose writes can be made to fail.
type failingTransport struct {
	memoryTransport
	isBroken *bool
}

func (p failingTransport) Write(first, second []byte) (int, error) {
	if *p.isBroken {
		return 0, io.ErrClosedPipe
	}
	return p.memoryTransport.Write(first, second)
}

func TestClient_ReadsBufferedFramesAfterWriteError(t *testing.T) {
	endpoint := failingTransport{memoryTransport{bytes.NewBufferString(emptySettings), new(bytes.Buffer), 1 << 30}, new(bool)}
	conn := NewClient(endpoint, testLimits, noopWaker{}, "http")
	var calls []*clientCall
	for range 3 {
		_, _ = conn.Step(time.Now()) // the streams report any error
		calls = append(calls, beginCall(conn, []byte{}))
		_, _ = calls[len(calls)-1].step(t) // sends the request
	}
	framer := xhttp2.NewFramer(endpoint.in, nil)
	_ = framer.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{indexedField | staticStatus}, EndHeaders: true, EndStream: true})
	_ = framer.WriteGoAway(1, xhttp2.ErrCodeNo, nil)
	*endpoint.isBroken = true
	_, _ = conn.Step(time.Now())
	for i, expected := range []error{nil, ErrUnprocessed, ErrUnprocessed} {
		if done, err := calls[i].step(t); !done || !errors.Is(err, expected) {
			t.Errorf("call %d: done %t with %v, expected %v", i, done, err, expected)
		}
	}
}
