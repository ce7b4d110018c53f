package backends

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const (
	blockSize = 4 << 10
	// maxBlockCount makes a transfer larger than the kernel's socket buffers and maxMemoryGrowth together.
	maxBlockCount   = 64 << 20 / blockSize
	maxMemoryGrowth = 16 << 20
)

// A transfer sends numbered blocks through the gateway as fast as the gateway accepts them.
type transfer struct {
	sentCount   atomic.Int64 // the blocks that the gateway has accepted
	dueCount    atomic.Int64 // the blocks that the client must receive
	isFinishing atomic.Bool
}

// A blockReader returns the next block of a transfer, or io.EOF after the last.
type blockReader func() ([]byte, error)

// sendBlocks calls send for each block, until it fails or the transfer ends.
func (x *transfer) sendBlocks(canEndEarly bool, send func(block string) error) {
	for index := 0; index < maxBlockCount && (!canEndEarly || !x.isFinishing.Load()); index++ {
		if send(formatBlock(index, blockSize)) != nil {
			return
		}
		x.sentCount.Add(1)
	}
}

func (x *transfer) newUpstreamHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", sampleapp.App{})
	mux.HandleFunc("/download/{framing}", func(w http.ResponseWriter, r *http.Request) {
		isChunked := r.PathValue("framing") == "chunked"
		if !isChunked {
			w.Header().Set("Content-Length", strconv.Itoa(maxBlockCount*blockSize))
		}
		x.sendBlocks(isChunked, func(block string) error {
			x.dueCount.Add(1)
			_, err := io.WriteString(w, block)
			return err
		})
	})
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		x.dueCount.Add(1)
		block, _ := io.ReadAll(r.Body) // the client verifies the block
		w.Header().Set("Content-Length", strconv.Itoa(len(block)))
		_, _ = w.Write(block)
	})
	return mux
}

func startDownload(t *testing.T, client *testenv.Client, framing string) blockReader {
	client.SendRequest("GET", "/download/"+framing, "")
	response, err := http.ReadResponse(client.Reader(), nil)
	expect.NoError(t, err)
	block := make([]byte, blockSize)
	return func() ([]byte, error) {
		client.Reader() // renews the read deadline
		_, err := io.ReadFull(response.Body, block)
		return block, err
	}
}

// In a shutdown, the gateway ends the pipeline with "Connection: close". Every request that has
// reached the upstream must have its response by then.
func (x *transfer) startPipeline(g *gateway) blockReader {
	client, isClosed := g.Dial(), false
	go x.sendBlocks(true, func(block string) error {
		_, err := io.WriteString(client.Conn, testenv.FormatRequest("POST", "/echo", block))
		return err
	})
	return func() ([]byte, error) {
		if isClosed {
			client.Close()
			return nil, io.EOF
		}
		response, err := http.ReadResponse(client.Reader(), nil)
		if err != nil {
			return nil, err
		}
		isClosed = response.Close
		return io.ReadAll(response.Body)
	}
}

// The upstream echoes each message, so both directions are blocked. An empty message ends the transfer.
func (x *transfer) startWebSocket(g *gateway) blockReader {
	conn, ctx := g.DialWebSocket("/socket").Conn, g.T.Context()
	go func() {
		x.sendBlocks(true, func(block string) error {
			x.dueCount.Add(1)
			return conn.Write(ctx, websocket.MessageText, []byte(block))
		})
		_ = conn.Write(ctx, websocket.MessageText, nil) // if this fails, so does a read
	}()
	return func() ([]byte, error) {
		_, block, err := conn.Read(fixture.NewContext(g.T))
		if err == nil && len(block) == 0 {
			conn.CloseNow()
			return nil, io.EOF
		}
		return block, err
	}
}

// waitUntilBlocked waits until back pressure has reached the sender.
func (x *transfer) waitUntilBlocked(t *testing.T) {
	t.Helper()
	waitUntilConstant(t, "the sender to block", 100*time.Millisecond, x.sentCount.Load)
}

// readAnonymousMemory returns the serving generation's resident memory in bytes, without its binary.
func (g *gateway) readAnonymousMemory() int {
	g.T.Helper()
	_, rest, _ := strings.Cut(readProcFile(g.T, g.GetServingPID(), "status"), "\nRssAnon:")
	var sizeKiB int
	_, err := fmt.Sscan(rest, &sizeKiB)
	expect.NoError(g.T, err)
	return sizeKiB << 10
}

func TestSlowReader_BoundsMemoryAndReceivesEveryByte(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*transfer, *gateway) blockReader{
		"download":             func(_ *transfer, g *gateway) blockReader { return startDownload(g.T, g.Dial(), "length") },
		"chunked TLS download": func(_ *transfer, g *gateway) blockReader { return startDownload(g.T, g.DialTLS13(), "chunked") },
		"pipeline":             (*transfer).startPipeline,
		"WebSocket":            (*transfer).startWebSocket,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runOnEachBackend(t, func(t *testing.T, backend config.IO) { testSlowReader(t, backend, start) })
		})
	}
}

// testSlowReader starts on backend, and stops on the other back end if that is available.
func testSlowReader(t *testing.T, backend config.IO, start func(*transfer, *gateway) blockReader) {
	x, g := new(transfer), installGateway(t)
	g.startWithConfig(backend, testenv.FormatAppPool(testenv.Serve(t, x.newUpstreamHandler()).Addr)+"pool_defaults: {stream_grace: 20s}")
	g.expectServing()
	memoryLimit := g.readAnonymousMemory() + maxMemoryGrowth
	if testenv.IsRaceEnabled() {
		memoryLimit += 2 * maxMemoryGrowth // for the race detector's shadow memory
	}
	readBlock, receivedCount := start(x, g), 0
	receiveBlocks := func(count int) {
		for range count {
			block, err := readBlock()
			if errors.Is(err, io.EOF) {
				return
			}
			expect.NoError(t, err)
			expect.NoError(t, verifyBlock(block, receivedCount, blockSize))
			receivedCount++
		}
	}

	x.waitUntilBlocked(t)
	expect.AtMost(t, "the memory before the upgrade", g.readAnonymousMemory(), memoryLimit)
	if backend == config.IOEpoll && testenv.CheckIOUring() == nil {
		g.upgradeTo(config.IOUring)
	} else {
		g.upgradeTo(config.IOEpoll)
	}
	receiveBlocks(6 << 20 / blockSize) // more than the gateway's send buffer in the kernel
	x.waitUntilBlocked(t)
	expect.AtMost(t, "the memory after the upgrade", g.readAnonymousMemory(), memoryLimit)

	g.Signal(syscall.SIGTERM)
	g.WaitForStatus("the shutdown to start", func(status admin.Status) bool { return status.Stopping })
	x.isFinishing.Store(true)
	receiveBlocks(maxBlockCount + 1)
	g.ExpectExit(0)
	expect.Equal(t, "the count of received blocks", receivedCount, int(x.dueCount.Load()))
}
