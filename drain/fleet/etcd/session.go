package etcd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/ebbgate/ebbgate/drain/fleet"
	"github.com/ebbgate/ebbgate/upstream/backoff"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

// reportInterval is the minimum time between two reports that differ only in their statistics.
const reportInterval = time.Second

var errLeaseLost = errors.New("this member's lease has expired")

// A session is one client and one lease. It implements [fleet.Session].
type session struct {
	*client
	connector     *Connector
	replica       fleet.Replica
	lease         clientv3.LeaseID
	startRevision int64 // the revision at which the member registered
	memberCache   memberCache

	memberListRevision int64 // the revision at which the members' names were read
	stateWatch         watchProgress
}

// openSession connects to etcd and joins the fleet.
func (connector *Connector) openSession(ctx context.Context, replica fleet.Replica) (*session, error) {
	c, err := connector.dial(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{client: c, connector: connector, replica: replica}
	if err := s.join(); err != nil {
		c.close()
		return nil, err
	}
	return s, nil
}

// join registers this member and then reads the state. With this order, the member misses no drain: an
// earlier drain is in the state that it reads, and a later drain waits for its report.
func (s *session) join() (err error) {
	cfg := s.connector.Config.Fleet
	if err := s.restoreMembers(); err != nil {
		return err
	}
	// The state is also read before registering, for two reasons. A gateway that cannot apply the
	// state must not be left registered. An existing member must get the state even while etcd rejects
	// writes, including the registration.
	if err := s.replica.SyncState(s); err != nil {
		return err
	}
	if err := s.syncCookieSecret(s.connector.CookieSecrets); err != nil {
		return err
	}
	if s.lease, err = s.grantLease(int64(cfg.Lease.Seconds())); err != nil {
		return err
	}
	if s.startRevision, err = s.register(cfg.Member, s.connector.ownerID, s.lease); err != nil {
		return err
	}
	if err := s.replica.SyncState(s); err != nil {
		return err
	}
	s.stateWatch.deliveredRevision.Store(s.startRevision)
	if s.memberListRevision, err = s.refreshMemberList(); err != nil {
		return err
	}
	if certificates := s.connector.certificates; certificates != nil {
		if err := certificates.syncAll(s.client); err != nil {
			return err
		}
	}
	return s.replica.SetRegistered(true)
}

// run returns why the session ended. It does not revoke the lease: the next session or the next
// generation replaces the lease key before the lease expires.
func (s *session) run() error {
	group, ctx := errgroup.WithContext(s.ctx)
	group.Go(func() error { return s.runHeartbeat(ctx) })
	group.Go(func() error { return s.watchMemberChanges(ctx) })
	group.Go(func() error { return s.publishReports(ctx) })
	group.Go(func() error { return s.watchKey(ctx, s.stateKey(), s.startRevision, s.applyStateEvents) })
	if certificates := s.connector.certificates; certificates != nil {
		group.Go(func() error { return certificates.watchFiles(ctx, s.client, s.startRevision) })
	}
	context.AfterFunc(ctx, s.cancel) // cancels the calls in progress
	return group.Wait()
}

func (s *session) applyStateEvents(changes []*clientv3.Event) error {
	last := changes[len(changes)-1] // each value is a complete state
	s.stateWatch.deliveredRevision.Store(last.Kv.ModRevision)
	s.stateWatch.isApplying.Store(true)
	defer s.stateWatch.isApplying.Store(false)
	switch {
	case last.Type == clientv3.EventTypeDelete:
		return s.wrapError(errStateDeleted)
	case isManifest(last.Kv.Value):
		return s.replica.SyncState(s)
	}
	return s.replica.ApplyState(last.Kv.Value)
}

// publishReports sends a report immediately if [fleet.MemberReport.HasCompletionChange] is true, and
// otherwise at most once per reportInterval.
func (s *session) publishReports(ctx context.Context) error {
	var sentReport fleet.MemberReport
	var sentContent []byte
	var sentAt time.Time
	for {
		buildStart := time.Now()
		report, changed, err := s.replica.BuildReport()
		buildTime := time.Since(buildStart)
		if err != nil {
			return err
		}
		report.Version, report.Generation, report.IO = s.connector.Version, s.connector.Generation, s.connector.IO
		report.StateFormat = chunkedFormat
		var reportDue <-chan time.Time
		if remainingDelay := reportInterval - time.Since(sentAt); remainingDelay > 0 && !report.HasCompletionChange(sentReport) {
			reportDue = time.After(remainingDelay)
		} else if content, err := json.Marshal(report); err != nil {
			return err
		} else if !bytes.Equal(content, sentContent) {
			sentReport, sentContent, sentAt = report, content, time.Now()
			if err := writeCompressedIfLarge(content, s.putReport); err != nil {
				return err
			}
		}
		// Without this delay, the loop would use a whole CPU core when there are thousands of drains.
		// The delay has an upper limit because buildTime includes waits for locks.
		backoff.Sleep(ctx, min(buildTime, reportInterval/4))
		select {
		case <-changed:
		case <-reportDue:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// putReport writes only if this session's lease is still attached to the member's lease key. It
// therefore never overwrites the next generation's report, and never recreates the report of a removed
// member.
func (s *session) putReport(report []byte) error {
	member := s.connector.Config.Fleet.Member
	hasOwnLease := clientv3.Compare(clientv3.LeaseValue(s.memberKey(member, leaseSuffix)), "=", s.lease)
	response, err := s.commitTxn(requireAll(hasOwnLease), clientv3.OpPut(s.memberKey(member, reportSuffix), string(report)))
	if err == nil && !response.Succeeded {
		return s.wrapError(errLeaseLost)
	}
	return err
}
