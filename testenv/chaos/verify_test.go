package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func timeAtMillis(n int) time.Time { return time.Unix(1, 0).Add(time.Duration(n) * time.Millisecond) }

// Every request here runs from 100 ms to 200 ms, on a connection that last worked at 50 ms.
var (
	beforeRequest = interval{timeAtMillis(10), timeAtMillis(20)}
	whileConnIdle = interval{timeAtMillis(60), timeAtMillis(70)}
	duringRequest = interval{timeAtMillis(140), timeAtMillis(150)}
	afterRequest  = interval{timeAtMillis(210), timeAtMillis(220)}
	wholeRun      = interval{timeAtMillis(0), timeAtMillis(300)}
)

const noViolation guarantee = 0

func expectViolation(t *testing.T, r *report, expected guarantee) {
	t.Helper()
	for g, violation := range r.violations[guaranteeFailover:] {
		if g := guaranteeFailover + guarantee(g); (violation.count > 0) != (g == expected) {
			t.Errorf("guarantee %d has %d violations: %v", g, violation.count, r.getViolations())
		}
	}
	expect.Equal(t, "hasViolations", r.getViolations() != nil, expected != noViolation)
}

func TestVerifyRequest_FailureNeedsMatchingException(t *testing.T) {
	get, post := requestSpec{Method: http.MethodGet}, requestSpec{Method: http.MethodPost}
	withFraming := func(s framing) requestSpec { return requestSpec{Method: http.MethodGet, Framing: s} }
	slowPost := requestSpec{Kind: kindSlowUpload, Method: http.MethodPost, RequestBody: bodySpec{ChunkCount: 3, Pause: time.Second}}
	aOverdue := history{{duringRequest, drainOverdue, "a"}}
	aCut := history{{duringRequest, drainOverdue, "a"}, {duringRequest, drainReportedCut, "a"}}
	aKilled := history{{duringRequest, upstreamKilled, "a"}}
	allKilled := history{{duringRequest, upstreamKilled, "a"}, {duringRequest, upstreamKilled, "b"}, {duringRequest, upstreamKilled, "c"}}

	for _, c := range []struct {
		name string
		requestSpec
		outcome
		ranOn, sentTo string // a letter for each upstream; in sentTo, a capital means the verdict "retried"
		history
		expected guarantee
	}{
		{"a POST runs once", post, outcomeComplete, "a", "a", nil, noViolation},
		{"a POST runs twice", post, outcomeComplete, "ab", "b", aKilled, guaranteeNoDuplicate},
		{"a POST is sent twice", post, outcomeComplete, "b", "ab", aKilled, guaranteeNoDuplicate},
		{"a POST succeeds without running", post, outcomeComplete, "", "a", nil, guaranteeNoDuplicate},
		{"a GET runs three times", get, outcomeComplete, "abc", "abc", allKilled, noViolation},
		{"a GET runs four times", get, outcomeComplete, "abca", "abca", allKilled, guaranteeNoDuplicate},

		{"a POST fails when its upstream is killed", post, outcomeBadGateway, "a", "a", aKilled, noViolation},
		{"a POST fails before its killed upstream reads it", post, outcomeBadGateway, "", "a", aKilled, noViolation},
		{"a POST fails when another upstream is killed", post, outcomeBadGateway, "b", "b", aKilled, guaranteeNoDuplicate},
		{"a POST fails on an upstream that was killed earlier", post, outcomeBadGateway, "", "a", history{{beforeRequest, upstreamKilled, "a"}}, guaranteeFailover},
		{"a POST fails on an upstream that is killed later", post, outcomeBadGateway, "a", "a", history{{afterRequest, upstreamKilled, "a"}}, guaranteeNoDuplicate},
		{"a POST fails without being sent", post, outcomeBadGateway, "", "", aKilled, guaranteeFailover},
		{"a POST gets no response when its upstream is killed", post, outcomeNoResponse, "a", "a", aKilled, guaranteeNoDuplicate},
		{"a GET is not sent again", get, outcomeBadGateway, "a", "a", aKilled, guaranteeNoDuplicate},
		{"a GET fails on three killed upstreams", get, outcomeBadGateway, "abc", "abc", allKilled, noViolation},
		{"a request is not queued", get, outcomeUnavailable, "", "", history{{duringRequest, allUpstreamsDown, ""}}, guaranteeQueueing},

		{"a request runs on a drained upstream", get, outcomeComplete, "a", "a", history{{wholeRun, upstreamDrained, "a"}}, guaranteeDrainedIsUnused},
		{"a drain completes before a request", post, outcomeBadGateway, "a", "a", history{{duringRequest, upstreamDrained, "a"}}, guaranteeDrainedIsUnused},
		{"a drain aborts a request at its deadline", get, outcomeAborted, "a", "a", aCut, noViolation},
		{"a drain does not report the request that it aborts", get, outcomeAborted, "a", "a", aOverdue, guaranteeFailoverAtDeadline},
		{"a POST fails at the deadline", post, outcomeBadGateway, "a", "a", aCut, noViolation},
		{"a POST runs again at the deadline", post, outcomeComplete, "ab", "Ab", aOverdue, guaranteeNoDuplicate},
		{"a slow POST fails at the deadline during its upload", slowPost, outcomeBadGateway, "a", "a", aCut, guaranteeSpooledUpload},
		{"a GET fails at the deadline", get, outcomeBadGateway, "a", "a", aCut, guaranteeFailoverAtDeadline},
		{"a download is not resumed at the deadline", withFraming(framingResumable), outcomeAborted, "a", "a", aCut, guaranteeFailoverAtDeadline},
		{"a retried GET is not answered", get, outcomeBadGateway, "a", "A", aOverdue, guaranteeFailoverAtDeadline},
		{"a GET runs four times because of a deadline", get, outcomeComplete, "abcb", "Abcb", slices.Concat(aOverdue, allKilled), noViolation},
		{"a deadline uses one of a GET's sends", get, outcomeBadGateway, "abc", "Abc", slices.Concat(aOverdue, allKilled), guaranteeNoDuplicate},
		{"a GET leaves a frozen upstream", get, outcomeComplete, "b", "Ab", history{{wholeRun, upstreamFrozen, "a"}}, noViolation},
		{"a GET leaves a working upstream", get, outcomeComplete, "ba", "Ba", aOverdue, guaranteeNoDuplicate},
		{"a drain aborts a request before its deadline", get, outcomeAborted, "a", "a", history{{wholeRun, upstreamDraining, "a"}, {afterRequest, drainOverdue, "a"}}, guaranteeDrainedIsUnused},
		{"a drain asks a stream to reconnect", withFraming(framingEvents), outcomeReconnect, "a", "a", history{{duringRequest, upstreamDraining, "a"}}, noViolation},
		{"a drain asks a stream on another upstream to reconnect", withFraming(framingEvents), outcomeReconnect, "b", "b", history{{duringRequest, upstreamDraining, "a"}}, guaranteeVisibleTruncation},

		{"an upgrade fails a request", get, outcomeNoResponse, "a", "", history{{duringRequest, gatewayUpgrading, ""}}, guaranteeLosslessUpgrade},
		{"an upgrade drops an idle connection", get, outcomeNoResponse, "", "", history{{whileConnIdle, gatewayUpgrading, ""}}, guaranteeLosslessUpgrade},
		{"an upgrade refuses a connection", get, outcomeRefused, "", "", history{{wholeRun, gatewayUpgrading, ""}}, guaranteeLosslessUpgrade},
		{"a crash loses a connection", get, outcomeNoResponse, "", "", history{{whileConnIdle, generationCrashed, ""}}, noViolation},
		{"a connection fails although it worked after the crash", get, outcomeNoResponse, "", "", history{{beforeRequest, generationCrashed, ""}}, guaranteeFailover},
		{"a connection is refused while a generation restarts", get, outcomeRefused, "", "", history{{wholeRun, generationCrashed, ""}}, guaranteeFailover},
		{"no gateway runs", get, outcomeRefused, "", "", history{{wholeRun, gatewayDown, ""}}, noViolation},

		{"a truncation is visible", withFraming(framingChunked), outcomeAborted, "a", "a", aKilled, noViolation},
		{"a truncation looks complete", withFraming(framingChunked), outcomeTruncated, "a", "a", aKilled, guaranteeVisibleTruncation},
		{"a truncation looks like a reconnect", withFraming(framingEvents), outcomeReconnect, "a", "a", aKilled, guaranteeVisibleTruncation},
		{"a download is not resumed", withFraming(framingResumable), outcomeAborted, "a", "a", aKilled, guaranteeNoDuplicate},
		{"content is changed", get, outcomeWrongResponse, "a", "a", history{{wholeRun, generationCrashed, ""}}, guaranteeVisibleTruncation},
		{"a drain's abort looks complete", withFraming(framingClose), outcomeTruncated, "a", "", history{{duringRequest, drainOverdue, "a"}}, guaranteeVisibleTruncation},

		{"SIGTERM drops a running request", get, outcomeNoResponse, "", "", history{{duringRequest, gatewayStopping, ""}}, guaranteeGracefulStop},
		{"SIGTERM refuses a later request", get, outcomeNoResponse, "", "", history{{interval{timeAtMillis(90), timeAtMillis(300)}, gatewayStopping, ""}}, noViolation},
		{"SIGTERM drops a later request that ran", get, outcomeNoResponse, "a", "", history{{interval{timeAtMillis(90), timeAtMillis(300)}, gatewayStopping, ""}}, guaranteeGracefulStop},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newRequestLog()
			c.ID, l.history = "x", slices.Clone(c.history)
			l.recordStart(c.requestSpec)
			for _, upstream := range c.ranOn {
				l.recordUpstreamEvent(string(upstream), upstreamEvent{RequestID: c.ID})
			}
			if line := (testenv.AccessRecord{ID: c.ID}); c.sentTo != "" {
				for _, upstream := range c.sentTo {
					attempt := testenv.Attempt{Upstream: strings.ToLower(string(upstream)), Verdict: "may_have_run"}
					if unicode.IsUpper(upstream) {
						attempt.Verdict = verdictRetried
					}
					line.Attempts = append(line.Attempts, attempt)
				}
				l.recordAccessLine(line)
			}
			l.recordResult(c.ID, result{interval: interval{timeAtMillis(100), timeAtMillis(200)}, dialInterval: interval{timeAtMillis(5), timeAtMillis(6)}, lastSuccessTime: timeAtMillis(50), outcome: c.outcome})
			l.verifyFinished(timeAtMillis(1000))
			expectViolation(t, &l.report, c.expected)
		})
	}
}

