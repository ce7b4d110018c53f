package readahead

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
)

const mebibyte = 1 << 20

// fakeClient is a message.Sink that sends only as many bytes as its window allows.
type fakeClient struct {
	t         *testing.T
	window    int
	written   []byte
	sentBytes int
	trailers  message.Fields
	isBlocked bool
	isEnded   bool
	err       error
}

func (c *fakeClient) Write(p []byte) error {
	expect.False(c.t, "Write was called on a blocked or ended sink", c.isBlocked || c.isEnded)
	c.written = append(c.written, p...)
	return c.Flush()
}

func (c *fakeClient) Flush() error {
	n := min(c.window, len(c.written)-c.sentBytes)
	c.window, c.sentBytes = c.window-n, c.sentBytes+n
	if c.isBlocked = c.sentBytes < len(c.written); c.isBlocked && c.err == nil {
		return transport.ErrWouldBlock
	}
	return c.err
}

func (c *fakeClient) End(trailers message.Fields) { c.isEnded, c.trailers = true, trailers }
func (c *fakeClient) SentBytes() int64            { return int64(c.sentBytes) }

type fakeWaiter struct {
	tasktest.DirectWaiter
	now        time.Time
	yieldCount int
}

func (w *fakeWaiter) Now() time.Time { return w.now }
func (w *fakeWaiter) Yield()         { w.yieldCount++ }

type sinkFixture struct {
	*Sink
	client *fakeClient
	clock  *fakeWaiter
	quota  *replay.Quota
}

func newSinkFixture(t *testing.T, quotaSize int64) *sinkFixture {
	t.Helper()
	f := &sinkFixture{client: &fakeClient{t: t}, clock: &fakeWaiter{now: time.Unix(1_800_000_000, 0)}}
	f.quota = replay.NewQuota(t.TempDir(), quotaSize, func(err error) { t.Error(err) })
	queue, err := replay.OpenQueue(f.quota, message.UnknownLength, f.clock)
	expect.NoError(t, err)
	f.Sink = NewSink(f.client, queue, f.clock, f.clock.now)
	t.Cleanup(func() { f.Close() })
	return f
}

func (f *sinkFixture) handOver() {
	state, fd := f.Export()
	state = expect.GobRoundTrip(f.client.t, state)
	expect.NoError(f.client.t, state.Validate())
	f.Sink = Import(&state, fd, f.client, f.quota, f.clock)
}

func generateBytes(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

// Each step does one of these: write to the sink, let the client read, enable or disable growth, or
// export and import the sink.
func TestSink_DeliversEveryByteInOrder(t *testing.T) {
	content := generateBytes(4 * mebibyte)
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := newSinkFixture(t, []int64{2 * mebibyte, 64 * mebibyte}[seed%2])
		maxChunkSize := []int{2000, transport.LargeBufferSize, 3 * transport.LargeBufferSize}[seed%3]
		var err error
		for rest := content; len(rest) > 0; {
			switch choice := random.IntN(40); {
			case choice == 0:
				f.handOver()
			case choice <= 2:
				f.SetGrowthEnabled(random.IntN(4) > 0)
			case choice <= 12 || err != nil:
				f.client.window += random.IntN(maxChunkSize)
				err = f.Flush()
			default:
				size := min(random.IntN(maxChunkSize), len(rest))
				err, rest = f.Write(rest[:size]), rest[size:]
			}
			expect.True(t, "the result is nil or ErrWouldBlock", err == nil || err == transport.ErrWouldBlock)
			expect.AtMost(t, "bytes in memory", len(f.tail.Bytes()), minFileWriteSize+maxChunkSize)
		}
		value := []byte("sum")
		f.End(message.Fields{{Name: []byte("Checksum"), Value: value, IsSensitive: true}})
		clear(value) // the upstream's connection reuses its buffer
		f.handOver()
		for f.client.window = math.MaxInt; f.Deliver() != nil; {
			expect.False(t, "the body ended early", f.client.isEnded)
		}
		expect.True(t, "the client has the content", bytes.Equal(f.client.written, content))
		expect.Len(t, "trailers", f.client.trailers, 1)
		expect.Equal(t, "trailer", string(f.client.trailers[0].Value), "sum")
		expect.True(t, "the trailer is sensitive", f.client.trailers[0].IsSensitive)
	}
}

// An idle stream made its last progress long ago. After an import, that time must not cause a stall
// timeout.
func TestImport_KeepsDestinationUnblocked(t *testing.T) {
	f := newSinkFixture(t, 4*mebibyte)
	expect.NoError(t, f.Flush())
	f.handOver()
	_, isBlocked := f.BlockedSince()
	expect.False(t, "blocked", isBlocked)
}

func TestSink_AppliesBackPressureOnlyWithoutSpace(t *testing.T) {
	f := newSinkFixture(t, 4*mebibyte)
	chunk := make([]byte, transport.LargeBufferSize)
	for f.Write(chunk) == nil {
		expect.NoError(t, f.Flush())
	}
	expect.Between(t, "stored bytes", f.Len(), mebibyte, mebibyte+transport.LargeBufferSize)
	expect.ErrorContains(t, f.SpoolErr(), "limits.replay_space is exhausted")
	expect.ErrorIs(t, f.Flush(), transport.ErrWouldBlock)

	f.client.window = mebibyte / 4
	expect.NoError(t, f.Flush())
}

// After Write returns ErrWouldBlock, a relay waits without calling Flush. Only a blocked destination
// wakes the relay, so Write must not return that error while the destination accepts bytes.
func TestSink_WriteBlocksOnlyIfDestinationIsBlocked(t *testing.T) {
	f := newSinkFixture(t, 64*mebibyte)
	f.SetGrowthEnabled(false)
	f.client.window = math.MaxInt
	expect.NoError(t, f.Write(make([]byte, transport.LargeBufferSize)))
	expect.Equal(t, "sent bytes", f.client.sentBytes, transport.LargeBufferSize)
}

func TestSink_DeliverYieldsForFastClient(t *testing.T) {
	f := newSinkFixture(t, 64*mebibyte)
	expect.NoError(t, f.Write(make([]byte, 2*deliveryBudget)))
	f.client.window = math.MaxInt
	expect.ErrorIs(t, f.Deliver(), transport.ErrWouldBlock)
	expect.Equal(t, "yields", f.clock.yieldCount, 1)
	expect.NoError(t, f.Deliver())
	expect.False(t, "the body ended without End", f.client.isEnded)
}

func TestSink_CountsOnlyClientReadsAsProgress(t *testing.T) {
	f := newSinkFixture(t, 64*mebibyte)
	expect.NoError(t, f.Write(make([]byte, mebibyte)))
	for _, window := range []int{0, 1, 0} {
		expected, _ := f.BlockedSince()
		f.clock.now, f.client.window = f.clock.now.Add(time.Second), window
		if window > 0 {
			expected = f.clock.now
		}
		expect.NoError(t, f.Write(make([]byte, mebibyte)))
		expect.NoError(t, f.Flush())
		lastProgress, isBlocked := f.BlockedSince()
		expect.True(t, "blocked", isBlocked)
		expect.Equal(t, "last progress", lastProgress, expected)
	}
}

func TestSink_FlushReportsClientError(t *testing.T) {
	f := newSinkFixture(t, 64*mebibyte)
	expect.NoError(t, f.Write(make([]byte, mebibyte)))
	f.client.err = errors.New("connection reset")
	expect.ErrorIs(t, f.Flush(), f.client.err)
}
