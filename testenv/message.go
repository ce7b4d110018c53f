package testenv

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Message is an HTTP/1 request or response as it was received.
type Message struct {
	Head     string // from the start line to the blank line, byte for byte
	Body     string // without chunk framing; empty until it is read
	Trailers string // the lines after the last chunk, each with its CRLF
}

// StartLine returns the head's first line.
func (m *Message) StartLine() string {
	line, _, _ := strings.Cut(m.Head, "\r\n")
	return line
}

// HeaderValues returns the value of each header line with that name. The name is case-insensitive.
func (m *Message) HeaderValues(name string) (values []string) {
	for _, line := range strings.Split(m.Head, "\r\n")[1:] {
		if field, value, ok := strings.Cut(line, ":"); ok && strings.EqualFold(field, name) {
			values = append(values, strings.Trim(value, " \t"))
		}
	}
	return values
}

// Header returns the values of the named header joined with commas, or "" if the header is absent.
func (m *Message) Header(name string) string { return strings.Join(m.HeaderValues(name), ", ") }

// getStartLinePart returns the start line's space-separated part at index, or "" if there is none.
func (m *Message) getStartLinePart(index int) string {
	return append(strings.SplitN(m.StartLine(), " ", 3), "", "")[index]
}

func (m *Message) isChunked() bool {
	return strings.HasSuffix(strings.ToLower(m.Header("Transfer-Encoding")), "chunked")
}

func (m *Message) hasBodyFraming() bool { return m.isChunked() || m.Header("Content-Length") != "" }

// readBody reads a chunked body, or one with a Content-Length. After an error, Body has the part that
// was received.
func (m *Message) readBody(r *bufio.Reader) error {
	var body strings.Builder
	defer func() { m.Body = body.String() }()
	switch {
	case m.isChunked():
		return m.readChunks(r, &body)
	case m.hasBodyFraming():
		length, err := strconv.ParseInt(m.Header("Content-Length"), 10, 64)
		if err == nil {
			_, err = io.CopyN(&body, r, length)
		}
		return err
	}
	return nil
}

func (m *Message) readChunks(r *bufio.Reader, body io.Writer) error {
	for {
		size, err := readChunk(r, body)
		if err != nil {
			return err
		}
		if size == 0 {
			trailers, err := readThroughBlankLine(r)
			m.Trailers = strings.TrimSuffix(trailers, "\r\n")
			return err
		}
	}
}

func readChunk(r *bufio.Reader, data io.Writer) (size int64, err error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return 0, err
	}
	digits, _, _ := strings.Cut(strings.TrimSuffix(line, "\r\n"), ";")
	if size, err = strconv.ParseInt(digits, 16, 64); err != nil || size == 0 {
		return 0, err
	}
	if _, err = io.CopyN(data, r, size); err != nil {
		return 0, err
	}
	if line, err = r.ReadString('\n'); err == nil && line != "\r\n" {
		err = fmt.Errorf("a chunk ends with %.40q, not CRLF", line)
	}
	return size, err
}

// readThroughBlankLine reads lines up to and including a blank one.
func readThroughBlankLine(r *bufio.Reader) (string, error) {
	var lines strings.Builder
	for {
		line, err := r.ReadString('\n')
		lines.WriteString(line)
		if err != nil || line == "\r\n" {
			return lines.String(), err
		}
	}
}
