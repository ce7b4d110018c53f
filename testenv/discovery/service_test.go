package discovery

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

const (
	serviceVariable = "DISCOVERY_TEST_SERVICE"
	sessionTimeout  = 40 * time.Second
	// shutdownHookDelay is the time between a service's deregistration and its shutdown.
	shutdownHookDelay = 500 * time.Millisecond
)

// service is an ordinary net/http server in a separate process. It sends no drain header, so the
// gateway can detect its shutdown only through the registry.
type service struct {
	*testenv.Process `json:"-"`

	App             sampleapp.App
	Addr            string
	ZooKeeper, Node string // empty unless it registers in ZooKeeper
}

func TestMain(m *testing.M) {
	settings := os.Getenv(serviceVariable)
	if settings == "" {
		os.Exit(m.Run())
	}
	var s service
	exitOnError(json.Unmarshal([]byte(settings), &s))
	s.run()
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func (s service) start(t *testing.T) *service {
	t.Helper()
	settings, err := json.Marshal(s)
	expect.NoError(t, err)
	s.Process = testenv.Spawn(t, exec.Command(os.Args[0]), testenv.WithEnv(serviceVariable+"="+string(settings)))
	s.WaitForOutput("up")
	return &s
}

func (s service) run() {
	signalCtx, stopSignals := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stopSignals()
	listener, err := net.Listen("tcp", s.Addr)
	exitOnError(err)
	server := &http.Server{Handler: s.App}
	go func() { _ = server.Serve(listener) }() // ends at Shutdown

	runShutdownHook := func() {}
	if s.ZooKeeper != "" {
		conn, _, err := zk.Connect([]string{s.ZooKeeper}, sessionTimeout)
		exitOnError(err)
		_, err = conn.Create(s.Node, formatCuratorInstance(s.Addr, "UP"), zk.FlagEphemeral, zk.WorldACL(zk.PermAll))
		exitOnError(err)
		runShutdownHook = func() {
			exitOnError(conn.Delete(s.Node, -1))
			time.Sleep(shutdownHookDelay)
		}
	}
	fmt.Println("up")
	<-signalCtx.Done()
	runShutdownHook()
	exitOnError(server.Shutdown(context.Background()))
}

// formatCuratorInstance returns an instance as Spring Cloud writes it.
func formatCuratorInstance(addr, status string) []byte {
	host, port, _ := net.SplitHostPort(addr)
	return fmt.Appendf(nil, `{"name":"web","id":"1","address":%q,"port":%s,"sslPort":null,"payload":{
		"@class":"org.springframework.cloud.zookeeper.discovery.ZookeeperInstance","id":"web","name":"web",
		"metadata":{"instance_status":%q}},"registrationTimeUTC":1767225600000,"serviceType":"DYNAMIC"}`, host, port, status)
}
