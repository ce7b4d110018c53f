package buffering

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// arrivalFunc returns how many bytes a client has sent in elapsed.
type arrivalFunc func(elapsed time.Duration) int64

// sendBursts sends burstBytes at the start of each interval.
func sendBursts(burstBytes int64, interval time.Duration) arrivalFunc {
	return func(elapsed time.Duration) int64 { return (int64(elapsed/interval) + 1) * burstBytes }
}

// sendWithSlowStart doubles a window of 14 KiB in each round trip of 50 ms.
func sendWithSlowStart(elapsed time.Duration) int64 {
	return 14 * kib * (2<<(elapsed/(50*time.Millisecond)) - 1)
}

// simulatedClient is a message.Source and a transport.Prefetcher whose bytes arrive in virtual time.
type simulatedClient struct {
	length, arrivedBytes, readBytes int64
	isPrefetching, isWindowFixed    bool
}

var zeroChunk = make([]byte, 64*kib)

func (c *simulatedClient) Trailers() message.Fields { return nil }

func (c *simulatedClient) Next() ([]byte, error) {
	switch {
	case c.isPrefetching:
		panic("Next was called before EndPrefetch")
	case c.readBytes == c.length:
		return nil, io.EOF
	case c.readBytes == c.arrivedBytes:
		return nil, transport.ErrWouldBlock
	}
	chunk := zeroChunk[:min(c.arrivedBytes-c.readBytes, int64(len(zeroChunk)))]
	c.readBytes += int64(len(chunk))
	return chunk, nil
}

func (c *simulatedClient) Prefetch(n int) error {
	if c.isPrefetching = true; c.arrivedBytes < int64(n) {
		return transport.ErrWouldBlock
	}
	return nil
}

func (c *simulatedClient) EndPrefetch() { c.isPrefetching = false }

func (c *simulatedClient) SetWindowFixed(isFixed bool) { c.isWindowFixed = isFixed }

func newQuota(t *testing.T) *replay.Quota {
	return replay.NewQuota(t.TempDir(), 1<<30, func(err error) { t.Error(err) })
}

// startReceiver returns a Receiver in mode auto, for a client that has sent nothing yet.
func startReceiver(t *testing.T, quota *replay.Quota, length int64, now time.Time) (*Receiver, *simulatedClient) {
	pool, client, body := config.NewDefaultPool("app"), &simulatedClient{length: length}, new(replay.Body)
	body.Begin(client, length, quota, tasktest.DirectWaiter{})
	t.Cleanup(body.Close)
	receiver := &Receiver{Request: &message.Request{Length: length}, Body: body, Pool: &pool}
	receiver.Start(client, now)
	return receiver, client
}

// receiveArrived returns the first result of Receive other than ErrYield.
func receiveArrived(receiver *Receiver, now time.Time) error {
	for {
		if err := receiver.Receive(now); !errors.Is(err, ErrYield) {
			return err
		}
	}
}

// receiveBody runs a Receiver until it allows the request to be forwarded, and returns the client's
// state at that time.
func receiveBody(t *testing.T, mode config.RequestBuffering, length int64, arrive arrivalFunc) *simulatedClient {
	pool, client, body := config.NewDefaultPool("app"), &simulatedClient{length: length}, new(replay.Body)
	pool.BufferRequests = mode
	body.Begin(client, length, newQuota(t), tasktest.DirectWaiter{})
	defer body.Close()
	receiver, start := Receiver{Request: &message.Request{Length: length}, Body: body, Pool: &pool}, time.Now()
	receiver.Start(client, start)
	defer receiver.Stop()
	for elapsed := time.Duration(0); ; elapsed += time.Millisecond {
		client.arrivedBytes = min(arrive(elapsed), length)
		if err := receiveArrived(&receiver, start.Add(elapsed)); err != transport.ErrWouldBlock {
			expect.NoError(t, err)
			return client
		}
	}
}

func TestReceiver_WaitsForWholeSlowBody(t *testing.T) {
	for name, c := range map[string]struct {
		length int64
		arrive arrivalFunc
	}{
		"head before a small body":      {100, func(elapsed time.Duration) int64 { return int64(elapsed/time.Second) * 100 }},
		"steady rate":                   {mib, sendBursts(kib, 10*time.Millisecond)},
		"bursts of 64 KiB":              {300 * kib, sendBursts(64*kib, 640*time.Millisecond)},
		"bursts of 512 KiB":             {mib, sendBursts(512*kib, 5*time.Second)},
		"curl --limit-rate 1M":          {4 * mib, sendBursts(mib, time.Second)},
		"high rate for a larger length": {8 * mib, sendBursts(64*kib, 16*time.Millisecond)},
	} {
		t.Run(name, func(t *testing.T) {
			expect.Equal(t, "bytes received before forwarding", receiveBody(t, config.BufferAuto, c.length, c.arrive).readBytes, c.length)
		})
	}
}

