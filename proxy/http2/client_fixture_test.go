package http2

import (
	"bytes"
	"slices"
	"testing"
	"time"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// fixedSendQueue is a SendQueue whose state the test sets.
type fixedSendQueue struct {
	byteCount       int
	unresponsiveFor time.Duration
}

func (q *fixedSendQueue) UnackedBytes() int              { return q.byteCount }
func (q *fixedSendQueue) UnresponsiveFor() time.Duration { return q.unresponsiveFor }

// clientFixture is a client Conn with a scripted server, in virtual time.
type clientFixture struct {
	*Conn
	t         *testing.T
	server    *xhttp2.Framer
	output    bytes.Buffer
	sendQueue fixedSendQueue
	now       time.Time
}

func newClientFixture(t *testing.T) *clientFixture {
	f, input, limits := &clientFixture{t: t, now: time.Now()}, new(bytes.Buffer), testLimits
	limits.MaxStreams, limits.SendQueue = MaxUpstreamStreams, &f.sendQueue
	limits.StallTimeout, limits.ResponseTimeout = time.Minute, 5*time.Minute
	f.Conn = NewClient(memoryTransport{input, &f.output, 1 << 30}, limits, noopWaker{}, "http")
	f.server = xhttp2.NewFramer(input, &f.output)
	f.receive(f.server.WriteSettings())
	f.output.Reset()
	return f
}

// receive handles the frame that the server has just written.
func (f *clientFixture) receive(writeErr error) {
	f.t.Helper()
	expect.NoError(f.t, writeErr)
	expect.NoError(f.t, f.advanceClock(0))
}

func (f *clientFixture) advanceClock(d time.Duration) error {
	f.now = f.now.Add(d)
	_, err := f.Step(f.now)
	return err
}

// tryRequest sends the head of req, if the connection accepts it.
func (f *clientFixture) tryRequest(req *message.Request) (ClientStream, bool) {
	f.t.Helper()
	stream, ok := f.OpenStream(noopWaker{}, new(NewRequestProfile(req, true)))
	if ok {
		stream.WriteHead(req)
		f.receive(stream.Flush())
	}
	return stream, ok
}

func (f *clientFixture) sendRequest(req *message.Request) ClientStream {
	f.t.Helper()
	stream, ok := f.tryRequest(req)
	expect.True(f.t, "the connection accepts the request", ok)
	return stream
}

func (f *clientFixture) expectNoAdmission(req *message.Request) {
	f.t.Helper()
	_, ok := f.tryRequest(req)
	expect.False(f.t, "the connection accepts the request", ok)
}

// countFrames consumes the client's output, and counts the frames of one type.
func (f *clientFixture) countFrames(frameType xhttp2.FrameType) (count int) {
	for {
		frame, err := f.server.ReadFrame()
		if err != nil {
			return count
		}
		if frame.Header().Type == frameType {
			count++
		}
	}
}

// newRequest returns a request with a Host, and the fields given as names and values.
func newRequest(length int64, namesAndValues ...string) *message.Request {
	req := &message.Request{Method: []byte("POST"), Target: []byte("/"), Version: message.HTTP2, Length: length}
	req.Fields.Add(message.Host, []byte("app"))
	for pair := range slices.Chunk(namesAndValues, 2) {
		name := []byte(pair[0])
		req.Fields = append(req.Fields, message.Field{Name: name, Value: []byte(pair[1]), Kind: message.KindOf(name)})
	}
	return req
}

func newGRPCRequest() *message.Request {
	return newRequest(message.UnknownLength, "Content-Type", message.GRPCType)
}
