package interop

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/ebbgate/ebbgate/testenv"
)

const (
	grpcPoolPrefix = "grpc-"
	// grpcWindowSize is a fixed window. grpc-go would otherwise enlarge its windows, and a blocked
	// stream might fit in them.
	grpcWindowSize = 64 << 10
)

// recordService is the gRPC interface of a [recordApp]. The metadata keys id, kind and count describe
// the transfer.
type recordService struct {
	testpb.UnimplementedTestServiceServer
	*recordApp
}

func (f *upgradeFixture) startGRPCUpstream(spec poolSpec) (addr string) {
	return serveGRPC(f.T, testenv.ReserveAddr(f.T), recordService{recordApp: f.recordApp},
		grpc.Creds(newGRPCCredentials(spec.newServerConfig(f.Certificate))), grpc.StaticStreamWindowSize(grpcWindowSize)).addr
}

// beginCall records that a call ran, and returns its transfer.
func (s recordService) beginCall(ctx context.Context) transfer {
	getValue := func(key string) string { return cmp.Or(metadata.ValueFromIncomingContext(ctx, key)...) }
	s.recordRun(getValue("x-request-id"))
	recordCount, _ := strconv.Atoi(getValue("count")) // the client checks the count
	return transfer{ID: getValue("id"), Kind: transferKind(getValue("kind")), RecordCount: recordCount}
}

func (s recordService) UnaryCall(ctx context.Context, request *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	s.beginCall(ctx)
	s.pacer.waitForStep(0)
	return &testpb.SimpleResponse{Payload: request.GetPayload()}, nil
}

func (s recordService) StreamingOutputCall(_ *testpb.StreamingOutputCallRequest, stream testpb.TestService_StreamingOutputCallServer) error {
	t := s.beginCall(stream.Context())
	return s.sendRecords(t.ID, t.RecordCount, t.Kind != kindBlockedDownload, func(records []byte) error {
		return stream.Send(&testpb.StreamingOutputCallResponse{Payload: &testpb.Payload{Body: records}})
	})
}

func (s recordService) StreamingInputCall(stream testpb.TestService_StreamingInputCallServer) error {
	t := s.beginCall(stream.Context())
	if err := receiveRecords(s.recordApp, t, stream.Recv); err != nil {
		return err
	}
	return stream.SendAndClose(&testpb.StreamingInputCallResponse{AggregatedPayloadSize: int32(t.RecordCount)})
}

func (s recordService) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	s.beginCall(stream.Context())
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := stream.Send(&testpb.StreamingOutputCallResponse{Payload: request.GetPayload()}); err != nil {
			return err
		}
	}
}

// receiveRecords verifies the messages of t until the stream ends. If t is blocked, it receives only
// two messages in each phase.
func receiveRecords[M interface{ GetPayload() *testpb.Payload }](app *recordApp, t transfer, receive func() (M, error)) error {
	verifier := app.progress.newVerifier(t.ID)
	for index := 0; ; index++ {
		if t.Kind == kindBlockedDownload || t.Kind == kindBlockedUpload {
			app.pacer.waitForStep(index * stepsPerPhase / 2)
		}
		message, err := receive()
		if errors.Is(err, io.EOF) {
			return verifier.verifyEnd(t.RecordCount)
		}
		if err != nil {
			return err
		}
		if _, err := verifier.Write(message.GetPayload().GetBody()); err != nil {
			return err
		}
	}
}

// poolConn sends each call to the route of one pool.
type poolConn struct {
	*grpc.ClientConn
	pathPrefix string
}

func (c poolConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return c.ClientConn.Invoke(ctx, c.pathPrefix+method, request, response, options...)
}

func (c poolConn) NewStream(ctx context.Context, description *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.ClientConn.NewStream(ctx, description, c.pathPrefix+method, options...)
}

// recordClient makes the calls of [recordService]. Each method runs until the pacer is finished.
type recordClient struct {
	testpb.TestServiceClient
	*recordApp
}

func (c recordClient) runUnaryCalls(ctx context.Context, t transfer) error {
	for index := 0; !c.pacer.isFinished.Load(); index++ {
		records := formatRecords(t.ID, index, echoRecordCount)
		response, err := c.UnaryCall(ctx, &testpb.SimpleRequest{Payload: &testpb.Payload{Body: records}})
		if err != nil {
			return err
		}
		if !bytes.Equal(response.GetPayload().GetBody(), records) {
			return fmt.Errorf("call %d received %.200q", index, response.GetPayload().GetBody())
		}
		c.progress.incrementCount(t.ID)
	}
	return nil
}

