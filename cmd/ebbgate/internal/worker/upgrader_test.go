package worker

import (
	"errors"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestUpgrader_TranslateError(t *testing.T) {
	u := &upgrader{binaryPath: "/bin/ebbgate", timeout: time.Minute}
	expect.NoError(t, u.translateError(nil))
	for tableflipText, expected := range map[string]string{
		"child pid=7 exited":                "/bin/ebbgate exited before it was ready",
		"child pid=7 exited: exit status 1": "/bin/ebbgate exited before it was ready: exit status 1",
		"new child pid=7 timed out":         "/bin/ebbgate was not ready within upgrade.timeout (1m0s)",
		"already upgraded":                  newReadyWithoutLeadershipError("an earlier successor").Error(),
		"terminating":                       "terminating",
	} {
		expect.Equal(t, "the translation of "+tableflipText, u.translateError(errors.New(tableflipText)).Error(), expected)
	}
}
