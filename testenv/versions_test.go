package testenv

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestRequireProgram_OldVersionSkipsOrFailsInCI(t *testing.T) {
	for _, c := range []struct{ output, ci, result, reason string }{
		{"nginx version: nginx/1.22.1", "", "--- SKIP", "is version 1.22.1"},
		{"nginx version: nginx/1.22.1", "true", "--- FAIL", "needs nginx 1.25.1 or later"},
		{"nginx version: nginx/1.9.15", "", "--- SKIP", "is version 1.9.15"},
		{"nginx version: nginx/1.25", "", "--- SKIP", "is version 1.25"},
		{"cannot load libssl.so.3", "true", "--- FAIL", "found no version"},
		{"nginx version: nginx/1.25.1", "true", "--- PASS", ""},
		{"nginx version: nginx/2.0.0 (Ubuntu)", "true", "--- PASS", ""},
	} {
		directory := TempDir(t)
		failOnError(t, os.Symlink(WriteScript(t, "echo '"+c.output+"' >&2"), filepath.Join(directory, "nginx")))
		child := runInChildProcess(t, func() { RequireProgram(t, "nginx") }, "CI="+c.ci, "PATH="+directory)
		if child == nil {
			return
		}
		child.WaitForOutput(c.result)
		child.WaitForOutput(c.reason)
	}
}

// A direct call of t.Skip would also skip the test in CI, where that would go unnoticed.
func TestSkipOutsideCI_IsTheOnlyCallerOfSkip(t *testing.T) {
	skipCall, module := regexp.MustCompile(`\.(Skip|Skipf|SkipNow)\(`), os.DirFS("..")
	failOnError(t, fs.WalkDir(module, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || path == "testenv/testenv.go" {
			return err
		}
		source, err := fs.ReadFile(module, path)
		if call := skipCall.Find(source); call != nil && strings.Contains(string(source), `"testing"`) {
			t.Errorf("%s contains %q; use testenv.SkipOutsideCI", path, call)
		}
		return err
	}))
}
