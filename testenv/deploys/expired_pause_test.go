package deploys_test

import (
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func (f *deployFixture) startAndExpirePause() {
	f.Run("pause", "app", "--max=1ms") // the pause may expire before the command returns, so any exit code is valid
	f.WaitForLog("because its pause expired")
}

func TestResume_Exits3AfterPauseExpiry(t *testing.T) {
	f := startFixture(t, "a")
	f.ExpectCommand(0, strings.Fields("resume app"))
	f.startAndExpirePause()
	f.Upgrade()
	f.KillAndRestart()
	result := f.ExpectCommand(3, strings.Fields("resume app --json"), "had already expired")
	expect.False(t, "expired_at.IsZero()", expect.DecodeJSON[drain.PauseProgress](t, result.Stdout).ExpiredAt.IsZero())
	f.ExpectCommand(0, strings.Fields("resume app"))
}

func TestPause_ReportsEarlierExpiry(t *testing.T) {
	f := startFixture(t, "a")
	f.startAndExpirePause()
	f.ExpectCommand(0, strings.Fields("pause app"), "an earlier pause of app expired")
	f.ExpectCommand(0, strings.Fields("resume app"), "an earlier pause of app expired")
}

func TestRoll_Exits3WhenHoldExpires(t *testing.T) {
	f := startFixture(t, "a")
	f.ExpectCommand(3, strings.Fields("roll app --hold=2s -- sleep 2"), "took longer than --hold", "was restarted")
}

func TestResume_ReportsExpiryBeforeRoll(t *testing.T) {
	f := startFixture(t, "a")
	f.startAndExpirePause()
	f.ExpectCommand(0, strings.Fields("roll app -- true"))
	f.ExpectCommand(3, strings.Fields("roll app --hold=2s -- sleep 2"), "took longer than --hold")
	f.ExpectCommand(3, strings.Fields("resume app"), "had already expired")
	f.ExpectCommand(0, strings.Fields("resume app"))
}
