package tlsconn

import (
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func formatRecord(contentType byte, body string) []byte {
	return append([]byte{contentType, 3, 3, byte(len(body) >> 8), byte(len(body))}, body...)
}

func TestRecordScanner_FindsRandomAndCountsEncryptedRecords(t *testing.T) {
	random := strings.Repeat("r", randomSize)
	stream := slices.Concat(
		formatRecord(typeAlert, "\x01\x70"),
		formatRecord(typeHandshake, "\x01\x00"),
		formatRecord(typeHandshake, "\x00\x30\x03\x03"+random[:5]),
		formatRecord(typeAlert, "\x01\x70"),
		formatRecord(typeHandshake, random[5:]+"\x14\x03\x03\x00\x01\x01"),
		formatRecord(typeChangeCipherSpec, "\x01"),
		formatRecord(typeHandshake, "a fragment of Finished"),
		formatRecord(typeAlert, "a warning"),
		formatRecord(typeHandshake, "the rest of Finished"))
	for chunkSize := 1; chunkSize <= len(stream); chunkSize++ {
		var s recordScanner
		for chunk := range slices.Chunk(stream, chunkSize) {
			s.scan(chunk)
		}
		expect.Equal(t, "random", string(s.getRandom()), random)
		expect.Equal(t, "encrypted records", s.encryptedRecordCount, 3)
	}
}
