package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

const modulePath = "github.com/ebbgate/ebbgate/"

func TestImports_FollowLayeringRules(t *testing.T) {
	for _, rule := range []struct{ importer, forbiddenTree string }{
		{"cmd/ebbgate", "testenv"},
		{"drain", "proxy"},
		{"drain/control", "proxy"},
	} {
		for _, goos := range []string{"linux", "darwin"} {
			for _, dependency := range listDependencies(t, modulePath+rule.importer, goos) {
				if strings.HasPrefix(dependency+"/", modulePath+rule.forbiddenTree+"/") {
					t.Errorf("%s imports %s on %s, expected no import from %s", rule.importer, dependency, goos, rule.forbiddenTree)
				}
			}
		}
	}
}

// listDependencies returns the direct and indirect imports of a package, excluding its tests.
func listDependencies(t *testing.T, importPath, goos string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", "list", "-buildvcs=false", "-deps", importPath)
	cmd.Env, cmd.Stderr = append(os.Environ(), "GOOS="+goos), t.Output()
	output, err := cmd.Output()
	expect.NoError(t, err)
	return strings.Fields(string(output))
}
