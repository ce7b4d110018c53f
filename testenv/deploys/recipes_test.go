package deploys_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// deployUserID is the uid and gid of the deploy user. It need not be in /etc/passwd.
const deployUserID = 54321

// recipeFixture provides the gateway, programs and variables that docs/recipes.md assumes.
type recipeFixture struct {
	*deployFixture
	script       string
	dir          string // the recipe's working directory, and the first entry of its PATH
	env          []string
	restartCount atomic.Int64
	isMigrated   atomic.Bool
}

// recipes has an entry for each heading of docs/recipes.md: the initial upstreams, and a function that
// runs the recipe and checks its result.
var recipes = map[string]struct {
	blueNames string
	check     func(*recipeFixture)
}{
	"Blue/green": {"ab", func(f *recipeFixture) {
		expect.Contains(f.T, f.runRecipe().ExpectExit(0).Stdout, "the canary passed")
		f.expectServedBy("ab") // the smoke test fails, so the recipe rolls back
	}},
	"A rolling restart by a deploy user": {"ab", func(f *recipeFixture) {
		user := &syscall.Credential{Uid: deployUserID, Gid: deployUserID}
		f.runRecipe(testenv.WithAttributes(syscall.SysProcAttr{Credential: user})).ExpectExit(0)
		f.WaitForLog("audit", fmt.Sprint("uid ", deployUserID), "PUT /v1/drains/")
		f.expectRestartCount(2)
	}},
	"A single instance": {"a", func(f *recipeFixture) {
		f.runRecipe().ExpectExit(0)
		f.expectRestartCount(1)
	}},
	"A database migration": {"ab", func(f *recipeFixture) {
		f.runRecipe().ExpectExit(0)
		f.expectServedBy("cd")
		expect.True(f.T, "isMigrated", f.isMigrated.Load())
	}},
	"Long token streams": {"a", func(f *recipeFixture) {
		stream, err := http.Get("http://" + f.Addr + "/tokens")
		expect.NoError(f.T, err)
		defer stream.Body.Close()
		recipe := f.runRecipe()
		expect.AtLeast(f.T, "the time until the drain's deadline", time.Until(f.WaitForDeployPhase(drain.Draining).Until), 9*time.Minute)
		f.unblockApps()
		tokens, err := io.ReadAll(stream.Body)
		expect.NoError(f.T, err)
		expect.Contains(f.T, string(tokens), "first", "last")
		recipe.ExpectExit(0)
		f.expectServedBy("cd")
	}},
	"The admin API by curl": {"ab", func(f *recipeFixture) {
		expect.Contains(f.T, f.runRecipe().ExpectExit(0).Stdout, `"phase":"done"`, `"paused":true`, `"paused":false`, `"undoes":1`, `"generations"`)
		f.expectServedBy("ab")
	}},
}

func TestRecipes_WorkAsWritten(t *testing.T) {
	t.Parallel()
	sections := strings.Split(fixture.ReadFile(t, "../../docs/recipes.md"), "\n## ")[1:]
	if len(sections) != len(recipes) {
		t.Errorf("docs/recipes.md has %d recipes, expected %d", len(sections), len(recipes))
	}
	for _, section := range sections {
		heading, _, _ := strings.Cut(section, "\n")
		t.Run(heading, func(t *testing.T) {
			recipe, isKnown := recipes[heading]
			if !isKnown {
				t.Fatal("recipes has no entry for this heading")
			}
			if strings.Contains(heading, "deploy user") && os.Getuid() != 0 {
				testenv.SkipOutsideCI(t, "needs root, to run a command as another user")
			}
			f := startRecipeFixture(t, recipe.blueNames, section)
			load := f.StartLoad(mixedClients...)
			recipe.check(f)
			f.expectNoLoss(load)
		})
	}
}

func extractCodeBlocks(section, language string) (code string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(section, -1) {
		code += match[1]
	}
	return code
}

func startRecipeFixture(t *testing.T, blueNames, section string) *recipeFixture {
	testenv.RequireProgram(t, "curl")
	f := &recipeFixture{deployFixture: installFixture(t, blueNames, extractCodeBlocks(section, "yaml")), script: extractCodeBlocks(section, "sh"), dir: testenv.TempDir(t)}
	f.env = []string{
		"BLUE=" + strings.Join(f.getAddrs(blueNames), " "), "GREEN=" + strings.Join(f.getAddrs("cd"), " "), "SOCKET=" + f.AdminSocket(),
		"RUNTIME_DIRECTORY=" + f.dir, fmt.Sprint("DEPLOY_GROUP=", deployUserID), "PATH=" + f.dir + ":" + os.Getenv("PATH"),
		"EBBGATE_ADMIN=" + f.AdminSocket(), "no_proxy=*",
	}
	f.StartAsync(testenv.WithEnv(f.env...))
	f.WaitForLog(`"serving"`)

	// The stubs of systemctl and migrate send their requests to these handlers.
	mux := http.NewServeMux()
	mux.HandleFunc("/restart/{unit}", f.handleRestart)
	mux.HandleFunc("/migrate", f.handleMigrate)
	curlCommand := "curl -fsS http://" + testenv.Serve(t, mux).Addr
	binary := fixture.ReadFile(t, testenv.BuildBinary(t))
	syscall.ForkLock.RLock() // see testenv.WriteScript
	defer syscall.ForkLock.RUnlock()
	for name, content := range map[string]string{
		"ebbgate":    binary, // a copy that the deploy user can read
		"systemctl":  "#!/bin/sh\nshift $(($# - 2))\n" + curlCommand + `/"$1/$2"`,
		"migrate":    "#!/bin/sh\n" + curlCommand + "/migrate",
		"smoke-test": "#!/bin/sh\nexit 1",
	} {
		expect.NoError(t, os.WriteFile(filepath.Join(f.dir, name), []byte(content), 0o700))
		expect.NoError(t, os.Chmod(filepath.Join(f.dir, name), 0o755))
	}
	expect.NoError(t, os.Chmod(f.dir, 0o755))
	return f
}

func (f *recipeFixture) runRecipe(options ...testenv.Option) *testenv.Process {
	cmd := exec.Command("sh", "-euc", f.script)
	cmd.Dir, cmd.Env = f.dir, f.env
	return testenv.Spawn(f.T, cmd, options...)
}

func (f *recipeFixture) handleRestart(_ http.ResponseWriter, r *http.Request) {
	for _, a := range f.apps {
		if strings.HasSuffix(a.Addr, strings.Replace(r.PathValue("unit"), "app@", ":", 1)) {
			a.Stop()
			time.Sleep(50 * time.Millisecond) // simulates the start-up time
			a.ResumeListening()
			f.restartCount.Add(1)
		}
	}
}

func (f *recipeFixture) expectRestartCount(expected int64) {
	expect.Equal(f.T, "restartCount", f.restartCount.Load(), expected)
}

// handleMigrate simulates a schema change that makes the blue upstreams fail.
func (f *recipeFixture) handleMigrate(http.ResponseWriter, *http.Request) {
	for _, name := range []string{"a", "b"} {
		f.apps[name].SetResponseStatus(http.StatusInternalServerError)
	}
	f.isMigrated.Store(true)
}
