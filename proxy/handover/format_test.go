package handover

import (
	"encoding"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

// format2Path lists every field that an ebbgate version with handover format 2 may send.
const format2Path = "testdata/format2_fields.txt"

// A structLister describes each struct type that gob reaches from a root type, one field on a line. gob
// ignores type names, so a struct is identified by the first path that reaches it.
type structLister struct {
	paths map[reflect.Type]string
	lines []string
	// lossyPaths lists the fields that gob does not restore. These are unexported fields, and pointers
	// to a type other than a plain struct. gob decodes those pointers as nil if they point to a zero
	// value.
	lossyPaths []string
}

// describeType returns the encoded shape of t, which is at path.
func (l *structLister) describeType(path string, t reflect.Type) string {
	isMarshaler := t.Implements(reflect.TypeFor[encoding.BinaryMarshaler]())
	if t.Kind() == reflect.Pointer && (isMarshaler || t.Elem().Kind() != reflect.Struct) {
		l.lossyPaths = append(l.lossyPaths, path)
	}
	switch {
	case isMarshaler:
		return t.String()
	case t.Kind() == reflect.Pointer:
		return l.describeType(path, t.Elem())
	case t.Kind() == reflect.Slice:
		return "[]" + l.describeType(path, t.Elem())
	case t.Kind() == reflect.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), l.describeType(path, t.Elem()))
	case t.Kind() == reflect.Map:
		return fmt.Sprintf("map[%s]%s", l.describeType(path+"[key]", t.Key()), l.describeType(path, t.Elem()))
	case t.Kind() != reflect.Struct:
		return t.Kind().String()
	}
	if firstPath, isListed := l.paths[t]; isListed {
		return "like " + firstPath
	}
	l.paths[t] = path
	for field := range t.Fields() {
		if fieldPath := path + "." + field.Name; field.IsExported() {
			shape := l.describeType(fieldPath, field.Type)
			l.lines = append(l.lines, fieldPath+" "+shape)
		} else {
			l.lossyPaths = append(l.lossyPaths, fieldPath)
		}
	}
	return "struct"
}

func describeGroup() *structLister {
	lister := &structLister{paths: map[reflect.Type]string{}}
	lister.describeType("Group", reflect.TypeFor[Group]())
	return lister
}

func TestGroup_HasNoFieldThatGobLoses(t *testing.T) {
	// Package upstream uses its fields named origin only for a rollback, which encodes nothing.
	paths := slices.DeleteFunc(describeGroup().lossyPaths, func(path string) bool { return strings.HasSuffix(path, ".origin") })
	expect.EqualSlices(t, "the fields that gob does not restore", paths, nil)
}

// gob encodes only the wall-clock reading of a time.Time, so the state must use monotime.Instant.
func TestGroup_HasNoWallClockTime(t *testing.T) {
	lines := slices.DeleteFunc(describeGroup().lines, func(line string) bool { return !strings.HasSuffix(line, "time.Time") })
	expect.EqualSlices(t, "the fields of type time.Time", lines, nil)
}

func TestGroup_FieldsMatchFormat2(t *testing.T) {
	golden, err := os.ReadFile(format2Path)
	expect.NoError(t, err)
	actual, expected := describeGroup().lines, strings.Split(strings.TrimSpace(string(golden)), "\n")
	if missing := subtractLines(expected, actual); missing != "" {
		t.Errorf("gob silently drops a renamed or changed field, so that needs a new Format. Group lacks these fields:\n%s", missing)
	}
	if added := subtractLines(actual, expected); added != "" {
		t.Errorf("if older ebbgate versions can safely ignore these new fields, add them to %s:\n%s", format2Path, added)
	}
}

func subtractLines(lines, excluded []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(excluded, line) }), "\n")
}
