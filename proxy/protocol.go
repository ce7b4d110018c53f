package proxy

import (
	"errors"

	"github.com/ebbgate/ebbgate/proxy/http1"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
)

// This file defines the properties of client protocols on which an exchange depends.

// hasStatusCodes reports whether the client can be sent an error response.
func hasStatusCodes(v message.Version) bool { return v != message.TCP }

// hasStreamFraming reports whether each exchange is a stream with its own end
// marker, trailers and reset, independent of the connection. gRPC requires that.
func hasStreamFraming(v message.Version) bool { return v == message.HTTP2 }

// canProbeHalfClose reports whether a client's FIN is ambiguous and a probe can
// resolve it. HTTP/2 has no half-closed connections, and plain TCP has no byte
// that the gateway could send as a probe.
func canProbeHalfClose(v message.Version) bool { return v != message.HTTP2 && v != message.TCP }

// enableChunkingForTrailers removes the response's Content-Length if trailers may follow
// and the client accepts them. HTTP/1.1 allows trailers only in a chunked body.
func enableChunkingForTrailers(req *message.Request, resp *message.Response) {
	if resp.MayHaveTrailers && req.AcceptsTrailers && req.Version == message.HTTP11 {
		resp.Fields.Remove(1 << message.ContentLength)
		resp.Length = message.UnknownLength
	}
}

// requireKeepAlive keeps the client connection open after the current response,
// if its protocol could close it.
func requireKeepAlive(client message.Client) {
	if conn, ok := client.(*http1.ServerConn); ok {
		conn.RequireKeepAlive()
	}
}

// releaseRequestHead frees the buffer that holds the client's request head.
func releaseRequestHead(client message.Client) {
	switch client := client.(type) {
	case *http1.ServerConn:
		client.ReleaseRequestHead()
	case http2.ServerStream:
		client.ReleaseRequestHead()
	}
}

// relayStreamReset resets the client's stream with the upstream's error code if err is a stream reset,
// and reports whether it did. gRPC maps each code to a status, and only the client can determine
// whether CANCEL means that its deadline has passed ("gRPC over HTTP2", section "Errors").
func relayStreamReset(client message.Client, err error) bool {
	reset, isReset := errors.AsType[http2.ResetError](err)
	stream, isStream := client.(http2.ServerStream)
	return isReset && isStream && stream.RelayReset(reset)
}