func (c recordClient) runServerStream(ctx context.Context, t transfer) error {
	stream, err := c.StreamingOutputCall(ctx, new(testpb.StreamingOutputCallRequest))
	if err != nil {
		return err
	}
	return receiveRecords(c.recordApp, t, stream.Recv)
}

func (c recordClient) runClientStream(ctx context.Context, t transfer) error {
	stream, err := c.StreamingInputCall(ctx)
	if err != nil {
		return err
	}
	sendErr := c.sendRecords(t.ID, t.RecordCount, t.Kind != kindBlockedUpload, func(records []byte) error {
		return stream.Send(&testpb.StreamingInputCallRequest{Payload: &testpb.Payload{Body: records}})
	})
	response, err := stream.CloseAndRecv()
	if err == nil && int(response.GetAggregatedPayloadSize()) != t.RecordCount {
		return fmt.Errorf("the response is %v, expected %d records", response, t.RecordCount)
	}
	return cmp.Or(err, sendErr)
}

func (c recordClient) runBidiStream(ctx context.Context, t transfer) error {
	stream, err := c.FullDuplexCall(ctx)
	if err != nil {
		return err
	}
	go func() {
		// Recv reports any error of the stream.
		_ = c.sendRecords(t.ID, t.RecordCount, true, func(records []byte) error {
			return stream.Send(&testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: records}})
		})
		_ = stream.CloseSend()
	}()
	return receiveRecords(c.recordApp, t, stream.Recv)
}

var grpcCalls = []struct {
	name        string
	kind        transferKind
	recordCount int
	run         func(recordClient, context.Context, transfer) error
}{
	{"unary", kindEcho, echoRecordCount, recordClient.runUnaryCalls},
	{"server-stream", kindDownload, pacedRecordCount, recordClient.runServerStream},
	{"client-stream", kindUpload, pacedRecordCount, recordClient.runClientStream},
	{"bidi-stream", kindDownload, pacedRecordCount, recordClient.runBidiStream},
	{"server-stream", kindBlockedDownload, blockedRecordCount, recordClient.runServerStream},
	{"client-stream", kindBlockedUpload, blockedRecordCount, recordClient.runClientStream},
}

// startGRPCClients makes each of grpcCalls on each connection. Each client starts at a different index
// in the list of pools, so that the clients together cover every combination of call and pool.
func (f *upgradeFixture) startGRPCClients() {
	var calls sync.WaitGroup
	var runningCount atomic.Int64
	f.T.Cleanup(calls.Wait)
	for offset, client := range []clientSpec{{"grpc", 0, 0}, {"grpc", tls.VersionTLS12, 0}, {"grpc", tls.VersionTLS13, roundTripTime}} {
		conn := f.dialGRPC(client)
		for i, call := range grpcCalls {
			pool := http2Pools[(offset+i)%len(http2Pools)]
			t := f.newTransfer(client, pool, call.kind, "", call.recordCount)
			t.ID = path.Join(t.ID, call.name)
			f.progress.setCount(t.ID, 0)
			ctx := metadata.AppendToOutgoingContext(f.T.Context(), "id", t.ID, "kind", string(t.Kind), "count", strconv.Itoa(t.RecordCount))
			runningCount.Add(1)
			calls.Go(func() {
				defer runningCount.Add(-1)
				service := testpb.NewTestServiceClient(poolConn{conn, "/" + grpcPoolPrefix + pool.name})
				if err := call.run(recordClient{service, f.recordApp}, ctx, t); err != nil && ctx.Err() == nil {
					f.T.Errorf("%s: %v", t.ID, err)
				}
			})
		}
	}
	f.finalChecks = append(f.finalChecks, func() {
		testenv.WaitUntil(f.T, "the gRPC calls to end", func() bool { return runningCount.Load() == 0 })
	})
}

func (f *upgradeFixture) dialGRPC(client clientSpec) *grpc.ClientConn {
	var config *tls.Config
	if client.tlsVersion != 0 {
		config = f.CA.NewClientConfig("app")
		config.MaxVersion = client.tlsVersion
	}
	f.startRelay(client)
	return dialGRPC(f.T, f.relays[client].Addr, config, grpc.WithStaticStreamWindowSize(grpcWindowSize))
}
