package byterange

import "bytes"

// State is the exported form of the Metadata of a response.
//
// It is part of the handover format. gob encodes the field names, so they must not change.
type State struct {
	Status      int
	Length      int64
	HasTrailers bool

	ETag, LastModified, Date, ContentRange, ContentEncoding []byte
}

// Export returns a copy of m.
func (m *Metadata) Export() State {
	return State{
		Status: m.status, Length: m.length, HasTrailers: m.hasTrailers,
		ETag: bytes.Clone(m.etag), LastModified: bytes.Clone(m.lastModified), Date: bytes.Clone(m.date),
		ContentRange: bytes.Clone(m.contentRange), ContentEncoding: bytes.Clone(m.contentEncoding),
	}
}

// Import replaces m with s, and takes ownership of the byte slices of s.
func (m *Metadata) Import(s State) {
	*m = Metadata{
		status: s.Status, length: s.Length, hasTrailers: s.HasTrailers,
		etag: s.ETag, lastModified: s.LastModified, date: s.Date, contentRange: s.ContentRange, contentEncoding: s.ContentEncoding,
	}
}
