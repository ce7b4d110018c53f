package earlysignal_test

import (
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// The initialization order depends on this package's imports and import path, and on every other
// package in the binary, so the test reads the runtime's trace of the real binary.
func TestInit_RunsDirectlyAfterOSSignal(t *testing.T) {
	command := exec.CommandContext(t.Context(), testenv.BuildBinary(t), "version")
	command.Env = append(os.Environ(), "GODEBUG=inittrace=1")
	trace, err := command.CombinedOutput()
	expect.NoError(t, err)

	var packages []string
	for line := range strings.Lines(string(trace)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "init" {
			packages = append(packages, fields[1])
		}
	}
	index := slices.IndexFunc(packages, func(importPath string) bool { return path.Base(importPath) == "earlysignal" })
	expect.Greater(t, "the index of earlysignal in the trace", index, 0)
	expect.Equal(t, "the package before earlysignal", packages[index-1], "os/signal")
	// Nearly every package with a slow initializer imports reflect, through fmt.
	expect.Greater(t, "the index of reflect in the trace", slices.Index(packages, "reflect"), index)
}
