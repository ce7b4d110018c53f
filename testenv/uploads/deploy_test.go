package uploads

import (
	"context"
	"crypto/tls"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// throttledBody yields 100 KiB/s in bursts of 64 KiB, as curl's --limit-rate does. It withholds the
// last burst until canFinish is closed.
type throttledBody struct {
	unsent        string
	sentBytes     int
	onSecondBurst func()
	canFinish     <-chan struct{}
}

func (b *throttledBody) Read(p []byte) (int, error) {
	const burstBytes, burstInterval = 64 * kib, 640 * time.Millisecond
	if b.unsent == "" {
		return 0, io.EOF
	}
	if b.sentBytes > 0 && b.sentBytes%burstBytes == 0 {
		time.Sleep(burstInterval)
		if b.sentBytes == burstBytes {
			b.onSecondBurst()
		}
		if len(b.unsent) <= burstBytes {
			<-b.canFinish
		}
	}
	n := copy(p[:min(len(p), burstBytes-b.sentBytes%burstBytes)], b.unsent)
	b.unsent, b.sentBytes = b.unsent[n:], b.sentBytes+n
	return n, nil
}

// sendUpload makes one request on a new connection, and returns the response body. The request cannot
// be retried, because its body cannot be rewound.
func sendUpload(ctx context.Context, method, url, id string, useHTTP2 bool, tlsConfig *tls.Config, body *throttledBody) (string, error) {
	transport := &http.Transport{TLSClientConfig: tlsConfig, Protocols: new(http.Protocols)}
	defer transport.CloseIdleConnections()
	transport.Protocols.SetHTTP1(!useHTTP2)
	transport.Protocols.SetHTTP2(useHTTP2)
	transport.Protocols.SetUnencryptedHTTP2(useHTTP2)
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return "", err
	}
	request.ContentLength = int64(len(body.unsent))
	request.Header.Set(sampleapp.IDHeader, id)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: status %d: %s", id, response.StatusCode, text)
	}
	return string(text), err
}

// slowUpload is one request of startSlowUploads. response and err are valid once it has ended.
type slowUpload struct {
	method, id, response string
	err                  error
}

// startSlowUploads starts a POST and a PUT of body for each protocol, and returns when all are in
// progress. They cannot end before the call of finish.
func startSlowUploads(g *fixture.TLSGateway, body string) (finish func() []*slowUpload) {
	var uploads []*slowUpload
	var started, ended sync.WaitGroup
	ctx := fixture.NewContext(g.T)
	finishCtx, allowFinish := context.WithCancel(ctx)
	for _, url := range []string{"http://" + g.Addr, "https://" + g.TLSAddr} {
		for _, method := range []string{http.MethodPost, http.MethodPut} {
			for _, useHTTP2 := range []bool{false, true} {
				upload := &slowUpload{method: method, id: fmt.Sprintf("%s,%s,http2=%t", method, url, useHTTP2)}
				uploads = append(uploads, upload)
				started.Add(1)
				markStarted := sync.OnceFunc(started.Done)
				ended.Go(func() {
					defer markStarted()
					source := &throttledBody{unsent: body, onSecondBurst: markStarted, canFinish: finishCtx.Done()}
					upload.response, upload.err = sendUpload(ctx, method, url, upload.id, useHTTP2, g.CA.NewClientConfig("app"), source)
				})
			}
		}
	}
	started.Wait()
	return func() []*slowUpload {
		allowFinish()
		ended.Wait()
		return uploads
	}
}

func TestDeploy_SlowUploadsFinishOnNewRelease(t *testing.T) {
	for name, shouldUpgrade := range map[string]bool{"without an upgrade": false, "after an upgrade": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requestLog, body := testenv.NewRequestLog(t), fixture.GenerateBytes(250*kib)
			oldApp := testenv.StartUpstream(t, sampleapp.App{Name: "old", RequestLog: requestLog})
			newApp := testenv.StartUpstream(t, sampleapp.App{Name: "new", RequestLog: requestLog})
			// The plaintext uploads move in the upgrade. FIPS mode keeps the others in the old generation.
			g := fixture.StartFIPS(t, testenv.FormatAppPool(oldApp.Addr))
			finishUploads := startSlowUploads(g, body)
			if shouldUpgrade {
				g.Upgrade()
			}
			g.MustRun("deploy", "app", newApp.Addr, "--timeout=1s")
			oldApp.Kill()

			expectedExecutions := sampleapp.Executions{}
			for _, upload := range finishUploads() {
				expect.NoError(t, upload.err)
				expect.Equal(t, "the response", expect.DecodeJSON[sampleapp.EchoResponse](t, upload.response), sampleapp.EchoResponse{
					Upstream: "new", Method: upload.method, ID: upload.id, Bytes: int64(len(body)), CRC32: crc32.ChecksumIEEE([]byte(body)),
				})
				if upload.method == http.MethodPost {
					expectedExecutions[upload.id] = []string{"new"}
				}
			}
			executions, err := requestLog.Read()
			expect.NoError(t, err)
			expect.DeepEqual(t, "the executed POSTs", executions, expectedExecutions)
		})
	}
}

func TestDrainDeadline_CauseExplainsStreamedBody(t *testing.T) {
	const deadlineCause = "the deadline of the upstream's drain expired"
	for name, c := range map[string]struct {
		settings    string
		unsentBytes int
		expected    string
	}{
		"complete body": {"", 0, deadlineCause},
		"Expect":        {"", 2, deadlineCause + " while the request body was being streamed; set buffer_requests: always"},
		"over replay_limit": {"pool_defaults: {retry: {replay_limit: 3B}}", 2,
			deadlineCause + " while the request body was being streamed; to buffer it, raise retry.replay_limit or limits.replay_space, and use buffer_requests: always"},
	} {
		t.Run(name, func(t *testing.T) {
			f := startOriginFixture(t, c.settings)
			sendPartialPost(f.client, "data", c.unsentBytes, "Expect: 100-continue")
			f.origin.WaitForRequest().Expect("data"[:4-c.unsentBytes])
			f.StartCommand("drain", "--force", "--timeout=0s", f.origin.Addr).ExpectExit(3)
			expect.NotContains(t, f.client.ExpectStatus(http.StatusBadGateway).Body, "buffer_requests")
			expect.Equal(t, "the cause", f.WaitForAccessRecord("/upload").Cause, c.expected)
		})
	}
}
