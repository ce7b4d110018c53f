// Package gobuild compiles the gateway for tests, the chaos test and the benchmark.
package gobuild

import (
	"fmt"
	"os/exec"
	"slices"
)

// BuildGateway compiles ebbgate from the checkout that contains the working directory, and writes the
// binary to path. It passes flags to go build.
func BuildGateway(path string, flags ...string) error {
	args := slices.Concat([]string{"build", "-buildvcs=false", "-o", path}, flags, []string{"github.com/ebbgate/ebbgate/cmd/ebbgate"})
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("building ebbgate: %w\n%s", err, output)
	}
	return nil
}
