package interop

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestGRPCUpstream_DisconnectInsideMessageGivesUnavailable(t *testing.T) {
	t.Parallel()
	const messageLength = 1 << 20
	listener, err := net.Listen("tcp", testenv.ReserveAddr(t))
	expect.NoError(t, err)
	server := &http.Server{Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		emptyMessage := make([]byte, 5)
		prefix := binary.BigEndian.AppendUint32([]byte{0}, messageLength)
		fmt.Fprintf(w, "%s%s%s", emptyMessage, prefix, make([]byte, messageLength/2))
		w.(http.Flusher).Flush()
		server.Close()
	})
	go func() { _ = server.Serve(listener) }() // Serve returns when the server is closed
	t.Cleanup(func() { server.Close() })

	gateway := modeH2C.startGateway(t, testenv.FormatAppPool("h2c://"+listener.Addr().String()))
	stream, err := testpb.NewTestServiceClient(gateway.dialGRPC(t, gateway.Addr)).StreamingOutputCall(t.Context(), &testpb.StreamingOutputCallRequest{})
	expect.NoError(t, err)
	_, err = stream.Recv()
	expect.NoError(t, err)
	_, err = stream.Recv()
	expect.Equal(t, fmt.Sprintf("the code of %q", err), status.Code(err), codes.Unavailable)
}

func TestCanary_CountsDeadlineExceededUnlessClientTimeoutIsShort(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		grpcTimeout time.Duration // zero for none
		expected    drain.Verdict
	}{
		"short client timeout": {900 * time.Millisecond, drain.Passed},
		"long client timeout":  {time.Minute, drain.Worse},
		"no client timeout":    {0, drain.Worse},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, config := modeH2C.startGRPCPool(t)
			canary := startGRPCServer(t, testenv.ReserveAddr(t), grpc.UnaryInterceptor(func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
				return nil, status.Error(codes.DeadlineExceeded, "injected error")
			}))
			gateway := modeH2C.startGateway(t, config)
			client := testpb.NewTestServiceClient(gateway.dialGRPC(t, gateway.Addr))
			deploy := gateway.StartCommand("deploy", "app", "h2c://"+canary.addr, "--canary=50", "--bake=2s", "--json")
			testenv.WaitUntil(t, "the deploy to end", func() bool {
				ctx := t.Context()
				if c.grpcTimeout > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, c.grpcTimeout)
					defer cancel()
				}
				_, _ = client.EmptyCall(ctx, &testpb.Empty{}) // the calls that reach the canary fail
				return deploy.HasExited()
			})
			expect.Equal(t, "the verdict", expect.DecodeJSON[drain.DeployProgress](t, deploy.Stdout()).Canary.Verdict, c.expected)
		})
	}
}
