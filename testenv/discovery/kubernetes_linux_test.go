package discovery

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	slicesPath = "/apis/discovery.k8s.io/v1/namespaces/" + namespace + "/endpointslices"

	// The conditions of an endpoint in each phase of its pod.
	podStarting    = "{ready: false, serving: false, terminating: false}"
	podRunning     = "{ready: true, serving: true, terminating: false}"
	podTerminating = "{ready: false, serving: true, terminating: true}"
	podStopped     = "{ready: false, serving: false, terminating: true}"
	podDeleted     = ""
)

// deployment simulates the kubelet and the EndpointSlice controller for the Service "web".
type deployment struct {
	*cluster
	requestLog   sampleapp.RequestLog
	createdCount int
	pods         []*service // oldest first
	conditions   map[*service]string
}

func (d *deployment) addPod(t *testing.T) *service {
	d.createdCount++
	app := sampleapp.App{Name: fmt.Sprint("pod-", d.createdCount), RequestLog: d.requestLog}
	pod := service{App: app, Addr: fmt.Sprintf("%s%d:3000", podNetwork, 10+d.createdCount)}.start(t)
	d.pods = append(d.pods, pod)
	d.publishConditions(t, pod, podStarting)
	d.publishConditions(t, pod, podRunning)
	return pod
}

// publishConditions sets a pod's conditions. The pods are divided between two slices, and a
// slice is deleted when it has no endpoints.
func (d *deployment) publishConditions(t *testing.T, pod *service, conditions string) {
	d.conditions[pod] = conditions
	getSliceIndex := func(p *service) byte { return p.App.Name[len(p.App.Name)-1] % 2 }
	var endpoints []string
	for other, conditions := range d.conditions {
		if ip, _, _ := strings.Cut(other.Addr, ":"); conditions != podDeleted && getSliceIndex(other) == getSliceIndex(pod) {
			endpoints = append(endpoints, fmt.Sprintf("{addresses: [%s], conditions: %s}", ip, conditions))
		}
	}
	name := fmt.Sprint("web-", getSliceIndex(pod))
	slice := fmt.Sprintf("apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\naddressType: IPv4\n"+
		"metadata: {name: %s, labels: {kubernetes.io/service-name: web}}\n"+
		"ports: [{name: metrics, port: 9100}, {name: http, port: 3000}]\nendpoints: [%s]", name, strings.Join(endpoints, ", "))
	switch status, _ := d.sendRequest(t, adminToken, http.MethodGet, slicesPath+"/"+name, ""); {
	case status == http.StatusNotFound:
		d.mustSendRequest(t, http.MethodPost, slicesPath, slice)
	case len(endpoints) == 0:
		d.mustSendRequest(t, http.MethodDelete, slicesPath+"/"+name, "")
	default:
		d.mustSendRequest(t, http.MethodPut, slicesPath+"/"+name, slice)
	}
}

func (d *deployment) removeOldestPod() (pod *service) {
	pod, d.pods = d.pods[0], d.pods[1:]
	return pod
}

func (d *deployment) getExpectedStates() statesByAddress {
	states := statesByAddress{}
	for _, pod := range d.pods {
		states[pod.Addr] = upstream.StateReady
	}
	return states
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	testenv.RequireProgram(t, "etcd")
	testenv.RequireProgram(t, "kube-apiserver")
	if !enterNamespaces(t) {
		return
	}
	d := &deployment{cluster: startCluster(t), requestLog: testenv.NewRequestLog(t), conditions: map[*service]string{}}
	manifests := d.installManifests(t)
	token, podEnv := d.mountServiceAccount(t)
	for range 3 {
		d.addPod(t)
	}
	gateway := fixture.Install(t, manifests["ConfigMap"].Data["ebbgate.yaml"])
	gateway.Addr = "127.0.0.1:8080"
	gateway.Start(podEnv)
	waitForStates(t, gateway, d.getExpectedStates())

	expectLeastPrivilege(t, d.cluster, token)
	cfg, err := config.Load(gateway.ConfigPath)
	expect.NoError(t, err)
	if grace := time.Duration(manifests["Deployment"].Spec.Template.Spec.Grace) * time.Second; grace < cfg.Shutdown.Timeout+10*time.Second {
		t.Errorf("terminationGracePeriodSeconds is %v, which is too short for shutdown.timeout %v", grace, cfg.Shutdown.Timeout)
	}
	d.testRollingUpdate(t, gateway)
	d.testRollingUpdateWithDelayedEndpoints(t, gateway)
	d.testKubeconfig(t, token)
	t.Run("a misspelled Service is not ready", func(t *testing.T) { d.testMissingService(t, podEnv) })
	t.Run("a terminating pod finishes its request", func(t *testing.T) { d.testTerminatingPod(t, podEnv) })
	d.testAPIServerOutage(t, gateway, podEnv)
}