func TestRequestLog_DetectsRunAfterVerification(t *testing.T) {
	l := newRequestLog()
	l.recordIncident(upstreamKilled, "a", beforeRequest)
	l.recordStart(requestSpec{ID: "x", Method: http.MethodPost})
	l.recordStart(requestSpec{ID: "running"})
	l.recordUpstreamEvent("a", upstreamEvent{RequestID: "x"})
	l.recordResult("x", result{interval: duringRequest, outcome: outcomeComplete})
	l.verifyFinished(time.Now())
	expect.Equal(t, "the counts of remaining records and incidents", [2]int{len(l.records), len(l.history)}, [2]int{1, 0})
	expectViolation(t, &l.report, noViolation)

	l.recordUpstreamEvent("b", upstreamEvent{RequestID: "x"})
	l.verifyFinished(time.Now())
	expectViolation(t, &l.report, guaranteeNoDuplicate)
}

func TestRequestLog_MissingScriptIsViolationOnceRetained(t *testing.T) {
	now := time.Now()
	longAgo := now.Add(-10 * schedulingTolerance)
	for name, c := range map[string]struct {
		fetchOutcome         outcome
		fetchTime, crashTime time.Time
		expected             guarantee
	}{
		"it was fetched":               {outcomeComplete, longAgo, time.Time{}, guaranteeRetainedAssets},
		"it was fetched just now":      {outcomeComplete, now, time.Time{}, noViolation},
		"its fetch was aborted":        {outcomeAborted, longAgo, time.Time{}, noViolation},
		"a crash followed immediately": {outcomeComplete, longAgo, longAgo.Add(time.Millisecond), noViolation},
		"a crash followed much later":  {outcomeComplete, longAgo, now, guaranteeRetainedAssets},
	} {
		t.Run(name, func(t *testing.T) {
			l, spec := newRequestLog(), requestSpec{ID: "x", Kind: kindScript, ScriptName: formatScriptName(0)}
			l.recordStart(spec)
			l.recordResult(spec.ID, result{end: c.fetchTime, outcome: c.fetchOutcome})
			if !c.crashTime.IsZero() {
				l.recordIncident(generationCrashed, "", interval{c.crashTime, c.crashTime})
			}
			l.recordStart(spec)
			l.recordResult(spec.ID, result{interval: interval{now, now}, outcome: outcomeMissingScript})
			l.verifyFinished(now.Add(time.Second))
			expectViolation(t, &l.report, c.expected)
		})
	}
}

