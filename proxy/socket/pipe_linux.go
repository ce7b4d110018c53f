package socket

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	pipeSize = 1 << 20
	// maxPipes is the number of pipes in one process. By default the kernel allows 64 MiB of pipe
	// buffers per user. Two generations share that amount, and each also has its TeePipes.
	maxPipes = 16
)

// openNullDevice returns a descriptor of /dev/null, or -1.
var openNullDevice = sync.OnceValue(func() int {
	fd, _ := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	return fd
})

// pipePool holds the pipes that are not in use. A pipe is opened on first use.
type pipePool chan *Pipe

func newPipePool() pipePool {
	pool := make(pipePool, maxPipes)
	for range maxPipes {
		pool <- &Pipe{pool: pool}
	}
	return pool
}

var pipes = newPipePool()

// AcquirePipe returns an empty pipe, or nil if none is available.
func AcquirePipe() *Pipe { return pipes.acquire() }

// acquire returns an empty pipe, or nil if all are in use or pipe2(2) fails.
func (pool pipePool) acquire() *Pipe {
	select {
	case p := <-pool:
		if p.isOpen || p.open() {
			// The call fails while the user's limit is reached, for example during an upgrade. The pipe
			// then has its default size until a later call succeeds.
			p.hasFullSize = p.hasFullSize || p.resize(pipeSize)
			return p
		}
		p.Release()
	default:
	}
	return nil
}

// Pipe moves bytes from one connection to another inside the kernel, with splice(2).
type Pipe struct {
	pool        pipePool
	isOpen      bool
	hasFullSize bool
	fds         [2]int
	byteCount   int
}

func (p *Pipe) open() bool {
	p.isOpen = unix.Pipe2(p.fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC) == nil
	return p.isOpen
}

func (p *Pipe) resize(size int) bool {
	_, err := unix.FcntlInt(uintptr(p.fds[0]), unix.F_SETPIPE_SZ, size)
	return err == nil
}

// Len returns the number of bytes in the pipe.
func (p *Pipe) Len() int { return p.byteCount }

// Fill moves up to limit bytes from src into the pipe, which must be empty.
func (p *Pipe) Fill(src *Conn, limit int64) (n int, err error) {
	p.byteCount, err = src.spliceToPipe(p.fds[1], int(min(limit, pipeSize)))
	return p.byteCount, err
}

// Drain moves as many bytes from the pipe to dst as dst accepts.
func (p *Pipe) Drain(dst *Conn) (int, error) {
	n, err := dst.spliceFromPipe(p.fds[0], p.byteCount)
	p.byteCount -= n
	return n, err
}

// ReadAll empties the pipe and returns its contents, for the handover of a connection to another
// process.
func (p *Pipe) ReadAll() []byte {
	contents := make([]byte, p.byteCount)
	p.Take(contents)
	return contents
}

// Take moves the oldest len(contents) bytes to contents. len(contents) must not exceed Len.
func (p *Pipe) Take(contents []byte) {
	if n, err := unix.Read(p.fds[0], contents); n != len(contents) {
		panic(fmt.Sprintf("socket: read %d bytes from a pipe, expected %d: %v", n, len(contents), err)) // a pipe read returns all available bytes
	}
	p.byteCount -= len(contents)
}

// Release discards the pipe's contents and returns it to its pool.
func (p *Pipe) Release() {
	p.discardContents()
	p.pool <- p
}

// discardContents empties the pipe. If that fails, it closes the pipe, which costs more because the
// next user must open it again.
func (p *Pipe) discardContents() {
	if p.byteCount == 0 {
		return
	}
	if n, errno := splice(p.fds[0], openNullDevice(), p.byteCount); errno != 0 || n != p.byteCount {
		p.close()
	}
	p.byteCount = 0
}

func (p *Pipe) close() {
	closeFD(p.fds[0])
	closeFD(p.fds[1])
	*p = Pipe{pool: p.pool}
}
