package http2

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func copyDecoder(t *testing.T, original *headerDecoder) *headerDecoder {
	imported := new(newHeaderDecoder())
	expect.NoError(t, imported.importTable(original.exportTable()))
	return imported
}

// decodeFields returns all fields of block, including invalid ones, with their names in lower case. It
// checks that the properties of each field are those of the same field as a literal.
func decodeFields(t *testing.T, d *headerDecoder, block []byte) (fields []hpack.HeaderField, isValid bool) {
	t.Helper()
	r := blockReader{unread: block}
	for d.applySizeUpdates(&r); len(r.unread) > 0; {
		var info fieldInfo
		text := d.decodeField(&r, nil, &info)
		if r.isMalformed {
			break
		}
		name, value := toLowerASCII(string(text[:info.nameSize])), text[info.nameSize:]
		expected := info
		if expected.classifyValue(value); info.nameClass > nameMalformed {
			expected.classifyName([]byte(name))
		}
		expect.Equal(t, "the properties of "+name, info, expected)
		fields = append(fields, hpack.HeaderField{Name: name, Value: string(value), Sensitive: info.isSensitive})
	}
	return fields, !r.isMalformed
}

func toLowerASCII(text string) string {
	lower := []byte(text)
	for i, c := range lower {
		lower[i] = message.ToLower(c)
	}
	return string(lower)
}

// compareWithXNet decodes block with both decoders, and reports whether it is valid.
func compareWithXNet(t *testing.T, d *headerDecoder, reference *hpack.Decoder, block []byte) bool {
	t.Helper()
	actual, isValid := decodeFields(t, d, block)
	expected, err := reference.DecodeFull(block)
	// x/net rejects a second leading size update, and accepts a later one if its table is empty.
	if isValid && err != nil && !isSizeUpdate(block[0]) || !isValid && err == nil && !slices.ContainsFunc(block[1:], isSizeUpdate) {
		t.Fatalf("block %x: valid is %t, but x/net returned %v", block, isValid, err)
	}
	if !isValid || err != nil {
		return false
	}
	for i := range expected {
		expected[i].Name = toLowerASCII(expected[i].Name)
	}
	expect.EqualSlices(t, "the fields", actual, expected)
	return true
}

func FuzzHeaderDecoder(f *testing.F) {
	for index := range 128 {
		f.Add([]byte{indexedField | byte(index)}, []byte{incrementalIndexing | byte(index%64), 1, 'v', indexedField | firstDynamicIndex})
	}
	for _, block := range []string{"\x00", "\x00\x01", "\x00\x01a", "\x00\x01a\x02b", "\x0f", "\x0f\x80", "\x01\x7f\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "\x01\x81\xff"} {
		f.Add([]byte("\x10\x01a\x01b\x40\x01c\x01d"), []byte(block))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		for _, blocks := range [][][]byte{{first, second}, {second}} {
			decoder, reference := new(newHeaderDecoder()), hpack.NewDecoder(hpackTableSize, nil)
			for _, block := range blocks {
				if !compareWithXNet(t, decoder, reference, block) {
					break
				}
			}
		}
	})
}

func TestHeaderDecoder_DecodesOutputOfXNetAcrossHandovers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	names := []string{"n", "nn", "n n", "", ":path", ":other", "cookie", "content-type", "x-forwarded-for"}
	var block bytes.Buffer
	encoder, unmoved, moved := hpack.NewEncoder(&block), new(newHeaderDecoder()), new(newHeaderDecoder())
	for range 2000 {
		block.Reset()
		for random.IntN(16) == 0 { // the encoder writes two updates if the size is lowered and then raised
			encoder.SetMaxDynamicTableSize(hpackTableSize >> random.IntN(9))
		}
		expected := make([]hpack.HeaderField, 1+random.IntN(8))
		for i := range expected {
			value := strings.Repeat([]string{"\xffv", "ab", "a ", "\n"}[random.IntN(4)], random.IntN(1<<random.IntN(10)))
			expected[i] = hpack.HeaderField{Name: names[random.IntN(len(names))], Value: value, Sensitive: random.IntN(8) == 0}
			expect.NoError(t, encoder.WriteField(expected[i]))
		}
		moved = copyDecoder(t, moved)
		for _, decoder := range []*headerDecoder{unmoved, moved} {
			actual, _ := decodeFields(t, decoder, block.Bytes())
			expect.EqualSlices(t, "the fields", actual, expected)
		}
		expect.EqualSlices(t, "the table", moved.exportTable(), unmoved.exportTable())
		if size := len(unmoved.table.text); size > 2*hpackTableSize {
			t.Fatalf("the table stores %d bytes", size)
		}
	}
}

