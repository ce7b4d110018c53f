package ipc

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/socket"
)

const (
	// lengthSize is the size of the big-endian length at the start of each frame.
	lengthSize = 4
	// maxMessageSize prevents a huge allocation when an unrelated client connects
	// and its first bytes are read as a length.
	maxMessageSize = 256 << 20
	// maxFDsPerFrame is the maximum number of descriptors in one sendmsg (SCM_MAX_FD in unix(7)).
	maxFDsPerFrame = 253
	// maxPayloadSize limits the allocation in ReceivePayload.
	maxPayloadSize = 1 << 30

	// The timeout and the interval of the retries in writeFDs.
	inFlightLimitTimeout, inFlightLimitRetryInterval = 500 * time.Millisecond, 2 * time.Millisecond
)

// Message is the set of types that a [Conn] can carry.
type Message interface {
	SupervisorMessage | LeaderMessage
}

// A Conn carries messages of type M between two processes. Each message is a frame:
// a four-byte length, then that many bytes of JSON. The message's descriptors are
// attached to frames of length zero that precede it.
//
// Reads are not buffered, because the kernel delivers a descriptor with the byte
// to which it was attached. Send is safe for concurrent use; receiving is not.
type Conn[M Message] struct {
	*net.UnixConn
	sendMu sync.Mutex

	stallTimeout time.Duration // nonzero only during ReceiveWithStallTimeout
}

type (
	// SupervisorConn is either end of a connection between the supervisor and a generation.
	SupervisorConn = Conn[SupervisorMessage]
	// LeaderConn is either end of a connection between the leader and another generation.
	LeaderConn = Conn[LeaderMessage]
)

// Dial connects to the Unix socket at path.
func Dial[M Message](path string) (*Conn[M], error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	return &Conn[M]{UnixConn: conn}, nil
}

// Send sends message with fds. The caller still owns fds afterwards. After an error the message is
// incomplete, so the peer cannot have acted on it.
func (c *Conn[M]) Send(message M, fds ...int) error { return c.SendWithPayload(message, nil, fds) }

// SendWithPayload is like Send, and sends payload after the message without encoding it. The message
// must state the size of payload, which the peer passes to ReceivePayload.
func (c *Conn[M]) SendWithPayload(message M, payload []byte, fds []int) error {
	if len(payload) > maxPayloadSize {
		return newPayloadSizeError(len(payload))
	}
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	for chunk := range slices.Chunk(fds, maxFDsPerFrame) {
		if err := c.writeFDs(chunk); err != nil {
			// Send an empty message to consume the descriptors that were already sent. Otherwise the
			// peer would attribute them to the next message.
			_ = c.writeFrame([]byte("{}"), nil)
			return err
		}
	}
	return c.writeFrame(body, payload)
}

// writeFDs sends fds with a frame of length zero, and retries after ETOOMANYREFS.
//
// Linux returns that error while more than RLIMIT_NOFILE descriptors are in flight, which means sent
// but not yet received (unix(7)). The count covers all processes of this user, and falls as the
// receivers read.
func (c *Conn[M]) writeFDs(fds []int) error {
	for deadline := time.Now().Add(inFlightLimitTimeout); ; time.Sleep(inFlightLimitRetryInterval) {
		_, _, err := c.WriteMsgUnix(make([]byte, lengthSize), unix.UnixRights(fds...), nil)
		if !errors.Is(err, unix.ETOOMANYREFS) || time.Now().After(deadline) {
			return err
		}
	}
}

func (c *Conn[M]) writeFrame(body, payload []byte) error {
	buffers := net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(body))), body, payload}
	_, err := buffers.WriteTo(c.UnixConn)
	if err != nil {
		_ = c.CloseWrite() // the peer would read later frames as the rest of this one
	}
	return err
}

// ReceivePayload reads the payload that follows the last received message. size is the payload's
// length in bytes. The result uses the memory of buffer if its capacity suffices. See SendWithPayload.
func (c *Conn[M]) ReceivePayload(buffer []byte, size int) ([]byte, error) {
	if size < 0 || size > maxPayloadSize {
		return nil, newPayloadSizeError(size)
	}
	payload := slices.Grow(buffer[:0], size)[:size]
	_, err := io.ReadFull(c, payload)
	return payload, err
}

