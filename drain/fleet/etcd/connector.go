// Package etcd stores a fleet's state, member reports and certificates in etcd. It
// implements [fleet.Connector] and [fleet.Session], and does not interpret the state.
//
// The keys under /ebbgate/<fleet>/ are:
//
//	ledger                    the shared state, or its manifest; every member watches it
//	chunks/<id>/<index>       the shared state, while it exceeds etcd's request size limit
//	members/<name>/owner      the ID of the state_dir that has registered the name
//	members/<name>/account    the member's last report, which stays after its lease expires
//	members/<name>/lease      exists while the member renews its lease
//	members-departed/<owner>  the final request counts of a member that has left
//	member-change             the last member that joined or left
//	cookie-secret             the secret from which affinity cookies are derived
//	acme/..., locks/...       certmagic's files and locks
//
// It guarantees that:
//
//   - A gateway registers before it reads the state, and reads the state before it serves.
//     It stays registered until a clean stop or ForgetMember, even if its lease expires.
//   - A registered member starts and upgrades while etcd is unavailable. A stop waits
//     only a few seconds for etcd.
//   - No proxied request waits for etcd.
//   - An idle member only renews its lease and checks its watch. A member reads the other
//     members' reports only while it needs them.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/fleet"
	"github.com/ebbgate/ebbgate/upstream/backoff"
)

const (
	// requestTimeout limits each call to etcd. It is longer than a leader election.
	requestTimeout = 3 * time.Second
	// leaveTimeout limits each of the two phases of Leave that call etcd.
	leaveTimeout = time.Second
	// redialInterval is the mean time between attempts to connect to etcd.
	redialInterval = 500 * time.Millisecond
)

// Options are the dependencies of a Connector.
type Options struct {
	Config     *config.Config
	TLS        *tls.Config // for https URLs
	Version    string
	Generation int
	IO         drain.IOStatus
	Log        hclog.Logger

	CookieSecrets CookieSecretStore
	// IsJoinOptional lets a gateway that is not a member serve before it has joined.
	IsJoinOptional bool
}

// A Connector maintains one generation's session with etcd, and reconnects after a failure.
type Connector struct {
	Options
	ownerID      string
	certificates *storage   // nil unless ShareStorage was called
	memberList   memberList // used by Start, and afterwards only by the current session

	// Only the goroutine that calls Start and Leave uses these fields.
	cancel   context.CancelFunc
	loopDone chan struct{}

	mu               sync.Mutex
	firstAttemptDone chan struct{} // closed when the first session has started or failed
	session          *session      // nil while etcd is unreachable
	lastError        error         // why session is nil
}

// NewConnector does not connect to etcd; see [Connector.Start].
func NewConnector(options Options) (*Connector, error) {
	ownerID, err := loadOwnerID(options.Config.StateDir)
	return &Connector{Options: options, ownerID: ownerID, firstAttemptDone: make(chan struct{})}, err
}

// Start keeps replica synchronized with etcd until replica is closed.
//
// For a registered member, Start returns immediately. If waitForFirstAttempt is set, it returns after
// the first attempt to connect instead.
//
// An unregistered gateway could send requests to a drained upstream, so Start fails if such a gateway
// cannot join. With IsJoinOptional, the gateway is treated like a registered member.
func (connector *Connector) Start(replica fleet.Replica, waitForFirstAttempt bool) error {
	if connector.cancel != nil {
		<-connector.loopDone // the previous replica is closed, so its loop is ending
		connector.mu.Lock()
		connector.firstAttemptDone, connector.lastError = make(chan struct{}), nil
		connector.mu.Unlock()
	}
	ctx, cancel := context.WithCancel(context.Background())
	connector.cancel, connector.loopDone = cancel, make(chan struct{})
	go func() {
		select {
		case <-replica.Closed():
			cancel()
		case <-ctx.Done():
		}
	}()
	connector.loadMemberList()
	canServe := replica.IsRegistered() || connector.IsJoinOptional
	go connector.runSessions(ctx, replica, connector.loopDone)
	if canServe && !waitForFirstAttempt {
		return nil
	}
	_, err := connector.getSession()
	if err == nil || canServe && !errors.Is(err, errNameTaken) {
		return nil
	}
	cancel()
	return connector.wrapJoinError(err)
}

// CheckAvailable returns nil if etcd now accepts the writes that joining needs.
func (connector *Connector) CheckAvailable(ctx context.Context) error {
	c, err := connector.dial(ctx)
	if err == nil {
		defer c.close()
		_, err = c.grantLease(1) // a write that leaves no key
	}
	if err != nil {
		return connector.wrapJoinError(err)
	}
	return nil
}

func (connector *Connector) wrapJoinError(err error) error {
	remedy := `take "fleet" out of the config`
	if IsRetryable(err) {
		remedy = `start the gateway with "ebbgate run --without-etcd"`
	}
	return fmt.Errorf("cannot join fleet %s, so its drains are unknown: %w; to serve without them, %s", connector.Config.Fleet.Name, err, remedy)
}

// runSessions starts each session with a new client. Each session therefore has a new token and no
// back-off state. It also reuses no revision number, which would be invalid if etcd was restored from
// a backup.
func (connector *Connector) runSessions(ctx context.Context, replica fleet.Replica, loopDone chan<- struct{}) {
	defer close(loopDone)
	for ctx.Err() == nil {
		s, err := connector.openSession(ctx, replica)
		if err == nil {
			connector.setSession(s, nil)
			err = s.run()
			s.close()
		}
		if ctx.Err() != nil {
			err = drain.ErrSuperseded
		}
		connector.setSession(nil, err)
		replica.NotifyFleetChanged()
		backoff.Sleep(ctx, redialInterval/2+rand.N(redialInterval))
	}
}

func (connector *Connector) setSession(s *session, err error) {
	connector.mu.Lock()
	defer connector.mu.Unlock()
	switch {
	case errors.Is(err, drain.ErrSuperseded):
	case err != nil && connector.lastError == nil:
		connector.Log.Warn("lost the connection to etcd", "error", err)
	case err == nil && connector.lastError != nil:
		connector.Log.Info("reconnected to etcd")
	}
	if connector.session == nil && connector.lastError == nil {
		close(connector.firstAttemptDone)
	}
	connector.session, connector.lastError = s, err
}

// getSession blocks only until the first attempt to connect has ended.
func (connector *Connector) getSession() (*session, error) {
	connector.mu.Lock()
	firstAttemptDone := connector.firstAttemptDone
	connector.mu.Unlock()
	<-firstAttemptDone
	connector.mu.Lock()
	defer connector.mu.Unlock()
	if connector.session == nil {
		return nil, cmp.Or(connector.lastError, drain.ErrSuperseded)
	}
	return connector.session, nil
}

// GetSession implements [fleet.Connector].
func (connector *Connector) GetSession() (fleet.Session, error) {
	s, err := connector.getSession()
	if err != nil {
		return nil, err
	}
	return s, nil
}
