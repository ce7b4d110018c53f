package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"
)

// echoSize is the size of the payload that each stream sends and expects as the echo.
const echoSize = 128

var echoPayload = bytes.Repeat([]byte("x"), echoSize)

// Both ends handle only one kind of frame: a whole binary message of echoSize bytes (RFC 6455, section 5.2).
var (
	clientFrameHeader = []byte{0x82, 0x80 | 126, 0, echoSize}
	serverFrameHeader = []byte{0x82, 126, 0, echoSize}
)

const maskSize = 4

func newWebSocketDialer(s *server, w workload) dialer {
	return func(ctx context.Context) ([]client, error) {
		conn, err := dialRaw(ctx, s.addr)
		if err != nil {
			return nil, err
		}
		conn.io.defersWrites = true
		reader := bufio.NewReader(conn)
		sent, expected := buildClientFrame(), slices.Concat(serverFrameHeader, echoPayload)
		received := make([]byte, len(expected))
		exchange := func() error {
			if err := writeWithTimeout(conn, sent); err != nil {
				return err
			}
			if _, err := io.ReadFull(reader, received); err != nil || bytes.Equal(received, expected) {
				return err
			}
			return fmt.Errorf("the echo was %q", received)
		}
		return []client{{exchange, conn.Close}}, upgradeToWebSocket(conn, reader, w)
	}
}

// writeWithTimeout also sets the deadline for the response.
func writeWithTimeout(conn rawConn, data []byte) error {
	deadlineErr := conn.SetDeadline(time.Now().Add(defaultTimeout))
	_, err := conn.Write(data)
	return errors.Join(deadlineErr, err)
}

func upgradeToWebSocket(conn rawConn, reader *bufio.Reader, w workload) error {
	if err := writeWithTimeout(conn, w.buildRequests()[0]); err != nil {
		return err
	}
	r, err := readResponse(reader)
	if err == nil && r.status != http.StatusSwitchingProtocols {
		return fmt.Errorf("got status %d, expected 101", r.status)
	}
	return err
}

func buildClientFrame() []byte {
	mask := []byte(rand.Text()[:maskSize])
	payload := slices.Clone(echoPayload)
	subtle.XORBytes(payload, payload, bytes.Repeat(mask, echoSize/maskSize))
	return slices.Concat(clientFrameHeader, mask, payload)
}

// echoWebSocket accepts the upgrade request that had key, and echoes messages until any other frame arrives.
func echoWebSocket(reader io.Reader, writer io.Writer, key string) error {
	accept := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11")) // RFC 6455, section 4.2.2
	_, err := fmt.Fprintf(writer, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Accept: %s\r\n\r\n", base64.StdEncoding.EncodeToString(accept[:]))
	received, echo := buildClientFrame(), slices.Concat(serverFrameHeader, echoPayload)
	for err == nil {
		if _, err := io.ReadFull(reader, received); err != nil {
			return err
		}
		masked, isExpected := bytes.CutPrefix(received, clientFrameHeader)
		if !isExpected {
			return fmt.Errorf("unexpected frame %q", received)
		}
		for i, value := range masked[maskSize:] {
			echo[len(serverFrameHeader)+i] = value ^ masked[i%maskSize]
		}
		_, err = writer.Write(echo)
	}
	return err
}
