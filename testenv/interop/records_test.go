package interop

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

// formatRecords returns count records of the stream id, from the index start. A record contains both
// its stream and its index, so its receiver detects lost, repeated, reordered and misrouted bytes.
// Each record is a server-sent event. testdata/transfers.mjs has the same format.
func formatRecords(id string, start, count int) (records []byte) {
	for index := start; index < start+count; index++ {
		records = fmt.Appendf(records, "data: %s %08d %08x\n\n", id, index, uint32(index)*2654435761)
	}
	return records
}

func getRecordSize(id string) int { return len(formatRecords(id, 0, 1)) }

// recordVerifier is an [io.Writer] that accepts only the records of the stream id, in order.
type recordVerifier struct {
	id          string
	onProgress  func(recordCount int) // may be nil
	recordCount int
	partial     []byte
}

func (v *recordVerifier) Write(p []byte) (int, error) {
	v.partial = append(v.partial, p...)
	size := getRecordSize(v.id)
	for ; len(v.partial) >= size; v.partial = v.partial[size:] {
		if expected := formatRecords(v.id, v.recordCount, 1); !bytes.HasPrefix(v.partial, expected) {
			return 0, fmt.Errorf("received %q, expected %q", v.partial[:size], expected)
		}
		v.recordCount++
	}
	if v.onProgress != nil {
		v.onProgress(v.recordCount)
	}
	return len(p), nil
}

// verifyEnd checks that the stream consisted of exactly expectedCount records.
func (v *recordVerifier) verifyEnd(expectedCount int) error {
	if v.recordCount != expectedCount || len(v.partial) > 0 {
		return fmt.Errorf("%s ended after %d records and %q, expected %d records", v.id, v.recordCount, v.partial, expectedCount)
	}
	return nil
}

func TestRecordVerifier_RejectsEveryAlteredStream(t *testing.T) {
	formatStream := func(id string, indexes ...int) (stream []byte) {
		for _, index := range indexes {
			stream = append(stream, formatRecords(id, index, 1)...)
		}
		return stream
	}
	isAccepted := func(stream []byte) bool {
		verifier := recordVerifier{id: "a"}
		_, err := verifier.Write(stream)
		return err == nil && verifier.verifyEnd(3) == nil
	}
	expect.True(t, "the original stream is accepted", isAccepted(formatStream("a", 0, 1, 2)))
	for name, stream := range map[string][]byte{
		"a lost record":     formatStream("a", 0, 2, 3),
		"a repeated record": formatStream("a", 0, 1, 1),
		"reordered records": formatStream("a", 0, 2, 1),
		"another stream":    formatStream("b", 0, 1, 2),
		"a truncation":      formatStream("a", 0, 1),
		"an extra byte":     append(formatStream("a", 0, 1, 2), 'd'),
	} {
		expect.False(t, name+" is accepted", isAccepted(stream))
	}
}
