package streamframe

import (
	"slices"
	"strings"
	"testing"
)

// findBoundaries passes text to tracker in chunks of chunkSize, and returns the offsets of the
// boundaries.
func findBoundaries(tracker Tracker, text string, chunkSize int) (offsets []int) {
	offset := 0
	for chunk := range slices.Chunk([]byte(text), chunkSize) {
		for len(chunk) > 0 {
			n := tracker.Advance(chunk)
			chunk, offset = chunk[n:], offset+n
			if tracker.AtBoundary() {
				offsets = append(offsets, offset)
			}
		}
	}
	return offsets
}

func getEndOffsets(parts []string) (offsets []int) {
	for i := range parts {
		offsets = append(offsets, len(strings.Join(parts[:i+1], "")))
	}
	return offsets
}

func TestWebSocketTracker_EveryLengthEncoding(t *testing.T) {
	frames := []string{
		"\x81\x00",
		"\x01\x03\x88\x88\x88",
		"\x89\x80mask",
		"\x82\xfe\x01\x00mask" + strings.Repeat("\x88", 256),
		"\x82\x7f\x00\x00\x00\x00\x00\x01\x00\x00" + strings.Repeat("\x88", 1<<16),
	}
	for _, size := range []int{1, 3, 1 << 20} {
		var tracker WebSocketTracker
		if actual := findBoundaries(&tracker, strings.Join(frames, ""), size); !slices.Equal(actual, getEndOffsets(frames)) || tracker.IsClosed() {
			t.Errorf("chunk size %d: boundaries %v, closed %t; expected %v", size, actual, tracker.IsClosed(), getEndOffsets(frames))
		}
		if findBoundaries(&tracker, string(NewUpstreamCloseFrame()), size); !tracker.IsClosed() {
			t.Errorf("chunk size %d: IsClosed is false after a Close frame", size)
		}
	}
}

func TestCloseFrames_HaveStatus1001(t *testing.T) {
	masked := NewUpstreamCloseFrame()
	unmasked := []byte{masked[0], masked[1] ^ maskBit, masked[6] ^ masked[2], masked[7] ^ masked[3]}
	if expected := "\x88\x02\x03\xe9"; string(unmasked) != expected || string(NewClientCloseFrame()) != expected {
		t.Errorf("frames are %x and %x, expected %x", unmasked, NewClientCloseFrame(), expected)
	}
}

func TestSSETracker_EventsEndAtEmptyLines(t *testing.T) {
	for _, newline := range []string{"\n", "\r", "\r\n"} {
		events := []string{": ping$", "data: a$: note$data: b$$", "$", "event$$"}
		for i := range events {
			events[i] = strings.ReplaceAll(events[i], "$", newline)
		}
		if actual := findBoundaries(new(SSETracker), strings.Join(events, ""), 1<<10); !slices.Equal(actual, getEndOffsets(events)) {
			t.Errorf("with %q: boundaries %v, expected %v", newline, actual, getEndOffsets(events))
		}
	}
	if actual := findBoundaries(new(SSETracker), "data: a\r\ndata: b\r\n", 1); actual != nil {
		t.Errorf("a CRLF split across chunks gave boundaries %v, expected none", actual)
	}
}

func TestSSETracker_OnlyIDAndRetrySetResumable(t *testing.T) {
	for text, expected := range map[string]bool{
		"id: 1\n": true, "id:  \r": true, "id: 1\nid: \x00\n": true, "retry: 1234567\nid\n": true, "retry: 5\nretry: x\n": true,
		"id\n": false, "id:\n": false, "id: \n": false, "id: 1\r\rid\r": false, "id: a\x00\n": false, "id: 123456789\x00\n": false,
		"retry: soon\n": false, "retry:\n": false, "retry:  5\n": false, "retry: 1234567s\n": false, "id: 1": false, "ID: 1\n": false,
		"\n\uFEFFid: 1\n": false, "\uFEFF\uFEFFid: 1\n": false,
		"data: x\nretry:5\n": true, "\uFEFFretry: 5\n": true,
		"data: id: 1\n": false, "identity: 1\n": false, ": id\n": false, "retrying: 1\n": false,
	} {
		var tracker SSETracker
		if findBoundaries(&tracker, text, 1); tracker.Resumable != expected {
			t.Errorf("%q: Resumable is %t, expected %t", text, tracker.Resumable, expected)
		}
	}
}

func TestResumePointTracker_SkipsEventsWithoutID(t *testing.T) {
	parts := []string{"data: a\n\nid: 1\n\n", "data: b\n\n", "id\n\n: ping\nid: 2\n\n"}
	for _, size := range []int{1, 1 << 10} {
		if actual := findBoundaries(ResumePointTracker{new(SSETracker)}, strings.Join(parts, ""), size); !slices.Equal(actual, getEndOffsets(parts)) {
			t.Errorf("chunk size %d: boundaries %v, expected %v", size, actual, getEndOffsets(parts))
		}
	}
}