func TestReport_VerifiesStepObservations(t *testing.T) {
	newStatus := func(generation int, orders ...drain.Progress) admin.Status {
		return admin.Status{Generations: []admin.Generation{{PID: generation}}, Orders: orders}
	}
	order, failure := drain.Order{Number: 7}, errors.New("failed")
	newOverflowCheck := func(o outcome, durationsMS ...int) func(*report) {
		return func(r *report) {
			var results []result
			for _, n := range durationsMS {
				results = append(results, result{interval: interval{timeAtMillis(0), timeAtMillis(n)}, outcome: o})
			}
			r.verifyOverflow(timeAtMillis(0), results)
		}
	}
	newDrainCheck := func(socketCount int, acceptTime time.Time) func(*report) {
		return func(r *report) {
			r.verifyDrain(drainObservation{drained: incident{interval: wholeRun}, restartTime: timeAtMillis(50), socketCount: socketCount, lastAcceptTime: acceptTime})
		}
	}
	for name, c := range map[string]struct {
		verify   func(*report)
		expected guarantee
	}{
		"the queue keeps its limits":   {newOverflowCheck(outcomeUnavailable, 1, 1, 510, 510, 510), noViolation},
		"too many requests are queued": {newOverflowCheck(outcomeUnavailable, 510, 510, 510, 510, 510), guaranteeQueueing},
		"too few requests are queued":  {newOverflowCheck(outcomeUnavailable, 1, 1, 1, 510, 510), guaranteeQueueing},
		"a request is queued too long": {newOverflowCheck(outcomeUnavailable, 1, 1, 510, 510, 9000), guaranteeQueueing},
		"the rejection is not a 503":   {newOverflowCheck(outcomeNoResponse, 1, 1, 510, 510, 510), guaranteeQueueing},
		"a drain leaves no connection": {newDrainCheck(0, timeAtMillis(10)), noViolation},
		"a drain leaves a connection":  {newDrainCheck(1, timeAtMillis(10)), guaranteeDrainedIsUnused},
		"a drained upstream is dialed": {newDrainCheck(0, timeAtMillis(60)), guaranteeDrainedIsUnused},
		"a drain survives": {func(r *report) {
			r.verifyOperations(reload, []drain.Order{order}, newStatus(1, drain.Progress{Order: order}))
		}, noViolation},
		"a drain is lost":                  {func(r *report) { r.verifyOperations(killGateway, []drain.Order{order}, newStatus(1)) }, guaranteeDurableOperations},
		"an undrain is lost":               {func(r *report) { r.verifyOperations(terminate, nil, newStatus(1, drain.Progress{Order: order})) }, guaranteeDurableOperations},
		"an upgrade succeeds":              {func(r *report) { r.verifyUpgrade(reload, nil, newStatus(1), newStatus(2)) }, noViolation},
		"an upgrade fails":                 {func(r *report) { r.verifyUpgrade(reload, failure, newStatus(1), newStatus(1)) }, guaranteeLosslessUpgrade},
		"a failed upgrade keeps the PID":   {func(r *report) { r.verifyUpgrade(badConfig, failure, newStatus(1), newStatus(1)) }, noViolation},
		"a failed upgrade changes the PID": {func(r *report) { r.verifyUpgrade(badConfig, failure, newStatus(1), newStatus(2)) }, guaranteeLosslessUpgrade},
		"the exit code is 0":               {func(r *report) { r.verifyExit(0, time.Second) }, noViolation},
		"the exit code is 3":               {func(r *report) { r.verifyExit(3, time.Second) }, guaranteeGracefulStop},
		"the exit is late":                 {func(r *report) { r.verifyExit(0, 20*time.Second) }, guaranteeGracefulStop},
	} {
		t.Run(name, func(t *testing.T) {
			var r report
			c.verify(&r)
			expectViolation(t, &r, c.expected)
		})
	}
}

