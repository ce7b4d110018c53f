package deploys_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// startWithAdminTCP starts a gateway with the app "a", whose admin API on TCP requires the token "s3cret".
func startWithAdminTCP(t *testing.T, settings string) (_ *deployFixture, adminAddr string) {
	f := installFixture(t, "a")
	f.Gateway, adminAddr = fixture.InstallWithAdminTCP(t, testenv.FormatAppPool(f.getAddrs("a")...)+settings, "s3cret")
	f.Start()
	return f, adminAddr
}

func TestAuditLog_RecordsEveryOperation(t *testing.T) {
	f, address := startWithAdminTCP(t, "")
	b := f.getApp("b").Addr
	for _, c := range [][2]string{
		{"deploy app " + b, "POST /v1/pools/app/deploys?"}, {"rollback app", "POST /v1/pools/app/rollback"},
		{"pause app", "PUT /v1/pools/app/pause"}, {"resume app", "DELETE /v1/pools/app/pause"},
		{"add app " + b, "PUT /v1/pools/app/upstreams/" + b}, {"drain " + b, "PUT /v1/drains/" + b},
		{"undrain " + b, "DELETE /v1/drains/" + b}, {"remove app " + b, "DELETE /v1/pools/app/upstreams/" + b},
		{"upgrade", "POST /v1/upgrade"},
	} {
		command := f.StartCommand(strings.Fields(c[0])...)
		command.ExpectExit(0)
		f.WaitForLog("audit", fmt.Sprintf("uid %d, pid %d", os.Getuid(), command.PID()), c[1], "accepted")
	}
	f.ExpectCommand(1, []string{"drain", f.getApp("a").Addr, "--admin", address, "--token-file", "token"})
	t.Log(f.WaitForLog("audit", `"who":"127.0.0.1:`, "failed: ", "last ready upstream"))
	f.MustRun("stop")
	f.WaitForLog("audit", "POST /v1/stop")
	expect.Len(t, "the audit log", f.FindLogLines("audit"), 11)
	expect.NotContains(t, f.Stderr(), "s3cret")
}

func TestAdminAPI_ReportsFailedDeployAcrossUpgrade(t *testing.T) {
	f, address := startWithAdminTCP(t, strictHealthCheck)
	f.getApp("b").HealthStatus.Store(http.StatusFound)
	client := testenv.Dial(t, address)
	client.Send("POST /v1/pools/app/deploys?upstream=" + f.getApp("b").Addr + " HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer s3cret\r\n\r\n")
	f.WaitForLog("audit")
	f.Upgrade()
	f.MustRun("rollback", "app")
	response := client.ReadResponse()
	expect.Equal(t, "the status", response.Status, http.StatusConflict)
	expect.Contains(t, response.Body, "deploy 1 of app failed: a rollback was requested")
}

func TestStatusWatch_ContinuesAcrossRestart(t *testing.T) {
	f := startFixture(t, "a")
	watch := f.StartCommand("status", "app", "--watch")
	watch.WaitForOutput(f.getApp("a").Addr, "ready")
	f.Kill()
	watch.WaitForLog("gateway")
	f.Start()
	f.MustRun(f.buildDeployArgs("b")...)
	watch.WaitForOutput("deploy 1 of app", "done")
}

func TestCompletion_WorksInEachShell(t *testing.T) {
	t.Parallel()
	// Each script runs its shell's completion on $LINE and prints the candidates.
	for shell, script := range map[string]string{
		"bash": `eval "$(ebbgate completion bash)"; read -ra COMP_WORDS <<<"$LINE"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
			_ebbgate ebbgate; printf '%s\n' "${COMPREPLY[@]}"`,
		"zsh": `compdef() { :; }; compadd() { shift; print -l -- "$@"; }
			eval "$(ebbgate completion zsh)"; words=(${=LINE}); CURRENT=$#words; _ebbgate`,
		"fish": `ebbgate completion fish | source; complete -C "$LINE"`,
	} {
		t.Run(shell, func(t *testing.T) {
			for line, expected := range map[string]string{
				"ebbgate rol": "roll rollback", "ebbgate rel": "reload", "ebbgate comp": "completion",
				"ebbgate deploy app --ca": "--canary", "ebbgate completion z": "zsh",
			} {
				cmd := exec.Command(testenv.RequireProgram(t, shell), "-c", script)
				cmd.Dir = testenv.TempDir(t)
				cmd.Env = []string{"LINE=" + line, "HOME=" + cmd.Dir, "PATH=" + filepath.Dir(testenv.BuildBinary(t)) + ":" + os.Getenv("PATH")}
				actual := strings.Fields(testenv.Spawn(t, cmd).ExpectExit(0).Stdout)
				slices.Sort(actual)
				expect.EqualSlices(t, "the completion of "+line, actual, strings.Fields(expected))
			}
		})
	}
}
