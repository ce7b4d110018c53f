package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// grpcWindow is a fixed flow-control window. grpc-go would otherwise send a ping after almost every
// message to size the window.
const grpcWindow = mib

// newGRPCDialer returns a dialer of connections that each have one stream. Its clients use grpc-go,
// because the reload suite measures what happens to a real client.
func newGRPCDialer(s *server) dialer {
	return func(ctx context.Context) ([]client, error) {
		conn, err := grpc.NewClient("passthrough:///"+s.addr, grpc.WithNoProxy(),
			grpc.WithTransportCredentials(credentials.NewTLS(newClientTLSConfig())),
			grpc.WithStaticStreamWindowSize(grpcWindow), grpc.WithStaticConnWindowSize(grpcWindow))
		if err != nil {
			return nil, err
		}
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, grpcStreamPath)
		return []client{{func() error { return exchangeGRPC(stream) }, conn.Close}}, err
	}
}

func exchangeGRPC(stream grpc.ClientStream) error {
	// After io.EOF, RecvMsg returns the reason why the stream ended.
	if err := stream.SendMsg(wrapperspb.Bytes(echoPayload)); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var echo wrapperspb.BytesValue
	if err := stream.RecvMsg(&echo); err != nil || bytes.Equal(echo.Value, echoPayload) {
		return err
	}
	return fmt.Errorf("the echo was %q", echo.Value)
}
