package interop

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strconv"
	"sync"
)

// recordApp is the application behind every pool. It sends and verifies records.
type recordApp struct {
	pacer     *pacer
	progress  *progressTracker
	rateLocks sync.Map // from a client's ID to its *sync.Mutex

	mu        sync.Mutex
	runCounts map[string]int // by the request ID that the gateway assigned
}

func (a *recordApp) recordRun(requestID string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.runCounts[requestID]++
}

func (a *recordApp) getRunCounts() map[string]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.runCounts)
}

// newHandler returns the application's HTTP interface. It calls onResult with each script's final
// report.
func (a *recordApp) newHandler(onResult func(client, result string)) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(os.DirFS("testdata")))
	mux.HandleFunc("/download", a.serveDownload)
	mux.HandleFunc("/upload", a.serveUpload)
	mux.HandleFunc("/echo", a.serveEcho)
	mux.HandleFunc("/progress", a.serveProgress)
	mux.HandleFunc("/result", func(_ http.ResponseWriter, r *http.Request) {
		result, _ := io.ReadAll(r.Body) // the test rejects an incomplete result
		onResult(r.URL.Query().Get("id"), string(result))
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.recordRun(r.Header.Get("X-Request-Id"))
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

// sendRecords passes the records of the stream id to send, in one batch for each step of the pacer.
// recordCount must be a multiple of the pacer's step count.
func (a *recordApp) sendRecords(id string, recordCount int, isPaced bool, send func([]byte) error) error {
	batchSize := recordCount / a.pacer.getStepCount()
	for step := range a.pacer.getStepCount() {
		if isPaced {
			a.pacer.waitForStep(step)
		}
		if err := send(formatRecords(id, step*batchSize, batchSize)); err != nil {
			return err
		}
	}
	return nil
}

// serveDownload sends the stream that the query describes.
func (a *recordApp) serveDownload(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	id, kind := query.Get("id"), transferKind(query.Get("kind"))
	recordCount, _ := strconv.Atoi(query.Get("count")) // the client checks the count
	if kind == kindEvents {
		w.Header().Set("Content-Type", "text/event-stream")
	} else {
		w.Header().Set("Content-Type", "text/plain")
		w.Header().Set("Content-Length", strconv.Itoa(recordCount*getRecordSize(id)))
	}
	_ = a.sendRecords(id, recordCount, kind != kindBlockedDownload, func(records []byte) error { // the client detects a failure
		if _, err := w.Write(records); err != nil {
			return err
		}
		if kind == kindSavedDownload { // the page cannot observe this download
			a.progress.incrementCount(id)
		}
		if kind == kindBlockedDownload || a.pacer.isFinished.Load() {
			return nil
		}
		return http.NewResponseController(w).Flush()
	})
}

// serveUpload verifies the request body, and responds with its record count and its trailer Suffix.
// It does not read a blocked upload until the last phase has ended, so that the flow-control windows
// stay closed.
func (a *recordApp) serveUpload(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	verifier := &recordVerifier{id: query.Get("id")}
	if transferKind(query.Get("kind")) == kindBlockedUpload {
		a.pacer.waitForStep(a.pacer.getStepCount())
	} else {
		verifier = a.progress.newVerifier(verifier.id)
	}
	_, err := io.Copy(verifier, r.Body)
	if err := cmp.Or(err, verifier.verifyEnd(verifier.recordCount)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fmt.Fprintf(w, "%d records%s", verifier.recordCount, r.Trailer.Get("Suffix"))
}

// echoRecordCount is the size of a request to /echo.
const echoRecordCount = 100

// serveEcho verifies the request body and sends it back. For kindLoad, it also limits the client's
// request rate.
func (a *recordApp) serveEcho(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	verifier := &recordVerifier{id: query.Get("id")}
	_, err := io.Copy(verifier, r.Body)
	if err := cmp.Or(err, verifier.verifyEnd(echoRecordCount)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if transferKind(query.Get("kind")) == kindLoad {
		a.limitRate(verifier.id)
	} else {
		a.pacer.waitForStep(0)
	}
	_, _ = w.Write(formatRecords(verifier.id, 0, echoRecordCount)) // the client checks the body
}

// loadRequestsPerStep is the rate of a client of kindLoad.
const loadRequestsPerStep = 3

// limitRate lets loadRequestsPerStep requests of the client id continue in each step of the pacer.
func (a *recordApp) limitRate(id string) {
	value, _ := a.rateLocks.LoadOrStore(id, new(sync.Mutex))
	lock := value.(*sync.Mutex)
	lock.Lock()
	defer lock.Unlock()
	index := a.progress.getCount(id)
	if index%loadRequestsPerStep == 0 {
		a.pacer.waitForStep(index / loadRequestsPerStep)
	}
	a.progress.incrementCount(id)
}

// serveProgress receives the counters of a script, and responds with the state of the pacer.
func (a *recordApp) serveProgress(w http.ResponseWriter, r *http.Request) {
	var counts map[string]int
	if err := json.NewDecoder(r.Body).Decode(&counts); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	for id, count := range counts {
		a.progress.setCount(id, count)
	}
	fmt.Fprintf(w, `{"fraction": %f, "isFinished": %t}`, float64(a.pacer.phase.Load())/float64(a.pacer.phaseCount), a.pacer.isFinished.Load())
}
