package http2

import (
	"slices"

	"golang.org/x/net/http2/hpack"
)

// fieldTable is an HPACK table (RFC 7541 §2.3). Each entry includes the result of its validation, so a
// reference to the entry needs only a copy.
type fieldTable struct {
	// Evicted entries stay at the start of entries and text until compact removes them.
	entries      []tableEntry // oldest first
	text         []byte
	evictedCount int

	size      int // as defined by RFC 7541 §4.1
	sizeLimit int
}

type tableEntry struct {
	offset int32 // of the name in fieldTable.text; the value follows the name
	fieldInfo
}

// The entries of the dynamic table start at this index, with the newest (RFC 7541 §2.3.3).
const firstDynamicIndex = 62

// staticTable has the entries of RFC 7541 Appendix A, which it reads from x/net's decoder.
var staticTable = func() fieldTable {
	table := fieldTable{sizeLimit: hpackTableSize}
	for index := firstDynamicIndex - 1; index > 0; index-- {
		fields, _ := hpack.NewDecoder(0, nil).DecodeFull([]byte{indexedField | byte(index)}) // each index is valid
		name, value := []byte(fields[0].Name), []byte(fields[0].Value)
		var info fieldInfo
		info.classifyName(name)
		info.classifyValue(value)
		table.add(append(name, value...), &info)
	}
	return table
}()

// find returns an entry and its name followed by its value. The newest entry has the index zero. entry
// is nil if index is out of range.
func (t *fieldTable) find(index int) (entry *tableEntry, text []byte) {
	if index < 0 || index >= len(t.entries)-t.evictedCount {
		return nil, nil
	}
	entry = &t.entries[len(t.entries)-1-index]
	return entry, t.text[entry.offset : entry.offset+entry.nameSize+entry.valueSize]
}

// add inserts a field, whose name and value are in text. A field that exceeds sizeLimit only empties
// the table (RFC 7541 §4.4).
func (t *fieldTable) add(text []byte, info *fieldInfo) {
	if t.evict(t.sizeLimit - info.getSize()); info.getSize() <= t.sizeLimit {
		t.entries = append(t.entries, tableEntry{int32(len(t.text)), *info})
		t.text, t.size = append(t.text, text...), t.size+info.getSize()
	}
}

func (t *fieldTable) setSizeLimit(limit int) {
	t.sizeLimit = limit
	t.evict(limit)
}

// evict removes the oldest entries until the table is empty or its size is at most maxSize.
func (t *fieldTable) evict(maxSize int) {
	for ; t.size > max(maxSize, 0); t.evictedCount++ {
		t.size -= t.entries[t.evictedCount].getSize()
	}
	if evictedSize := len(t.text) + len(t.entries)*fieldOverhead - t.size; evictedSize > t.size/2 {
		t.compact()
	}
}

// compact frees the storage of the evicted entries for reuse.
func (t *fieldTable) compact() {
	t.entries, t.evictedCount = slices.Delete(t.entries, 0, t.evictedCount), 0
	evictedBytes := len(t.text) - (t.size - len(t.entries)*fieldOverhead)
	t.text = append(t.text[:0], t.text[evictedBytes:]...)
	for i := range t.entries {
		t.entries[i].offset -= int32(evictedBytes)
	}
}
