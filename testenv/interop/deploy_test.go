package interop

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/protobuf/proto"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

const (
	upgradeCount  = 20
	roundTripTime = 50 * time.Millisecond
	responseSize  = 500
)

func newSamplePost(id string) postRequest {
	body := bytes.Repeat([]byte(id+" "), 100)
	return postRequest{
		path: "/orders", fields: []string{"sample-id", id, "sample-work", "10ms"}, body: body,
		verify: func(_ map[string]string, responseBody []byte) error {
			var echo sampleapp.EchoResponse
			if json.Unmarshal(responseBody, &echo) != nil || echo.ID != id || echo.CRC32 != crc32.ChecksumIEEE(body) {
				return fmt.Errorf("POST %s got the response %q", id, responseBody)
			}
			return nil
		},
	}
}

func newUnaryCall(t *testing.T) postRequest {
	message, err := proto.Marshal(&testpb.SimpleRequest{ResponseSize: responseSize})
	expect.NoError(t, err)
	return postRequest{
		path:   testpb.TestService_UnaryCall_FullMethodName,
		fields: []string{"content-type", "application/grpc", "te", "trailers"},
		body:   append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...),
		verify: func(fields map[string]string, responseBody []byte) error {
			if fields["grpc-status"] != "0" || len(responseBody) < responseSize {
				return fmt.Errorf("a call got %d bytes and %v", len(responseBody), fields)
			}
			return nil
		},
	}
}

// runBidiCall makes a bidirectional streaming call that lasts several round trips.
func runBidiCall(ctx context.Context, client testpb.TestServiceClient) error {
	ctx, cancel := context.WithTimeout(ctx, testenv.DefaultTimeout)
	defer cancel()
	stream, err := client.FullDuplexCall(ctx)
	if err != nil {
		return err
	}
	for range 3 {
		sendErr := stream.Send(&testpb.StreamingOutputCallRequest{ResponseParameters: []*testpb.ResponseParameters{{Size: responseSize}}})
		if _, err := stream.Recv(); err != nil || sendErr != nil {
			return errors.Join(err, sendErr)
		}
	}
	_ = stream.CloseSend() // Recv returns the status
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("the call ended with %w", err)
	}
	return nil
}

// startBidiCalls makes calls with grpc-go's client until stop is called. stop returns the number of
// calls.
func startBidiCalls(t *testing.T, client testpb.TestServiceClient) (stop func() int64) {
	var callCount atomic.Int64
	var isStopping atomic.Bool
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for ; !isStopping.Load(); callCount.Add(1) {
				if err := runBidiCall(context.WithoutCancel(t.Context()), client); err != nil {
					t.Errorf("grpc-go: %v", err)
					return
				}
			}
		})
	}
	return sync.OnceValue(func() int64 {
		isStopping.Store(true)
		callers.Wait()
		return callCount.Load()
	})
}

func TestHTTP2_UpgradesAndRollingDrainFailNoStream(t *testing.T) {
	forEachMode(t, func(t *testing.T, mode transportMode) {
		results := runUpgradesAndRollingDrain(t, mode, 0)
		expect.Equal(t, "connCount", results.connCount, 1)
		expect.Equal(t, "openAtGoAwayCount", results.openAtGoAwayCount, 0)
	})
}

// In FIPS mode, a TLS connection cannot move, so each upgrade ends it with GOAWAY.
func TestHTTP2_GoAwayAtUpgradesFailsNoStream(t *testing.T) {
	t.Parallel()
	results := runUpgradesAndRollingDrain(t, modeTLS, 1, testenv.WithEnv("GODEBUG=fips140=on"))
	expect.Greater(t, "openAtGoAwayCount", results.openAtGoAwayCount, 0)
}

// runUpgradesAndRollingDrain checks that no request fails or runs twice. After each upgrade, it waits
// until the client has opened newConnsPerUpgrade connections.
func runUpgradesAndRollingDrain(t *testing.T, mode transportMode, newConnsPerUpgrade int, options ...testenv.Option) strictResults {
	requestLog := testenv.NewRequestLog(t)
	apps := []*testenv.Server{testenv.Serve(t, sampleapp.App{Name: "a", RequestLog: requestLog}), testenv.Serve(t, sampleapp.App{Name: "b", RequestLog: requestLog})}
	services := []grpcServer{startGRPCServer(t, testenv.ReserveAddr(t)), startGRPCServer(t, testenv.ReserveAddr(t))}
	gateway := mode.startGateway(t, fmt.Sprintf(`
			routes: [{pool: app}, {path: /grpc.testing.TestService, pool: rpc}]
			log: {access: false}
			pools:
			  app: {upstreams: [%q, %q]}
			  rpc: {upstreams: ["h2c://%s", "h2c://%s"], health: {grpc: true}}`,
		apps[0].Addr, apps[1].Addr, services[0].addr, services[1].addr), options...)
	delayedAddr := testenv.StartDelayRelay(t, gateway.Addr, roundTripTime)

	call, postCount, callCount := newUnaryCall(t), 0, 0
	client := &strictClient{
		scheme: gateway.getScheme(),
		dial:   func() (net.Conn, error) { return gateway.dial(delayedAddr) },
		nextRequest: func() postRequest {
			if callCount < postCount {
				callCount++
				return call
			}
			postCount++
			return newSamplePost(strconv.Itoa(postCount))
		},
	}
	client.start()
	finish := sync.OnceValue(client.finish)
	defer finish()
	stopBidiCalls := startBidiCalls(t, testpb.NewTestServiceClient(gateway.dialGRPC(t, delayedAddr)))
	defer stopBidiCalls()
	waitForTraffic := func(connCount int) {
		t.Helper()
		targetCount := client.getResults().responseCount + 20
		testenv.WaitUntil(t, "more responses", func() bool {
			results := client.getResults()
			return results.responseCount >= targetCount && results.connCount >= connCount || len(results.failures) > 0
		})
	}

	for i := range upgradeCount {
		waitForTraffic(1 + i*newConnsPerUpgrade)
		gateway.Upgrade()
	}
	for i, app := range apps {
		waitForTraffic(1 + upgradeCount*newConnsPerUpgrade)
		gateway.MustRun("drain", app.Addr, services[i].addr)
		app.Stop()
		services[i].Stop()
		waitForTraffic(0)
		app.ResumeListening()
		startGRPCServer(t, services[i].addr)
		gateway.MustRun("undrain", app.Addr, services[i].addr)
	}
	waitForTraffic(0)

	bidiCallCount, results := stopBidiCalls(), finish()
	t.Logf("%d upgrades and a rolling drain at a round trip of %v: %d POSTs and %d unary calls on %d connections, "+
		"%d of them open at a GOAWAY, and %d bidirectional calls by grpc-go; %d failures",
		upgradeCount, roundTripTime, postCount, callCount, results.connCount, results.openAtGoAwayCount, bidiCallCount, len(results.failures))
	if len(results.failures) > 0 || results.responseCount != postCount+callCount {
		t.Fatalf("%d responses; first failures: %v", results.responseCount, results.failures[:min(len(results.failures), 5)])
	}
	runs, err := requestLog.Read()
	expect.NoError(t, err)
	for id := 1; id <= postCount; id++ {
		if upstreamNames := runs[strconv.Itoa(id)]; len(upstreamNames) != 1 {
			t.Errorf("POST %d ran on %v", id, upstreamNames)
		}
	}
	return results
}
