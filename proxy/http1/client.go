package http1

import (
	"io"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// ClientConn is a connection to an upstream. Between WriteHead and Finish it is
// the message.Upstream of one exchange.
type ClientConn struct {
	bodyReader
	bodyWriter
	scanner headerScanner

	// The state of the current exchange.
	request          *message.Request
	isPersistent     bool
	keepAliveTimeout time.Duration
}

// NewClientConn returns a connection to the upstream at the other end of t.
func NewClientConn(t transport.Transport, headLimit int) ClientConn {
	c := ClientConn{scanner: headerScanner{limit: headLimit}}
	c.bodyReader.init(t, headLimit)
	c.bodyWriter.init(t)
	return c
}

// WriteHead implements message.Upstream. It retains req until Finish.
func (c *ClientConn) WriteHead(req *message.Request) {
	c.request, c.isPersistent = req, false
	c.bodyWriter.framing = selectRequestFraming(req)
	c.out.Commit(appendRequest(c.out.Begin(), req))
}

// ReadHead implements message.Upstream. It returns io.EOF if the upstream closed
// before the first byte.
func (c *ClientConn) ReadHead(resp *message.Response) error {
	for {
		if err := c.parseHead(resp); err != errIncomplete {
			return err
		}
		if err := c.in.Fill(transport.LargeBufferSize); err == io.EOF && len(c.in.Unread()) > 0 {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
	}
}

func (c *ClientConn) parseHead(resp *message.Response) error {
	unread := c.in.Unread()
	if len(unread) == 0 {
		return errIncomplete
	}
	var hop hopHeaders
	size, err := c.scanner.parse(unread, func(b []byte) (int, error) { return parseResponse(b, c.request, resp, &hop) })
	if err != nil {
		return err
	}
	c.in.Consume(size)
	switch {
	case resp.IsInterim():
	case resp.Upgrade != nil:
		c.beginBody(framingUntilClose, resp.Length)
		c.bodyWriter.framing = framingUntilClose
		// A TCP reset tells the peer that a tunnel was aborted. A WebSocket needs no reset, because a
		// missing Close frame already shows the abort.
		c.bodyWriter.transport.ResetOnClose(!resp.IsWebSocket())
	case resp.Length == message.UnknownLength && !hop.isChunked:
		c.beginBody(framingUntilClose, resp.Length)
	default:
		c.beginBody(selectFraming(resp.Length, framingChunked), resp.Length)
		// A 204 with a nonzero Content-Length may be followed by that many bytes, so the connection is
		// not reused.
		c.isPersistent, c.keepAliveTimeout = hop.isPersistent && (resp.Status != 204 || hop.length <= 0), hop.keepAliveTimeout
	}
	return nil
}

// IsCloseDelimited reports whether the response, or its tunnel, ends with the connection.
func (c *ClientConn) IsCloseDelimited() bool { return c.bodyReader.framing == framingUntilClose }

// Finish ends the exchange and frees the buffers. It returns whether the connection can be reused, and
// the timeout from the upstream's Keep-Alive header, or -1 if there was none.
func (c *ClientConn) Finish() (isReusable bool, keepAliveTimeout time.Duration) {
	isReusable = c.isPersistent && c.bodyReader.framing == framingDone && len(c.in.Unread()) == 0 && c.isFullySent()
	c.request, c.sentOffset = nil, c.out.SentBytes()
	c.in.Release()
	c.decoder.clearTrailers()
	c.out.Release()
	return isReusable, c.keepAliveTimeout
}
