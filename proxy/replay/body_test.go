package replay

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
)

// chunkSource is a message.Source that reuses its buffer, as a connection does.
type chunkSource struct {
	remaining []byte
	buffer    []byte
	random    *rand.Rand
	hasLength bool
}

func (s *chunkSource) Trailers() message.Fields { return nil }

func (s *chunkSource) Next() ([]byte, error) {
	if len(s.remaining) > 0 || !s.hasLength {
		clear(s.buffer)
	}
	if len(s.remaining) == 0 {
		return nil, io.EOF
	}
	n := min(len(s.remaining), 1+s.random.IntN(50_000))
	s.buffer, s.remaining = append(s.buffer[:0], s.remaining[:n]...), s.remaining[n:]
	return s.buffer, nil
}

// RawInput allows a direct read in three of four calls, if the body has a known length.
func (s *chunkSource) RawInput() (transport.Transport, int64) {
	if !s.hasLength || s.random.IntN(4) == 0 {
		return nil, 0
	}
	return rawTransport{chunkSource: s}, int64(len(s.remaining))
}

func (s *chunkSource) ConsumeRaw(n int) { s.remaining = s.remaining[n:] }

type rawTransport struct {
	transport.Transport
	*chunkSource
}

func (rawTransport) IsReadable() bool { return true }

func (r rawTransport) Read(p []byte) (int, error) {
	return copy(p[:1+r.random.IntN(len(p))], r.remaining), nil
}

type sentBytes int64

func (s sentBytes) SentBytes() int64 { return int64(s) }

func newTestBody(size int, quota *Quota, seed uint64) (*Body, []byte) {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(content)
	body := new(Body)
	length := int64(message.UnknownLength)
	if seed%2 == 0 {
		length = int64(size)
	}
	body.Begin(&chunkSource{remaining: content, random: rand.New(rand.NewPCG(seed, 0)), hasLength: seed%2 == 0}, length, quota, tasktest.DirectWaiter{})
	return body, content
}

// readAttempt rewinds body and reads at least n bytes, or until EOF.
func readAttempt(t *testing.T, body *Body, progress sentBytes, limit int64, n int) (actual []byte) {
	t.Helper()
	for body.Rewind(progress, limit); len(actual) < n; {
		chunk, err := body.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		actual = append(actual, chunk...)
	}
	return actual
}

func TestBody_EveryAttemptReadsSameBytes(t *testing.T) {
	const size = 4 << 20
	dir := t.TempDir()
	quota := NewQuota(dir, size, func(err error) { t.Error(err) })
	const memoryBytes = 3 << 20
	for seed := range uint64(40) {
		freeMemory := int64(memoryBytes >> (seed % 3 * 4))
		quota.freeMemoryBytes.Store(freeMemory)
		random := rand.New(rand.NewPCG(seed, 1))
		body, content := newTestBody(random.IntN(size>>random.IntN(8)), quota, seed)
		for range 3 {
			if actual := readAttempt(t, body, 1, size, random.IntN(len(content)+1)); !bytes.HasPrefix(content, actual) || !body.PrepareReplay() {
				t.Fatalf("seed %d: a partial attempt read incorrect bytes, or replay was disabled", seed)
			}
		}
		if files, _ := os.ReadDir(dir); len(files) > 0 {
			t.Fatalf("spool file %s is not unlinked", files[0])
		}
		for range 2 {
			if !bytes.Equal(readAttempt(t, body, 1, size, size+1), content) || !body.PrepareReplay() {
				t.Fatalf("seed %d: a complete attempt read incorrect bytes, or replay was disabled", seed)
			}
		}
		if body.Close(); quota.freeMemoryBytes.Load() != freeMemory {
			t.Fatalf("seed %d: %d bytes of memory are free after Close, expected %d", seed, quota.freeMemoryBytes.Load(), freeMemory)
		}
	}
	if free := quota.freeBytes.Load(); free != size {
		t.Errorf("%d bytes of the quota were not released", size-free)
	}
}

func TestBody_StreamsAfterSpoolIsDiscarded(t *testing.T) {
	const size = 3 << 20
	for name, c := range map[string]struct {
		dir          string
		quota, limit int64
		expectsError bool
	}{
		"over the limit":    {t.TempDir(), size, size - 1, false},
		"over the quota":    {t.TempDir(), 1000, size, true},
		"missing directory": {t.TempDir() + "/missing", size, size, true},
	} {
		hasReportedError := false
		body, content := newTestBody(size, NewQuota(c.dir, c.quota, func(error) { hasReportedError = true }), 1)
		expect.EqualBytes(t, name+": body", readAttempt(t, body, 1, c.limit, size+1), content)
		expect.False(t, name+": PrepareReplay", body.PrepareReplay())
		expect.Equal(t, name+": hasReportedError", hasReportedError, c.expectsError)
	}
}

// preloadBody preloads at least n bytes of body. It stops early on an error.
func preloadBody(body *Body, limit int64, isRepeatable bool, n int) (err error) {
	for n > 0 && err == nil {
		var size int
		size, err = body.Preload(limit, isRepeatable)
		n -= size
	}
	return err
}

