package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"
)

// http1Client writes prebuilt HTTP/1.1 requests, and parses only what it checks of a response. That
// takes far less CPU than net/http.
type http1Client struct {
	workload *workload
	addr     string
	requests [][]byte
	sessions sessionCache

	conn   net.Conn
	reader *bufio.Reader
}

func newHTTP1Dialer(s *server, w workload) dialer {
	requests := w.buildRequests()
	return func(ctx context.Context) ([]client, error) {
		c := &http1Client{workload: &w, addr: s.addr, requests: requests, reader: bufio.NewReaderSize(nil, w.getReadSize())}
		if w.reconnects() {
			return []client{{func() error { return c.sendRequestOnNewConn(ctx) }, func() error { return nil }}}, nil
		}
		if err := c.connect(ctx); err != nil {
			return nil, err
		}
		if w.ClientSpeed > 0 {
			// A fixed buffer keeps the kernel from receiving the whole response for the client.
			return []client{{c.sendPacedRequest, c.conn.Close}}, c.conn.(rawConn).Conn.(*net.TCPConn).SetReadBuffer(128 * kib)
		}
		return []client{{c.sendRequest, c.conn.Close}}, nil
	}
}

func (w workload) buildRequests() (requests [][]byte) {
	for _, target := range w.Targets() {
		lines := append([]string{w.Method + " " + target.Path + " HTTP/1.1", "Host: " + target.Host}, w.Headers...)
		if w.RequestSize > 0 {
			lines = append(lines, fmt.Sprint("Content-Length: ", w.RequestSize))
		}
		requests = append(requests, []byte(strings.Join(append(lines, "", w.buildBody()), "\r\n")))
	}
	return requests
}

// getReadSize returns the size of a client's read buffer.
func (w workload) getReadSize() int { return min(w.ResponseSize+2*kib, 64*kib) }

func (c *http1Client) sendRequestOnNewConn(ctx context.Context) error {
	if err := c.connect(ctx); err != nil {
		return err
	}
	defer c.conn.Close()
	return c.sendRequest()
}

// sendPacedRequest sends the first request at full speed, because connectAll opens connections one by one.
func (c *http1Client) sendPacedRequest() error {
	err := c.sendRequest()
	if _, isPaced := c.conn.(*pacedConn); !isPaced {
		c.conn = newPacedConn(c.conn, c.workload.ClientSpeed)
		c.reader.Reset(c.conn)
	}
	return err
}

func (c *http1Client) connect(ctx context.Context) error {
	raw, err := dialRaw(ctx, c.addr)
	if err != nil {
		return err
	}
	c.conn = raw
	if c.workload.TLS {
		if c.conn, err = startTLS(raw, c.sessions.newConfig(c.workload)); err != nil {
			return err
		}
	}
	raw.io.defersWrites = len(c.requests[0]) < maxDeferredWrite && !c.workload.reconnects()
	c.reader.Reset(c.conn)
	return nil
}

// startTLS performs a client's handshake. It closes conn after an error.
func startTLS(conn net.Conn, config *tls.Config) (*tls.Conn, error) {
	secured := tls.Client(conn, config)
	err := conn.SetDeadline(time.Now().Add(defaultTimeout))
	if err == nil {
		err = secured.Handshake()
	}
	if err != nil {
		conn.Close()
	}
	return secured, err
}

func (c *http1Client) sendRequest() error {
	if err := c.conn.SetDeadline(time.Now().Add(defaultTimeout)); err != nil {
		return err
	}
	if _, err := c.conn.Write(c.requests[rand.IntN(len(c.requests))]); err != nil {
		return err
	}
	r, err := readResponse(c.reader)
	if err != nil {
		return err
	}
	return c.workload.checkResponse(r)
}

// readResponse reads an HTTP/1.1 response, and discards its body.
func readResponse(reader *bufio.Reader) (r response, err error) {
	statusLine, err := reader.ReadSlice('\n')
	if err != nil {
		return r, err
	}
	_, status, _ := bytes.Cut(statusLine, []byte(" "))
	if r.status, err = strconv.Atoi(string(status[:min(3, len(status))])); err != nil {
		return r, fmt.Errorf("invalid status line %q", statusLine)
	}
	isChunked := false
	err = readFields(reader, func(name, value []byte) {
		switch {
		case equalsFold(name, "content-length"):
			r.bodySize, _ = strconv.Atoi(string(value)) // an invalid value fails the check of the size
		case equalsFold(name, "transfer-encoding"):
			isChunked = true
		case equalsFold(name, "content-encoding"):
			r.isCompressed = true
		case equalsFold(name, "connection"):
			r.closesConn = equalsFold(value, "close")
		}
	})
	if err != nil {
		return r, err
	}
	if !isChunked {
		_, err = reader.Discard(r.bodySize)
		return r, err
	}
	bodySize, err := io.Copy(io.Discard, httputil.NewChunkedReader(reader))
	if r.bodySize = int(bodySize); err != nil {
		return r, err
	}
	return r, readFields(reader, func(_, _ []byte) {})
}

// readFields calls handleField for each line up to an empty one. The arguments are valid only during that call.
func readFields(reader *bufio.Reader, handleField func(name, value []byte)) error {
	for {
		line, err := reader.ReadSlice('\n')
		if err != nil || len(line) <= len("\r\n") {
			return err
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		handleField(name, bytes.TrimSpace(value))
	}
}

func equalsFold(text []byte, expected string) bool {
	return len(text) == len(expected) && bytes.EqualFold(text, []byte(expected))
}
