package roll

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/upstream"
)

const testPool = "app"

var (
	errLeaseHeld = errors.New("another rolling restart has the lease")
	errRestart   = errors.New("restart failed")
)

// fakeGateway implements Client and Restarter for one pool. Its upstreams are identified by their
// host names. A drain completes on the first AwaitDrained.
type fakeGateway struct {
	hosts          []string
	drains         map[string]drain.Owner // by host
	pauses         []drain.PauseProgress  // at most one
	unhealthyHosts []string
	usedBy         []drain.Usage // reported for every drain
	checkErr       error
	onRestart      func(host string) error // may be nil

	// calls lists the calls that change state, such as "drain a", apart from ClaimRoll.
	calls []string

	mu         sync.Mutex // the lease is renewed by another goroutine
	claimErr   error
	claimTimes []time.Time
}

func newFakeGateway(hosts ...string) *fakeGateway {
	return &fakeGateway{hosts: hosts, drains: map[string]drain.Owner{}}
}

func newAddress(host string) config.Address { return config.Address{Host: host, Port: 80} }

func getHost(subject drain.Subject) string { return strings.TrimSuffix(subject.Target, ":80") }

func newProgress(host string, owner drain.Owner) drain.Progress {
	return drain.Progress{Target: upstream.TargetOf(newAddress(host)), Reason: owner.EncodeReason("")}
}

func newPause(owner drain.Owner, duration time.Duration) []drain.PauseProgress {
	return []drain.PauseProgress{{Pool: testPool, Reason: owner.EncodeReason(""), Until: time.Now().Add(duration)}}
}

func (g *fakeGateway) setClaimError(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.claimErr = err
}

func (g *fakeGateway) Status(ctx context.Context) (admin.Status, error) {
	status := admin.Status{Pools: []upstream.PoolStatus{{Name: testPool}}, Pauses: g.pauses}
	for _, host := range g.hosts {
		u := upstream.Status{Address: newAddress(host), Member: newAddress(host), State: upstream.StateReady}
		if owner, isDrained := g.drains[host]; isDrained {
			u.State = upstream.StateDrained
			status.Orders = append(status.Orders, newProgress(host, owner))
		}
		status.Pools[0].Upstreams = append(status.Pools[0].Upstreams, u)
	}
	return status, ctx.Err()
}

func (g *fakeGateway) Drain(ctx context.Context, request drain.Request) (drain.Progress, error) {
	if err := ctx.Err(); err != nil {
		return drain.Progress{}, err
	}
	host, verb := getHost(request.Subject), "drain "
	if request.Force {
		verb = "force-drain "
	}
	g.calls, g.drains[host] = append(g.calls, verb+host), request.Owner
	return newProgress(host, request.Owner), nil
}

func (g *fakeGateway) AwaitDrained(_ context.Context, subject drain.Subject, _ time.Time) (drain.Progress, error) {
	progress := newProgress(getHost(subject), g.drains[getHost(subject)])
	progress.Done, progress.UsedBy = true, g.usedBy
	return progress, nil
}

func (g *fakeGateway) Admit(_ context.Context, admission drain.Admission) (drain.Readiness, error) {
	host := getHost(admission.Subject)
	g.calls = append(g.calls, "undrain "+host)
	delete(g.drains, host)
	return drain.Readiness{Target: upstream.TargetOf(newAddress(host))}, nil
}

func (g *fakeGateway) AwaitReady(ctx context.Context, subject drain.Subject, until time.Time) (drain.Readiness, error) {
	readiness := drain.Readiness{Target: upstream.TargetOf(newAddress(getHost(subject))), Ready: true}
	if slices.Contains(g.unhealthyHosts, getHost(subject)) {
		time.Sleep(time.Until(until))
		readiness.Ready, readiness.Reason = false, "connection refused"
	}
	return readiness, ctx.Err()
}

func (g *fakeGateway) Pause(_ context.Context, request drain.PauseRequest) (drain.PauseProgress, error) {
	g.calls, g.pauses = append(g.calls, "pause"), newPause(request.Owner, request.Max)
	return g.pauses[0], nil
}

func (g *fakeGateway) AwaitPaused(context.Context, string, time.Time) (drain.PauseProgress, error) {
	return drain.PauseProgress{}, errors.ErrUnsupported
}

func (g *fakeGateway) Resume(context.Context, string) (progress drain.PauseProgress, _ error) {
	if until := g.pauses[0].Until; time.Now().After(until) {
		progress.ExpiredAt = until
	}
	g.calls, g.pauses = append(g.calls, "resume"), nil
	return progress, nil
}

func (g *fakeGateway) ClaimRoll(context.Context, string, string) (drain.Roll, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.claimTimes = append(g.claimTimes, time.Now())
	return drain.Roll{}, g.claimErr
}

func (g *fakeGateway) ReleaseRoll(context.Context, string, string) (drain.Roll, error) {
	g.calls = append(g.calls, "release")
	return drain.Roll{}, nil
}

func (g *fakeGateway) Check(config.Address) error { return g.checkErr }

func (g *fakeGateway) Restart(_ context.Context, batch []config.Address) []error {
	errs := make([]error, len(batch))
	for i, member := range batch {
		g.calls = append(g.calls, "restart "+member.Host)
		if g.onRestart != nil {
			errs[i] = g.onRestart(member.Host)
		}
	}
	return errs
}
