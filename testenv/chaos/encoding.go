package main

import (
	"bytes"
	"compress/gzip"
	"io"

	"github.com/klauspost/compress/zstd"
)

// encoding is a value of Content-Encoding. It is empty for an uncompressed response.
type encoding string

const (
	encodingGzip encoding = "gzip"
	encodingZstd encoding = "zstd"
)

// decode returns the content of body. After an error, it returns the part that it could decode. The
// error is [io.ErrUnexpectedEOF] if body is valid but incomplete.
func (e encoding) decode(body []byte) ([]byte, error) {
	switch {
	case e == "" || len(body) == 0:
		return body, nil
	case e == encodingGzip:
		reader, err := gzip.NewReader(bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(reader)
	default:
		reader, err := zstd.NewReader(bytes.NewReader(body), zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
		if err != nil {
			return nil, err
		}
		defer reader.Close()
		return io.ReadAll(reader)
	}
}
