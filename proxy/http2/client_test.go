package http2

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// closableTransport is a memoryTransport whose other end can be closed.
type closableTransport struct {
	memoryTransport
	isClosed *bool
}

func (c closableTransport) IsReadable() bool { return *c.isClosed || c.memoryTransport.IsReadable() }

func (c closableTransport) Read(b []byte) (int, error) {
	if *c.isClosed {
		return 0, io.EOF
	}
	return c.memoryTransport.Read(b)
}

func TestClient_DoesNotWriteToClosedConnection(t *testing.T) {
	endpoint := closableTransport{memoryTransport{bytes.NewBufferString(emptySettings), new(bytes.Buffer), 1 << 30}, new(bool)}
	conn := NewClient(endpoint, testLimits, noopWaker{}, "http")
	send := func() *clientCall {
		c := beginCall(conn, []byte("hello"))
		if done, err := c.step(t); done {
			t.Fatal(err)
		}
		return c
	}
	sentCall := send()
	if _, err := conn.Step(time.Now()); err != nil {
		t.Fatal(err)
	}

	*endpoint.isClosed = true
	endpoint.out.Reset()
	unsentCall := send()
	if _, err := conn.Step(time.Now()); err == nil || endpoint.out.Len() > 0 {
		t.Errorf("Step returned %v and wrote %d bytes, expected an error and no output", err, endpoint.out.Len())
	}
	if err := unsentCall.ReadHead(new(message.Response)); !errors.Is(err, ErrUnprocessed) {
		t.Errorf("the unsent request failed with %v, expected ErrUnprocessed", err)
	}
	if err := sentCall.ReadHead(new(message.Response)); !errors.Is(err, errConnClosed) {
		t.Errorf("the sent request failed with %v, expected errConnClosed", err)
	}
}
