package interop

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const reconnectStreamsConfig = "routes: [{pool: app, reconnect_streams: true}]\npool_defaults: {stream_grace: 0s}\n"

func expectUnavailable(t *testing.T, call string, err error) {
	t.Helper()
	expect.Equal(t, fmt.Sprintf("the code of the %s's error %q", call, err), status.Code(err), codes.Unavailable)
}

// openWatch opens a health watch, and checks its first message.
func openWatch(t *testing.T, conn *grpc.ClientConn, expected healthpb.HealthCheckResponse_ServingStatus) healthpb.Health_WatchClient {
	t.Helper()
	watch, err := healthpb.NewHealthClient(conn).Watch(fixture.NewContext(t), &healthpb.HealthCheckRequest{Service: "shop"})
	expect.NoError(t, err)
	response, err := watch.Recv()
	expect.NoError(t, err)
	expect.Equal(t, "the watched status", response.GetStatus(), expected)
	return watch
}

func TestReconnectStreams_EndsGRPCStreamsAtMessageBoundary(t *testing.T) {
	forEachMode(t, func(t *testing.T, mode transportMode) {
		server, config := mode.startGRPCPool(t)
		gateway := mode.startGateway(t, config+reconnectStreamsConfig)
		conn := gateway.dialGRPC(t, gateway.Addr)
		client := testpb.NewTestServiceClient(conn)
		watch := openWatch(t, conn, healthpb.HealthCheckResponse_SERVICE_UNKNOWN)

		duplex, err := client.FullDuplexCall(fixture.NewContext(t))
		expect.NoError(t, err)
		expect.NoError(t, duplex.Send(&testpb.StreamingOutputCallRequest{ResponseParameters: []*testpb.ResponseParameters{{Size: 1}}}))
		_, err = duplex.Recv()
		expect.NoError(t, err)

		// This response exceeds all flow-control windows, and the client does not read it during the drain.
		const messageSize, messageCount = 100_000, 2000
		parameters := slices.Repeat([]*testpb.ResponseParameters{{Size: messageSize}}, messageCount)
		blocked, err := client.StreamingOutputCall(fixture.NewContext(t), &testpb.StreamingOutputCallRequest{ResponseParameters: parameters})
		expect.NoError(t, err)
		_, err = blocked.Header()
		expect.NoError(t, err)

		fixture.ExpectDrained(t, gateway.StartCommand("drain", "--json", "--force", server.addr), 0, drain.Outcome{Reconnected: 3})
		_, err = watch.Recv()
		expectUnavailable(t, "watch", err)
		_, err = duplex.Recv()
		expectUnavailable(t, "bidirectional call", err)
		for err = nil; err == nil; {
			_, err = blocked.Recv() // an incomplete message gives INTERNAL
		}
		expectUnavailable(t, "blocked call", err)
	})
}

// The first watch has been handed over when the deploy begins.
func TestReconnectStreams_GRPCWatchReopensOnNewRelease(t *testing.T) {
	t.Parallel()
	oldServer, config := modeH2C.startGRPCPool(t)
	oldServer.health.SetServingStatus("shop", healthpb.HealthCheckResponse_NOT_SERVING)
	newServer := startGRPCServer(t, testenv.ReserveAddr(t))
	newServer.health.SetServingStatus("shop", healthpb.HealthCheckResponse_SERVING)
	gateway := modeH2C.startGateway(t, config+reconnectStreamsConfig)
	conn := gateway.dialGRPC(t, gateway.Addr)
	watch := openWatch(t, conn, healthpb.HealthCheckResponse_NOT_SERVING)
	gateway.Upgrade()

	deployed := gateway.MustRun("deploy", "app", "h2c://"+newServer.addr, "--json")
	expect.Equal(t, "the count of reconnected streams", expect.DecodeJSON[drain.DeployProgress](t, deployed.Stdout).Drained.Reconnected, 1)
	_, err := watch.Recv()
	expectUnavailable(t, "watch", err)
	openWatch(t, conn, healthpb.HealthCheckResponse_SERVING)
}

// grpc-go sends no response head before the first message. Until then, the gateway cannot distinguish
// a streaming call from a unary call.
func TestReconnectStreams_GRPCCallWithoutResponseRunsUntilDeadline(t *testing.T) {
	t.Parallel()
	unblockUnary := make(chan struct{})
	server := startGRPCServer(t, testenv.ReserveAddr(t), grpc.UnaryInterceptor(func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
		select {
		case <-unblockUnary:
		case <-ctx.Done():
		}
		return &testpb.Empty{}, nil
	}))
	gateway := modeH2C.startGateway(t, testenv.FormatAppPool("h2c://"+server.addr)+reconnectStreamsConfig)
	commands, conn := fixture.Wrap(t, gateway.Gateway), gateway.dialGRPC(t, gateway.Addr)
	client := testpb.NewTestServiceClient(conn)
	idle, err := client.FullDuplexCall(t.Context())
	expect.NoError(t, err)
	unaryResult := make(chan error, 1)
	go func() {
		_, err := client.EmptyCall(t.Context(), &testpb.Empty{})
		unaryResult <- err
	}()
	watch := openWatch(t, conn, healthpb.HealthCheckResponse_SERVICE_UNKNOWN)
	testenv.WaitUntil(t, "three calls on the upstream", func() bool { return commands.GetPool().Upstreams[0].InFlight == 3 })

	command := commands.StartDrain(server.addr, "--timeout", "1m")
	_, err = watch.Recv()
	expectUnavailable(t, "watch", err)
	close(unblockUnary)
	expect.NoError(t, <-unaryResult)
	testenv.WaitUntil(t, "one call on the upstream", func() bool { return commands.GetPool().Upstreams[0].InFlight == 1 })

	gateway.MustRun("drain", "--force", "--timeout", "0s", server.addr)
	fixture.ExpectDrained(t, command, 0, drain.Outcome{Finished: 1, Reconnected: 2})
	_, err = idle.Recv()
	expectUnavailable(t, "idle call", err)
}
