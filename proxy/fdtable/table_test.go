package fdtable

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestTable_ClosesOnlyDescriptorsThatWereNotTaken(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	expect.NoError(t, err)
	var table Table
	takenIndex, lastIndex := table.Add(pair[0]), table.Add(pair[1])

	fd, err := table.Take(takenIndex)
	expect.NoError(t, err)
	defer unix.Close(fd)
	for _, index := range []Index{0, takenIndex, lastIndex + 1} {
		if _, err := table.Take(index); err == nil {
			t.Errorf("Take(%d) succeeded, expected an error", index)
		}
	}

	table.Close()
	expect.NoError(t, unix.SetNonblock(fd, true))
	if n, err := unix.Read(fd, make([]byte, 1)); n != 0 || err != nil {
		t.Errorf("read from the taken descriptor returned %d, %v; expected end of file", n, err)
	}
}
