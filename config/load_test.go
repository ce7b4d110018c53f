package config

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
	"golang.org/x/text/encoding/unicode"
)

const minimalConfig = `listeners:
  - address: :8080
routes:
  - pool: app
pools:
  app:
    upstreams: [127.0.0.1:3000]
`

// useTempDir changes to a new working directory, and resets the environment variables that affect
// defaults.
func useTempDir(t *testing.T) string {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("XDG_STATE_HOME", "/state")
	t.Setenv("STATE_DIRECTORY", "")
	t.Setenv(IOEnv, "")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	return dir
}

func writeConfig(t *testing.T, text string) string {
	t.Helper()
	if err := os.WriteFile("ebbgate.yaml", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return "ebbgate.yaml"
}

func loadConfig(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Load(writeConfig(t, text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestLoad_DecodesEveryKey(t *testing.T) {
	dir := useTempDir(t)
	actual := loadConfig(t, `
state_dir: state
io: epoll
log: {level: debug, format: json, access: logs/access.log}
admin: {socket: /run/a.sock, group: deploy, address: "127.0.0.1:9901", token_file: token}
monitor: {address: ":9902"}
dns: {servers: [10.0.0.2:53, "[::1]:5353"], refresh: 1s}
trusted_proxies: [10.1.2.3/16, ::1, "::ffff:192.0.2.0/120"]
shutdown: {delay: 2s, timeout: 3s}
upgrade: {timeout: 4s, linger: 5s, max_generations: 6}
limits: {head: 7KiB, head_timeout: 8s, stall_timeout: 9s, idle_timeout: 10s, replay_space: 1.5MiB}
listeners: [{address: "0.0.0.0:80"}, {address: "[::1]:81"}]
routes:
  - {host: "*.shop.example", path: /café/, strip_path: true, reconnect_streams: true, pool: api}
  - {host: "*", pool: jobs}
pools:
  jobs:
  api:
    upstreams: [{address: "api.internal:80", weight: 22}, "unix:/run/api.sock"]
    balance: hash
    hash: "query:user"
    slow_start: 23s
    health: {path: "/up?deep=1", host: api.example, headers: {x-probe: "1"}, status: [204, 3xx, 400-404],
      interval: 11s, timeout: 12s, rise: 13, fall: 14}
    hold: {timeout: 15s, max: 16}
    retry: {sends: 17, replay_limit: 18B, idempotency_key: true}
    connect_timeout: 19s
    response_timeout: 20s
    drain_timeout: 21s
    stream_grace: 0
    http_version: 1.1
    max_requests: 24
    buffer_requests: always
    assets: {retention: 25s, max_size: 26B, paths: [/static/, /fonts]}
`)
	const s = time.Second
	expect.DeepEqual(t, "the config", actual, &Config{
		Path:     filepath.Join(dir, "ebbgate.yaml"),
		Digest:   actual.Digest,
		Content:  actual.Content,
		IO:       IOEpoll,
		StateDir: filepath.Join(dir, "state"),
		Log:      Log{Level: "debug", Format: JSON, Access: filepath.Join(dir, "logs/access.log")},
		Admin:    Admin{Socket: "/run/a.sock", Group: "deploy", Address: "127.0.0.1:9901", TokenFile: filepath.Join(dir, "token")},
		Monitor:  Monitor{Address: ":9902"},
		DNS:      DNS{Servers: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.2:53"), netip.MustParseAddrPort("[::1]:5353")}, Refresh: s},
		TrustedProxies: []netip.Prefix{
			netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("::1/128"), netip.MustParsePrefix("192.0.2.0/24"),
		},
		Shutdown:  Shutdown{Delay: 2 * s, Timeout: 3 * s},
		Upgrade:   Upgrade{Timeout: 4 * s, Linger: 5 * s, MaxGenerations: 6},
		Limits:    Limits{Head: 7 << 10, HeadTimeout: 8 * s, StallTimeout: 9 * s, IdleTimeout: 10 * s, ReplaySpace: 3 << 19, Streams: 256},
		Listeners: []Listener{{Address: ":80"}, {Address: "[::1]:81"}},
		Routes:    []Route{{Host: "*.shop.example", Path: "/caf%C3%A9", StripPath: true, ReconnectStreams: true, Pool: "api"}, {Path: "/", Pool: "jobs"}},
		Pools: []Pool{NewDefaultPool("jobs"), {
			Name:      "api",
			Upstreams: []Address{{Host: "api.internal", Port: 80}, {Path: "/run/api.sock"}},
			Weights:   map[Address]int{{Host: "api.internal", Port: 80}: 22},
			Balance:   ByHash, Hash: HashKey{HashQuery, "user"}, Cookie: Cookie{SameSite: "Lax"}, SlowStart: 23 * s,
			Health: &Health{
				Path: "/up?deep=1", Host: "api.example", Headers: map[string]string{"X-Probe": "1"},
				Status:   []StatusRange{{204, 204}, {300, 399}, {400, 404}},
				Interval: 11 * s, Timeout: 12 * s, Rise: 13, Fall: 14,
			},
			Hold:           Hold{Timeout: 15 * s, Max: 16},
			Retry:          Retry{Sends: 17, ReplayLimit: 18, IdempotencyKey: true},
			HTTPVersion:    HTTPVersion11,
			MaxRequests:    24,
			BufferRequests: BufferAlways,
			Assets:         &Assets{Retention: 25 * s, MaxSize: 26, Paths: []string{"/static", "/fonts"}},
			ConnectTimeout: 19 * s, ResponseTimeout: 20 * s, DrainTimeout: 21 * s,
		}},
	})
}

func TestLoad_MergesPoolDefaultsPerKey(t *testing.T) {
	useTempDir(t)
	c := loadConfig(t, minimalConfig+`    hold: {max: 5}
    health: {fall: 7, headers: {B: mine}}
  plain: {}
  unchecked: {health: false}
pool_defaults:
  hold: {timeout: 3s}
  health: {path: /up, headers: {A: shared}}
`)
	app, plain, unchecked := c.Pools[0], c.Pools[1], c.Pools[2]
	expect.DeepEqual(t, "app.Hold", app.Hold, Hold{Timeout: 3 * time.Second, Max: 5})
	expect.DeepEqual(t, "plain.Hold", plain.Hold, Hold{Timeout: 3 * time.Second, Max: 10000})

	expected := newDefaultHealth()
	expected.Path, expected.Headers = "/up", map[string]string{"A": "shared"}
	expect.DeepEqual(t, "plain.Health", plain.Health, &expected)
	expected.Fall, expected.Headers["B"] = 7, "mine"
	expect.DeepEqual(t, "app.Health", app.Health, &expected)
	expect.DeepEqual(t, "unchecked.Health", unchecked.Health, nil)
}

func TestLoad_EquivalentSpellings(t *testing.T) {
	useTempDir(t)
	t.Setenv("PORT", "3000")
	const canonical = `# the shop
listeners:
  - address: :8080
routes:
  - {host: xn--bcher-kva.example, path: /api, strip_path: true, pool: app}
pools:
  app:
    upstreams: [127.0.0.1:3000]
    hold: {timeout: 1m, max: 10}
`
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(canonical) }
	encodeUTF16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(replace("\n", "\r\n", "xn--bcher-kva", "bücher"))
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	expected := loadConfig(t, canonical)
	for name, text := range map[string]string{
		"CRLF":                  replace("\n", "\r\n"),
		"CR":                    replace("\n", "\r"),
		"byte-order mark":       "\ufeff" + canonical,
		"UTF-16LE":              encodeUTF16(unicode.LittleEndian),
		"UTF-16BE":              encodeUTF16(unicode.BigEndian),
		"Latin-1 in a comment":  replace("the shop", "B\xfccher"),
		"no final newline":      strings.TrimSpace(canonical),
		"trailing blanks":       replace("\n", " \t\n"),
		"document markers":      "%YAML 1.2\n---\n" + canonical + "...\n",
		"empty second document": canonical + "---\n",
		"unnormalized host":     replace("xn--bcher-kva.example", "BÜCHER.Example."),
		"trailing slash":        replace("/api", "/api/"),
		"every interface":       replace(":8080", "0.0.0.0:8080"),
		"quoted":                replace("10}", `"10"}`, "true", "'true'", "pools", `"pools"`),
		"leading zero":          replace("10}", "010}"),
		"yes":                   replace("true", "Yes"),
		"tagged":                replace("1m", "!!str 60s"),
		"scalar upstream":       replace("[127.0.0.1:3000]", "http://127.0.0.1:3000/"),
		"block scalar":          replace("[127.0.0.1:3000]", ">\n      127.0.0.1:3000"),
		"variable":              replace("[127.0.0.1:3000]", "127.0.0.1:${PORT}"),
		"empty sections":        canonical + "log:\n#  level: debug\ntrusted_proxies:\n",
		"anchor":                replace("pool: app", "pool: &name app", "  app:", "  *name :"),
		"merge":                 replace("{timeout: 1m, max: 10}", "{max: 10, <<: [{timeout: 1m, max: 1}, {timeout: 2m}]}"),
		"addresses in braces": replace("  app:\n    upstreams: [127.0.0.1:3000]\n    hold: {timeout: 1m, max: 10}",
			"  app: {upstreams: [127.0.0.1:3000], hold: {timeout: 1m, max: 10}}", "address: :8080", "{address: :8080}"),
		"JSON": `{"listeners":[{"address":":8080"}],
	"routes": [{"host": "b\u00fccher.example", "path": "/api", "strip_path": true, "pool": "app"}],
	"pools": {"app": {"upstreams": ["127.0.0.1:3000"], "hold": {"timeout" :"1m", "max":10}}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			actual := loadConfig(t, text)
			actual.Digest, actual.Content = expected.Digest, expected.Content
			expect.DeepEqual(t, "the config", actual, expected)
		})
	}
}

func TestLoad_MergesAnchoredPool(t *testing.T) {
	useTempDir(t)
	c := loadConfig(t, strings.Replace(minimalConfig, "  app:", "  app: &app", 1)+"    drain_timeout: 1s\n  twin:\n    upstreams: [b:1]\n    <<: *app\n")
	expect.DeepEqual(t, "DrainTimeout", c.Pools[1].DrainTimeout, time.Second)
	expect.DeepEqual(t, "Upstreams", c.Pools[1].Upstreams, []Address{{Host: "b", Port: 1}})
}

func TestLoad_ExpandsVariablesOnce(t *testing.T) {
	useTempDir(t)
	t.Setenv("SECRET", "a: ${b} #c")
	c := loadConfig(t, minimalConfig+"    health:\n      headers:\n        Key: $5 ${SECRET} $${SECRET}\n")
	expect.DeepEqual(t, "the header value", c.Pools[0].Health.Headers["Key"], "$5 a: ${b} #c ${SECRET}")
}

func TestLoad_ShutdownDelayDefaultInKubernetes(t *testing.T) {
	useTempDir(t)
	t.Setenv("KUBERNETES_SERVICE_HOST", "10.0.0.1")
	expect.DeepEqual(t, "the default Shutdown.Delay", loadConfig(t, minimalConfig).Shutdown.Delay, 5*time.Second)
	expect.DeepEqual(t, "the explicit Shutdown.Delay", loadConfig(t, minimalConfig+"shutdown: {delay: 0s}").Shutdown.Delay, 0)
}

func TestLoad_MissingFile(t *testing.T) {
	dir := useTempDir(t)
	if _, err := Load("absent.yaml"); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), dir) {
		t.Errorf("error is %v, expected the full path and ErrNotExist", err)
	}
}

func TestComputeDigest_DetectsChange(t *testing.T) {
	useTempDir(t)
	c := loadConfig(t, minimalConfig)
	if digest, err := ComputeDigest(c.Path); err != nil || digest != c.Digest {
		t.Errorf("unchanged file: %q, %v; expected %q", digest, err, c.Digest)
	}
	if digest, err := ComputeDigest(writeConfig(t, "not: [valid")); err != nil || digest == c.Digest {
		t.Errorf("changed file: %q, %v", digest, err)
	}
}

func TestFromFlags_MatchesEquivalentFile(t *testing.T) {
	useTempDir(t)
	t.Setenv("STATE_DIRECTORY", "/var/lib/a:/var/lib/b")
	actual, err := FromFlags([]string{"0.0.0.0:8080"}, []string{"http://127.0.0.1:3000"})
	if err != nil {
		t.Fatal(err)
	}
	expected := loadConfig(t, strings.ReplaceAll(minimalConfig, "app", "default"))
	expected.Path, expected.Digest, expected.Content = "", "", nil
	expect.DeepEqual(t, "the config", actual, expected)
	expect.DeepEqual(t, "Admin.Socket", actual.Admin.Socket, "/var/lib/a/admin.sock")
}

func TestFromFlags_ReportsAllErrors(t *testing.T) {
	_, err := FromFlags([]string{"8080"}, []string{"a:1", "A:1"})
	const expected = `--listen "8080" is only a port; write ":8080"` + "\n" + `--upstream "A:1" is given twice; remove one`
	if err == nil || err.Error() != expected {
		t.Errorf("error is %v\nexpected %s", err, expected)
	}
}

func TestLoad_DefaultStateDirUsesUnresolvedPath(t *testing.T) {
	dir := useTempDir(t)
	getStateDir := func(path string) string {
		c, err := Load(filepath.Join(dir, path, "ebbgate.yaml"))
		if err != nil {
			t.Fatal(err)
		}
		return c.StateDir
	}
	installRelease := func(name string) {
		os.Remove("current")
		err := errors.Join(os.Mkdir(name, 0o700), os.Rename(writeConfig(t, minimalConfig), name+"/ebbgate.yaml"), os.Symlink(name, "current"))
		if err != nil {
			t.Fatal(err)
		}
	}
	installRelease("v1")
	first := getStateDir("current")
	installRelease("v2")
	expect.DeepEqual(t, "StateDir after the symlink changed", getStateDir("current"), first)
	expect.DeepEqual(t, "the parent of StateDir", filepath.Dir(first), "/state/ebbgate")
	expect.NotEqual(t, "StateDir of another config", getStateDir("v2"), getStateDir("v1"))
}

func TestLoadAdmin_IgnoresUnrelatedErrors(t *testing.T) {
	useTempDir(t)
	defaultSocket := loadConfig(t, minimalConfig).Admin.Socket
	for text, expected := range map[string]string{
		minimalConfig: defaultSocket,
		"":            defaultSocket,
		"pools: [[":   defaultSocket,
		"state_dir: /s\npools: {a: {upstreams: '${UNSET}'}}\nunknown: 1":            "/s/admin.sock",
		"state_dir: ${UNSET}\nadmin: {socket: /a.sock, token_file: '${UNSET}'}":     "/a.sock",
		"routes: [{\nadmin:\n\n  # who\n  socket: /a.sock\npools:\n\tapp: *nothing": "/a.sock",
	} {
		if admin, err := LoadAdmin(writeConfig(t, text)); err != nil || admin.Socket != expected {
			t.Errorf("%q: actual %q, %v; expected %q", text, admin.Socket, err, expected)
		}
	}
	for _, text := range []string{"\nstate_dir: ${UNSET}", "\nadmin: {socket: '${UNSET}'}", "\nadmin: {socket: /a.sock"} {
		if admin, err := LoadAdmin(writeConfig(t, text)); err == nil || !strings.HasPrefix(err.Error(), "ebbgate.yaml:2: ") {
			t.Errorf("%q: actual %q, %v; expected an error on line 2", text, admin.Socket, err)
		}
	}
}
