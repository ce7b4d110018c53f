package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/ebbgate/ebbgate/upstream/backoff"
)

// Lock implements [certmagic.Locker]. It waits while etcd is unavailable, so that an outage does not
// count as a failed ACME order.
func (s *storage) Lock(ctx context.Context, name string) error {
	for ; ctx.Err() == nil; backoff.Sleep(ctx, redialInterval) {
		err := s.tryLock(ctx, name)
		if err == nil {
			return nil
		}
		s.connector.Log.Debug("cannot acquire a certificate lock; retrying", "lock", name, "error", err)
	}
	return ctx.Err()
}

// tryLock gives each lock its own lease, because two concurrency.Mutex values with the same lease do
// not exclude each other.
func (s *storage) tryLock(ctx context.Context, name string) error {
	session, err := s.connector.getSession()
	if err != nil {
		return err
	}
	lease, err := session.grantLease(int64(s.connector.Config.Fleet.Lease.Seconds()))
	if err != nil {
		return err
	}
	lockSession, err := concurrency.NewSession(session.api, concurrency.WithLease(lease))
	if err != nil {
		return err
	}
	if err = concurrency.NewMutex(lockSession, session.keyPrefix+"locks/"+name).Lock(ctx); err == nil {
		// The previous owner of the lock may have registered an account ("acme/") or recorded a
		// failure ("setbacks/").
		err = errors.Join(s.syncPrefix(session.client, "acme/"), s.syncPrefix(session.client, "setbacks/"))
	}
	if err != nil {
		lockSession.Orphan()
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.locks[name] = lockSession
	return nil
}

// Unlock implements [certmagic.Locker].
func (s *storage) Unlock(_ context.Context, name string) error {
	s.mu.Lock()
	lockSession := s.locks[name]
	delete(s.locks, name)
	s.mu.Unlock()
	if lockSession != nil {
		lockSession.Orphan()
		ctx, cancel := context.WithTimeout(lockSession.Client().Ctx(), leaveTimeout)
		defer cancel()
		_, _ = lockSession.Client().Revoke(ctx, lockSession.Lease()) // after a failure, the lease expires
	}
	return nil
}
