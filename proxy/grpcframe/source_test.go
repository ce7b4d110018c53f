package grpcframe

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// scriptedSource blocks before each of its chunks, and returns finalErr after the last.
type scriptedSource struct {
	message.Source
	chunks    [][]byte
	finalErr  error
	isBlocked bool
}

func (s *scriptedSource) Next() ([]byte, error) {
	if len(s.chunks) == 0 {
		return nil, s.finalErr
	}
	if s.isBlocked = !s.isBlocked; s.isBlocked {
		return nil, transport.ErrWouldBlock
	}
	chunk := s.chunks[0]
	s.chunks = s.chunks[1:]
	return chunk, nil
}

func encodePrefix(length int) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(length)))
}

func encodeMessage(payload string) string { return encodePrefix(len(payload)) + payload }

func TestSource_BuffersOnlyIncompleteMessages(t *testing.T) {
	complete := encodeMessage("one") + encodeMessage("") + encodeMessage(strings.Repeat("\x00", 70_000))
	oversized := complete + encodePrefix(maxConnectionBytes) + "start"
	for name, c := range map[string]struct {
		input    string
		finalErr error
		expected string
	}{
		"complete":               {complete, io.EOF, complete},
		"fails between messages": {complete, io.ErrUnexpectedEOF, complete},
		"fails in a prefix":      {complete + "\x00\x00", io.ErrUnexpectedEOF, complete},
		"fails in a payload":     {complete + encodePrefix(9) + "part", io.ErrUnexpectedEOF, complete},
		"ends in a payload":      {complete + encodePrefix(9) + "part", io.EOF, complete + encodePrefix(9) + "part"},
		"over the limit":         {oversized, io.ErrUnexpectedEOF, oversized},
		"not gRPC":               {"<html>\x00", io.ErrUnexpectedEOF, "<html>\x00"},
	} {
		for _, chunkSize := range []int{1, 3, 7, 1 << 20} {
			source := Source{Source: &scriptedSource{chunks: slices.Collect(slices.Chunk([]byte(c.input), chunkSize)), finalErr: c.finalErr}, Budget: new(Budget)}
			var output []byte
			chunk, err := source.Next()
			for ; err == nil || err == transport.ErrWouldBlock; chunk, err = source.Next() {
				output = append(output, chunk...)
			}
			source.Release()
			if string(output) != c.expected || !errors.Is(err, c.finalErr) || processBytes.Load() != 0 {
				t.Errorf("%s, chunk size %d: %d bytes, error %v, %d bytes still reserved; expected %d bytes and %v",
					name, chunkSize, len(output), err, processBytes.Load(), len(c.expected), c.finalErr)
			}
		}
	}
}

func TestBudget_LimitsEachConnectionAndProcess(t *testing.T) {
	const largeLength = 4<<20 - prefixSize
	// isBuffered starts a message that stays incomplete until the test ends.
	isBuffered := func(budget *Budget, length int) bool {
		source := &Source{Source: &scriptedSource{chunks: [][]byte{[]byte(encodePrefix(length))}, isBlocked: true, finalErr: transport.ErrWouldBlock}, Budget: budget}
		t.Cleanup(source.Release)
		_, err := source.Next()
		return err == transport.ErrWouldBlock
	}
	countBuffered := func(budget *Budget) (count int) {
		for range 100 {
			if isBuffered(budget, largeLength) {
				count++
			}
		}
		return count
	}
	var counts []int
	for range 5 {
		counts = append(counts, countBuffered(new(Budget)))
	}
	if expected := []int{4, 4, 4, 4, 0}; !slices.Equal(counts, expected) {
		t.Errorf("messages of 4 MiB buffered for each connection: %v, expected %v", counts, expected)
	}
	if !isBuffered(new(Budget), 1000) {
		t.Errorf("a message of 1000 bytes is not buffered while %d bytes are reserved", processBytes.Load())
	}
}
