package testenv

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// A versionRequirement is an external program's minimum version, and how to read the installed
// version.
type versionRequirement struct {
	minimum  string
	argument string // makes the program print its version
	prefix   string // the version is the first number after this text
}

// versionRequirements is keyed by program name. An entry's comment names the feature that requires the
// minimum version. If an entry has no comment, its minimum is the oldest version on which the tests
// have run.
var versionRequirements = map[string]versionRequirement{
	"caddy":           {"2.7", "version", ""},                // named routes
	"chromium":        {"132", "--version", "Chromium"},      // --headless runs the full browser
	"curl":            {"7.76", "--version", "curl"},         // --fail-with-body
	"etcd":            {"3.4", "--version", "etcd Version"},  // --logger
	"etcdctl":         {"3.4", "version", "etcdctl version"}, // the v3 API by default
	"fish":            {"3.6", "--version", "fish"},
	"git":             {"2.39", "--version", "git version"},
	"gunicorn":        {"20.1", "--version", "gunicorn"},
	"h2load":          {"1.52", "--version", "nghttp2/"},
	"haproxy":         {"2.6", "-v", "Proxy version"},
	"initdb":          {"15", "--version", "PostgreSQL"},
	"java":            {"15", "-version", " version"}, // text blocks
	"javac":           {"15", "-version", "javac"},
	"kube-apiserver":  {"1.26", "--version", "Kubernetes"}, // the terminating condition of endpoints
	"nft":             {"1.0.6", "--version", "nftables"},
	"nghttp":          {"1.52", "--version", "nghttp2/"},
	"nginx":           {"1.25.1", "-v", "nginx version"}, // the http2 directive
	"node":            {"26", "--version", ""},
	"openssl":         {"3.0", "version", "OpenSSL"}, // can disable the extended master secret
	"php":             {"7.4", "--version", "PHP"},   // arrow functions
	"python3":         {"3.11", "--version", "Python"},
	"systemd-analyze": {"252", "--version", "systemd"},
	"traefik":         {"3.2", "version", "Version"}, // fastProxy
	"wrk":             {"4.1", "--version", "wrk"},
	"zkServer.sh":     {"3.8", "version", "ZooKeeper, version"},
	"zsh":             {"5.9", "--version", "zsh"},
}

// versionOutputs caches, by path, what each program printed for its version.
var versionOutputs sync.Map

// RequireVersion is [RequireProgram] for a test that needs a later version than the other tests do. An
// empty minimum accepts any version.
func RequireVersion(t testing.TB, program, minimum string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		SkipOutsideCI(t, "needs "+program+" on PATH")
	}
	if minimum == "" {
		return path
	}
	requirement, isKnown := versionRequirements[filepath.Base(program)]
	if !isKnown {
		t.Fatalf("versionRequirements has no entry for %s", program)
	}
	version, err := requirement.readVersion(path)
	if err != nil {
		SkipOutsideCI(t, fmt.Sprintf("needs %s %s or later: %v", program, minimum, err))
	}
	if slices.Compare(parseVersion(version), parseVersion(minimum)) < 0 {
		SkipOutsideCI(t, fmt.Sprintf("needs %s %s or later, but %s is version %s", program, minimum, path, version))
	}
	return path
}

func (r versionRequirement) readVersion(path string) (string, error) {
	output, isCached := versionOutputs.Load(path)
	if !isCached {
		ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
		defer cancel()
		rawOutput, _ := exec.CommandContext(ctx, path, r.argument).CombinedOutput() // wrk exits 1 after printing its version
		output, _ = versionOutputs.LoadOrStore(path, string(rawOutput))
	}
	match := regexp.MustCompile(regexp.QuoteMeta(r.prefix) + `[^\d\n]*(\d+(\.\d+)*)`).FindStringSubmatch(output.(string))
	if match == nil {
		return "", fmt.Errorf("found no version in the output of %s %s: %q", path, r.argument, output)
	}
	return match[1], nil
}

func parseVersion(version string) (numbers []int) {
	for part := range strings.SplitSeq(version, ".") {
		number, _ := strconv.Atoi(part) // callers pass only digits and dots
		numbers = append(numbers, number)
	}
	return numbers
}
