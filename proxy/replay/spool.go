package replay

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

const (
	blockSize = transport.LargeBufferSize
	// maxBlockCount limits the memory of one spool. Further bytes are written to a file, which uses
	// three times as much CPU. The first block usually does not count against the quota; see isLarge.
	maxBlockCount = 2 << 20 / blockSize
	// batchSize is how many bytes a large spool writes to or reads from its file at once. Each access
	// costs two thread switches, which is as much as copying 64 KiB.
	batchSize = 256 << 10
)

// spool stores its first bytes in memory and the rest in a file.
type spool struct {
	quota              *Quota
	waiter             Waiter
	size               int64
	blocks             []*transport.Buffer // all but the last are full
	reservedBlockCount int                 // the blocks that are reserved in quota
	fd                 int                 // valid if hasFile is set
	hasFile            bool
	reservedFileBytes  int64 // the file's bytes that are reserved in quota
	// tail holds the last bytes of the spool until they are written to the file. It is nil unless
	// batchSize bytes of shared memory are reserved for it. Its bytes count in reservedFileBytes.
	tail             *transport.Buffer
	readBuffer       []byte // the bytes that were last read from the file
	readBufferOffset int64  // the position of readBuffer in the spool
	// isOptional is set while the spool stores bytes that no retry will need. Such bytes may not use
	// the quota's headroom, or the last half of maxSharedMemory.
	isOptional bool
	// isLarge means that the body is known to exceed one block. If isOptional is also set, even the
	// first block counts against the quota. The quota then limits the memory of any number of slow
	// uploads.
	isLarge bool
}

// getWritableBlock returns the block for the next bytes, and adds a block if needed. It returns nil if
// the bytes must be written to the file.
func (s *spool) getWritableBlock() **transport.Buffer {
	switch n := len(s.blocks); {
	case s.hasFile, s.tail != nil:
		return nil
	case s.size < s.getMemoryBytes():
	case n == 0 && (!s.isOptional || !s.isLarge):
		s.blocks = append(s.blocks, nil) // the first block grows on demand, because most bodies are small
	case n < maxBlockCount && s.reserveBlock():
		s.reservedBlockCount++
		s.blocks = append(s.blocks, (*transport.Buffer)(nil).Grow(blockSize))
	default:
		return nil
	}
	return &s.blocks[len(s.blocks)-1]
}

func (s *spool) reserveBlock() bool {
	q := s.quota
	if s.isOptional && (q.getSpareBytes() < blockSize || q.freeMemoryBytes.Load() <= maxSharedMemory/2) {
		return false
	}
	return q.reserveMemory(blockSize)
}

func (s *spool) reserveFileBytes(n int64) bool {
	if s.isOptional {
		return s.quota.reserveSpare(n)
	}
	return reserveBytes(&s.quota.freeBytes, n)
}

// getMemoryBytes returns the capacity of the blocks, which is the offset at which the file begins.
func (s *spool) getMemoryBytes() int64 { return int64(len(s.blocks)) * blockSize }

// appendBytes reports whether it has added all of p. Otherwise it may have added the start of p.
func (s *spool) appendBytes(p []byte) bool {
	for len(p) > 0 {
		block := s.getWritableBlock()
		if block == nil {
			return s.spillToFile(p)
		}
		n := min(len(p), blockSize-len((*block).Bytes()))
		*block, p = (*block).Append(p[:n]), p[n:]
		s.size += int64(n)
	}
	return true
}

// readFrom appends up to limit bytes read from t, and returns them. It returns nil, nil if no memory
// block is available.
func (s *spool) readFrom(t transport.Transport, limit int64) ([]byte, error) {
	block := s.getWritableBlock()
	if block == nil {
		return nil, nil
	}
	maxSize := int(min(limit, int64(blockSize-len((*block).Bytes()))))
	*block = (*block).Grow(maxSize)
	chunk, err := (*block).Receive(t, maxSize)
	s.size += int64(len(chunk))
	return chunk, err
}

// pipeReader is a socket.Pipe or a socket.TeePipe.
type pipeReader interface{ Take(contents []byte) }

// appendFromPipe moves the oldest n bytes of pipe to s, and reports whether all of them fit.
func (s *spool) appendFromPipe(pipe pipeReader, n int) bool {
	if n = s.fillBlocks(pipe, n); n == 0 {
		return true
	}
	buffer := (*transport.Buffer)(nil).Grow(blockSize)
	defer buffer.Release()
	block := buffer.Extend(blockSize)
	return s.extendFile(n, func(maxSize int) []byte {
		chunk := block[:min(maxSize, blockSize)]
		pipe.Take(chunk)
		return chunk
	})
}

