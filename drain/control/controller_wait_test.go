package control

import (
	"math"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestAwaitDrained_RetriesWhileGenerationsCannotBeListed(t *testing.T) {
	for name, c := range map[string]struct {
		failureCount int
		expectedErr  error
	}{
		"a brief failure":      {3, nil},
		"a persistent failure": {math.MaxInt, syscall.EMFILE},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				registry := &fakeRegistry{otherGenerations: []Generation{oldGeneration}}
				controller := newTestController(t, Options{Config: newTestConfig(t, "app"), Registry: registry})
				subject := drain.Subject{Target: "unix:/app"}
				_, err := controller.Drain(t.Context(), drain.Request{Subject: subject, Force: true})
				expect.NoError(t, err)

				registry.listFailureCount = c.failureCount
				startTime := time.Now()
				progress, err := controller.AwaitDrained(t.Context(), subject, startTime)
				expect.ErrorIs(t, err, c.expectedErr)
				expect.False(t, "done", progress.Done)
				expect.AtMost(t, "the wait", time.Since(startTime), listRetryTimeout+pollInterval)
			})
		})
	}
}
