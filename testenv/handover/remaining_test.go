//go:build linux

package handover

import (
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// longHeadTimeout keeps an unfinished TLS handshake open during a test.
const longHeadTimeout = "limits: {head_timeout: 10m}\n"

// startTLSHandshake sends the start of a ClientHello. The connection cannot move until it is closed.
func (f *handoverFixture) startTLSHandshake() *testenv.Client {
	client := testenv.Dial(f.T, f.TLSAddr)
	client.Send("\x16\x03\x01")
	return client
}

func TestStatus_CountsRemainingConnectionsByReason(t *testing.T) {
	f := installFixture(t)
	origin := testenv.NewOrigin(t)
	snippet := testenv.FormatAppPool(origin.Addr) + longHeadTimeout + "shutdown: {timeout: 10m}\n"
	f.Configure(snippet)
	f.Start(fixture.WithFIPSMode)
	handshake := f.startTLSHandshake()
	fipsRequests := []fixture.PendingRequest{
		fixture.StartRequest(f.DialTLS12(), origin, "GET", "/"), fixture.StartRequest(f.DialTLS13(), origin, "GET", "/"),
	}
	rejectedRequest := f.StartGet(origin, "/")

	f.Addr = testenv.ReserveAddr(t) // removes the listener of rejectedRequest
	f.Configure(snippet)
	expect.Contains(t, f.MustRun("upgrade").Stdout, "connections moved: 0, remaining in the old generation: 4\n")
	f.WaitForRemaining("rejected_by_config", 1)
	expect.Contains(t, f.MustRun("status").Stdout,
		"Connections remaining in generation 1: 2, because TLS keys cannot be exported in FIPS mode.\n",
		"Connections remaining in generation 1: 1, because the new config rejects the listener or the client.\n",
		"Connections remaining in generation 1: 1, because the TLS handshake has not finished.\n")
	expect.Len(t, "the reasons of the serving generation", f.GetStatus().Generations[1].Remaining, 0)

	handshake.Close()
	for _, request := range append(fipsRequests, rejectedRequest) {
		request.Finish()
		request.Client.Close()
	}
	f.WaitForOneGeneration()
}

func TestStatus_ReportsAdminRequestInOldGeneration(t *testing.T) {
	f := installFixture(t)
	origin := f.startWithOrigin("")
	pending := f.StartGet(origin, "/")
	f.MustRun("drain", origin.Addr, "--force", "--no-wait", "--timeout", "2h")
	adminClient := testenv.Dial(t, "unix:"+f.AdminSocket())
	adminClient.SendRequest("GET", "/v1/drains/"+origin.Addr+"?wait=1h", "")
	expect.Equal(t, "the connections moved", f.callUpgrade().Moved, 1)
	f.WaitForRemaining("admin_request", 1)
	pending.Finish()
	adminClient.ExpectStatus(200)
	f.WaitForOneGeneration()
}
