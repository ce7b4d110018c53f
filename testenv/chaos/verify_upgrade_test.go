package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"

	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestVerifyConnClose_UpgradeMustNotEndConnection(t *testing.T) {
	upgrade := incident{duringRequest, gatewayUpgrading, ""}
	for name, c := range map[string]struct {
		history
		expected guarantee
	}{
		"an upgrade":                      {history{upgrade}, guaranteeLosslessUpgrade},
		"an upgrade and a crash":          {history{upgrade, {duringRequest, generationCrashed, ""}}, noViolation},
		"an upgrade and a shutdown":       {history{upgrade, {duringRequest, gatewayStopping, ""}}, noViolation},
		"an upgrade and an earlier crash": {history{upgrade, {beforeRequest, generationCrashed, ""}}, guaranteeLosslessUpgrade},
		"an earlier upgrade":              {history{{beforeRequest, gatewayUpgrading, ""}}, noViolation},
	} {
		t.Run(name, func(t *testing.T) {
			l := newRequestLog()
			l.history = c.history
			l.recordConnClose(connClose{interval: interval{timeAtMillis(100), timeAtMillis(200)}})
			l.verifyFinished(timeAtMillis(1000))
			expectViolation(t, &l.report, c.expected)
		})
	}
}

func TestVerifyConfigRevision_RequiresOneCurrentRevision(t *testing.T) {
	for name, c := range map[string]struct {
		responseHead
		expected guarantee
	}{
		"the current revision": {responseHead{revision: "2", echoedRevision: "2"}, noViolation},
		"a later revision":     {responseHead{revision: "3", echoedRevision: "3"}, noViolation},
		"an earlier revision":  {responseHead{revision: "1", echoedRevision: "1"}, guaranteeLosslessUpgrade},
		"two revisions":        {responseHead{revision: "3", echoedRevision: "2"}, guaranteeLosslessUpgrade},
		"no revision":          {responseHead{}, guaranteeLosslessUpgrade},
	} {
		t.Run(name, func(t *testing.T) {
			l := newRequestLog()
			l.recordConfigRevision(configRevision{number: 2})
			l.recordStart(requestSpec{ID: "x", Pool: http1Pool})
			l.recordUpstreamEvent("a", upstreamEvent{RequestID: "x"})
			l.recordResult("x", result{interval: duringRequest, responseHead: c.responseHead, outcome: outcomeComplete})
			l.verifyFinished(timeAtMillis(1000))
			expectViolation(t, &l.report, c.expected)
		})
	}
}

func TestVerifyUpgrade_OldGenerationMustExit(t *testing.T) {
	var r report
	r.verifyUpgrade(reload, nil, admin.Status{Generations: []admin.Generation{{PID: 1}}}, admin.Status{Generations: []admin.Generation{{PID: 1}, {PID: 2}}})
	expectViolation(t, &r, guaranteeLosslessUpgrade)
}

func TestCheckResponse_DecodesCompressedBody(t *testing.T) {
	content := []byte(strings.Repeat("12345678", 100))
	var gzipBody bytes.Buffer
	gzipWriter := gzip.NewWriter(&gzipBody)
	_, _ = gzipWriter.Write(content) // a Buffer does not fail
	expect.NoError(t, gzipWriter.Close())

	for encoding, body := range map[encoding][]byte{encodingGzip: gzipBody.Bytes(), encodingZstd: zstd.EncodeTo(nil, content)} {
		lastIndex := len(body) - 1
		for name, c := range map[string]struct {
			body io.Reader
			outcome
		}{
			"complete":       {bytes.NewReader(body), outcomeComplete},
			"truncated":      {bytes.NewReader(body[:lastIndex]), outcomeTruncated},
			"aborted":        {io.MultiReader(bytes.NewReader(body[:lastIndex]), iotest.ErrReader(io.ErrUnexpectedEOF)), outcomeAborted},
			"wrong checksum": {bytes.NewReader(slices.Concat(body[:lastIndex], []byte{^body[lastIndex]})), outcomeWrongResponse},
		} {
			response := &http.Response{Header: http.Header{"Content-Encoding": {string(encoding)}}, Body: io.NopCloser(c.body)}
			actual, _ := requestSpec{Encoding: encoding}.checkResponse(response, content)
			expect.Equal(t, string(encoding)+", "+name, actual, c.outcome)
		}
	}
}
