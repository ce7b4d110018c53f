package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/drain"
)

// chaosRun injects faults into a cluster that is under load.
type chaosRun struct {
	cluster
	report        *report
	activeDrains  []drain.Order // acknowledged by the gateway, and not canceled since
	latestRelease int
}

// logDelay is how long a request's upstream events and access log line may take to arrive. An upstream
// in SIGSTOP logs a request only after SIGCONT, which can be long after the request has failed over.
const logDelay = 10 * time.Second

// runChaos writes its progress and report to out. It returns an error if the run failed.
func runChaos(ctx context.Context, o options, out io.Writer) error {
	fmt.Fprintf(out, "Replay with --seed %d --duration %v --io %s\n\n", o.Seed, o.Duration, o.IO)
	leakChecker, err := newLeakChecker(o.Ebbgate)
	if err != nil {
		return err
	}
	log, err := os.Create(cmp.Or(o.Log, os.DevNull))
	if err != nil {
		return err
	}
	defer log.Close()
	requestLog := newRequestLog()
	run := &chaosRun{cluster: cluster{requestLog: requestLog, log: log, io: o.IO}, report: &requestLog.report}
	defer run.close()
	if err := runWithTimeout(ctx, func(ctx context.Context) error { return run.open(ctx, o.Ebbgate) }); err != nil {
		return err
	}
	for i, u := range run.upstreams {
		fmt.Fprintf(out, "upstream %d is %s\n", i, u.addr)
	}

	stopSampling, stopClients := leakChecker.start(run.admin), startClients(o.Seed, &run.cluster)
	err = run.runSteps(ctx, buildSchedule(o.Seed, o.Duration), out)
	stopSampling()
	stopClients()
	if err == nil {
		// The output of all processes is complete once they have exited. A failed step has not
		// recorded its incidents, so the remaining requests are verified only if no step failed.
		err = runWithTimeout(ctx, run.stopGateway)
		for _, u := range run.upstreams {
			u.process.Kill()
		}
		requestLog.verifyFinished(time.Now())
	}

	run.report.print(out)
	leakChecker.print(out)
	if err := errors.Join(err, run.report.getViolations(), leakChecker.checkGrowth()); err != nil {
		return err
	}
	if err := run.report.getMissingTrials(); err != nil {
		return errors.Join(errIncompleteRun, err)
	}
	return nil
}

// errIncompleteRun means that no guarantee was violated, but that one was never tested.
var errIncompleteRun = errors.New("the run is incomplete")

func (r *chaosRun) runSteps(ctx context.Context, steps []step, out io.Writer) error {
	start := time.Now()
	for _, s := range steps {
		// The minimum pause lets requests reach the upstream that the previous step restarted.
		if err := sleep(ctx, max(300*time.Millisecond, time.Until(start.Add(s.startOffset)))); err != nil {
			return err
		}
		fmt.Fprintf(out, "%s  %v\n", time.Now().Format(timeLayout), s)
		if err := runWithTimeout(ctx, func(ctx context.Context) error { return r.runStep(ctx, s) }); err != nil {
			return fmt.Errorf("%v: %w\nThe gateway's log ends:\n%s", s, err, r.gateway.Stderr.Tail(20))
		}
		r.requestLog.verifyFinished(time.Now().Add(-logDelay))
	}
	return nil
}

func runWithTimeout(ctx context.Context, operation func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*defaultTimeout)
	defer cancel()
	return operation(ctx)
}

// overflowQueue sends more requests than hold.max to emptyPool. It repeats the burst if scheduling
// delays kept the queue from overflowing.
func (r *chaosRun) overflowQueue() {
	for range 5 {
		startTime, results := time.Now(), make([]result, 2*holdMax)
		var running sync.WaitGroup
		for i := range results {
			running.Go(func() {
				results[i] = r.newClientConn(singleRequest).sendRequest(requestSpec{ID: "overflow", Method: http.MethodGet, Pool: emptyPool})
			})
		}
		running.Wait()
		if r.report.verifyOverflow(startTime, results) {
			return
		}
	}
}