func newPayloadSizeError(size int) error {
	return fmt.Errorf("payload size %d is not between 0 and %d bytes", size, maxPayloadSize)
}

// IsDisconnect reports whether a send failed with err because either process has closed the connection.
func IsDisconnect(err error) bool {
	return errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.ENOTCONN) || errors.Is(err, net.ErrClosed)
}

// Receive returns the next message, and closes any descriptors that came with it.
func (c *Conn[M]) Receive() (M, error) {
	message, fds, err := c.ReceiveWithFDs()
	socket.CloseAll(fds)
	return message, err
}

// ReceiveWithFDs returns the next message and its descriptors. The caller owns the descriptors, which
// have FD_CLOEXEC set. The kernel drops descriptors if this process is at its descriptor limit. In
// that case the remaining descriptors are closed and fds is nil.
func (c *Conn[M]) ReceiveWithFDs() (message M, fds []int, err error) {
	var size uint32
	isTruncated := false
	for size == 0 && err == nil {
		var header frameHeader
		header, err = c.receiveHeader()
		size, fds, isTruncated = header.size, append(fds, header.fds...), isTruncated || header.isTruncated
	}
	if err == nil {
		message, err = c.receiveBody(size)
	}
	if err != nil || isTruncated {
		socket.CloseAll(fds)
		return message, nil, err
	}
	return message, fds, nil
}

// ReceiveWithStallTimeout is like ReceiveWithFDs, but fails if no byte arrives for stallTimeout. The
// whole message may take longer than stallTimeout, for example if the sender is busy.
func (c *Conn[M]) ReceiveWithStallTimeout(stallTimeout time.Duration) (M, []int, error) {
	c.stallTimeout = stallTimeout
	defer func() {
		c.stallTimeout = 0
		_ = c.SetReadDeadline(time.Time{})
	}()
	c.extendReadDeadline()
	return c.ReceiveWithFDs()
}

func (c *Conn[M]) extendReadDeadline() {
	if c.stallTimeout > 0 {
		_ = c.SetReadDeadline(time.Now().Add(c.stallTimeout)) // if this fails, so does the next read
	}
}

// Read implements [io.Reader]. Each call restarts the stall timeout, if one is set.
func (c *Conn[M]) Read(buffer []byte) (int, error) {
	c.extendReadDeadline()
	return c.UnixConn.Read(buffer)
}

// WaitUntilReadable blocks until there is data, end of file or an error to
// receive. It consumes nothing.
func (c *Conn[M]) WaitUntilReadable() {
	if rawConn, err := c.SyscallConn(); err == nil {
		_ = rawConn.Read(func(fd uintptr) bool { // the next receive returns the same error
			_, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
			return err != unix.EAGAIN
		})
	}
}

type frameHeader struct {
	size        uint32
	fds         []int
	isTruncated bool // the kernel dropped some descriptors (MSG_CTRUNC)
}

func (c *Conn[M]) receiveHeader() (header frameHeader, err error) {
	const fdSize = 4
	length, control := make([]byte, lengthSize), make([]byte, unix.CmsgSpace(fdSize*maxFDsPerFrame))
	readCount, controlLength, flags, _, err := c.ReadMsgUnix(length, control)
	if err != nil {
		return header, err
	}
	header.isTruncated = flags&unix.MSG_CTRUNC != 0
	controlMessages, _ := unix.ParseSocketControlMessage(control[:controlLength]) // the kernel's output is well formed
	for _, controlMessage := range controlMessages {
		fds, _ := unix.ParseUnixRights(&controlMessage)
		header.fds = append(header.fds, fds...)
	}
	_, err = io.ReadFull(c, length[readCount:])
	header.size = binary.BigEndian.Uint32(length)
	return header, err
}

func (c *Conn[M]) receiveBody(size uint32) (message M, err error) {
	if size > maxMessageSize {
		return message, fmt.Errorf("message of %d bytes is too long; the limit is %d", size, maxMessageSize)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(c, body); err != nil {
		return message, err
	}
	err = json.Unmarshal(body, &message)
	return message, err
}
