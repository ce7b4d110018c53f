package http1

import (
	"slices"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// appendFields copies adjacent input lines together, which must never bring back an edited field.
func TestAppendFields_ReflectsEveryEdit(t *testing.T) {
	const input = "A: 1|B: 22|C: 3||"
	for _, c := range []struct {
		name, input string
		edit        func(fields message.Fields) message.Fields
		expected    string
	}{
		{"unchanged", input, slices.Clone[message.Fields], "A: 1|B: 22|C: 3|"},
		{"unusual spacing", "A:1|B:\t2|C:  3|D: 4 |E : 5|F: |G: 7\nH: 8||", slices.Clone[message.Fields], "A: 1|B: 2|C: 3|D: 4|E: 5|F: |G: 7|H: 8|"},
		{"removed", input, func(fs message.Fields) message.Fields { return slices.Delete(fs, 1, 2) }, "A: 1|C: 3|"},
		{"reordered", input, func(fs message.Fields) message.Fields { return message.Fields{fs[2], fs[1], fs[0]} }, "C: 3|B: 22|A: 1|"},
		{"new name", input, func(fs message.Fields) message.Fields { fs[1].Name = []byte("X"); return fs }, "A: 1|X: 22|C: 3|"},
		{"new value", input, func(fs message.Fields) message.Fields { fs[1].Value = []byte("99"); return fs }, "A: 1|B: 99|C: 3|"},
		{"shortened value", input, func(fs message.Fields) message.Fields { fs[1].Value = fs[1].Value[:1]; return fs }, "A: 1|B: 2|C: 3|"},
	} {
		var fields message.Fields
		parser := sectionParser{rest: []byte(expandCRLF(c.input)), endings: crlf | bareLF, isLenient: true}
		if _, err := parser.readFields(&fields); err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		expect.Equal(t, c.name, string(appendFields(nil, c.edit(fields))), expandCRLF(c.expected))
	}
}
