package main

import (
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
)

const upstreamCount = 3

// upstreamEnv makes this program run as an upstream. Its value is the listen address.
const upstreamEnv = "CHAOS_UPSTREAM"

// releaseEnv is the number of the release that an upstream serves.
const releaseEnv = "CHAOS_RELEASE"

// listeningMessage is logged when an upstream is listening. The run waits for this message, because a
// test connection would be counted as a connection from the gateway.
const listeningMessage = "listening"

// upstreamEvent is one line of an upstream's standard output. The output is a pipe to the main
// process, so the event survives if the upstream is killed.
type upstreamEvent struct {
	Time      time.Time
	RequestID string `json:",omitempty"` // set when a request starts to run
	Accepted  bool   `json:",omitempty"` // set when a connection is accepted
}

func (e upstreamEvent) writeToStdout() {
	e.Time = time.Now()
	if err := json.NewEncoder(os.Stdout).Encode(e); err != nil {
		log.Fatal(err)
	}
}

// serveIfUpstream does not return in a process that was started as an upstream.
func serveIfUpstream() {
	addr := os.Getenv(upstreamEnv)
	if addr == "" {
		return
	}
	release, err := strconv.Atoi(os.Getenv(releaseEnv))
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		log.Fatal(err)
	}
	if listener, err = newDualListener(listener); err != nil {
		log.Fatal(err)
	}
	log.Print(listeningMessage)
	server := http.Server{Handler: application{release}, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	log.Fatal(server.Serve(listener))
}

// application is the handler of an upstream. Its releases differ only in their script.
type application struct{ release int }

func (a application) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var spec requestSpec
	if json.Unmarshal([]byte(r.Header.Get(specHeader)), &spec) != nil {
		return // a health check
	}
	upstreamEvent{RequestID: spec.ID}.writeToStdout()
	if spec.Framing == framingWebSocket {
		sampleapp.App{}.ServeHTTP(w, r)
		return
	}
	if spec.Kind == kindScript && spec.ScriptName != formatScriptName(a.release) {
		serveMissingScript(w, r, a.release)
		return
	}
	requestBody, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	time.Sleep(spec.Delay)

	body, header := spec.buildResponseBody(requestBody), w.Header()
	header.Set(echoedRevisionHeader, r.Header.Get(revisionHeader))
	header.Set("Content-Type", "application/octet-stream")
	if spec.Encoding != "" {
		header.Set("Content-Type", "text/plain") // the gateway compresses only text
	}
	switch spec.Kind {
	case kindPage:
		header.Set("Content-Type", "text/html")
		header.Set(scriptHeader, formatScriptName(a.release))
	case kindScript:
		header.Set("Content-Type", "text/javascript")
	}
	switch spec.Framing {
	case framingResumable:
		header.Set("ETag", strconv.Quote(spec.ID))
		http.ServeContent(flushingWriter{w}, r, "", time.Time{}, spec.ResponseBody.newPacedReader(body))
		return
	case framingLength:
		header.Set("Content-Length", strconv.Itoa(len(body)))
	case framingClose:
		header.Set("Transfer-Encoding", "identity") // makes net/http end the body by closing
	case framingEvents:
		header.Set("Content-Type", "text/event-stream")
	case framingGRPC:
		header.Set("Content-Type", "application/grpc")
		header.Set(http.TrailerPrefix+"Grpc-Status", "0")
	}
	_, _ = io.Copy(flushingWriter{w}, spec.ResponseBody.newPacedReader(body)) // the client checks the body
}

// flushingWriter flushes after each write.
type flushingWriter struct{ http.ResponseWriter }

func (w flushingWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(w.ResponseWriter).Flush()
}
