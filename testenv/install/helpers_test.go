package install

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

const repositoryRoot = "../.."

// runProgram returns the program's standard output. It does not apply testenv.DefaultTimeout, because
// builds can take longer.
func runProgram(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

func runGit(t *testing.T, args ...string) string {
	t.Helper()
	return runProgram(t, repositoryRoot, nil, "git", args...)
}

// demoSuccessMessage is part of the output of a successful demo.
const demoSuccessMessage = "All checks passed"
