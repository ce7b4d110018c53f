package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/subprocess"
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
)

// A cluster is the gateway and its upstreams. Their output goes to a requestLog.
type cluster struct {
	requestLog *requestLog
	log        io.Writer // receives the log of each gateway after it exits
	admin      *admin.Client

	dir                        *subprocess.TempDir
	ports                      []subprocess.Port
	httpAddr, tlsAddr, tcpAddr string
	roots                      *x509.CertPool

	io             string // the value of --io
	configRevision int    // of the last valid config
	gateway        *subprocess.Process
	upstreams      []*upstream
}

type upstream struct {
	addr    string
	release int
	process *subprocess.Process
}

// These are the files in a cluster's directory.
const (
	binaryFile = "ebbgate"
	configFile = "ebbgate.yaml"
	stateDir   = "state"
)

// open starts the upstreams and the gateway, and returns when the gateway is serving. The caller must
// close the cluster, even after an error.
func (c *cluster) open(ctx context.Context, binary string) (err error) {
	if c.dir, err = subprocess.MakeTempDir(); err != nil {
		return err
	}
	for range 3 + upstreamCount {
		port, err := subprocess.ReservePort()
		if err != nil {
			return err
		}
		c.ports = append(c.ports, port)
	}
	c.httpAddr, c.tlsAddr, c.tcpAddr = c.ports[0].Addr(), c.ports[1].Addr(), c.ports[2].Addr()
	for _, port := range c.ports[3:] {
		u := &upstream{addr: port.Addr()}
		c.upstreams = append(c.upstreams, u)
		if err := c.startUpstream(ctx, u); err != nil {
			return err
		}
	}
	program, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	c.admin = admin.NewClient(c.getPath(stateDir, config.AdminSocketName), "")
	if err := errors.Join(c.installFile(binaryFile, program), c.installFile(configFile, c.buildConfig())); err != nil {
		return err
	}
	if err := c.startGateway(ctx); err != nil {
		return err
	}
	root, err := os.ReadFile(c.getPath(stateDir, "local-ca.pem"))
	c.roots = x509.NewCertPool()
	c.roots.AppendCertsFromPEM(root)
	return err
}

func (c *cluster) close() {
	c.killGatewayAndSaveLog()
	for _, u := range c.upstreams {
		if u.process != nil {
			u.process.Kill()
		}
	}
	for _, port := range c.ports {
		port.Release()
	}
	if c.dir != nil {
		c.dir.Close()
	}
}

func (c *cluster) getPath(names ...string) string {
	return filepath.Join(slices.Insert(names, 0, c.dir.Path)...)
}

// installFile replaces a file by renaming, because the old file may be a running binary.
func (c *cluster) installFile(name string, content []byte) error {
	if err := os.WriteFile(c.getPath("new"), content, 0o700); err != nil {
		return err
	}
	return os.Rename(c.getPath("new"), c.getPath(name))
}

func (c *cluster) startUpstream(ctx context.Context, u *upstream) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), upstreamEnv+"="+u.addr, fmt.Sprintf("%s=%d", releaseEnv, u.release))
	cmd.Stdout = &jsonLineWriter[upstreamEvent]{handle: func(event upstreamEvent) { c.requestLog.recordUpstreamEvent(u.addr, event) }}
	if u.process, err = subprocess.Start(cmd); err != nil {
		return err
	}
	return u.process.WaitUntil(ctx, func() bool { return strings.Contains(u.process.Stderr.String(), listeningMessage) })
}

func (c *cluster) startGateway(ctx context.Context) (err error) {
	c.killGatewayAndSaveLog()
	cmd := exec.Command(c.getPath(binaryFile), "run", "--config", c.getPath(configFile))
	cmd.Env = append(os.Environ(), config.IOEnv+"=") // the variable must not override --io auto
	cmd.Stdout = &jsonLineWriter[testenv.AccessRecord]{handle: c.requestLog.recordAccessLine}
	if c.gateway, err = subprocess.Start(cmd); err != nil {
		return err
	}
	return c.waitUntilServing(ctx)
}

func (c *cluster) killGatewayAndSaveLog() {
	if c.gateway != nil {
		c.gateway.Kill()
		fmt.Fprint(c.log, &c.gateway.Stderr)
	}
}

func (c *cluster) waitUntilServing(ctx context.Context) error {
	return c.gateway.WaitUntil(ctx, func() bool {
		_, err := c.admin.Status(ctx)
		return err == nil
	})
}

func (c *cluster) newClientConn(kind transport) *clientConn {
	conn := &clientConn{transport: kind, addr: c.httpAddr, onClose: c.requestLog.recordConnClose}
	switch {
	case kind.usesTLS():
		conn.addr, conn.tlsConfig = c.tlsAddr, &tls.Config{RootCAs: c.roots, ServerName: "localhost", MinVersion: kind.tlsVersion, MaxVersion: kind.tlsVersion}
	case kind.usesTCPListener:
		conn.addr = c.tcpAddr
	}
	return conn
}

// jsonLineWriter decodes a process's output line by line, without storing it.
type jsonLineWriter[T any] struct {
	handle      func(T)
	partialLine []byte
}

func (j *jsonLineWriter[T]) Write(p []byte) (int, error) {
	text := slices.Concat(j.partialLine, p)
	end := bytes.LastIndexByte(text, '\n') + 1
	for line := range bytes.Lines(text[:end]) {
		var value T
		if err := json.Unmarshal(line, &value); err != nil {
			return 0, err
		}
		j.handle(value)
	}
	j.partialLine = text[end:]
	return len(p), nil
}
