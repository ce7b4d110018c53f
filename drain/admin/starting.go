package admin

import "net/http"

// NewStartingHandler returns the API of a gateway that is not serving yet. It calls stop for a stop
// request. It responds to any other request with 503 and the text from getReason.
func NewStartingHandler(getReason func() string, stop func()) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/stop", newJSONHandler(func(_ *http.Request, q *query) (Stopped, error) {
		if err := q.validate(); err != nil {
			return Stopped{}, err
		}
		stop()
		return Stopped{}, nil
	}))
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeProblem(w, newProblem(http.StatusServiceUnavailable, "the gateway is not serving yet: %s", getReason()))
	})
	return mux
}
