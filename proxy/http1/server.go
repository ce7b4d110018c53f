package http1

import (
	"errors"
	"io"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// maxBlankBytes bounds the empty lines that are skipped before a request. Some clients send empty
// lines after a body (RFC 9112 §2.2).
const maxBlankBytes = 16

// ServerConn is a connection from a client. Between ReadRequest and Finish it
// is the message.Client of one exchange.
type ServerConn struct {
	bodyReader
	bodyWriter
	transport  transport.Transport
	scanner    headerScanner
	owner      ConnOwner
	blankBytes int // bytes of empty lines skipped since the last request

	// The state of the current exchange.
	isHTTP10            bool
	isPersistent        bool // the client requested a persistent connection
	hasResponded        bool // a final head is queued or sent
	isKeepAlive         bool // the final head allows another request
	isKeepAliveRequired bool // see RequireKeepAlive
	checkpoint          writeCheckpoint
	sentPrefixBytes     uint8 // bytes of statusLinePrefix that ProbePeer has sent for the next head
	isBodyProbed        bool  // ProbePeer has sent a leading zero in this body
}

// writeCheckpoint is the writer's state before a final head was queued. DiscardResponse restores that
// state.
type writeCheckpoint struct {
	isValid         bool
	sentBytes       int64
	sentPrefixBytes uint8
}

// ConnOwner is the task that serves a ServerConn.
type ConnOwner interface {
	// IsShuttingDown reports whether the next response should be the connection's last.
	IsShuttingDown() bool
	// PrepareClose is called when the connection will close as soon as the queued output is sent.
	PrepareClose()
}

// Init resets c for the client at the other end of t. It runs for most requests, so it sets the
// fields in place, which is cheaper than copying a literal.
func (c *ServerConn) Init(t transport.Transport, headLimit int, owner ConnOwner) {
	*c = ServerConn{}
	c.bodyReader.init(t, headLimit)
	c.bodyWriter.init(t)
	c.transport, c.owner = t, owner
	c.scanner.limit, c.scanner.isRequestHead = headLimit, true
}

// IsIdle reports whether no byte of the next request is buffered.
func (c *ServerConn) IsIdle() bool { return len(c.in.Unread()) == 0 }

// PollRequest returns nil if the next request has begun, transport.ErrWouldBlock if it has not, and
// io.EOF if the client has closed.
func (c *ServerConn) PollRequest() error {
	for {
		for _, b := range c.in.Unread() {
			if b != '\r' && b != '\n' || c.blankBytes == maxBlankBytes {
				return nil
			}
			c.in.Consume(1)
			c.blankBytes++
		}
		if err := c.in.Fill(transport.SmallBufferSize); err != nil {
			return err
		}
	}
}

// ReadRequest reads the head that PollRequest found. req stays valid until Finish. After a
// *message.Error, the caller can still send a response with WriteHead.
func (c *ServerConn) ReadRequest(req *message.Request) error {
	c.sentOffset, c.blankBytes = c.out.SentBytes(), 0
	c.decoder.scanner.limit = c.scanner.limit // Import may have raised it for the previous request
	c.isHTTP10, c.isPersistent, c.hasResponded, c.isKeepAlive, c.isKeepAliveRequired = false, false, false, false, false
	for {
		size, err := c.scanner.parse(c.in.Unread(), func(b []byte) (size int, err error) {
			size, c.isPersistent, err = parseRequest(b, req)
			return size, err
		})
		if err != errIncomplete {
			c.in.Consume(size)
			c.in.Pin()
			c.isHTTP10 = req.Version == message.HTTP10
			c.beginBody(selectFraming(req.Length, framingChunked), req.Length)
			return err
		}
		req.Reset() // Fill may move the bytes that req points to
		if err := c.in.Fill(transport.SmallBufferSize); err == io.EOF {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
	}
}

// WriteHead implements message.Client.
func (c *ServerConn) WriteHead(resp *message.Response) {
	if resp.IsInterim() && c.isHTTP10 {
		return // RFC 9110 §15.2
	}
	c.hasResponded = !resp.IsInterim()
	c.checkpoint = writeCheckpoint{len(c.out.Unsent()) == 0 && resp.Upgrade == nil, c.out.SentBytes(), c.sentPrefixBytes}
	b := appendResponse(append(c.out.Begin(), statusLinePrefix[c.sentPrefixBytes:]...), resp)
	c.sentPrefixBytes = 0
	switch {
	case resp.IsInterim():
	case resp.Upgrade != nil:
		b = appendUpgrade(b, resp.Upgrade)
		c.beginBody(framingUntilClose, message.UnknownLength)
		c.bodyWriter.framing = framingUntilClose
		// A TCP reset tells the peer that a tunnel was aborted. A WebSocket needs no reset, because a
		// missing Close frame already shows the abort.
		c.transport.ResetOnClose(!resp.IsWebSocket())
	default:
		b = c.appendFramingFields(b, resp)
	}
	c.out.Commit(append(b, "\r\n"...))
}

// appendFramingFields selects the framing of a final response and whether the connection stays open,
// and appends the corresponding fields.
func (c *ServerConn) appendFramingFields(b []byte, resp *message.Response) []byte {
	c.isKeepAlive = c.mayKeepAlive(resp)
	switch {
	case resp.Length != message.UnknownLength:
		c.bodyWriter.framing = framingLength
	case c.isHTTP10:
		// Only a TCP reset can signal a truncated body to an HTTP/1.0 client. ResetOnClose is set now,
		// so that the kernel also sends the reset if the process crashes.
		c.transport.ResetOnClose(true)
		c.bodyWriter.framing, c.isKeepAlive = framingUntilClose, false
	default:
		c.bodyWriter.framing = framingChunked
		b = append(b, chunkedField...)
	}
	if !c.isKeepAlive {
		return append(b, "Connection: close\r\n"...)
	}
	if c.isHTTP10 {
		return append(b, "Connection: keep-alive\r\n"...)
	}
	return b
}

// RequireKeepAlive keeps the connection open after the next response, because the client must send its
// next request on the same connection. The caller must read the rest of the request, regardless of the
// status.
func (c *ServerConn) RequireKeepAlive() { c.isKeepAliveRequired = true }

func (c *ServerConn) mayKeepAlive(resp *message.Response) bool {
	if c.isKeepAliveRequired {
		return c.isPersistent
	}
	if c.bodyReader.framing != framingDone {
		// The rest of a rejected upload is never read.
		return c.isPersistent && resp.Status < 300 && !c.owner.IsShuttingDown()
	}
	// Closing would lose a pipelined request that has already arrived.
	return c.isPersistent && (!c.owner.IsShuttingDown() || c.hasPipelinedRequest())
}

// hasPipelinedRequest reports whether the client appears to have sent bytes of another request.
func (c *ServerConn) hasPipelinedRequest() bool {
	return len(c.in.Unread()) > len("\r\n") || c.transport.IsReadable() && c.transport.PeerState() == transport.PeerOpen
}

// End implements message.Sink.
func (c *ServerConn) End(trailers message.Fields) {
	c.bodyWriter.End(trailers)
	if !c.isKeepAlive && c.bodyReader.framing == framingDone {
		c.owner.PrepareClose()
	}
}

// DiscardResponse implements message.Client.
func (c *ServerConn) DiscardResponse() bool {
	if !c.canDiscardResponse() {
		return false
	}
	c.out.Release()
	c.transport.ResetOnClose(false)
	c.hasResponded, c.sentPrefixBytes, c.bodyWriter.framing = false, c.checkpoint.sentPrefixBytes, framingDone
	c.isZeroPrefixSent, c.isBodyProbed = false, false
	return true
}

func (c *ServerConn) canDiscardResponse() bool {
	return c.checkpoint.isValid && c.checkpoint.sentBytes == c.out.SentBytes()
}

// PeerState implements message.Client.
func (c *ServerConn) PeerState() transport.PeerState { return c.transport.PeerState() }

// ProbePeer implements message.Client. In TCP, a closed client and a half-closed client look the same
// until the gateway writes. Only a closed client responds to a write with a reset.
//
// ProbePeer therefore sends one byte of the response early. It uses a byte that is valid in any
// response: the next byte of statusLinePrefix, or a leading zero of the next chunk size.
func (c *ServerConn) ProbePeer() {
	switch {
	case !c.hasResponded && int(c.sentPrefixBytes) < len(statusLinePrefix):
		c.out.Commit(append(c.out.Begin(), statusLinePrefix[c.sentPrefixBytes]))
		c.sentPrefixBytes++
	case c.hasResponded && c.bodyWriter.framing == framingChunked && !c.isZeroPrefixSent:
		// If the connection ends with a FIN after the zero, some parsers treat the zero as the last
		// chunk. ResetOnClose is set now, so that the kernel also sends a reset if the process
		// crashes.
		c.transport.ResetOnClose(true)
		c.out.Commit(append(c.out.Begin(), '0'))
		c.isZeroPrefixSent, c.isBodyProbed = true, true
	default:
		return
	}
	_ = c.out.Flush() // PeerState reports a failure
}

// finishProbedBody ends a body in which ProbePeer has sent a zero, and reports whether that body is
// complete.
func (c *ServerConn) finishProbedBody() bool {
	c.isBodyProbed = false
	if c.isFullySent() {
		c.transport.ResetOnClose(false)
		return true
	}
	if c.isZeroPrefixSent { // "01" cannot be read as the last chunk, even if a proxy turns the reset into a FIN
		c.out.Commit(append(c.out.Begin(), "1\r\n"...))
		_ = c.out.Flush() // the reset follows in any case
	}
	return false
}

// CloseAction is what the owner must do with a connection after an exchange.
type CloseAction uint8

const (
	// KeepOpen means that another request may be read.
	KeepOpen CloseAction = iota
	// Close means that the connection can be closed immediately without losing data.
	Close
	// Linger means that the client may still be sending. Closing with unread input causes a reset,
	// which can discard the response (RFC 9112 §9.6).
	Linger
	// Abort means that the connection must be reset, because a FIN would make a truncated body look
	// complete.
	Abort
)

// ReleaseRequestHead releases the buffers of the request head and trailers before the exchange ends.
func (c *ServerConn) ReleaseRequestHead() {
	c.in.Trim()
	c.decoder.clearTrailers()
}

// Finish ends the exchange and releases the buffer of the request head.
func (c *ServerConn) Finish() CloseAction {
	c.ReleaseRequestHead()
	isRequestRead := c.bodyReader.framing == framingDone
	switch {
	case c.isBodyProbed && !c.finishProbedBody(), c.bodyWriter.framing == framingUntilClose || c.needsCloseWrite:
		return Abort
	case c.isKeepAlive && isRequestRead && c.isFullySent():
		return KeepOpen
	case !c.isPersistent && isRequestRead && c.IsIdle():
		return Close
	default:
		return Linger
	}
}

// http2PrefaceLine is the first line of the HTTP/2 client preface (RFC 9113 §3.4).
const http2PrefaceLine = "PRI * HTTP/2.0\r\n"

var errNotHTTP2 = errors.New("not HTTP/2")

// DetectHTTP2 reads until it can determine whether the client uses HTTP/2. For an HTTP/2 client, it
// returns the buffered input, and the caller then owns the connection.
func (c *ServerConn) DetectHTTP2() (in transport.Reader, err error) {
	for err == nil {
		unread := c.in.Unread()
		n := min(len(unread), len(http2PrefaceLine))
		if string(unread[:n]) != http2PrefaceLine[:n] {
			return in, errNotHTTP2
		}
		if n == len(http2PrefaceLine) {
			in, c.in = c.in, transport.NewReader(c.transport)
			return in, nil
		}
		err = c.in.Fill(transport.SmallBufferSize)
	}
	return in, err
}

// Release frees the buffers of a connection that is being closed.
func (c *ServerConn) Release() {
	c.in.Release()
	c.out.Release()
}
