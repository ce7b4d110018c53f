package http1

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

const testHeadLimit = 32 << 10

// scriptedTransport reads and writes at most readSize bytes at a time. Every second call returns
// ErrWouldBlock.
type scriptedTransport struct {
	input         []byte
	readSize      int
	isBlocked     bool
	output        bytes.Buffer
	isWriteClosed bool
	resetsOnClose bool
}

func (s *scriptedTransport) IsReadable() bool               { return true }
func (s *scriptedTransport) IsShuttingDown() bool           { return false }
func (s *scriptedTransport) PrepareClose()                  {}
func (s *scriptedTransport) Flush() error                   { return nil }
func (s *scriptedTransport) CloseWrite() error              { s.isWriteClosed = true; return nil }
func (s *scriptedTransport) ResetOnClose(reset bool)        { s.resetsOnClose = reset }
func (s *scriptedTransport) PeerState() transport.PeerState { return transport.PeerHalfClosed }

func (s *scriptedTransport) Read(p []byte) (int, error) {
	if s.isBlocked = !s.isBlocked; s.isBlocked {
		return 0, transport.ErrWouldBlock
	}
	if len(s.input) == 0 {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), s.readSize)], s.input)
	s.input = s.input[n:]
	return n, nil
}

func (s *scriptedTransport) Write(first, second []byte) (int, error) {
	if s.isBlocked = !s.isBlocked; s.isBlocked {
		return 0, transport.ErrWouldBlock
	}
	n, _ := s.output.Write(first[:min(len(first), s.readSize)])
	m, _ := s.output.Write(second[:min(len(second), s.readSize-n)])
	return n + m, nil
}

// readSizes are the values of scriptedTransport.readSize with which each test case is run.
var readSizes = []int{1 << 20, 1, 2, 7}

// retryUntilReady repeats call while it returns ErrWouldBlock.
func retryUntilReady(call func() error) error {
	for {
		if err := call(); !errors.Is(err, transport.ErrWouldBlock) {
			return err
		}
	}
}

// copyBody copies a body until its end or the first error.
func copyBody(dst message.Sink, src message.Source) error {
	for {
		var chunk []byte
		err := retryUntilReady(func() (err error) { chunk, err = src.Next(); return err })
		if errors.Is(err, io.EOF) {
			dst.End(src.Trailers())
			return retryUntilReady(dst.Flush)
		} else if err != nil {
			return err
		}
		_ = dst.Write(chunk) // Flush returns the same error
		if err := retryUntilReady(dst.Flush); err != nil {
			return err
		}
	}
}

// forwardRequest returns the bytes that an upstream receives for the first request in input, and the
// remainder of input.
func forwardRequest(input string, readSize int) (forwarded, rest string, err error) {
	client, upstream := &scriptedTransport{input: []byte(input), readSize: readSize}, &scriptedTransport{readSize: readSize}
	in, out := ServerConn{}, NewClientConn(upstream, testHeadLimit)
	in.Init(client, testHeadLimit, client)
	var req message.Request
	if err := retryUntilReady(in.PollRequest); err != nil {
		return "", "", err
	}
	if err := retryUntilReady(func() error { return in.ReadRequest(&req) }); err != nil {
		return "", "", err
	}
	out.WriteHead(&req)
	err = copyBody(&out, &in)
	return upstream.output.String(), string(in.in.Unread()) + string(client.input), err
}

// forwardResponse returns the bytes that the client receives for the response in input, and whether
// the upstream connection is reusable.
func forwardResponse(request, input string, readSize int) (forwarded string, isReusable bool, err error) {
	client, upstream := &scriptedTransport{input: []byte(request), readSize: 1 << 20}, &scriptedTransport{input: []byte(input), readSize: readSize}
	in, out := ServerConn{}, NewClientConn(upstream, testHeadLimit)
	in.Init(client, testHeadLimit, client)
	var req message.Request
	if err := retryUntilReady(func() error { return in.ReadRequest(&req) }); err != nil {
		panic(err)
	}
	out.WriteHead(&req)
	if err := copyBody(&out, &in); err != nil {
		panic(err)
	}
	for resp := (message.Response{Status: 100}); resp.IsInterim(); in.WriteHead(&resp) {
		if err := retryUntilReady(func() error { return out.ReadHead(&resp) }); err != nil {
			return "", false, err
		}
	}
	err = copyBody(&in, &out)
	isReusable, _ = out.Finish()
	return client.output.String(), isReusable, err
}

// expandCRLF turns each "|" into a CRLF.
func expandCRLF(text string) string { return strings.ReplaceAll(text, "|", "\r\n") }

// mergeChunks joins the chunks of a chunked message into one, because the chunk boundaries depend on
// the read size.
func mergeChunks(text string) string {
	head, rest, isChunked := strings.Cut(text, chunkedField)
	if !isChunked {
		return text
	}
	end := strings.Index("\r\n"+rest, "\r\n\r\n") + 2
	head, rest = head+chunkedField+rest[:end], rest[end:]
	var body string
	for {
		var size int
		line, after, _ := strings.Cut(rest, "\r\n")
		if _, err := fmt.Sscanf(line, "%x", &size); err != nil || size == 0 {
			break
		}
		body, rest = body+after[:size], after[size+2:]
	}
	if body == "" {
		return head + rest
	}
	return fmt.Sprintf("%s%x\r\n%s\r\n%s", head, len(body), body, rest)
}
