package deploys_test

import (
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestDeploy_PrintsFailureFirst(t *testing.T) {
	f := startFixture(t, "a", strictHealthCheck)
	f.getApp("b").HealthStatus.Store(http.StatusFound)
	// Merge stdout and stderr, as a terminal does.
	command := exec.Command("sh", append([]string{"-c", `"$@" 2>&1`, "sh", testenv.BuildBinary(t)}, f.buildDeployArgs("b", "--health-timeout=500ms")...)...)
	command.Dir = f.Dir
	output := testenv.Spawn(t, command).ExpectExit(1).Stdout

	_, afterFailure, _ := strings.Cut(output, "ebbgate: deploy 1 of app failed")
	expect.Contains(t, afterFailure, "app is still served by", "from the pool")
	expect.Equal(t, "an incomplete or repeated phrase", regexp.MustCompile(`(?m)waiting for $|checking: .* is checking`).FindString(output), "")
}

func TestEvents_ReportsEmptyResult(t *testing.T) {
	f := startFixture(t, "a")
	result := f.ExpectCommand(0, strings.Fields("events --request unknown-id"), `no failed request has the id "unknown-id"`, "access log")
	expect.Equal(t, "standard output", result.Stdout, "")
	f.ExpectCommand(0, strings.Fields("events --since 1ns"), "there are no events in the last 1ns")
}
