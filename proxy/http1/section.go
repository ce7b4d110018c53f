package http1

import (
	"bytes"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// lineEnding is a set of allowed line endings.
type lineEnding uint8

const (
	crlf lineEnding = 1 << iota
	bareLF
)

// sectionParser parses the lines of a head or of trailers.
type sectionParser struct {
	rest    []byte
	endings lineEnding
	// isLenient is set for responses. RFC 9112 requires a gateway to repair two errors in a response:
	// folded lines (§5.2) and white space before a colon (§5.1). Mixed line endings are allowed too,
	// because no earlier proxy can have parsed the response differently.
	isLenient bool
}

// readLine returns the next line without its ending.
func (s *sectionParser) readLine() ([]byte, error) {
	b := s.rest
	n := message.ScanText(b)
	endingSize, err := s.checkLineEnding(b, n)
	if err != nil {
		return nil, err
	}
	s.rest = b[n+endingSize:]
	return b[:n], nil
}

// checkLineEnding returns the size of the line ending at offset in b.
func (s *sectionParser) checkLineEnding(b []byte, offset int) (size int, err error) {
	var ending lineEnding
	switch {
	case offset+2 <= len(b) && string(b[offset:offset+2]) == "\r\n":
		ending, size = crlf, 2
	case offset == len(b), b[offset] == '\r' && offset+1 == len(b):
		return 0, errIncomplete
	case b[offset] == '\n':
		ending, size = bareLF, 1
	default:
		return 0, message.ErrControlCharacter
	}
	if s.endings&ending == 0 {
		return 0, errInvalidLineEnding
	}
	if !s.isLenient {
		s.endings = ending
	}
	return size, nil
}

// readFields parses fields into dst up to the empty line. kinds has the [message.Kind] of each field.
func (s *sectionParser) readFields(dst *message.Fields) (kinds message.Kinds, err error) {
	fields := (*dst)[:0]
	for {
		input := s.rest
		nameSize := message.ScanToken(input)
		lineSize := nameSize + message.ScanText(input[nameSize:])
		endingSize, err := s.checkLineEnding(input, lineSize)
		s.rest = input[lineSize+endingSize:]
		if err == nil && s.isLenient && lineSize > 0 && s.isNextLineFolded() {
			lineSize, err = s.unfold(input, lineSize)
		}
		if err != nil || lineSize == 0 {
			*dst = fields
			return kinds, err
		}
		line, colonOffset := input[:lineSize], nameSize
		for s.isLenient && colonOffset < len(line) && message.IsSpace(line[colonOffset]) {
			colonOffset++
		}
		switch {
		case nameSize == 0 && message.IsSpace(line[0]):
			return 0, errFoldedFieldLine
		case nameSize == 0 || colonOffset == len(line) || line[colonOffset] != ':':
			return 0, message.ErrMalformedFieldName
		case len(fields) == message.MaxFields:
			return 0, message.ErrTooManyFields
		}
		kind := message.KindOf(line[:nameSize])
		kinds |= 1 << kind
		fields.Append(line[:nameSize], message.TrimSpace(line[colonOffset+1:]), kind)
	}
}

// isNextLineFolded reports whether the next line continues the previous one (obs-fold).
func (s *sectionParser) isNextLineFolded() bool {
	return len(s.rest) > 0 && message.IsSpace(s.rest[0])
}

// unfold joins the line in the first lineSize bytes of input with its continuation lines, and returns
// the total size. It overwrites the line breaks with spaces.
func (s *sectionParser) unfold(input []byte, lineSize int) (int, error) {
	for s.isNextLineFolded() {
		nextOffset := len(input) - len(s.rest)
		copy(input[lineSize:nextOffset], "  ")
		continuation, err := s.readLine()
		if err != nil {
			return 0, err
		}
		lineSize = nextOffset + len(continuation)
	}
	return lineSize, nil
}

// headerScanner enforces the size limit of a head or trailer section. If a section arrives slowly, the
// scanner also avoids parsing the section again after every read.
type headerScanner struct {
	limit         int
	scannedBytes  int // the length of the prefix that is known not to contain the end of the section
	isRequestHead bool
}

// parse calls parser on b if b may contain a complete section.
func (s *headerScanner) parse(b []byte, parser func([]byte) (int, error)) (n int, err error) {
	b = b[:min(len(b), s.limit)]
	err = errIncomplete
	// A section can consist of only its empty line, which the search for two line endings would miss.
	// The search is therefore skipped, and parser is always called, if scannedBytes is less than 2.
	if unscanned := b[max(s.scannedBytes-2, 0):]; s.scannedBytes < 2 ||
		bytes.Contains(unscanned, []byte("\n\r\n")) || bytes.Contains(unscanned, []byte("\n\n")) {
		n, err = parser(b)
	}
	switch {
	case err != errIncomplete:
		s.scannedBytes = 0
	case len(b) == s.limit && s.isRequestHead:
		requestLine, _, _ := bytes.Cut(b, []byte("\n"))
		err = message.NewRequestTooLargeError(s.limit, len(requestLine))
	case len(b) == s.limit:
		err = message.NewTooLargeError(s.limit)
	default:
		s.scannedBytes = len(b)
	}
	return n, err
}

// appendFields serializes fields. Lines that are unchanged since they were parsed are copied together.
func appendFields(b []byte, fields message.Fields) []byte {
	for i := 0; i < len(fields); {
		f := &fields[i]
		if cap(f.Name) > len(f.Name) { // a name that the gateway adds has no spare capacity
			if lines, fieldCount := findSerializedFields(fields[i:]); fieldCount > 0 {
				b, i = append(b, lines...), i+fieldCount
				continue
			}
		}
		b = append(append(b, f.Name...), ": "...)
		b = append(append(b, f.Value...), "\r\n"...)
		i++
	}
	return b
}

// findSerializedFields returns the longest prefix of fields that is already serialized in the array
// behind the first name: each name and value is in its position there, with the standard separators.
func findSerializedFields(fields message.Fields) (lines []byte, fieldCount int) {
	array, size := fields[0].Name[:cap(fields[0].Name)], 0
	for ; fieldCount < len(fields); fieldCount++ {
		name, value := fields[fieldCount].Name, fields[fieldCount].Value
		nameEnd := size + len(name)
		valueEnd := nameEnd + len(": ") + len(value)
		if valueEnd+2 > len(array) || len(name) == 0 || len(value) == 0 ||
			&array[size] != &name[0] || &array[nameEnd+2] != &value[0] ||
			string(array[nameEnd:nameEnd+2]) != ": " || string(array[valueEnd:valueEnd+2]) != "\r\n" {
			break
		}
		size = valueEnd + len("\r\n")
	}
	return array[:size], fieldCount
}