func TestPreload_LosesNoBytes(t *testing.T) {
	const size = 3 << 20
	for name, c := range map[string]struct {
		directory    string
		quota, limit int64
		preloadBytes int
		expectedErr  error
	}{
		"one chunk":         {t.TempDir(), 4 * size, size, 1, nil},
		"part of the body":  {t.TempDir(), 4 * size, size, size / 3, nil},
		"the whole body":    {t.TempDir(), 4 * size, size, size + 1, io.EOF},
		"over the limit":    {t.TempDir(), 4 * size, size / 2, size, ErrSpoolFull},
		"over the quota":    {t.TempDir(), size / 2, size, size, ErrSpoolFull},
		"missing directory": {t.TempDir() + "/missing", 4 * size, size, size, ErrSpoolFull},
	} {
		t.Run(name, func(t *testing.T) {
			quota := NewQuota(c.directory, c.quota, func(error) {})
			for seed := range uint64(4) {
				body, content := newTestBody(size, quota, seed)
				expect.ErrorIs(t, preloadBody(body, c.limit, false, c.preloadBytes), c.expectedErr)
				expect.True(t, "PrepareReplay after a failed dial", body.PrepareReplay())
				body.Rewind(sentBytes(1), size)
				input, _ := body.RawInput()
				expect.True(t, "splicing is refused before the preloaded bytes", input == nil)

				actual := readAttempt(t, body, 1, 0, 1)
				for chunk, err := body.Next(); err == nil; chunk, err = body.Next() {
					actual = append(actual, chunk...)
					body.DisableReplay()
				}
				expect.EqualBytes(t, "body", actual, content)
				body.Close()
				expect.Equal(t, "free bytes of the quota", quota.freeBytes.Load(), c.quota)
			}
		})
	}
}

func TestPreload_LeavesQuotaForReplayCopies(t *testing.T) {
	const size = 1 << 20
	quota := NewQuota(t.TempDir(), 2*size, func(error) {})
	buffered, _ := newTestBody(2*size, quota, 0)
	expect.ErrorIs(t, preloadBody(buffered, 2*size, false, 2*size), ErrSpoolFull)

	repeatable, content := newTestBody(size, quota, 0)
	expect.NoError(t, preloadBody(repeatable, size, true, size))
	for range 2 {
		expect.EqualBytes(t, "body", readAttempt(t, repeatable, 1, size, size+1), content)
		expect.True(t, "PrepareReplay", repeatable.PrepareReplay())
	}
}

func TestPreload_ReadsNothingIfQuotaIsExhausted(t *testing.T) {
	var reportedErr error
	body, content := newTestBody(2*blockSize, NewQuota(t.TempDir(), blockSize, func(err error) { reportedErr = err }), 0)
	readCount, err := body.Preload(2*blockSize, false)
	expect.ErrorIs(t, err, ErrSpoolFull)
	expect.Equal(t, "bytes read", readCount, 0)
	expect.ErrorIs(t, reportedErr, errQuotaExceeded)
	expect.EqualBytes(t, "body", readAttempt(t, body, 1, 0, len(content)+1), content)
}

func TestPreload_BoundsMemoryOfManyBodies(t *testing.T) {
	const size, bodyCount, allowedBlockCount = 2 * blockSize, 20, 3
	quota := NewQuota(t.TempDir(), 1<<30, func(err error) { t.Error(err) })
	quota.freeMemoryBytes.Store(maxSharedMemory/2 + allowedBlockCount*blockSize)
	blockCount := 0
	for range bodyCount {
		body, content := newTestBody(size, quota, 0)
		t.Cleanup(body.Close)
		expect.NoError(t, preloadBody(body, size, false, size))
		blockCount += len(body.spool.blocks)
		expect.EqualBytes(t, "body", readAttempt(t, body, 1, 0, size+1), content)
	}
	expect.Equal(t, "blocks in memory", blockCount, allowedBlockCount)
}

func TestBody_IgnoresLimitWhileUnsent(t *testing.T) {
	body, content := newTestBody(60_000, NewQuota(t.TempDir(), 0, nil), 1)
	readAttempt(t, body, 0, 0, 1)
	expect.True(t, "PrepareReplay", body.PrepareReplay())
	expect.EqualBytes(t, "body of the second attempt", readAttempt(t, body, 1, 0, len(content)+1), content)
}

func TestDisableReplay_DuringReplayLosesNoBytes(t *testing.T) {
	body, content := newTestBody(500_000, NewQuota(t.TempDir(), 1<<20, nil), 1)
	readAttempt(t, body, 1, 1<<20, 300_000)
	body.PrepareReplay()
	actual := readAttempt(t, body, 1, 1<<20, 1)
	for {
		body.DisableReplay()
		chunk, err := body.Next()
		if err != nil {
			break
		}
		actual = append(actual, chunk...)
	}
	expect.EqualBytes(t, "body", actual, content)
	expect.False(t, "PrepareReplay", body.PrepareReplay())
}
