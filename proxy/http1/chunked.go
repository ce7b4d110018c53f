package http1

import (
	"io"
	"strconv"

	"github.com/ebbgate/ebbgate/proxy/message"
)

const (
	chunkedField = "Transfer-Encoding: chunked\r\n"
	// maxChunkLineLength is the maximum length of a chunk size line, including its extensions.
	maxChunkLineLength = 4096
)

// chunkState is the part of a chunked body that is expected next. Its values are part of the handover
// format.
type chunkState uint8

const (
	stateChunkSize chunkState = iota
	stateChunkData
	stateChunkEnd
	stateTrailers
)

// chunkDecoder decodes a chunked body (RFC 9112 §7.1). It accepts only CRLF as a line ending, because
// parsers disagree on other endings.
type chunkDecoder struct {
	state          chunkState
	remainingBytes int64 // the unread length of the current chunk
	scanner        headerScanner
	trailers       message.Fields
}

// decode returns the next body data in b, and the number of bytes consumed. consumed is also valid
// when err is errIncomplete. err is io.EOF after the trailers.
func (d *chunkDecoder) decode(b []byte) (data []byte, consumed int, err error) {
	for err == nil && data == nil {
		var n int
		switch rest := b[consumed:]; {
		case len(rest) == 0:
			err = errIncomplete
		case d.state == stateChunkSize:
			n, err = d.readSize(rest)
		case d.state == stateChunkData:
			n = int(min(d.remainingBytes, int64(len(rest))))
			data = rest[:n]
			if d.remainingBytes -= int64(n); d.remainingBytes == 0 {
				d.state = stateChunkEnd
			}
		case d.state == stateChunkEnd:
			n, err = d.readEnd(rest)
		default:
			n, err = d.scanner.parse(rest, d.readTrailers)
		}
		consumed += n
	}
	return data, consumed, err
}

func (d *chunkDecoder) readSize(b []byte) (int, error) {
	b = b[:min(len(b), maxChunkLineLength)]
	parser := sectionParser{rest: b, endings: crlf}
	line, err := parser.readLine()
	if err == errIncomplete && len(b) < maxChunkLineLength {
		return 0, err
	}
	number := line[:message.ScanToken(line)]
	extensions := message.TrimSpace(line[len(number):])
	size, err := strconv.ParseUint(string(number), 16, 63)
	if err != nil || len(extensions) > 0 && extensions[0] != ';' {
		return 0, errMalformedChunkSize
	}
	if d.state, d.remainingBytes = stateChunkData, int64(size); size == 0 {
		d.state = stateTrailers
	}
	return len(b) - len(parser.rest), nil
}

func (d *chunkDecoder) readEnd(b []byte) (int, error) {
	switch {
	case string(b) == "\r":
		return 0, errIncomplete
	case len(b) < 2 || string(b[:2]) != "\r\n":
		return 0, errMissingChunkCRLF
	}
	d.state = stateChunkSize
	return 2, nil
}

func (d *chunkDecoder) readTrailers(b []byte) (int, error) {
	parser := sectionParser{rest: b, endings: crlf}
	if _, err := parser.readFields(&d.trailers); err != nil {
		return 0, err
	}
	d.trailers.Remove(message.ForbiddenTrailers)
	return len(b) - len(parser.rest), io.EOF
}

// clearTrailers removes the trailers. Call it when their buffer is released, so that Export does not
// read a released buffer.
func (d *chunkDecoder) clearTrailers() { d.trailers = d.trailers[:0] }

func appendChunkSize(b []byte, size int) []byte {
	return append(strconv.AppendInt(b, int64(size), 16), "\r\n"...)
}
