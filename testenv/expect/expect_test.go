package expect_test

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

// failureRecorder records a fatal failure instead of failing the test.
type failureRecorder struct {
	testing.TB
	message string
}

func (r *failureRecorder) Fatalf(format string, args ...any) {
	r.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestAssertions_FailOnlyOnMismatchAndPrintValues(t *testing.T) {
	for index, c := range []struct {
		assert  func(testing.TB)
		message string // empty if the assertion must pass
	}{
		{func(t testing.TB) { expect.Equal(t, "n", 1, 2) }, `n is "1", expected "2"`},
		{func(t testing.TB) { expect.NotEqual(t, "n", 1, 1) }, `n is "1", expected a different value`},
		{func(t testing.TB) { expect.DeepEqual(t, "n", []int{1}, []int{2}) }, "actual [1]\nexpected [2]"},
		{func(t testing.TB) { expect.EqualSlices(t, "n", nil, []int{}) }, ""},
		{func(t testing.TB) { expect.EqualSlices(t, "n", []int{1}, []int{2}) }, "n is [1], expected [2]"},
		{func(t testing.TB) { expect.EqualBytes(t, "body", "ab", "ab") }, ""},
		{func(t testing.TB) { expect.EqualBytes(t, "body", "abc", "axc") }, "offset 1\n  actual \"bc\" (3 bytes"},
		{func(t testing.TB) { expect.EqualBytes(t, "body", []byte("a"), []byte("ab")) }, "offset 1"},
		{func(t testing.TB) { expect.Len(t, "list", []int{7}, 2) }, "1 elements, expected 2: [7]"},
		{func(t testing.TB) { expect.AtLeast(t, "n", 2, 2) }, ""},
		{func(t testing.TB) { expect.AtLeast(t, "n", 1, 2) }, "n is 1, expected at least 2"},
		{func(t testing.TB) { expect.AtLeast(t, "n", math.NaN(), 2) }, "n is NaN"},
		{func(t testing.TB) { expect.AtMost(t, "n", 2, 2) }, ""},
		{func(t testing.TB) { expect.AtMost(t, "n", 3, 2) }, "n is 3, expected at most 2"},
		{func(t testing.TB) { expect.AtMost(t, "n", math.NaN(), 2) }, "n is NaN"},
		{func(t testing.TB) { expect.Less(t, "n", 2, 2) }, "expected less than 2"},
		{func(t testing.TB) { expect.Greater(t, "n", 2, 2) }, "expected more than 2"},
		{func(t testing.TB) { expect.Between(t, "n", 2, 2, 2) }, ""},
		{func(t testing.TB) { expect.Between(t, "n", 4, 2, 3) }, "n is 4, expected 2 to 3"},
		{func(t testing.TB) { expect.Contains(t, "abc", "a", "x") }, "expected \"x\" in:\nabc"},
		{func(t testing.TB) { expect.NotContains(t, "abc", "x", "b") }, "unexpected \"b\" in:\nabc"},
		{func(t testing.TB) { expect.HasPrefix(t, "abc", "b") }, `prefix "b"`},
		{func(t testing.TB) { expect.ErrorIs(t, fmt.Errorf("read: %w", io.EOF), io.EOF) }, ""},
		{func(t testing.TB) { expect.ErrorIs(t, nil, io.EOF) }, "error is <nil>, expected EOF"},
		{func(t testing.TB) { expect.ErrorContains(t, nil) }, "error is nil"},
		{func(t testing.TB) { expect.NoFile(t, "missing") }, ""},
		{func(t testing.TB) { expect.NoFile(t, ".") }, "expected . not to exist"},
	} {
		recorder := &failureRecorder{TB: t}
		var assertion sync.WaitGroup
		assertion.Go(func() { c.assert(recorder) })
		assertion.Wait()
		if (recorder.message == "") != (c.message == "") || !strings.Contains(recorder.message, c.message) {
			t.Errorf("case %d: the failure message is %q, expected %q", index, recorder.message, c.message)
		}
	}
}
