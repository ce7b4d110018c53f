package main

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
)

// guarantee is a guarantee's number in docs/guarantees.md.
type guarantee int

const (
	guaranteeFailover guarantee = iota + 1
	guaranteeNoDuplicate
	guaranteeQueueing
	guaranteeDrainedIsUnused
	guaranteeDurableOperations
	guaranteeLosslessUpgrade
	guaranteeVisibleTruncation
	guaranteeGracefulStop
	guaranteeFailoverAtDeadline
	guaranteeSpooledUpload
	guaranteeRetainedAssets
)

// A trial is a situation that exercises a guarantee.
type trial int

const (
	trialFailover trial = iota
	trialRetry
	trialPostNotRetried
	trialQueuedAndServed
	trialQueueOverflow
	trialDrainUnderLoad
	trialOperationDuringUpgrade
	trialOperationDuringRestart
	trialOperationDuringKill
	trialRequestDuringUpgrade
	trialHTTP2DuringUpgrade
	trialTLS12DuringUpgrade
	trialTLSUpstreamDuringUpgrade
	trialUploadDuringUpgrade
	trialCompressionDuringUpgrade
	trialNewConfigOnMovedConn
	trialFailedUpgrade
	trialAbortedResponse
	trialFinishedDuringStop
	trialRetriedAtDeadline
	trialResumedAtDeadline
	trialReadAhead
	trialSpooledUpload
	trialRetainedScript
)

var trials = [...]struct {
	guarantee
	name string
}{
	trialFailover:                 {guaranteeFailover, "requests served after an attempt that sent nothing"},
	trialRetry:                    {guaranteeNoDuplicate, "idempotent requests that ran again"},
	trialPostNotRetried:           {guaranteeNoDuplicate, "POSTs that ran, failed and were not sent again"},
	trialQueuedAndServed:          {guaranteeQueueing, "requests queued while every upstream was down"},
	trialQueueOverflow:            {guaranteeQueueing, "bursts past hold.max and hold.timeout"},
	trialDrainUnderLoad:           {guaranteeDrainedIsUnused, "drains of an upstream with running requests"},
	trialOperationDuringUpgrade:   {guaranteeDurableOperations, "drains that were active during an upgrade"},
	trialOperationDuringRestart:   {guaranteeDurableOperations, "drains that were active during a restart"},
	trialOperationDuringKill:      {guaranteeDurableOperations, "drains that were active during kill -9"},
	trialRequestDuringUpgrade:     {guaranteeLosslessUpgrade, "requests served during an upgrade"},
	trialHTTP2DuringUpgrade:       {guaranteeLosslessUpgrade, "requests with HTTP/2 on both sides during an upgrade"},
	trialTLS12DuringUpgrade:       {guaranteeLosslessUpgrade, "requests from TLS 1.2 clients during an upgrade"},
	trialTLSUpstreamDuringUpgrade: {guaranteeLosslessUpgrade, "requests to TLS upstreams during an upgrade"},
	trialUploadDuringUpgrade:      {guaranteeLosslessUpgrade, "slow uploads during an upgrade"},
	trialCompressionDuringUpgrade: {guaranteeLosslessUpgrade, "compressed responses during an upgrade"},
	trialNewConfigOnMovedConn:     {guaranteeLosslessUpgrade, "requests that used a new config on an older HTTP/2 connection"},
	trialFailedUpgrade:            {guaranteeLosslessUpgrade, "upgrades that had to fail"},
	trialAbortedResponse:          {guaranteeVisibleTruncation, "responses that the gateway had to abort"},
	trialFinishedDuringStop:       {guaranteeGracefulStop, "requests finished after SIGTERM"},
	trialRetriedAtDeadline:        {guaranteeFailoverAtDeadline, "long polls that failed over at a drain's deadline"},
	trialResumedAtDeadline:        {guaranteeFailoverAtDeadline, "downloads that were resumed at a drain's deadline"},
	trialReadAhead:                {guaranteeFailoverAtDeadline, "slow downloads that continued after their upstream was stopped"},
	trialSpooledUpload:            {guaranteeSpooledUpload, "slow POSTs that had no upstream during the upload"},
	trialRetainedScript:           {guaranteeRetainedAssets, "scripts served from a copy"},
}

// A report holds the counts and violations of a run. Its size does not grow during the run.
type report struct {
	requestCount    int
	trialCounts     [len(trials)]int
	exceptionCounts map[string]int
	violations      [guaranteeRetainedAssets + 1]struct {
		count    int
		examples []string
	}
}

const maxExamples = 5

func (r *report) countTrial(t trial, hasOccurred bool) {
	if hasOccurred {
		r.trialCounts[t]++
	}
}

func (r *report) countException(applied exception) {
	if r.exceptionCounts == nil {
		r.exceptionCounts = map[string]int{}
	}
	r.exceptionCounts[applied.name]++
}

func (r *report) addViolation(g guarantee, format string, args ...any) {
	violation := &r.violations[g]
	if violation.count++; violation.count <= maxExamples {
		violation.examples = append(violation.examples, fmt.Sprintf(format, args...))
	}
}

func (r *report) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintf(w, "\n%d requests and streams\n\nGuarantee\tViolations\tTrials\n", r.requestCount)
	for i, t := range trials {
		if i == 0 || trials[i-1].guarantee != t.guarantee {
			fmt.Fprintf(w, "%d\t%d", t.guarantee, r.violations[t.guarantee].count)
		} else {
			fmt.Fprint(w, "\t")
		}
		fmt.Fprintf(w, "\t%d %s\n", r.trialCounts[i], t.name)
	}
	fmt.Fprint(w, "\nFailures\tException\n")
	for _, exception := range exceptions {
		fmt.Fprintf(w, "%d\t%s\n", r.exceptionCounts[exception.name], exception.name)
	}
}

// getViolations returns the first violations of each guarantee.
func (r *report) getViolations() (err error) {
	for g, violation := range r.violations {
		for _, example := range violation.examples {
			err = errors.Join(err, fmt.Errorf("guarantee %d is violated: %s", g, example))
		}
	}
	return err
}

// getMissingTrials returns an error for each trial that never occurred.
func (r *report) getMissingTrials() (err error) {
	for i, t := range trials {
		if r.trialCounts[i] == 0 {
			err = errors.Join(err, fmt.Errorf("guarantee %d was not exercised: there were no %s", t.guarantee, t.name))
		}
	}
	return err
}
