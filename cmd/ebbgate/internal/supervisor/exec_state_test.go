package supervisor

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

// execStateV1 sets every field that a supervisor of format 1 passes across its exec.
const execStateV1 = `{
	"id": "K", "binary": "/bin/ebbgate", "log_level": "info", "log_format": "text", "terminal": [0, 2],
	"claim": 3, "socket": 4, "activated": {":80": 5},
	"tenure": {
		"shutdown": {"delay_ns": 1, "timeout_ns": 2}, "linger_ns": 3, "max_generations": 4,
		"descriptors": [":80", "program"], "memento": 1, "args": ["generation"], "env": ["A=b"], "config": "e30=",
		"files": {":80": 6, "program": 7}
	},
	"members": [
		{
			"protocol": 1, "keeper": "K", "pid": 20, "version": "a", "generation": 1, "served": true, "retired": true,
			"evict_at": "2027-01-01T01:00:00Z", "kill_at": "2027-01-01T02:00:00Z",
			"finished": {"cut": 1, "error": "why"}, "dismissed": true, "killed": true
		},
		{"protocol": 1, "keeper": "K", "pid": 21, "version": "b", "generation": 2, "served": true}
	],
	"wires": [8, 9], "serving": 1, "crashes": ["2027-01-01T00:00:00Z"],
	"ended": {
		"askers": [{"pid": 20, "ticket": 1}],
		"outcome": {
			"ticket": 1,
			"upgraded": {"generation": 2, "pid": 21, "version": "b", "previous_version": "a", "took_seconds": 0.5, "moved": 1, "remaining": 2}
		}
	},
	"queued": {"force": true, "outcome": {"ticket": 2, "error": "why"}},
	"signals": [1, 15]
}`

func TestExecState_KeepsFormat1(t *testing.T) {
	var expected bytes.Buffer
	expect.NoError(t, json.Compact(&expected, []byte(execStateV1)))
	var state execState
	expect.NoError(t, json.Unmarshal(expected.Bytes(), &state))
	encoded, err := json.Marshal(state)
	expect.NoError(t, err)
	expect.EqualBytes(t, "the re-encoded state", encoded, expected.Bytes())
}
