package control_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// Exit code 1 would let a script stop the new upstreams. That is unsafe if the operation may have been
// written to the journal.
func TestDeployAndRollback_UnknownResultExits4(t *testing.T) {
	t.Parallel()
	respondWithProblem := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
			_, _ = io.WriteString(w, body) // a failed write changes the exit code
		}
	}
	for name, c := range map[string]struct {
		handler  http.HandlerFunc
		exitCode int
	}{
		"no response":          {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 4},
		"a truncated response": {func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"id":`) }, 4},
		"an unconfirmed write": {respondWithProblem(`{"status": 503, "detail": "timeout", "indeterminate": true}`), 4},
		"no write":             {respondWithProblem(`{"status": 503, "detail": "timeout"}`), 1},
	} {
		t.Run(name, func(t *testing.T) {
			g, api := fixture.Install(t, ""), testenv.Serve(t, c.handler)
			g.StartCommand("deploy", "app", api.Addr, "--admin", api.Addr).ExpectExit(c.exitCode)
			g.StartCommand("rollback", "app", "--admin", api.Addr).ExpectExit(c.exitCode)
		})
	}
}
