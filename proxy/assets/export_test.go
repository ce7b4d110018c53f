package assets

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
)

func TestCopy_ImportContinuesAtTheSameByte(t *testing.T) {
	const header, body = "header", "0123456789"
	path := filepath.Join(t.TempDir(), "copy")
	expect.NoError(t, os.WriteFile(path, []byte(header+body), 0o600))
	file, err := os.Open(path)
	expect.NoError(t, err)
	for name, c := range map[string]*Copy{
		"in memory": {body: io.NewSectionReader(strings.NewReader(body), 0, int64(len(body)))},
		"in a file": {body: io.NewSectionReader(file, int64(len(header)), int64(len(body))), file: file},
	} {
		t.Run(name, func(t *testing.T) {
			c.BuildResponse(&Request{Fields: message.Fields{{Name: []byte("Range"), Value: []byte("bytes=2-7")}}})
			var actual []byte
			for range 3 {
				var fds fdtable.Table
				state := c.Export(&fds)
				c.Close()
				c, err = ImportCopy(state, &fds, tasktest.DirectWaiter{})
				expect.NoError(t, err)
				c.buffer = make([]byte, 2)
				chunk, err := c.Next()
				expect.NoError(t, err)
				actual = append(actual, chunk...)
			}
			defer c.Close()
			expect.Equal(t, "the body", string(actual), "234567")
			_, err = c.Next()
			expect.ErrorIs(t, err, io.EOF)
		})
	}
}
