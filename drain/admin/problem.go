package admin

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/ebbgate/ebbgate/drain"
)

// Problem is the body of an error response (RFC 9457).
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	// Indeterminate is set if the operation may have been stored despite the error.
	Indeterminate bool `json:"indeterminate,omitempty"`
}

func (p *Problem) Error() string { return p.Detail }

func newProblem(status int, format string, args ...any) *Problem {
	return &Problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

// toProblem converts a controller error to a Problem with the matching HTTP status.
func toProblem(err error) *Problem {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem
	}
	status := http.StatusInternalServerError
	switch {
	case errors.Is(err, drain.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, drain.ErrUnknown):
		status = http.StatusNotFound
	case errors.Is(err, drain.ErrRefused):
		status = http.StatusConflict
	case errors.Is(err, drain.ErrUnavailable):
		status = http.StatusServiceUnavailable
	case errors.Is(err, drain.ErrUnconfirmed):
		status = http.StatusGatewayTimeout
	case errors.Is(err, drain.ErrSuperseded):
		status = statusSuperseded
	}
	problem := newProblem(status, "%s", err)
	_, problem.Indeterminate = errors.AsType[drain.IndeterminateError](err)
	return problem
}

func writeProblem(w http.ResponseWriter, problem *Problem) {
	writeJSON(w, problem.Status, "application/problem+json", problem)
}

// WriteOverloaded responds with 503 because limit requests are already in progress.
func WriteOverloaded(w http.ResponseWriter, limit int) {
	writeProblem(w, newProblem(http.StatusServiceUnavailable,
		`the admin API already has its limit of %d requests in progress; stop long-running commands, such as "ebbgate events --follow", and try again`, limit))
}

// NewConflictError returns an error that the API reports with status 409: the request was valid, but
// could not be carried out.
func NewConflictError(detail string) error { return newProblem(http.StatusConflict, "%s", detail) }

// withRoutingProblems replaces the plain-text 404 and 405 responses of mux with problem documents.
func withRoutingProblems(mux *http.ServeMux) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, pattern := mux.Handler(r); pattern == "" {
			w = routingErrorWriter{w, r}
		}
		mux.ServeHTTP(w, r)
	})
}

// routingErrorWriter writes a problem document, and discards the body that the mux writes.
type routingErrorWriter struct {
	http.ResponseWriter
	request *http.Request
}

func (w routingErrorWriter) WriteHeader(status int) {
	writeProblem(w.ResponseWriter, newProblem(status, "the API has no %s %q", w.request.Method, w.request.URL.Path))
}

func (routingErrorWriter) Write(text []byte) (int, error) { return len(text), nil }
