package ipc

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func newSocketPair(t *testing.T) (local, remote *net.UnixConn) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	expect.NoError(t, err)
	var conns [2]*net.UnixConn
	for i, fd := range fds {
		conn, err := OpenSocket(fd, net.FileConn)
		expect.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		conns[i] = conn.(*net.UnixConn)
	}
	return conns[0], conns[1]
}

func encodeFrame(body string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func TestReceive_RejectsHTTPRequestAsTooLong(t *testing.T) {
	local, remote := newSocketPair(t)
	go func() {
		_, _ = remote.Write([]byte("GET / HTTP/1.1\r\n\r\n"))
		remote.Close()
	}()
	_, err := (&LeaderConn{UnixConn: local}).Receive()
	expect.ErrorContains(t, err, "too long")
}

func TestReceiveWithFDs_MatchesDescriptorsToMessages(t *testing.T) {
	local, remote := newSocketPair(t)
	sender, receiver := &LeaderConn{UnixConn: remote}, &LeaderConn{UnixConn: local}
	fdCounts := []int{0, 1, 0, 2*maxFDsPerFrame + 1}
	for _, fdCount := range fdCounts {
		expect.NoError(t, sender.Send(LeaderMessage{RefusalReason: strconv.Itoa(fdCount)}, slices.Repeat([]int{unix.Stderr}, fdCount)...))
	}
	for _, fdCount := range fdCounts {
		message, fds, err := receiver.ReceiveWithFDs()
		expect.NoError(t, err)
		expect.Equal(t, "the message", message.RefusalReason, strconv.Itoa(fdCount))
		expect.Len(t, "the descriptors", fds, fdCount)
		for _, fd := range fds {
			flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
			expect.Equal(t, "the descriptor's flags", flags, unix.FD_CLOEXEC)
		}
		socket.CloseAll(fds)
	}
}

func TestReceiveWithStallTimeout_LimitsEachPause(t *testing.T) {
	t.Parallel()
	const stallTimeout = time.Second
	local, remote := newSocketPair(t)
	frame := encodeFrame(`{"waiting":"for a slow sender"}`)
	go func() {
		for i := range frame { // takes longer than stallTimeout in total
			_, _ = remote.Write(frame[i : i+1])
			time.Sleep(stallTimeout / 25)
		}
		_, _ = remote.Write(frame[:10])
	}()
	conn := &SupervisorConn{UnixConn: local}
	message, _, err := conn.ReceiveWithStallTimeout(stallTimeout)
	expect.NoError(t, err)
	expect.Equal(t, "the slow message", message.WaitReason, "for a slow sender")
	_, _, err = conn.ReceiveWithStallTimeout(stallTimeout)
	expect.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestReceivePayload_KeepsMessagesAligned(t *testing.T) {
	local, remote := newSocketPair(t)
	sender, receiver := &LeaderConn{UnixConn: remote}, &LeaderConn{UnixConn: local}
	expectedPayload := bytes.Repeat([]byte("payload"), 1<<20) // larger than the socket's buffer
	go func() {
		_ = sender.SendWithPayload(LeaderMessage{RefusalReason: "first"}, expectedPayload, []int{unix.Stderr})
		_ = sender.Send(LeaderMessage{RefusalReason: "second"})
	}()
	_, fds, err := receiver.ReceiveWithFDs()
	expect.NoError(t, err)
	expect.Len(t, "the descriptors", fds, 1)
	socket.CloseAll(fds)
	payload, err := receiver.ReceivePayload(nil, len(expectedPayload))
	expect.NoError(t, err)
	expect.EqualBytes(t, "the payload", payload, expectedPayload)
	message, err := receiver.Receive()
	expect.NoError(t, err)
	expect.Equal(t, "the next message", message.RefusalReason, "second")

	for _, size := range []int{-1, maxPayloadSize + 1} {
		_, err = receiver.ReceivePayload(nil, size)
		expect.ErrorContains(t, err, "payload size "+strconv.Itoa(size))
	}
}

func TestSend_FailureLeavesNoDescriptorsForNextMessage(t *testing.T) {
	local, remote := newSocketPair(t)
	sender, receiver := &LeaderConn{UnixConn: remote}, &LeaderConn{UnixConn: local}
	const invalidFD = -1
	expect.ErrorIs(t, sender.Send(LeaderMessage{}, append(slices.Repeat([]int{unix.Stderr}, maxFDsPerFrame), invalidFD)...), unix.EBADF)
	expect.NoError(t, sender.Send(LeaderMessage{RefusalReason: "next"}, unix.Stderr))
	_, err := receiver.Receive()
	expect.NoError(t, err)
	message, fds, err := receiver.ReceiveWithFDs()
	expect.NoError(t, err)
	defer socket.CloseAll(fds)
	expect.Equal(t, "the message", message.RefusalReason, "next")
	expect.Len(t, "the descriptors", fds, 1)
}

func TestSend_IncompleteFrameEndsConnection(t *testing.T) {
	local, remote := newSocketPair(t)
	sender, receiver := &LeaderConn{UnixConn: remote}, &LeaderConn{UnixConn: local}
	payload := make([]byte, 16<<20)
	sendResult := make(chan error)
	go func() { sendResult <- sender.SendWithPayload(LeaderMessage{}, payload, nil) }()
	_, err := receiver.Receive()
	expect.NoError(t, err)
	expect.NoError(t, sender.SetWriteDeadline(time.Now()))
	expect.ErrorIs(t, <-sendResult, os.ErrDeadlineExceeded)
	expect.NoError(t, receiver.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = receiver.ReceivePayload(nil, len(payload))
	expect.ErrorIs(t, err, io.ErrUnexpectedEOF)
}
