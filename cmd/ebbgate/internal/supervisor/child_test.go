package supervisor

import (
	"encoding/json"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestChild_StatesMapToFormat1Flags(t *testing.T) {
	const commonFields = `{"protocol":0,"keeper":"","pid":0,"version":"","generation":0`
	for _, test := range []struct {
		flags     string
		state     childState
		exitState exitState
	}{
		{``, childStarting, exitRunning},
		{`,"finished":{"error":"invalid config"}`, childStarting, exitReported},
		{`,"served":true`, childServing, exitRunning},
		{`,"served":true,"killed":true`, childServing, exitRunning},
		{`,"served":true,"finished":{}`, childServing, exitReported},
		{`,"served":true,"retired":true`, childRetired, exitRunning},
		{`,"served":true,"retired":true,"finished":{},"dismissed":true`, childRetired, exitPermitted},
	} {
		record := commonFields + test.flags + "}"
		c := expect.DecodeJSON[*child](t, record)
		expect.Equal(t, "the state of "+record, c.state, test.state)
		expect.Equal(t, "the exitState of "+record, c.exitState, test.exitState)
		encoded, err := json.Marshal(c)
		expect.NoError(t, err)
		expect.Equal(t, "the re-encoded record", string(encoded), record)
	}
}