func TestReport_FailsWithoutTrials(t *testing.T) {
	var r report
	for trial := range trial(len(trials)) {
		expect.Contains(t, fmt.Sprint(r.getMissingTrials()), trials[trial].name)
		r.countTrial(trial, true)
	}
	expect.NoError(t, r.getMissingTrials())
}

func TestCheckResponse_ClassifiesEndOfBody(t *testing.T) {
	const expected = "12345678"
	for _, c := range []struct {
		framing
		body       io.Reader
		grpcStatus string
		outcome
	}{
		{framingChunked, strings.NewReader(expected), "", outcomeComplete},
		{framingChunked, strings.NewReader("1234"), "", outcomeTruncated},
		{framingChunked, strings.NewReader("1234x678"), "", outcomeWrongResponse},
		{framingChunked, strings.NewReader(expected + "9"), "", outcomeWrongResponse},
		{framingChunked, iotest.ErrReader(io.ErrUnexpectedEOF), "", outcomeAborted},
		{framingEvents, strings.NewReader("1234"), "", outcomeReconnect},
		{framingEvents, strings.NewReader("12345"), "", outcomeTruncated},
		{framingGRPC, strings.NewReader(expected), "0", outcomeComplete},
		{framingGRPC, strings.NewReader(expected), "", outcomeWrongResponse},
		{framingGRPC, strings.NewReader("1234"), "0", outcomeTruncated},
		{framingGRPC, strings.NewReader("1234"), grpcUnavailable, outcomeAborted},
	} {
		response := &http.Response{Body: io.NopCloser(c.body), Trailer: http.Header{"Grpc-Status": {c.grpcStatus}}}
		actual, err := requestSpec{Framing: c.framing, ResponseBody: bodySpec{ChunkCount: 2}}.checkResponse(response, []byte(expected))
		expect.Equal(t, fmt.Sprint(c.framing, " ", err), actual, c.outcome)
	}
}
