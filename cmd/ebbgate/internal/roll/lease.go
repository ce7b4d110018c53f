package roll

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/drain"
)

const leaseRenewInterval = drain.RollLease / 3

// lease is a rolling restart's exclusive claim on a pool. The gateway expires it if it is not
// renewed within drain.RollLease.
type lease struct {
	client Client
	pool   string
	id     string

	released  chan struct{}
	renewLoop sync.WaitGroup
}

// acquireLease claims pool, and renews the claim in the background until release is called.
func acquireLease(client Client, pool string) (*lease, error) {
	l := &lease{client: client, pool: pool, id: rand.Text(), released: make(chan struct{})}
	if err := l.renew(); err != nil {
		return nil, err
	}
	l.renewLoop.Go(l.runRenewLoop)
	return l, nil
}

// renew acquires or extends the lease. It cannot be canceled, because a canceled request could
// still reach the gateway after the request that releases the lease.
func (l *lease) renew() error {
	ctx, cancel := context.WithTimeout(context.Background(), drain.RollLease)
	defer cancel()
	_, err := l.client.ClaimRoll(ctx, l.pool, l.id)
	return err
}

func (l *lease) runRenewLoop() {
	for {
		select {
		case <-time.After(leaseRenewInterval):
			_ = l.renew() // if the lease is lost, the next renewAndGetStatus fails
		case <-l.released:
			return
		}
	}
}

func (l *lease) release() {
	close(l.released)
	l.renewLoop.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), drain.RollLease)
	defer cancel()
	_, _ = l.client.ReleaseRoll(ctx, l.pool, l.id) // if this fails, the lease expires
}
