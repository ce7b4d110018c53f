package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/ebbgate/ebbgate/testenv/gobuild"
)

// A role determines how the report uses a program's measurements.
type role int

const (
	rolePeer   role = iota
	roleBuild       // a build of ebbgate
	roleRelay       // forwards bytes without parsing them, which gives a lower bound for CPU time
	roleDirect      // no process; the clients connect to the origin, which shows the latency of the load itself
)

// A program is a server that the benchmark configures and starts. It runs in a directory with its
// files, which are rendered from the templates in conf.
type program struct {
	name, title  string
	role         role
	files        []string
	args         []string  // may contain the placeholders of --relay
	versionArg   string    // the argument that prints the version
	reloadSignal os.Signal // nil if the program has no such signal
	path         string

	backend     string // ebbgate's "io" setting; empty for the default, and for a build that has no such setting
	isBaseline  bool   // the other builds are compared with this build
	usesOneCore bool   // runs on only the first of the proxy's cores
}

func (p program) String() string { return p.name }

var (
	ebbgate = program{name: "ebbgate", title: "ebbgate", role: roleBuild, files: []string{"ebbgate.yaml"}, args: []string{"run"}, versionArg: "version", reloadSignal: syscall.SIGHUP}
	peers   = []program{
		{name: "nginx", title: "nginx", files: []string{"nginx.conf"}, args: getNginxArgs("nginx.conf"), versionArg: "-v", reloadSignal: syscall.SIGHUP},
		{name: "haproxy", title: "HAProxy", files: []string{"haproxy.cfg", "routes.map"}, args: []string{"-W", "-db", "-f", "haproxy.cfg"}, versionArg: "-v", reloadSignal: syscall.SIGUSR2},
		{name: "traefik", title: "Traefik", files: []string{"traefik.yaml", "traefik-routes.yaml"}, args: []string{"--configFile=traefik.yaml"}, versionArg: "version"},
		{name: "caddy", title: "Caddy", files: []string{"Caddyfile"}, args: []string{"run", "--config", "Caddyfile"}, versionArg: "version", reloadSignal: syscall.SIGUSR1},
	}
	direct = program{name: "direct", title: "No proxy", role: roleDirect}
	origin = program{name: "origin", path: "nginx", files: []string{"origin.conf"}, args: getNginxArgs("origin.conf")}

	// variants are the ways to run the first binary of ebbgate.
	variants = []program{ebbgate, newBackendVariant("io_uring"), newBackendVariant("epoll"), newOneCoreVariant()}
	proxies  = slices.Concat(variants, peers, []program{direct})
)

func newBackendVariant(backend string) program {
	p := ebbgate
	p.name, p.title, p.backend = backend, backend, backend
	return p
}

func newOneCoreVariant() program {
	p := ebbgate
	p.name, p.title, p.usesOneCore, p.isBaseline = "one-core", "ebbgate on one core", true, true
	return p
}

func getNginxArgs(file string) []string { return []string{"-p", ".", "-e", "stderr", "-c", file} }

// supports reports whether the program runs the workload.
func (p program) supports(w workload) bool {
	switch p.role {
	case roleRelay:
		return w.HasFloor
	case roleDirect:
		return w.MeasuresLatency
	case rolePeer:
		return w.Peers == nil || slices.Contains(w.Peers, p.name)
	default:
		return true
	}
}

// getProxies returns the selected programs that have one of roles.
func (b *bench) getProxies(roles ...role) []program {
	return slices.DeleteFunc(slices.Clone(b.selectedProxies), func(p program) bool { return !slices.Contains(roles, p.role) })
}

// findProxies lists the programs in the order of the report's columns.
func (b *bench) findProxies() (err error) {
	if err := b.addBuilds(); err != nil {
		return err
	}
	if words := strings.Fields(b.Relay); len(words) > 0 {
		relay := program{name: "relay", title: "Relay", role: roleRelay, args: words[1:]}
		if relay.path, err = findProgram(words[0]); err != nil {
			return fmt.Errorf("--relay: %w", err)
		}
		b.selectedProxies = append(b.selectedProxies, relay)
	}
	for _, p := range filterByName(peers, b.Proxies) {
		if p.path, err = findProgram(p.name); err != nil {
			return fmt.Errorf("%w\nleave %v out of --proxies to run without it", err, p)
		}
		b.selectedProxies = append(b.selectedProxies, p)
	}
	if slices.Contains(b.Proxies, direct.name) {
		b.selectedProxies = append(b.selectedProxies, direct)
	}
	return nil
}

// findProgram returns an absolute path, because each program runs in its own directory.
func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// addBuilds adds the selected variants of the first binary, and each later binary as a baseline.
func (b *bench) addBuilds() error {
	selected, paths := filterByName(variants, b.Proxies), b.Ebbgate
	if len(selected) == 0 {
		return nil
	}
	if len(paths) == 0 {
		paths = []string{filepath.Join(b.dir, "ebbgate")}
		if err := gobuild.BuildGateway(paths[0]); err != nil {
			return err
		}
	}
	for _, p := range selected {
		if p.path = paths[0]; p.isBaseline {
			p.backend = b.BaselineIO
		}
		b.selectedProxies = append(b.selectedProxies, p)
	}
	for i, path := range paths[1:] {
		p := ebbgate
		p.name = fmt.Sprint("ebbgate-", i+2)
		p.title, p.path, p.backend, p.isBaseline = p.name, path, b.BaselineIO, true
		b.selectedProxies = append(b.selectedProxies, p)
	}
	return nil
}
