package retry

import "net/http"

// Response describes a final response head that has not been written to the client.
type Response struct {
	Status         int
	IsConnReused   bool // the response arrived on a connection that is older than the attempt
	HasRequestBody bool
}

// IsRetryableStatus reports whether [ClassifyResponse] can return anything but
// [Stop] for status. The caller need not collect facts about other responses.
func IsRetryableStatus(status int) bool {
	return status == http.StatusServiceUnavailable || status == http.StatusRequestTimeout
}

// ClassifyResponse returns whether to discard a response and make another
// attempt. With [Stop], the response is relayed to the client.
func ClassifyResponse(req Request, resp Response) Action {
	switch {
	case resp.Status == http.StatusServiceUnavailable:
		return selectAction(req.canResend(), RetryWithinBudget)
	case resp.Status == http.StatusRequestTimeout && resp.IsConnReused && !resp.HasRequestBody:
		// Some servers send 408 when they close an idle connection (RFC 9110 §15.5.9).
		return selectAction(req.canResend(), Retry)
	default:
		return Stop
	}
}
