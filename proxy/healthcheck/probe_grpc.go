package healthcheck

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/upstream"
)

// grpcPrefixSize is the size of the compression flag and the length that precede each gRPC message.
const grpcPrefixSize = 5

// probeGRPC calls Check of the gRPC health checking protocol.
func probeGRPC(ctx context.Context, client *http.ClientConn, check upstream.Check) error {
	requestBody, err := encodeGRPCRequest(check.Service)
	if err != nil {
		return err
	}
	request, err := newCheckRequest(ctx, check, http.MethodPost, healthpb.Health_Check_FullMethodName, bytes.NewReader(requestBody))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", message.GRPCType)
	request.Header.Set("Te", "trailers")
	response, err := client.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseSize))
	if err != nil {
		return err
	}
	return cmp.Or(checkDrainHeaders(response.Header), checkGRPCStatus(response), checkServingStatus(body))
}

func encodeGRPCRequest(service string) ([]byte, error) {
	b, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, grpcPrefixSize), &healthpb.HealthCheckRequest{Service: service})
	if err != nil {
		return nil, err
	}
	binary.BigEndian.PutUint32(b[1:], uint32(len(b)-grpcPrefixSize))
	return b, nil
}

// checkGRPCStatus returns an error unless grpc-status is 0. The response body must have been read.
func checkGRPCStatus(response *http.Response) error {
	fields := response.Trailer
	if len(fields) == 0 {
		fields = response.Header // a trailers-only response
	}
	text, _ := url.PathUnescape(fields.Get("Grpc-Message")) // a malformed message is omitted
	switch code := fields.Get("Grpc-Status"); code {
	case "0":
		return nil
	case "":
		return fmt.Errorf("status %d without grpc-status; the upstream may not be a gRPC server", response.StatusCode)
	default:
		return fmt.Errorf("failed with grpc-status %.8q: %.200q", code, text)
	}
}

// checkServingStatus returns an error unless body is one uncompressed HealthCheckResponse with the status SERVING.
func checkServingStatus(body []byte) error {
	var health healthpb.HealthCheckResponse
	isOneMessage := len(body) >= grpcPrefixSize && body[0] == 0 && int(binary.BigEndian.Uint32(body[1:])) == len(body)-grpcPrefixSize
	if !isOneMessage || proto.Unmarshal(body[grpcPrefixSize:], &health) != nil {
		return errors.New("the response body is not a HealthCheckResponse")
	}
	switch status := health.GetStatus(); status {
	case healthpb.HealthCheckResponse_SERVING:
		return nil
	case healthpb.HealthCheckResponse_NOT_SERVING:
		return upstream.ShutdownSignalError("health status is " + status.String())
	default:
		return fmt.Errorf("health status is %v, expected SERVING", status)
	}
}
