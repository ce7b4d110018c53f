package testenv

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
)

// Upstream is the sample application in a process of its own, which can be
// killed, or stopped gracefully with SIGTERM, and started again.
type Upstream struct {
	*Process // the most recently started process
	sampleapp.App
	Addr string

	t testing.TB
}

// NewRequestLog returns a request log that several upstreams can share.
func NewRequestLog(t testing.TB) sampleapp.RequestLog {
	return sampleapp.RequestLog(filepath.Join(t.TempDir(), "requests.log"))
}

// StartUpstream starts the app on a free port.
func StartUpstream(t testing.TB, app sampleapp.App) *Upstream {
	t.Helper()
	u := &Upstream{App: app, Addr: ReserveAddr(t), t: t}
	u.Start()
	return u
}

// Start starts the process and waits until it listens.
func (u *Upstream) Start() {
	u.t.Helper()
	u.Process = Spawn(u.t, u.NewCommand(BuildBinary(u.t), u.Addr))
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	failOnError(u.t, u.process.WaitUntilListening(ctx, u.Addr))
}