func TestAppendHuffmanDecoded_MatchesXNet(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	inputs := [][]byte{nil, []byte("\xff\xff\xff\xff"), []byte("\xff\xff\xff\xfc\x07")} // the last two start with EOS
	for value := range 256 {
		inputs = append(inputs, []byte{byte(value)})
		for prefixSize := range 8 {
			encoded := hpack.AppendHuffmanString(nil, strings.Repeat("a", prefixSize)+string([]byte{byte(value), byte(random.Uint32())}))
			corrupted := slices.Clone(encoded)
			corrupted[random.IntN(len(encoded))] ^= 1 << random.IntN(8)
			inputs = append(inputs, encoded, corrupted, encoded[:len(encoded)-1], append(slices.Clone(encoded), 0xff))
		}
	}
	for _, encoded := range inputs {
		actual, isValid := appendHuffmanDecoded([]byte("prefix"), encoded)
		if expected, err := hpack.HuffmanDecodeToString(encoded); isValid != (err == nil) || isValid && string(actual) != "prefix"+expected {
			t.Fatalf("input %x: decoded %q and valid is %t, but x/net returned %q and %v", encoded, actual, isValid, expected, err)
		}
	}
}

func TestExportTable_KeepsSizeLimit(t *testing.T) {
	for _, limit := range []int{0, 30, 31, 32, 158, 159, 1000, 4095, 4096} {
		decoder := new(newHeaderDecoder())
		expect.NoError(t, decoder.importTable(appendInteger(nil, tableSizeUpdate, 5, limit)))
		expect.Equal(t, "the size limit", copyDecoder(t, decoder).table.sizeLimit, limit)
	}
}

func TestExportTable_KeepsMaximumEntryCount(t *testing.T) {
	const entryCount = hpackTableSize / fieldOverhead
	decoder := new(newHeaderDecoder())
	expect.NoError(t, decoder.importTable(bytes.Repeat([]byte{incrementalIndexing, 0, 0}, entryCount+1)))
	expect.Len(t, "the entries", copyDecoder(t, decoder).table.entries, entryCount)
}

func TestDecodeBlock_RejectsEachReferenceToInvalidEntry(t *testing.T) {
	for field, expected := range map[string]*message.Error{
		"\x01A\x01b":          message.ErrMalformedFieldName,
		"\x01a\x01\n":         message.ErrControlCharacter,
		"\x01a\x02b\x20":      errValueWhiteSpace,
		"\x02:a\x01b":         errInvalidPseudoHeader,
		"\x0aconnection\x01b": errConnectionSpecificField,
	} {
		decoder := new(newHeaderDecoder())
		for _, block := range []string{"\x40" + field, "\xbe", "\xbe"} {
			section := newHeaderSection(hpackTableSize, true)
			expect.NoError(t, decoder.decodeBlock([]byte(block), section))
			expect.Equal(t, fmt.Sprintf("the error of block %q for field %q", block, field), section.err, expected)
			if block == "\xbe" {
				decoder = copyDecoder(t, decoder)
			}
		}
	}
}

func TestDecodeBlock_AcceptsAtMostTwoLeadingSizeUpdates(t *testing.T) {
	const update100, update4096, newestEntry = "\x3f\x45", "\x3f\xe1\x1f", "\xbe"
	for block, isValid := range map[string]bool{
		update100 + newestEntry:                          true,
		update100 + update4096 + newestEntry:             true,
		update100 + update100 + update4096 + newestEntry: false,
		update100 + newestEntry + update4096:             false,
		"\x20" + update4096 + newestEntry:                false, // the size zero evicts the entry
		"\x20\x20" + update4096:                          false,
		"\x3f\xe2\x1f":                                   false, // 4097
		"\x3f\xe1":                                       false,
	} {
		decoder := new(newHeaderDecoder())
		expect.NoError(t, decoder.importTable([]byte{incrementalIndexing, 1, 'a', 1, 'b'}))
		err := decoder.decodeBlock([]byte(block), newHeaderSection(hpackTableSize, true))
		expect.Equal(t, fmt.Sprintf("block %x is valid", block), err == nil, isValid)
	}
}

func TestDecodeBlock_DoesNotAllocate(t *testing.T) {
	block := hpack.AppendHuffmanString([]byte("\x88\x40\x01a\x83"), "date")
	decoder, section := newHeaderDecoder(), new(headerSection)
	decodeRepeatedly := func() {
		for range hpackTableSize / fieldOverhead { // enough to evict entries
			*section = headerSection{text: section.text[:0], fields: section.fields[:0], remainingBytes: hpackTableSize}
			_ = decoder.decodeBlock(block, section) // the field is checked below
		}
	}
	decodeRepeatedly()
	expect.Equal(t, "the allocation count", testing.AllocsPerRun(10, decodeRepeatedly), 0)
	expect.Equal(t, "the value", string(section.fields.FindByName("a").Value), "date")
}