func expectLeastPrivilege(t *testing.T, c *cluster, token string) {
	for _, call := range [][2]string{
		{"DELETE", slicesPath}, {"GET", slicesPath + "/web-1"}, {"GET", "/apis/discovery.k8s.io/v1/endpointslices"},
		{"GET", "/api/v1/namespaces/" + namespace + "/pods"},
	} {
		if status, _ := c.sendRequest(t, token, call[0], call[1], ""); status != http.StatusForbidden {
			t.Errorf("the gateway's account received %d for %v", status, call)
		}
	}
}

// testRollingUpdate stops each pod only after the gateway has logged that it is terminating, as a
// preStop hook would.
func (d *deployment) testRollingUpdate(t *testing.T, gateway *fixture.Gateway) {
	traffic := startLoad(gateway)
	for range 3 {
		d.addPod(t)
		old := d.removeOldestPod()
		startedAt := time.Now()
		d.publishConditions(t, old, podTerminating)
		gateway.WaitForLog("upstream is leaving", old.Addr, "terminating")
		t.Logf("%s was leaving %v after the EndpointSlice update", old.App.Name, time.Since(startedAt).Round(time.Millisecond))
		traffic.WaitForRequests(10)
		old.Signal(syscall.SIGTERM)
		old.ExpectExit(0)
		d.publishConditions(t, old, podStopped)
		d.publishConditions(t, old, podDeleted)
	}
	waitForStates(t, gateway, d.getExpectedStates())
	t.Log("a rolling update:")
	expectNoLoss(t, traffic.Stop(), d.requestLog)
}

func (d *deployment) testRollingUpdateWithDelayedEndpoints(t *testing.T, gateway *fixture.Gateway) {
	const updateDelay = 2 * time.Second
	traffic := startLoad(gateway)
	var shutdowns []loadgen.Crash
	var oldPods []*service
	for range 3 {
		d.addPod(t)
		traffic.WaitForRequests(10)
		old := d.removeOldestPod()
		shutdown := loadgen.Crash{Upstream: old.App.Name, From: time.Now()}
		old.Signal(syscall.SIGTERM)
		old.ExpectExit(0)
		shutdown.Until = time.Now()
		shutdowns, oldPods = append(shutdowns, shutdown), append(oldPods, old)
	}
	for i, old := range oldPods {
		time.Sleep(time.Until(shutdowns[i].Until.Add(updateDelay)))
		d.publishConditions(t, old, podStopped)
		d.publishConditions(t, old, podDeleted)
	}
	waitForStates(t, gateway, d.getExpectedStates())
	t.Logf("a rolling update with EndpointSlice updates delayed by %v:", updateDelay)
	expectNoLoss(t, traffic.Stop(), d.requestLog, shutdowns...)
}

func (d *deployment) testKubeconfig(t *testing.T, token string) {
	kubeconfig := filepath.Join(testenv.TempDir(t), "kubeconfig")
	formatConfig := func(keys string) string {
		return formatDiscoverPool(fmt.Sprintf("kubernetes: {service: web, kubeconfig: %q, %s}", kubeconfig, keys))
	}
	gateway := fixture.Install(t, formatConfig("namespace: default"))
	expect.Contains(t, gateway.StartCommand("check").ExpectExit(2).Stderr, "pools.app.discover.kubernetes.kubeconfig", "no such file")
	expect.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, `
current-context: test
contexts: [{name: test, context: {cluster: test, user: gateway, namespace: %s}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: gateway, user: {token: %q}}]`, namespace, d.addr, d.ca.Path, token), 0o600))

	gateway.Start()
	waitForDiscoveryError(t, gateway, `cannot list resource "endpointslices"`)
	gateway.WriteConfig(formatConfig(""))
	gateway.Upgrade()
	waitForDiscoveryError(t, gateway, "[metrics:9100 http:3000]")
	gateway.WriteConfig(formatConfig("port: 3000"))
	gateway.Upgrade()
	waitForStates(t, gateway, d.getExpectedStates())
	if len(gateway.FindLogLines(token)) > 0 {
		t.Error("the token is in the log")
	}
	gateway.Kill()
}

func (d *deployment) testAPIServerOutage(t *testing.T, gateway *fixture.Gateway, podEnv testenv.Option) {
	waitForCacheContent(t, gateway, d.pods[len(d.pods)-1].Addr)
	d.Kill()
	waitForDiscoveryError(t, gateway, "refused")
	gateway.Kill()
	gateway.Start(podEnv)
	traffic := startLoad(gateway)
	if actual := getReadyzStatus(t, "127.0.0.1:9902"); actual != http.StatusOK {
		t.Errorf("with the cached result, /readyz is %d", actual)
	}
	d.start(t)
	d.addPod(t)
	waitForStates(t, gateway, d.getExpectedStates())
	t.Log("a restart during an API server outage:")
	expectNoLoss(t, traffic.Stop(), d.requestLog)
}
