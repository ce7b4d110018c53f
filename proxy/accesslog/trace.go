package accesslog

// ParseTraceID returns the trace ID in a traceparent header, or nil if the header is invalid (W3C
// Trace Context §3.2).
func ParseTraceID(traceparent []byte) []byte {
	const size = len("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01")
	header := traceparent
	if len(header) < size || header[2] != '-' || header[35] != '-' || header[52] != '-' {
		return nil
	}
	version, traceID, parentID, flags := header[:2], header[3:35], header[36:52], header[53:size]
	if classifyBytes(traceID)&^classZero != classNonzeroHex || classifyBytes(parentID)&^classZero != classNonzeroHex || (classifyBytes(version)|classifyBytes(flags))&classNonHex != 0 {
		return nil
	}
	// Version ff is invalid. A version above 00 may append fields.
	if string(version) == "ff" || len(header) > size && (string(version) == "00" || header[size] != '-') {
		return nil
	}
	return traceID
}

// Byte classes, as bit flags. Only lower-case hex digits are valid.
const (
	classZero = 1 << iota
	classNonzeroHex
	classNonHex
)

var byteClasses = func() (table [256]uint8) {
	for c := range table {
		table[c] = classNonHex
	}
	for _, c := range "123456789abcdef" {
		table[c] = classNonzeroHex
	}
	table['0'] = classZero
	return table
}()

// classifyBytes returns the union of the classes of the bytes in b. It uses a table because IDs are
// random, so a branch on each digit would often be mispredicted.
func classifyBytes(b []byte) (classes uint8) {
	for _, c := range b {
		classes |= byteClasses[c]
	}
	return classes
}
