package install

import (
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestGoInstall_BinaryRunsWithoutCheckout(t *testing.T) {
	t.Parallel()
	binary := testenv.InstallCommit(t, "HEAD", testenv.TempDir(t))
	workingDirectory := testenv.TempDir(t)

	version := strings.Fields(runProgram(t, workingDirectory, nil, binary, "version"))[1]
	if commit := runGit(t, "rev-parse", "HEAD"); !strings.HasSuffix(version, commit[:12]) {
		expect.Contains(t, runGit(t, "tag", "--points-at", commit), version)
	}

	// The demo enforces its own timeouts. On a loaded machine, one scenario can take
	// longer than testenv.DefaultTimeout.
	expect.Contains(t, runProgram(t, workingDirectory, nil, binary, "demo"), "2. ", "3. ", demoSuccessMessage)
}
