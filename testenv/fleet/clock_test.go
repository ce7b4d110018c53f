package fleet_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// If a member converted timestamps to its own clock, one wrong clock would move the deadlines of all
// active drains, and the other members would end those drains early.
func TestClockSkew_MemberKeepsTimestampsOfOtherDrains(t *testing.T) {
	f := newFleet(t)
	skewedMember := f.startMember("behind")
	// A test cannot change a process's wall clock, so this test writes the state of a member whose
	// clock is one hour ahead.
	start := time.Now().Add(time.Hour)
	expiryTime := start.Add(30 * time.Minute)
	_, err := dialEtcd(t, f.etcd).Put(t.Context(), keyPrefix+"ledger", fmt.Sprintf(
		`{"version":1,"serial":100,"author":"other","last":1,`+
			`"orders":[{"number":1,"target":%[3]q,"start":%[1]q,"deadline":%[1]q,"until":%[2]q,"pools":["app"]}]}`,
		start.Format(time.RFC3339Nano), expiryTime.Format(time.RFC3339Nano), f.a.Addr))
	expect.NoError(t, err)
	skewedMember.WaitForLog("completed the drain of " + f.a.Addr)

	skewedMember.expectCommand(0, "add app "+f.c.Addr)
	stored := expect.DecodeJSON[struct{ Orders []drain.Order }](t, f.readKeys()["ledger"])
	expect.Equal(t, "the change in the drain's expiry", stored.Orders[0].Until.Sub(expiryTime), 0)
}
