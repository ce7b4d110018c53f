package admin

import (
	"net/http"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestToProblem_IndeterminateErrorKeepsStatus(t *testing.T) {
	problem := toProblem(drain.IndeterminateError{Err: drain.ErrUnavailable})
	expect.Equal(t, "Status", problem.Status, http.StatusServiceUnavailable)
	expect.Equal(t, "Indeterminate", problem.Indeterminate, true)
	expect.Equal(t, "Indeterminate of a plain error", toProblem(drain.ErrUnavailable).Indeterminate, false)
}
