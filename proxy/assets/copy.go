package assets

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// Copy is a retained response that has been opened for reading. After BuildResponse, the Copy is the
// [message.Source] of the body.
type Copy struct {
	fields []storedField
	body   *io.SectionReader
	file   *os.File // nil if the copy is in memory
	waiter Waiter

	remainingBytes int64
	buffer         []byte
}

// BuildResponse returns the head of the response to req. It applies the conditional headers and the
// Range header of req.
func (c *Copy) BuildResponse(req *Request) message.Response {
	status, contentRange, length := c.evaluateRequest(req)
	resp := message.Response{Status: status, Reason: message.GetReasonPhrase(status)}
	hasContent := status == http.StatusOK || status == http.StatusPartialContent
	for _, f := range c.fields {
		name := []byte(f.Name)
		if hasContent || status == http.StatusNotModified && !hasPrefixFold(name, "Content-") {
			resp.Fields.Append(name, f.Value, message.KindOf(name))
		}
	}
	if resp.Fields.Find(message.ContentEncoding) != nil && resp.Fields.FindByName("Vary") == nil {
		resp.Fields.Append([]byte("Vary"), []byte("Accept-Encoding"), message.Other)
	}
	if hasContent {
		resp.Fields.Append([]byte("Accept-Ranges"), []byte("bytes"), message.Other)
	}
	if contentRange != "" {
		resp.Fields.Add(message.ContentRange, []byte(contentRange))
	}
	if status != http.StatusNotModified {
		resp.Fields.Add(message.ContentLength, strconv.AppendInt(nil, length, 10))
	}
	if !req.IsHead {
		resp.Length, c.remainingBytes = length, length
	}
	return resp
}

// evaluateRequest applies RFC 9110 §13.2.2 and §14 through net/http, and seeks to the first byte to send.
func (c *Copy) evaluateRequest(req *Request) (status int, contentRange string, length int64) {
	// A HEAD request makes ServeContent seek without reading, and a nil Content-Type prevents sniffing.
	request, response := &http.Request{Method: http.MethodHead, Header: extractConditions(req)}, headRecorder{header: http.Header{"Content-Type": nil}}
	for _, f := range c.fields {
		response.header.Add(f.Name, string(f.Value))
	}
	modifiedAt, _ := http.ParseTime(response.header.Get("Last-Modified")) // the zero time disables the date conditions
	http.ServeContent(&response, request, "", modifiedAt, c.body)

	status, contentRange = response.status, response.header.Get("Content-Range")
	switch status {
	case http.StatusOK:
		length = c.body.Size()
	case http.StatusPartialContent:
		if length, _ = strconv.ParseInt(response.header.Get("Content-Length"), 10, 64); length == 0 { // bytes=-0
			status, contentRange = http.StatusRequestedRangeNotSatisfiable, fmt.Sprintf("bytes */%d", c.body.Size())
		}
	}
	return status, contentRange, length
}

// extractConditions returns the conditional headers of req. It includes Range only for a GET that
// requests a single byte range. A server may ignore any other Range (RFC 9110 §14.2).
func extractConditions(req *Request) http.Header {
	header := http.Header{}
	for _, f := range req.Fields {
		isSingleRange := equalsAny(f.Name, "Range") && !req.IsHead && bytes.HasPrefix(f.Value, []byte("bytes=")) && !bytes.ContainsRune(f.Value, ',')
		if name, value := string(f.Name), string(f.Value); isSingleRange || hasPrefixFold(f.Name, "If-") {
			if previous := header.Get(name); previous != "" && !isSingleRange { // net/http reads only the first line
				value = previous + ", " + value
			}
			header.Set(name, value)
		}
	}
	return header
}

// headRecorder is an [http.ResponseWriter] that discards the body.
type headRecorder struct {
	header http.Header
	status int
}

func (r *headRecorder) Header() http.Header         { return r.header }
func (r *headRecorder) WriteHeader(status int)      { r.status = status }
func (r *headRecorder) Write(p []byte) (int, error) { return len(p), nil }

// Next implements [message.Source].
func (c *Copy) Next() ([]byte, error) {
	if c.remainingBytes == 0 {
		return nil, io.EOF
	}
	if c.buffer == nil {
		c.buffer = make([]byte, min(c.remainingBytes, transport.LargeBufferSize))
	}
	chunk := c.buffer[:min(c.remainingBytes, int64(len(c.buffer)))]
	if err := c.readChunk(chunk); err != nil {
		return nil, fmt.Errorf("cannot read the retained copy of the asset: %w", err)
	}
	c.remainingBytes -= int64(len(chunk))
	return chunk, nil
}

func (c *Copy) readChunk(chunk []byte) (err error) {
	readBody := func() { _, err = io.ReadFull(c.body, chunk) }
	if c.file == nil {
		readBody()
	} else {
		c.waiter.RunBlocking(readBody)
	}
	return err
}

// Trailers implements [message.Source]. A copy has none.
func (c *Copy) Trailers() message.Fields { return nil }

// Close releases the copy's file. It does not block, and needs no task.
func (c *Copy) Close() {
	if c.file != nil {
		go c.file.Close() // closing a deleted file frees its blocks, which may wait for the disk
	}
}
