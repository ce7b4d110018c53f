package testenv

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// Client is a scripted connection to the gateway.
type Client struct{ RawConn }

// Response is an HTTP/1 response that a Client received.
type Response struct {
	Message
	Status int
}

// Dial connects to host:port or unix:/path.
func Dial(t testing.TB, addr string) *Client {
	t.Helper()
	network, address := splitNetwork(addr)
	conn, err := net.Dial(network, address)
	failOnError(t, err)
	t.Cleanup(func() { conn.Close() })
	return &Client{RawConn{Conn: conn, t: t, reader: bufio.NewReader(conn)}}
}

func splitNetwork(addr string) (network, address string) {
	if path, ok := strings.CutPrefix(addr, "unix:"); ok {
		return "unix", path
	}
	return "tcp", addr
}

// SendRequest sends a well-formed request for the host "app". Each field is a header line such as
// "Accept: */*". Use Send to control the exact bytes.
func (c *Client) SendRequest(method, target, body string, fields ...string) {
	c.t.Helper()
	c.Send(FormatRequest(method, target, body, fields...))
}

// FormatRequest returns the bytes that SendRequest sends.
func FormatRequest(method, target, body string, fields ...string) string {
	lines := append([]string{method + " " + target + " HTTP/1.1", "Host: app"}, fields...)
	if body != "" || method == http.MethodPost || method == http.MethodPut {
		lines = append(lines, fmt.Sprint("Content-Length: ", len(body)))
	}
	return strings.Join(lines, "\r\n") + "\r\n\r\n" + body
}

// ReadHead reads a response's status line and headers. That is the whole response to a HEAD request.
func (c *Client) ReadHead() *Response {
	c.t.Helper()
	head, err := readThroughBlankLine(c.Reader())
	if err != nil {
		c.t.Fatalf("expected a response; received %.200q: %v", head, err)
	}
	response := &Response{Head: head}
	if response.Status, err = strconv.Atoi(response.getStartLinePart(1)); err != nil || !strings.HasPrefix(head, "HTTP/1.") {
		c.t.Fatalf("expected a response; received %.200q", head)
	}
	return response
}

// ReadBody reads and returns the body of a response from ReadHead.
func (c *Client) ReadBody(response *Response) string {
	c.t.Helper()
	if err := c.readBody(response); err != nil {
		c.t.Fatalf("reading the body of %q, after %.200q: %v", response.Head, response.Body, err)
	}
	return response.Body
}

// ExpectTruncatedBody is ReadBody for a body that must end early, with EOF or a connection reset.
func (c *Client) ExpectTruncatedBody(response *Response) string {
	c.t.Helper()
	if err := c.readBody(response); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		c.t.Fatalf("expected the body of %q to be truncated; received %.200q (error: %v)", response.Head, response.Body, err)
	}
	return response.Body
}

func (c *Client) readBody(r *Response) error {
	switch {
	case r.Status < http.StatusOK, r.Status == http.StatusNoContent, r.Status == http.StatusNotModified:
		return nil
	case r.hasBodyFraming():
		return r.readBody(c.Reader())
	}
	body, err := io.ReadAll(c.Reader())
	r.Body = string(body)
	return err
}

// ReadResponse reads the next response, which may be an interim (1xx) one, with its body.
func (c *Client) ReadResponse() *Response {
	c.t.Helper()
	response := c.ReadHead()
	c.ReadBody(response)
	return response
}

// ExpectStatus is ReadResponse for a response that must have that status.
func (c *Client) ExpectStatus(status int) *Response {
	c.t.Helper()
	response := c.ReadResponse()
	if response.Status != status {
		c.t.Fatalf("expected status %d; received\n%s%.500s", status, response.Head, response.Body)
	}
	return response
}
