package main

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"text/template"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/subprocess"
)

//go:embed conf
var conf embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{"repeat": strings.Repeat}).ParseFS(conf, "conf/*"))

// settings is the data for the templates.
type settings struct {
	workload
	Listen    subprocess.Port
	Upstreams []string // the origin's listen addresses
	Files     string   // the origin's document root
	IsRoot    bool
	Threads   int
	Backend   string // the "io" setting of ebbgate

	Cert, Key string
	Revision  int // the number of reloads; after the first reload, responses have it in revisionHeader
}

// accessLog receives a proxy's standard output, so that all proxies log to a regular file.
const accessLog = "access.log"

// server is a running program. For roleDirect it has only addr.
type server struct {
	*subprocess.Process
	addr       string // where the clients connect
	port       subprocess.Port
	dir        string
	settings   settings
	isProfiled bool
}

// start returns when the program responds correctly to the workload's request.
func (b *bench) start(ctx context.Context, p program, cpus cores, w workload) (_ *server, err error) {
	if p.role == roleDirect {
		return &server{addr: w.getUpstreams(b.builtinOrigins.getPort(w))[0]}, nil
	}
	if p.usesOneCore {
		cpus = cpus[:1]
	}
	s := &server{isProfiled: b.Profile != "" && p.role == roleBuild}
	if s.port, err = subprocess.ReservePort(); err != nil {
		return nil, err
	}
	s.addr = s.port.Addr()
	defer func() {
		if err != nil {
			s.stop()
		}
	}()
	if s.dir, err = os.MkdirTemp(b.dir, p.name); err != nil {
		return nil, err
	}
	values := settings{workload: w, Listen: s.port, Threads: len(cpus), Backend: p.backend, Files: b.dir, IsRoot: os.Geteuid() == 0}
	values.Cert, values.Key = filepath.Join(b.dir, certFile), filepath.Join(b.dir, keyFile)
	originPort := cmp.Or(b.origin, s).port.Number
	if w.usesBuiltinOrigin() {
		originPort = b.builtinOrigins.getPort(w)
	}
	values.Upstreams = w.getUpstreams(originPort)
	s.settings = values
	if err := renderTemplates(s.dir, values, p.files); err != nil {
		return nil, err
	}
	p.args = expandPlaceholders(p.args, s.port.Number, originPort)
	if s.Process, err = b.launch(p, cpus, w, s.dir); err != nil {
		return nil, err
	}
	return s, s.waitUntilServing(ctx, w)
}

// The placeholders in the command line of --relay.
const listenPlaceholder, upstreamPlaceholder = "{listen}", "{upstream}"

func expandPlaceholders(args []string, listenPort, upstreamPort int) (expanded []string) {
	replacer := strings.NewReplacer(listenPlaceholder, strconv.Itoa(listenPort), upstreamPlaceholder, strconv.Itoa(upstreamPort))
	for _, arg := range args {
		expanded = append(expanded, replacer.Replace(arg))
	}
	return expanded
}

func renderTemplates(dir string, values settings, files []string) error {
	for _, name := range files {
		file, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		if err := errors.Join(templates.ExecuteTemplate(file, name, values), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) launch(p program, cpus cores, w workload, dir string) (*subprocess.Process, error) {
	log, err := os.OpenFile(filepath.Join(dir, accessLog), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := cpus.newCommand(p.path, p.args...)
	cmd.Dir, cmd.Stdout = dir, log
	cmd.Env = append(cmd.Environ(), "HOME="+dir, "XDG_CONFIG_HOME="+dir, "XDG_DATA_HOME="+dir)
	if b.Profile != "" {
		if err := os.MkdirAll(b.Profile, 0o755); err != nil {
			return nil, err
		}
		cmd.Env = append(cmd.Env, "EBBGATE_CPU_PROFILE="+filepath.Join(b.Profile, w.name+"."+p.name+".prof"))
	}
	return subprocess.Start(cmd)
}

// waitUntilServing returns when one exchange of the workload has succeeded.
func (s *server) waitUntilServing(ctx context.Context, w workload) error {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	var lastErr error
	err := s.WaitUntil(ctx, func() bool {
		var clients clientPool
		clients, lastErr = connectAll(ctx, s, w, 1)
		clients.closeAll()
		return lastErr == nil
	})
	if err != nil {
		return errors.Join(err, lastErr)
	}
	return nil
}

func (s *server) getURL(w workload) string { return w.Scheme() + "://" + s.addr + w.Path }

// measureCPU returns the CPU time that the server's processes use while work runs.
func (s *server) measureCPU(work func() error) (time.Duration, error) {
	if s.Process == nil {
		return 0, work()
	}
	return measureCPU(s.PID(), work)
}

func (s *server) getLogTail() string {
	if s.Process == nil {
		return ""
	}
	return s.Stderr.Tail(10)
}

func (s *server) hasLogged() bool {
	log, err := os.Stat(filepath.Join(s.dir, accessLog))
	return err == nil && log.Size() > 0
}

// stop kills the server. Some peers take seconds to exit after SIGTERM, so stop sends SIGTERM first
// only if the server must write a profile.
func (s *server) stop() {
	if s.Process != nil {
		if s.isProfiled && s.Signal(syscall.SIGTERM) == nil {
			select {
			case <-s.Done():
			case <-time.After(defaultTimeout):
			}
		}
		s.Kill()
	}
	if s.port.Number != 0 {
		s.port.Release()
	}
	os.RemoveAll(s.dir)
}