// fillBlocks moves up to n bytes from pipe to memory, and returns how many did not fit.
func (s *spool) fillBlocks(pipe pipeReader, n int) int {
	for n > 0 {
		block := s.getWritableBlock()
		if block == nil {
			break
		}
		size := min(n, blockSize-len((*block).Bytes()))
		*block = (*block).Grow(size)
		pipe.Take((*block).Extend(size))
		s.size, n = s.size+int64(size), n-size
	}
	return n
}

// spillToFile appends all of p after the blocks, or appends nothing and returns false.
func (s *spool) spillToFile(p []byte) bool {
	// With fewer blocks, the spool has already found no memory.
	if s.tail == nil && len(s.blocks) == maxBlockCount && reserveBytes(&s.quota.freeMemoryBytes, batchSize) {
		s.tail = s.tail.Grow(batchSize)
	}
	if s.tail != nil && len(s.tail.Bytes())+len(p) <= batchSize && s.reserveFileBytes(int64(len(p))) {
		s.tail = s.tail.Append(p)
		s.size, s.reservedFileBytes = s.size+int64(len(p)), s.reservedFileBytes+int64(len(p))
		return true
	}
	return s.extendFile(len(p), func(int) []byte { return p })
}

// extendFile appends the tail and n more bytes to the file, or appends nothing and returns false. It gets the bytes from
// nextChunk, which returns at most maxSize bytes and runs on another goroutine.
func (s *spool) extendFile(n int, nextChunk func(maxSize int) []byte) bool {
	err := errQuotaExceeded
	if s.reserveFileBytes(int64(n)) {
		s.reservedFileBytes += int64(n)
		s.waiter.RunBlocking(func() { err = s.writeFile(n, nextChunk) })
	}
	if err != nil {
		s.quota.reportError(err)
		return false
	}
	if s.size += int64(n); s.tail != nil {
		s.tail.Release()
		s.tail = (*transport.Buffer)(nil).Grow(batchSize)
	}
	return true
}

// getTailOffset returns the offset at which the file ends.
func (s *spool) getTailOffset() int64 { return s.size - int64(len(s.tail.Bytes())) }

func (s *spool) writeFile(n int, nextChunk func(maxSize int) []byte) (err error) {
	if !s.hasFile {
		s.fd, err = s.quota.createFile()
		s.hasFile = err == nil
	}
	if err == nil {
		err = s.quota.writeFile(s.fd, s.tail.Bytes(), s.getTailOffset()-s.getMemoryBytes()) // overwrites what a failed write has left
	}
	for offset := s.size - s.getMemoryBytes(); n > 0 && err == nil; {
		chunk := nextChunk(n)
		err = s.quota.writeFile(s.fd, chunk, offset)
		offset, n = offset+int64(len(chunk)), n-len(chunk)
	}
	return err
}

// readAt returns the chunk that starts at offset. It is valid until the next call.
func (s *spool) readAt(offset int64) ([]byte, error) {
	if offset < s.getMemoryBytes() {
		return s.blocks[offset/blockSize].Bytes()[offset%blockSize:], nil
	}
	if tailOffset := s.getTailOffset(); offset >= tailOffset {
		return limitToBlock(s.tail.Bytes()[offset-tailOffset:]), nil
	}
	if offset < s.readBufferOffset || offset >= s.readBufferOffset+int64(len(s.readBuffer)) {
		if err := s.fillReadBuffer(offset); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
		}
	}
	return limitToBlock(s.readBuffer[offset-s.readBufferOffset:]), nil
}

// limitToBlock limits the size of a chunk, because a blocked sink copies the chunk to its buffer.
func limitToBlock(chunk []byte) []byte { return chunk[:min(len(chunk), blockSize)] }

func (s *spool) fillReadBuffer(offset int64) (err error) {
	capacity := blockSize
	if s.tail != nil {
		capacity = batchSize
	}
	buffer := slices.Grow(s.readBuffer[:0], capacity)[:min(s.getTailOffset()-offset, int64(capacity))]
	if s.waiter.RunBlocking(func() { err = transferAll(unix.Pread, s.fd, buffer, offset-s.getMemoryBytes()) }); err != nil {
		buffer = buffer[:0]
	}
	s.readBuffer, s.readBufferOffset = buffer, offset
	return err
}

// ErrUnreadable means that a replay failed because the spool file could not be read. It is not a
// client error.
var ErrUnreadable = errors.New("cannot read the spooled request body")

func (s *spool) release() {
	if len(s.blocks) == 0 && s.reservedFileBytes == 0 {
		return
	}
	for _, block := range s.blocks {
		block.Release()
	}
	clear(s.blocks)
	s.quota.release(s.reservedBlockCount, s.reservedFileBytes)
	if s.tail != nil {
		s.tail.Release()
		s.quota.freeMemoryBytes.Add(batchSize)
	}
	if s.hasFile {
		closeFile(s.fd)
	}
	*s = spool{quota: s.quota, waiter: s.waiter, blocks: s.blocks[:0]}
}
