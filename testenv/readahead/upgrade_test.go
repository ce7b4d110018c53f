package readahead

import (
	"testing"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestUpgrade_MovesSpoolAfterUpstreamIsReleased(t *testing.T) {
	t.Parallel()
	addr, stopUpstream := startUpstream(t, "http")
	g := fixture.StartTLS(t, testenv.FormatAppPool(addr))
	sized, chunked := startDownload(g.Dial(), "/sized"), startDownload(g.DialTLS13(), "/chunked")
	g.MustRun("drain", "--force", addr[len("http://"):])
	stopUpstream()
	for offset := 0; offset < 2*mebibyte; offset += mebibyte {
		g.Upgrade()
		g.WaitForOneGeneration()
		expect.EqualBytes(t, "part of the body", sized.Read(mebibyte), getBody()[offset:offset+mebibyte])
	}
	expect.EqualBytes(t, "rest of the body", sized.Read(bodySize-2*mebibyte), getBody()[2*mebibyte:])
	chunked.expectWholeBody(t)
	expect.Equal(t, "trailers", chunked.response.Trailers, "Checksum: sum\r\n")
	for _, target := range []string{"/sized", "/chunked"} {
		record := expectLoggedBytes(g.Gateway, target, bodySize, bodySize)
		expect.Equal(t, "pool", record.Pool, "app")
		expect.DeepEqual(t, "attempts", record.Attempts, []testenv.Attempt{{Upstream: addr[len("http://"):], Verdict: "answered"}})
	}

	g.MustRun("add", "app", testenv.ServeSample(t, "new").Addr)
	sized.SendRequest("GET", "/", "")
	sized.ExpectStatus(200)
}

func TestUpgrade_MovesSpoolWithItsUpstream(t *testing.T) {
	t.Parallel()
	g, d, request, _ := startPartlySpooled(t, formatHead())
	g.Upgrade()
	g.WaitForOneGeneration()
	g.ExpectDrainPending(request.Origin.Addr)
	request.Send(getBody()[bodySize-1:])
	waitForInFlight(g, 0)
	d.expectWholeBody(t)
	expectLoggedBytes(g, "/file", bodySize, bodySize)
}

func TestUpgrade_ImportedDownloadReadsAhead(t *testing.T) {
	t.Parallel()
	g, server := startWithServer(t, "")
	d := startDownload(g.Dial(), "/sized")
	g.Upgrade()
	g.WaitForOneGeneration()
	fixture.ExpectDrained(t, g.StartDrain(server.Addr), 0, drain.Outcome{Finished: 1})
	d.expectWholeBody(t)
}

// The retired generation cannot see the requests that wait in the serving one.
func TestUpgrade_DownloadThatCannotMoveReleasesUpstream(t *testing.T) {
	t.Parallel()
	addr, stopUpstream := startUpstream(t, "http")
	g := fixture.StartFIPS(t, testenv.FormatAppPool(addr))
	response := sendGet(t, g, true, true, "/sized")
	defer response.Body.Close()
	g.Upgrade()
	waitForInFlight(g.Gateway, 0)
	stopUpstream()
	expectContent(t, response.Body, getBody())
}

func TestUpgrade_SpoolStaysIfSuccessorIsTheLastRelease(t *testing.T) {
	t.Parallel()
	g, server := startWithServer(t, "")
	d := startDownload(g.Dial(), "/sized")
	fixture.ExpectDrained(t, g.StartDrain(server.Addr), 0, drain.Outcome{Finished: 1})
	g.SwapBinary(testenv.BuildReleasedBinary(t))
	g.Upgrade()
	d.expectWholeBody(t)
	expectLoggedBytes(g, "/sized", bodySize, bodySize)
}
