package testenv

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/config"
)

// FormatAppPool returns the config of a pool named "app". Settings for it can follow
// under pool_defaults.
func FormatAppPool(upstreams ...string) string {
	var quoted []string
	for _, upstream := range upstreams {
		quoted = append(quoted, strconv.Quote(upstream))
	}
	return fmt.Sprintf("pools:\n  app:\n    upstreams: [%s]\n", strings.Join(quoted, ", "))
}

// Gateway is an installation of ebbgate in its own temporary directory.
type Gateway struct {
	*Process // the most recently started supervisor

	Addr       string // the listener's address
	Dir        string // the working directory of the gateway and its commands
	StateDir   string
	ConfigPath string // ebbgate.yaml in Dir
	BinaryPath string // a symlink in Dir

	t testing.TB
}

// Start installs a gateway and starts it. See [Gateway.WriteConfig] for the format of snippet.
func Start(t testing.TB, snippet string, options ...Option) *Gateway {
	t.Helper()
	g := Install(t, snippet)
	g.Start(options...)
	return g
}

// Install prepares a gateway without starting it.
func Install(t testing.TB, snippet string) *Gateway {
	t.Helper()
	dir := TempDir(t)
	g := &Gateway{
		Addr:       ReserveAddr(t),
		Dir:        dir,
		StateDir:   filepath.Join(dir, "state"),
		ConfigPath: filepath.Join(dir, "ebbgate.yaml"),
		BinaryPath: filepath.Join(dir, "ebbgate"),
		t:          t,
	}
	g.SwapBinary(BuildBinary(t))
	g.WriteConfig(snippet)
	return g
}

var leadingTabs = regexp.MustCompile(`(?m)^\t+`)

// WriteConfig replaces the config file with a YAML snippet, after removing the leading tabs of each
// line. It adds a default for each of these keys that the snippet lacks: state_dir (StateDir),
// listeners (one on Addr), routes (one to the pool "app") and log (JSON format).
func (g *Gateway) WriteConfig(snippet string) {
	g.t.Helper()
	text := leadingTabs.ReplaceAllString(snippet, "") + "\n"
	for _, line := range []string{
		fmt.Sprintf("state_dir: %q", g.StateDir),
		fmt.Sprintf("listeners: [{address: %q}]", g.Addr),
		"routes: [{pool: app}]",
		"log: {format: json}",
	} {
		if key, _, _ := strings.Cut(line, " "); !strings.Contains("\n"+text, "\n"+key) {
			text += line + "\n"
		}
	}
	failOnError(g.t, os.WriteFile(g.ConfigPath, []byte(text), 0o600))
}

// SwapBinary points BinaryPath at another program, as a package upgrade would. Commands such as
// [Gateway.Run] still use [BuildBinary].
func (g *Gateway) SwapBinary(path string) {
	g.t.Helper()
	failOnError(g.t, os.Symlink(path, g.BinaryPath+".new"))
	failOnError(g.t, os.Rename(g.BinaryPath+".new", g.BinaryPath))
}

// Start runs "ebbgate run" and waits until the admin API responds. It may be called again after an
// exit.
func (g *Gateway) Start(options ...Option) {
	g.t.Helper()
	g.StartAsync(options...)
	adminConfig, err := config.LoadAdmin(g.ConfigPath)
	failOnError(g.t, err)
	g.waitUntil("the admin API to respond", func() bool { return isAdminAPIReady(adminConfig.Socket) })
}

// StartAsync is Start without the wait.
func (g *Gateway) StartAsync(options ...Option) {
	g.t.Helper()
	g.Process = Spawn(g.t, g.newCommand(g.BinaryPath, "run", "--config", g.ConfigPath), options...)
}

func isAdminAPIReady(socket string) bool {
	client := http.Client{Timeout: DefaultTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	response, err := client.Get("http://ebbgate/v1/status")
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

// StartCommand starts an ebbgate command, which finds the gateway by the config
// in its working directory.
func (g *Gateway) StartCommand(args ...string) *Process {
	g.t.Helper()
	return Spawn(g.t, g.newCommand(BuildBinary(g.t), args...))
}

// Run runs an ebbgate command until it exits, and accepts any exit code.
func (g *Gateway) Run(args ...string) Result {
	g.t.Helper()
	return g.StartCommand(args...).WaitForExit()
}

// MustRun runs an ebbgate command that must succeed.
func (g *Gateway) MustRun(args ...string) Result {
	g.t.Helper()
	return g.StartCommand(args...).ExpectExit(0)
}

// Upgrade runs "ebbgate upgrade", which returns when the new generation is serving.
func (g *Gateway) Upgrade() {
	g.t.Helper()
	g.MustRun("upgrade")
}

func (g *Gateway) newCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = g.Dir
	cmd.Env = []string{"PWD=" + g.Dir, "XDG_STATE_HOME=" + filepath.Join(g.Dir, "xdg")}
	return cmd
}

// Dial opens a scripted connection to the listener.
func (g *Gateway) Dial() *Client {
	g.t.Helper()
	return Dial(g.t, g.Addr)
}

// Get makes one request on a new connection.
func (g *Gateway) Get(target string) *Response {
	g.t.Helper()
	client := g.Dial()
	defer client.Close()
	client.SendRequest(http.MethodGet, target, "")
	return client.ReadResponse()
}
