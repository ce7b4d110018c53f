package message

import (
	"bytes"
	"slices"
)

// NormalizeContentLength parses Content-Length, which must be present. It accepts repetitions of the
// same number, and replaces them with a single field (RFC 9110 §8.6).
func (fs *Fields) NormalizeContentLength() (int64, error) {
	first := fs.Find(ContentLength)
	number := TrimSpace(first.Value)
	number = number[:digits.scan(number)] // the loop below validates the rest of the value
	length, ok := ParseDecimal(number)
	isRepeated := false
	for i := range *fs {
		if f := &(*fs)[i]; f.Kind == ContentLength && (f != first || len(f.Value) != len(number)) {
			isRepeated = true
			for other := range bytes.SplitSeq(f.Value, []byte(",")) {
				ok = ok && bytes.Equal(TrimSpace(other), number)
			}
		}
	}
	if !ok {
		return UnknownLength, ErrInvalidContentLength
	}
	if isRepeated {
		first.Value = number
		fieldCount := 0
		*fs = slices.DeleteFunc(*fs, func(f Field) bool {
			if f.Kind == ContentLength {
				fieldCount++
			}
			return f.Kind == ContentLength && fieldCount > 1
		})
	}
	return length, nil
}
