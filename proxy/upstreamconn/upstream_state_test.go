package upstreamconn

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/upstream"
)

func TestAcquireH2Pool_ReturnsCurrentPoolUnderConcurrentRelease(t *testing.T) {
	u := new(upstream.Upstream)
	var requests sync.WaitGroup
	for range 4 {
		requests.Go(func() {
			for range 2000 {
				pool := acquireH2Pool(u)
				if current := findH2Pool(u); current != pool {
					t.Errorf("findH2Pool returned %p, expected the acquired pool %p", current, pool)
					return
				}
				pool.release()
			}
		})
	}
	requests.Wait()
	expect.Equal(t, "the pool after the last release", findH2Pool(u), nil)
}

func TestProtocolHint_ExpiresAfterLastDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := new(upstream.Upstream)
		setProtocolHint(u, requiresHTTP1)
		expect.Equal(t, "the hint of another upstream", getProtocolHint(new(upstream.Upstream)), noHint)
		time.Sleep(hintLifetime / 2)
		recordProtocol(u, true)
		time.Sleep(hintLifetime - time.Second)
		expect.Equal(t, "the hint before hintLifetime", getProtocolHint(u), requiresHTTP1)
		time.Sleep(2 * time.Second)
		expect.Equal(t, "the hint after hintLifetime", getProtocolHint(u), noHint)
	})
}
