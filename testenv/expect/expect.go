// Package expect has the assertions that unit tests and suites share. A failed
// assertion prints the actual and expected values and ends the test.
//
// The label parameter names the value under test, such as "retryCount". The
// package imports only the standard library, so any test can use it.
package expect

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// NoError expects err to be nil.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ErrorIs expects errors.Is(err, target). A nil target expects no error.
func ErrorIs(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("error is %v, expected %v", err, target)
	}
}

// ErrorContains expects a non-nil err whose text contains every substring.
func ErrorContains(t testing.TB, err error, substrings ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("error is nil, expected an error that contains %q", substrings)
	}
	Contains(t, err.Error(), substrings...)
}

// Equal expects actual == expected.
func Equal[T comparable](t testing.TB, label string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Fatalf("%s is %.400q, expected %.400q", label, fmt.Sprint(actual), fmt.Sprint(expected))
	}
}

// NotEqual expects actual != unexpected.
func NotEqual[T comparable](t testing.TB, label string, actual, unexpected T) {
	t.Helper()
	if actual == unexpected {
		t.Fatalf("%s is %.400q, expected a different value", label, fmt.Sprint(actual))
	}
}

// DeepEqual expects reflect.DeepEqual(actual, expected).
func DeepEqual[T any](t testing.TB, label string, actual, expected T) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Fatalf("%s differs\n  actual %+v\nexpected %+v", label, actual, expected)
	}
}

// EqualSlices expects the same elements in the same order. A nil slice equals an empty one.
func EqualSlices[S ~[]E, E comparable](t testing.TB, label string, actual, expected S) {
	t.Helper()
	if !slices.Equal(actual, expected) {
		t.Fatalf("%s is %+v, expected %+v", label, actual, expected)
	}
}

// EqualBytes is [Equal] for large or binary data. It prints both lengths and
// the bytes at the first offset that differs.
func EqualBytes[T ~string | ~[]byte](t testing.TB, label string, actual, expected T) {
	t.Helper()
	if string(actual) == string(expected) {
		return
	}
	offset := 0
	for offset < min(len(actual), len(expected)) && actual[offset] == expected[offset] {
		offset++
	}
	t.Fatalf("%s differs at offset %d\n  actual %.60q (%d bytes in total)\nexpected %.60q (%d bytes in total)",
		label, offset, actual[offset:], len(actual), expected[offset:], len(expected))
}

// Len expects len(slice) == expected. On failure, it prints the elements.
func Len[S ~[]E, E any](t testing.TB, label string, slice S, expected int) {
	t.Helper()
	if len(slice) != expected {
		t.Fatalf("%s has %d elements, expected %d: %.2000s", label, len(slice), expected, fmt.Sprintf("%+v", slice))
	}
}

// True expects a boolean field or the result of a predicate to be true. For a
// comparison, use an assertion that prints the operands.
func True(t testing.TB, label string, actual bool) {
	t.Helper()
	Equal(t, label, actual, true)
}

// False is the opposite of [True].
func False(t testing.TB, label string, actual bool) {
	t.Helper()
	Equal(t, label, actual, false)
}

// AtLeast expects actual >= minimum.
func AtLeast[T cmp.Ordered](t testing.TB, label string, actual, minimum T) {
	t.Helper()
	if cmp.Less(actual, minimum) {
		t.Fatalf("%s is %v, expected at least %v", label, actual, minimum)
	}
}

// AtMost expects actual <= maximum.
func AtMost[T cmp.Ordered](t testing.TB, label string, actual, maximum T) {
	t.Helper()
	if isInRange := actual <= maximum; !isInRange {
		t.Fatalf("%s is %v, expected at most %v", label, actual, maximum)
	}
}

// Less expects actual < limit.
func Less[T cmp.Ordered](t testing.TB, label string, actual, limit T) {
	t.Helper()
	if isInRange := actual < limit; !isInRange {
		t.Fatalf("%s is %v, expected less than %v", label, actual, limit)
	}
}

// Greater expects actual > limit.
func Greater[T cmp.Ordered](t testing.TB, label string, actual, limit T) {
	t.Helper()
	if !cmp.Less(limit, actual) {
		t.Fatalf("%s is %v, expected more than %v", label, actual, limit)
	}
}

// Between expects minimum <= actual <= maximum.
func Between[T cmp.Ordered](t testing.TB, label string, actual, minimum, maximum T) {
	t.Helper()
	if cmp.Less(actual, minimum) || actual > maximum {
		t.Fatalf("%s is %v, expected %v to %v", label, actual, minimum, maximum)
	}
}

// Contains expects text to contain every substring.
func Contains(t testing.TB, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Fatalf("expected %q in:\n%.4000s", substring, text)
		}
	}
}

// NotContains expects text to contain none of the substrings.
func NotContains(t testing.TB, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if strings.Contains(text, substring) {
			t.Fatalf("unexpected %q in:\n%.4000s", substring, text)
		}
	}
}

// HasPrefix expects text to start with prefix.
func HasPrefix(t testing.TB, text, prefix string) {
	t.Helper()
	if !strings.HasPrefix(text, prefix) {
		t.Fatalf("expected the prefix %q in:\n%.4000s", prefix, text)
	}
}

// NoFile expects that no file or directory exists at path.
func NoFile(t testing.TB, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("expected %s not to exist (lstat error: %v)", path, err)
	}
}

// DecodeJSON expects text to be the JSON encoding of a T, and returns that T.
func DecodeJSON[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}
