package streams_test

import (
	"testing"
	"time"

	"golang.org/x/net/http2"
)

var grpcRequestHead = formatRequestHead("POST", "/pkg.Service/Method") + "|content-type=application/grpc|authorization=secret|te=trailers"

const (
	grpcForwardedHead = ":method=POST|:scheme=http|:authority=app|:path=/pkg.Service/Method|content-type=application/grpc|authorization(sensitive)=secret|te=trailers"
	grpcResponseHead  = ":status=200|content-type=application/grpc"
)

func beginGRPCCall(t *testing.T, config ...string) (client, upstream *peer) {
	gateway, origin := startWithH2CUpstream(t, config...)
	client = dialHTTP2(t, gateway)
	client.sendHeaders(1, grpcRequestHead, keepOpen)
	upstream = origin.accept()
	upstream.expectFrames("HEADERS 1 " + grpcForwardedHead)
	return client, upstream
}

func TestGRPC_TrailersOnlyResponseStaysOneFrame(t *testing.T) {
	client, upstream := beginGRPCCall(t)
	upstream.sendHeaders(1, grpcResponseHead+"|grpc-status=12", endStream)
	client.expectFrames("HEADERS 1 "+grpcResponseHead+"|grpc-status=12 END", "RST_STREAM 1 NO_ERROR")
}

func TestGRPC_IdleBidirectionalCallDoesNotTimeOut(t *testing.T) {
	client, upstream := beginGRPCCall(t, "limits: {stall_timeout: 100ms}")
	time.Sleep(400 * time.Millisecond) // the call must be idle for longer than stall_timeout
	upstream.sendHeaders(1, grpcResponseHead, keepOpen)
	client.expectFrames("HEADERS 1 " + grpcResponseHead)
	for range 3 {
		client.sendData(1, "ping", keepOpen)
		upstream.expectFrames("DATA 1 ping")
		upstream.sendData(1, "pong", keepOpen)
		client.expectFrames("DATA 1 pong")
	}
	client.sendData(1, "", endStream)
	upstream.expectFrames("DATA 1  END")
	upstream.sendHeaders(1, "grpc-status=0", endStream)
	client.expectFrames("HEADERS 1 grpc-status=0 END")
}

func TestGRPC_CancellationReachesUpstream(t *testing.T) {
	client, upstream := beginGRPCCall(t)
	client.sendData(1, "whole", endStream)
	upstream.expectFrames("DATA 1 whole END")
	client.expectNoError(client.WriteRSTStream(1, http2.ErrCodeCancel))
	upstream.expectFrames("RST_STREAM 1 CANCEL")
}

func TestGRPC_GatewayErrorBecomesStatus(t *testing.T) {
	t.Run("before the response", func(t *testing.T) {
		client, upstream := beginGRPCCall(t)
		upstream.conn.Close()
		client.expectFrames("HEADERS 1 " + grpcResponseHead + "|proxy-status=ebbgate; error=connection_terminated|grpc-status=14|grpc-message=ebbgate:%20connection_terminated END")
	})
	t.Run("in mid-stream", func(t *testing.T) {
		client, upstream := beginGRPCCall(t)
		upstream.sendHeaders(1, grpcResponseHead, keepOpen)
		client.expectFrames("HEADERS 1 " + grpcResponseHead)
		upstream.conn.Close()
		client.expectFrames("HEADERS 1 grpc-status=14|grpc-message=ebbgate:%20http_response_incomplete END")
	})
}

func TestGRPC_UpstreamResetReachesClient(t *testing.T) {
	for _, code := range []http2.ErrCode{http2.ErrCodeCancel, http2.ErrCodeEnhanceYourCalm, http2.ErrCodeNo} {
		t.Run(code.String()+" before the response", func(t *testing.T) {
			client, upstream := beginGRPCCall(t)
			upstream.expectNoError(upstream.WriteRSTStream(1, code))
			client.expectFrames("RST_STREAM 1 " + code.String())
		})
	}
	for code, expected := range map[http2.ErrCode]string{
		http2.ErrCodeCancel: "RST_STREAM 1 CANCEL",
		// REFUSED_STREAM is not relayed, because the client would retry the call.
		http2.ErrCodeRefusedStream: "HEADERS 1 grpc-status=14|grpc-message=ebbgate:%20http_response_incomplete END",
	} {
		t.Run(code.String()+" in mid-stream", func(t *testing.T) {
			client, upstream := beginGRPCCall(t)
			upstream.sendHeaders(1, grpcResponseHead, keepOpen)
			client.expectFrames("HEADERS 1 " + grpcResponseHead)
			upstream.sendData(1, "last", keepOpen)
			upstream.expectNoError(upstream.WriteRSTStream(1, code))
			client.expectFrames("DATA 1 last", expected)
		})
	}
}
