package interop

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// panicLogger panics instead of exiting. An interop case fails by logging a fatal error, which would
// end the test process.
type panicLogger struct{ grpclog.LoggerV2 }

func (panicLogger) Fatalln(args ...any) { panic(fmt.Sprint(args...)) }

func init() { grpclog.SetLoggerV2(panicLogger{grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr)}) }

// grpcServer is grpc-go's interop server, with its health service.
type grpcServer struct {
	*grpc.Server
	addr   string
	health *health.Server
}

func startGRPCServer(t *testing.T, addr string, options ...grpc.ServerOption) grpcServer {
	return serveGRPC(t, addr, interop.NewTestServer(), options...)
}

func serveGRPC(t *testing.T, addr string, service testpb.TestServiceServer, options ...grpc.ServerOption) grpcServer {
	network, address := "tcp", addr
	if path, ok := strings.CutPrefix(addr, "unix:"); ok {
		network, address = "unix", path
	}
	listener, err := net.Listen(network, address)
	expect.NoError(t, err)
	s := grpcServer{grpc.NewServer(options...), addr, health.NewServer()}
	testpb.RegisterTestServiceServer(s, service)
	healthpb.RegisterHealthServer(s, s.health)
	go func() { _ = s.Serve(listener) }() // Serve returns when the server is stopped
	t.Cleanup(s.Stop)
	return s
}

// startGRPCPool starts a server and returns it with the config of its pool.
func (mode transportMode) startGRPCPool(t *testing.T) (s grpcServer, config string) {
	if mode == modeH2C {
		s = startGRPCServer(t, testenv.ReserveAddr(t))
		return s, fmt.Sprintf("pools: {app: {upstreams: [\"h2c://%s\"]}}\n", s.addr)
	}
	ca := testenv.NewCA(t)
	s = startGRPCServer(t, testenv.ReserveAddr(t), grpc.Creds(credentials.NewTLS(ca.Issue("127.0.0.1").NewServerConfig())))
	return s, fmt.Sprintf("pools: {app: {upstreams: [\"https://%s\"], tls: {ca: %q}}}\n", s.addr, ca.Path)
}

// dialGRPC connects to addr, which is the gateway or a relay to it.
func (g interopGateway) dialGRPC(t *testing.T, addr string) *grpc.ClientConn {
	if g.ca == nil {
		return dialGRPC(t, addr, nil)
	}
	return dialGRPC(t, addr, g.ca.NewClientConfig("app"))
}

// newGRPCCredentials selects plaintext if config is nil.
func newGRPCCredentials(config *tls.Config) credentials.TransportCredentials {
	if config == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(config)
}

func dialGRPC(t *testing.T, addr string, config *tls.Config, options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+addr,
		append(options, grpc.WithTransportCredentials(newGRPCCredentials(config)), grpc.WithNoProxy(), grpc.WithDisableRetry())...)
	expect.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestGRPC_InteropCases(t *testing.T) {
	forEachMode(t, func(t *testing.T, mode transportMode) {
		_, config := mode.startGRPCPool(t)
		gateway := mode.startGateway(t, config)
		conn := gateway.dialGRPC(t, gateway.Addr)
		type client = testpb.TestServiceClient
		for name, run := range map[string]func(context.Context, client, ...grpc.CallOption){
			"empty_unary":                 interop.DoEmptyUnaryCall,
			"large_unary":                 interop.DoLargeUnaryCall,
			"client_streaming":            interop.DoClientStreaming,
			"server_streaming":            interop.DoServerStreaming,
			"ping_pong":                   interop.DoPingPong,
			"empty_stream":                interop.DoEmptyStream,
			"timeout_on_sleeping_server":  interop.DoTimeoutOnSleepingServer,
			"cancel_after_begin":          interop.DoCancelAfterBegin,
			"cancel_after_first_response": interop.DoCancelAfterFirstResponse,
			"custom_metadata":             interop.DoCustomMetadata,
			"status_code_and_message":     interop.DoStatusCodeAndMessage,
			"special_status_message":      interop.DoSpecialStatusMessage,
			"unimplemented_method": func(ctx context.Context, _ client, _ ...grpc.CallOption) {
				interop.DoUnimplementedMethod(ctx, conn)
			},
			"unimplemented_service": func(ctx context.Context, _ client, _ ...grpc.CallOption) {
				interop.DoUnimplementedService(ctx, testpb.NewUnimplementedServiceClient(conn))
			},
		} {
			t.Run(name, func(t *testing.T) {
				defer func() {
					if failure := recover(); failure != nil {
						t.Error(failure)
					}
				}()
				run(fixture.NewContext(t), testpb.NewTestServiceClient(conn))
			})
		}
	})
}

func TestGRPCHealth_SetsUpstreamState(t *testing.T) {
	forEachMode(t, func(t *testing.T, mode transportMode) {
		server, config := mode.startGRPCPool(t)
		gateway := mode.startGateway(t, config+"pool_defaults: {health: {grpc: true, service: shop, interval: 20ms}}")
		waitForStatus := func(text string) {
			t.Helper()
			testenv.WaitUntil(t, "status to contain "+text, func() bool { return strings.Contains(gateway.MustRun("status").Stdout, text) })
		}
		waitForStatus(`failed with grpc-status "5": "unknown service"`)
		server.health.SetServingStatus("shop", healthpb.HealthCheckResponse_SERVING)
		waitForStatus(" ready ")
		server.health.SetServingStatus("shop", healthpb.HealthCheckResponse_NOT_SERVING)
		waitForStatus("health status is NOT_SERVING")
	})
}

func TestGRPCUpstream_AddDrainAndRemoveWithoutHealthCheck(t *testing.T) {
	t.Parallel()
	gateway := modeH2C.startGateway(t, "pools: {app: {hold: {timeout: 0s}}}")
	client := testpb.NewTestServiceClient(gateway.dialGRPC(t, gateway.Addr))
	for _, addr := range []string{testenv.ReserveAddr(t), testenv.NewUnixAddr(t)} {
		startGRPCServer(t, addr)
		for _, step := range []struct {
			command  []string
			expected codes.Code
		}{
			{[]string{"add", "app", "h2c://" + addr}, codes.OK},
			{[]string{"upgrade"}, codes.OK},
			{[]string{"drain", "--force", addr}, codes.Unavailable},
			{[]string{"undrain", "h2c://" + addr}, codes.OK},
			{[]string{"remove", "--force", "app", addr}, codes.Unavailable},
		} {
			gateway.MustRun(step.command...)
			if _, err := client.EmptyCall(fixture.NewContext(t), new(testpb.Empty)); status.Code(err) != step.expected {
				t.Fatalf("after %v: error = %v, expected %v", step.command, err, step.expected)
			}
		}
	}
}
