package http2

import (
	"bytes"
	"errors"
	"testing"
	"time"

	xhttp2 "golang.org/x/net/http2"
)

// Go's client has a stream window of 4 MiB, and sends two WINDOW_UPDATE frames for each read of 4 KiB.
func TestControlFrameBudget_AllowsDelayedWindowUpdates(t *testing.T) {
	const sentBytes, readSize = 16 << 20, 4 << 10
	var toClient, toServer bytes.Buffer
	server := xhttp2.NewFramer(&toClient, nil)
	c := NewClient(memoryTransport{&toClient, &toServer, 2 * sentBytes}, testLimits, noopWaker{}, "http")
	now := time.Now()
	step := func(writeErr error) error {
		_, err := c.Step(now)
		return errors.Join(writeErr, err)
	}
	update := func() error { return step(server.WriteWindowUpdate(0, readSize)) }
	err := errors.Join(
		server.WriteSettings(xhttp2.Setting{ID: xhttp2.SettingInitialWindowSize, Val: sentBytes}),
		step(server.WriteWindowUpdate(0, sentBytes)))
	stream, _ := c.OpenStream(noopWaker{}, new(RequestProfile))
	stream.head = beginBlock(nil)
	if err := errors.Join(err, stream.Write(make([]byte, sentBytes))); err != nil {
		t.Fatal(err)
	}
	for i := range 2 * sentBytes / readSize {
		if err := update(); err != nil {
			t.Fatalf("update %d: %v", i, err)
		}
	}
	for i := 0; !errors.Is(update(), errFrameFlood); i++ {
		if i > 4*sentBytes/readSize {
			t.Fatalf("%d WINDOW_UPDATE frames without data were accepted, expected errFrameFlood", i)
		}
	}
}
