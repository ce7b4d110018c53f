package main

import (
	"bytes"
	"encoding/binary"
	"io"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// grpcPrefixSize covers a message's compression flag and its length.
const grpcPrefixSize = 5

var (
	grpcResponseFields = []hpack.HeaderField{{Name: ":status", Value: "200"}, {Name: "content-type", Value: "application/grpc"}}
	grpcTrailers       = []hpack.HeaderField{{Name: "grpc-status", Value: "0"}}
)

// buildGRPCMessage returns a message of size bytes, including its prefix.
func buildGRPCMessage(size int) []byte {
	prefix := binary.BigEndian.AppendUint32([]byte{0}, uint32(size-grpcPrefixSize))
	return append(prefix, bytes.Repeat([]byte("x"), size-grpcPrefixSize)...)
}

// grpcOrigin serves one h2c connection. It echoes each complete message, and sends trailers when the
// request ends. That serves unary calls and streams alike, so it never decodes request headers.
type grpcOrigin struct {
	*http2Conn
	lastStreamID uint32
}

func serveGRPC(conn rawConn) error {
	o := &grpcOrigin{http2Conn: newHTTP2Conn(conn, "")}
	if _, err := io.CopyN(io.Discard, o.reader, int64(len(http2.ClientPreface))); err != nil {
		return err
	}
	return o.readFrames(o.handleStreamFrame)
}

func (o *grpcOrigin) handleStreamFrame(frame http2.Frame) error {
	id := frame.Header().StreamID
	switch frame := frame.(type) {
	case *http2.HeadersFrame:
		if id > o.lastStreamID {
			o.lastStreamID, o.streams[id] = id, &http2Stream{id: id}
		}
		o.echoMessages(o.streams[id], nil, frame.StreamEnded())
	case *http2.DataFrame:
		o.echoMessages(o.streams[id], frame.Data(), frame.StreamEnded())
	case *http2.RSTStreamFrame:
		delete(o.streams, id)
	}
	return nil
}

// echoMessages accepts a nil stream, because frames can arrive after a reset.
func (o *grpcOrigin) echoMessages(s *http2Stream, data []byte, endsRequest bool) {
	if s == nil {
		return
	}
	if len(s.input) > 0 {
		data = append(s.input, data...)
	}
	size := getCompleteMessageSize(data)
	s.output = append(s.output, data[:size]...)
	s.input = append(s.input[:0], data[size:]...)
	if size == 0 && !endsRequest {
		return
	}
	if !s.hasHeaders {
		s.hasHeaders = true
		o.writeHeaders(s, grpcResponseFields, false)
	}
	if endsRequest {
		s.trailers = grpcTrailers
	}
	o.sendOutput(s)
}

// getCompleteMessageSize returns the size of the first message in data, or zero if it is incomplete.
func getCompleteMessageSize(data []byte) int {
	if len(data) >= grpcPrefixSize {
		if size := grpcPrefixSize + int(binary.BigEndian.Uint32(data[1:])); size <= len(data) {
			return size
		}
	}
	return 0
}
