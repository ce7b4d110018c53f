package main

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// This test checks that the suites work. It asserts nothing about their measurements.
func TestRun_IdleAndHandoverSuitesFillTables(t *testing.T) {
	o := withPeers(t, newShortRunOptions(t))
	for suite, tableCount := range map[string]int{"idle": 2, "handover": 1} {
		o.Suite = suite
		if report := runAndGetTable(t, o); strings.Count(report, "| HTTP/1.1 |") != tableCount || strings.Count(report, "| HTTP/1.1 over TLS |") != tableCount {
			t.Errorf("too few rows in\n%s", report)
		}
	}
}

func TestHTTP1Client_ChecksSessionResumption(t *testing.T) {
	connectTwice := func(resume, issuesTickets bool) (resumed bool, err error) {
		resumptions := make(chan bool, 2)
		tlsServer := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { resumptions <- r.TLS.DidResume }))
		tlsServer.TLS = &tls.Config{SessionTicketsDisabled: !issuesTickets}
		tlsServer.StartTLS()
		defer tlsServer.Close()
		s := &server{addr: tlsServer.Listener.Addr().String()}
		c, err := connectAll(t.Context(), s, workload{Method: "GET", Path: "/", Headers: closeHeaders, TLS: true, ResumesSession: resume}, 1)
		if err != nil {
			t.Fatal(err)
		}
		<-resumptions
		if err := c.checkAll(); err != nil {
			return false, err
		}
		return <-resumptions, nil
	}
	for _, resume := range []bool{false, true} {
		if resumed, err := connectTwice(resume, true); err != nil || resumed != resume {
			t.Errorf("requested resumed=%t, and the server saw %t: %v", resume, resumed, err)
		}
	}
	if _, err := connectTwice(true, false); err == nil {
		t.Error("the client accepted a server that cannot resume sessions")
	}
}

func TestRunOpenLoop_CountsDelayAfterStall(t *testing.T) {
	requireLinux(t)
	const stall, requestCount = 100 * time.Millisecond, 200
	delay := stall
	stallsOnce := client{exchange: func() error {
		time.Sleep(delay)
		delay = 0
		return nil
	}}
	// A closed loop would record only one slow request, and the 99th percentile would not show it.
	s, err := clientPool{stallsOnce}.runOpenLoop(t.Context(), 1000, requestCount*time.Millisecond)
	if err != nil || s.Requests != requestCount || s.P99 < stall/2 {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestLoad_StopsAtFirstFailure(t *testing.T) {
	requireLinux(t)
	c := clientPool{{exchange: func() error { return nil }}, {exchange: func() error { return io.EOF }}}
	_, closedLoopErr := c.runClosedLoop(t.Context(), time.Minute)
	_, openLoopErr := c.runOpenLoop(t.Context(), 100, time.Minute)
	if !errors.Is(closedLoopErr, io.EOF) || !errors.Is(openLoopErr, io.EOF) {
		t.Errorf("got %v and %v", closedLoopErr, openLoopErr)
	}
}