func TestReceiver_LeavesFastBodyUnread(t *testing.T) {
	for _, length := range []int64{64 * kib, mib, 64 * mib} {
		client := receiveBody(t, config.BufferAuto, length, sendBursts(128*kib, time.Millisecond))
		expect.Equal(t, "bytes read before forwarding", client.readBytes, 0)
		expect.AtMost(t, "bytes that arrived before forwarding", client.arrivedBytes, minSampleBytes)
	}
}

func TestReceiver_StreamsAfterSlowStart(t *testing.T) {
	const length = 10 * mib
	expect.Less(t, "bytes read before forwarding", receiveBody(t, config.BufferAuto, length, sendWithSlowStart).readBytes, length/2)
}

func TestReceiver_AlwaysWaitsForFastBody(t *testing.T) {
	for _, length := range []int64{64 * kib, 3 * mib} {
		client := receiveBody(t, config.BufferAlways, length, sendBursts(32*kib, time.Millisecond))
		expect.Equal(t, "bytes that arrived before forwarding", client.arrivedBytes, length)
	}
}

// reserveAllSamples starts receivers until one cannot reserve its sample. It returns the receivers
// that did reserve one.
func reserveAllSamples(t *testing.T, quota *replay.Quota, now time.Time) (receivers []*Receiver) {
	for {
		receiver, client := startReceiver(t, quota, 4*mib, now)
		if client.isWindowFixed {
			return receivers
		}
		receivers = append(receivers, receiver)
		expect.AtMost(t, "reserved samples", len(receivers), 100)
	}
}

func TestReceiver_SpoolsFastBodyWithoutReservation(t *testing.T) {
	quota, now := newQuota(t), time.Now()
	reserveAllSamples(t, quota, now)
	receiver, client := startReceiver(t, quota, 4*mib, now)
	client.arrivedBytes = 3 * mib
	expect.ErrorIs(t, receiveArrived(receiver, now), transport.ErrWouldBlock)
	expect.Equal(t, "bytes read", client.readBytes, 3*mib)
	expect.Equal(t, "the window is fixed", client.isWindowFixed, true)

	_, smallClient := startReceiver(t, quota, maxUnreservedBytes, now)
	expect.Equal(t, "a small body's window is fixed", smallClient.isWindowFixed, false)
}

func TestReceiver_SamplesAfterAnotherReleases(t *testing.T) {
	for name, release := range map[string]func(other *Receiver, now time.Time){
		"attempt starts": func(other *Receiver, _ time.Time) { other.Body.Rewind(nil, 0) },
		"request ends":   func(other *Receiver, _ time.Time) { other.Body.Close() },
		"body is slow": func(other *Receiver, now time.Time) {
			for isStall := false; !isStall; now, isStall = other.GetDeadline(time.Minute) {
				_ = other.Receive(now) // returns ErrWouldBlock, because the client sends nothing
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			quota, now := newQuota(t), time.Now()
			others := reserveAllSamples(t, quota, now)
			receiver, client := startReceiver(t, quota, 4*mib, now)
			client.arrivedBytes = mib
			expect.ErrorIs(t, receiveArrived(receiver, now), transport.ErrWouldBlock)

			release(others[0], now)
			client.arrivedBytes += minSampleBytes
			expect.NoError(t, receiver.Receive(now.Add(time.Minute)))
			expect.Equal(t, "bytes read before forwarding", client.readBytes, mib)
			expect.Equal(t, "the window is fixed", client.isWindowFixed, false)
		})
	}
}

func TestIsEligible_DependsOnModeAndRequest(t *testing.T) {
	for name, c := range map[string]struct {
		length           int64
		field, value     string
		inAuto, inAlways bool
	}{
		"no body":           {0, "Accept", "*/*", false, false},
		"declared length":   {64 * mib, "Accept", "*/*", true, true},
		"past replay_limit": {64*mib + 1, "Accept", "*/*", false, false},
		"unknown length":    {message.UnknownLength, "Accept", "*/*", false, true},
		"gRPC":              {100, "Content-Type", "application/grpc+proto", false, false},
		"Expect":            {100, "Expect", "100-continue", false, true},
		"Upload-Offset":     {100, "upload-offset", "0", false, true},
		"Upload-Complete":   {100, "Upload-Complete", "?1", false, true},
	} {
		req, pool := &message.Request{Version: message.HTTP2, Length: c.length}, config.NewDefaultPool("app")
		req.Fields.Append([]byte(c.field), []byte(c.value), message.KindOf([]byte(c.field)))
		for mode, expected := range map[config.RequestBuffering]bool{config.BufferAuto: c.inAuto, config.BufferAlways: c.inAlways, config.BufferNever: false} {
			pool.BufferRequests = mode
			expect.Equal(t, name+" with "+string(mode), IsEligible(req, req.Fields.Kinds(), &pool), expected)
		}
	}
}
