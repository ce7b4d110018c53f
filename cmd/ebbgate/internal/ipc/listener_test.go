package ipc

import (
	"os"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"
)

// A temporary umask would remove the search bit from a directory that another goroutine
// creates at the same time, such as one for certificate storage.
func TestListenPrivate_DoesNotChangeUmask(t *testing.T) {
	t.Chdir(t.TempDir())
	const attemptCount = 2000
	var listenLoop errgroup.Group
	listenLoop.Go(func() error {
		for range attemptCount {
			listener, err := ListenPrivate("test.sock")
			if err != nil {
				return err
			}
			listener.Close()
		}
		return nil
	})
	defer func() {
		if err := listenLoop.Wait(); err != nil {
			t.Error(err)
		}
	}()
	for i := range attemptCount {
		name := strconv.Itoa(i)
		if err := os.Mkdir(name, 0o700); err != nil {
			t.Fatal(err)
		}
		info, err := os.Stat(name)
		if err != nil {
			t.Fatal(err)
		}
		if info.Mode().Perm() != 0o700 {
			t.Fatalf("directory %s has mode %v, expected 0700", name, info.Mode())
		}
	}
}
