package testenv

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Etcd is a node of an etcd cluster. A test can kill it and restart it with the same data, or make it
// unresponsive with SIGSTOP.
type Etcd struct {
	*Process        // the most recently started process
	Addr     string // the address for clients
	URL      string

	t          testing.TB
	program    string
	args       []string
	metricsURL string // always plaintext, even if clients use TLS
}

// StartEtcd starts the etcd on PATH as a cluster of one node. See [StartEtcdCluster].
func StartEtcd(t testing.TB, flags ...string) *Etcd {
	t.Helper()
	return StartEtcdCluster(t, RequireProgram(t, "etcd"), 1, flags...)[0]
}

// StartEtcdCluster starts nodeCount nodes of program on free ports, each with flags, and waits until
// they have a leader. If flags include --cert-file, clients connect over TLS.
func StartEtcdCluster(t testing.TB, program string, nodeCount int, flags ...string) (nodes []*Etcd) {
	t.Helper()
	scheme := "http://"
	if strings.Contains(strings.Join(flags, " "), "--cert-file") {
		scheme = "https://"
	}
	var peers []string
	for i := range nodeCount {
		name, peerURL := fmt.Sprint("node", i), "http://"+ReserveAddr(t)
		e := &Etcd{Addr: ReserveAddr(t), t: t, program: program}
		e.URL = scheme + e.Addr
		e.args = []string{
			"--name=" + name, "--data-dir=" + TempDir(t), "--logger=zap",
			"--listen-client-urls=" + e.URL, "--advertise-client-urls=" + e.URL,
			"--listen-peer-urls=" + peerURL, "--initial-advertise-peer-urls=" + peerURL,
		}
		// A short election timeout starts a single node faster. With several nodes, it would cause
		// elections under CPU load.
		if nodeCount == 1 {
			e.args = append(e.args, "--heartbeat-interval=20", "--election-timeout=200")
		}
		nodes, peers = append(nodes, e), append(peers, name+"="+peerURL)
	}
	for _, e := range nodes {
		e.args = slices.Concat(e.args, []string{"--initial-cluster=" + strings.Join(peers, ",")}, flags)
		e.spawnProcess()
	}
	for _, e := range nodes {
		e.waitUntilHealthy()
	}
	return nodes
}

var currentEtcd struct {
	sync.Mutex
	path string
}

// BuildCurrentEtcd returns the path of the etcd version in testenv/etcdserver/go.mod. Go's build cache
// keeps the executable, so only the first run compiles it.
func BuildCurrentEtcd(t testing.TB) string {
	t.Helper()
	currentEtcd.Lock()
	defer currentEtcd.Unlock()
	if currentEtcd.path == "" {
		module := filepath.Join(filepath.Dir(runCommand(t, exec.Command("go", "env", "GOMOD"))), "testenv", "etcdserver")
		currentEtcd.path = runCommand(t, exec.CommandContext(t.Context(), "go", "-C", module, "tool", "-n", "go.etcd.io/etcd/server/v3"))
	}
	return currentEtcd.path
}

// Start starts the process again after [Etcd.Stop].
func (e *Etcd) Start() {
	e.t.Helper()
	e.spawnProcess()
	e.waitUntilHealthy()
}

func (e *Etcd) spawnProcess() {
	e.t.Helper()
	e.metricsURL = "http://" + ReserveAddr(e.t)
	e.Process = Spawn(e.t, exec.Command(e.program, append(e.args, "--listen-metrics-urls="+e.metricsURL)...))
}

func (e *Etcd) waitUntilHealthy() {
	e.t.Helper()
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	e.waitUntil("etcd to be healthy", func() bool {
		response, err := client.Get(e.metricsURL + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
}

// Stop kills the process, and keeps its data.
func (e *Etcd) Stop() { e.Kill() }
